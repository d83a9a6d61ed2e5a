import { expect } from "vitest";
import { text } from "../../support/client.ts";
import { test } from "../../support/fixture.ts";

async function fill(client, ...queues: string[]) {
  for (const queue of queues) {
    await client.declare(queue);
    await client.send(queue, [..."abcdef"]);
  }
}

test("each way of settling a delivery makes room for one more", async ({ client }) => {
  await fill(client, "q");
  await client.channel.prefetch(2);
  const consumer = await client.consume("q");
  expect(await consumer.received(2)).toEqual([..."ab"]);
  client.channel.ack(consumer.messages[1]);
  expect(await consumer.received(3)).toEqual([..."abc"]);
  client.channel.reject(consumer.messages[0], false);
  expect(await consumer.received(4)).toEqual([..."abcd"]);
  client.channel.nack(consumer.messages[2]);
  expect(await consumer.received(5)).toEqual([..."abcdc"]);
});

test("a consumer's limit is its own, and is fixed when it starts", async ({ client }) => {
  await fill(client, "p", "q");
  await client.channel.prefetch(1);
  const early = await client.consume("p");
  await client.channel.prefetch(3);
  const late = await client.consume("q");
  expect([await early.received(1), await late.received(3)]).toEqual([["a"], [..."abc"]]);
});

test("a channel's limit is shared, and changes at once", async ({ client }) => {
  await fill(client, "p", "q");
  await client.channel.prefetch(2, true);
  const first = await client.consume("p");
  await first.received(2);
  const second = await client.consume("q");
  expect(await second.received(0)).toEqual([]);
  await client.channel.cancel(first.tag);
  client.channel.ack(first.messages[0]);
  expect(await second.received(1)).toEqual(["a"]);
  await client.channel.prefetch(4, true);
  expect(await second.received(3)).toEqual([..."abc"]);
  await client.channel.prefetch(0, true);
  expect(await second.received(6)).toHaveLength(6);
});

test("both limits hold when the channel's is set last", async ({ client }) => {
  await fill(client, "p", "q");
  await client.channel.prefetch(2);
  await client.channel.prefetch(3, true);
  expect(await (await client.consume("p")).received(2)).toEqual([..."ab"]);
  expect(await (await client.consume("q")).received(1)).toEqual(["a"]);
});

test("a consumer limit set last lifts the channel's", async ({ client }) => {
  await fill(client, "q");
  await client.channel.prefetch(1, true);
  await client.channel.prefetch(3);
  expect(await (await client.consume("q")).received(3)).toEqual([..."abc"]);
});

test.for([false, true])(
  "get and automatic acknowledgement ignore prefetch (global: %s)",
  async (global, { client }) => {
    await fill(client, "q");
    await client.channel.prefetch(1, global);
    expect([await client.take("q"), await client.take("q")].map(text)).toEqual([..."ab"]);
    const automatic = await client.consume("q", { noAck: true });
    expect(await automatic.received(4)).toEqual([..."cdef"]);
    await client.channel.cancel(automatic.tag);
    await client.send("q", [..."gh"]);
    expect(await (await client.consume("q")).received(1)).toEqual(["g"]);
  },
);

test("a busy consumer is passed over", async ({ client }) => {
  await client.declare("q");
  await client.channel.prefetch(1);
  const [slow, quick] = [await client.consume("q"), await client.consume("q")];
  await client.send("q", [..."abcd"]);
  for (const count of [1, 2]) {
    await quick.received(count);
    client.channel.ack(quick.messages.at(-1));
  }
  expect([await slow.received(1), await quick.received(3)]).toEqual([["a"], [..."bcd"]]);
});

test.for([false, true])(
  "unlike RabbitMQ: prefetch-size limits unacknowledged bytes, and one message always fits (global: %s)",
  async (global, { client, openRaw }) => {
    await client.declare("q");
    await client.send(
      "q",
      [40, 60, 30, 500, 1].map((size) => Buffer.alloc(size)),
    );
    const raw = await openRaw();
    await raw.call(1, "basic.qos", { prefetchSize: 100, global });
    await raw.call(1, "basic.consume", { queue: "q" });
    let left = 5;
    for (const sizes of [[40, 60], [30], [500], [1]]) {
      for (const size of sizes) expect((await raw.expect("basic.deliver")).body).toHaveLength(size);
      left -= sizes.length;
      expect(await client.count("q")).toBe(left);
      raw.send(1, "basic.ack", { deliveryTag: 5 - left, multiple: true });
    }
  },
);

test("unlike RabbitMQ: prefetch-size is shared only when it is global", async ({ client, openRaw }) => {
  for (const [global, left] of [
    [false, 4],
    [true, 6],
  ]) {
    const [p, q] = [`p-${global}`, `q-${global}`];
    await fill(client, p, q);
    const raw = await openRaw();
    await raw.call(1, "basic.qos", { prefetchSize: 2, global });
    await raw.call(1, "basic.consume", { queue: p });
    for (const _ of "ab") await raw.expect("basic.deliver");
    await raw.call(1, "basic.consume", { queue: q });
    await client.untilCount(q, left);
    expect([await client.count(p), await client.count(q)]).toEqual([4, left]);
  }
});
