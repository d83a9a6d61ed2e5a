import { once } from "node:events";
import { expect } from "vitest";
import { eventually, text } from "../../support/client.ts";
import { test } from "../../support/fixture.ts";

const flags = (messages) => messages.map((message) => text(message) + (message.fields.redelivered ? " again" : ""));

test("get and deliver describe the message, and share the channel's tags", async ({ client }) => {
  await client.declareBound("q", "amq.direct", "key");
  expect(await client.channel.get("q")).toBe(false);
  for (const body of "ab") await client.publish("amq.direct", "key", body);
  const common = { redelivered: false, exchange: "amq.direct", routingKey: "key" };
  expect((await client.take("q")).fields).toEqual({ ...common, deliveryTag: 1, messageCount: 1 });
  const consumer = await client.consume("q", { consumerTag: "mine" });
  await consumer.received(1);
  expect(consumer.messages[0].fields).toEqual({ ...common, deliveryTag: 2, consumerTag: "mine" });
});

test("closing a channel requeues what it has not acknowledged, singly or cumulatively", async ({ client }) => {
  await client.declare("q");
  await client.send("q", [..."abcdef"]);
  const channel = await client.openChannel();
  const consumer = await client.consume("q", {}, channel);
  await consumer.received(6);
  channel.ack(consumer.messages[1]);
  channel.ack(consumer.messages[4]);
  channel.ack(consumer.messages[2], true);
  await channel.close();
  expect(flags([await client.take("q"), await client.take("q")])).toEqual(["d again", "f again"]);
  expect(await client.count("q")).toBe(0);
});

test("a dropped socket requeues what it held", async ({ client, openRaw }) => {
  await client.declare("q");
  await client.send("q", [..."ab"]);
  const raw = await openRaw();
  await raw.call(1, "basic.get", { queue: "q" });
  raw.destroy();
  expect(await client.drain("q", 2)).toEqual([..."ab"]);
});

test("automatic acknowledgement leaves nothing to requeue or to acknowledge", async ({ client }) => {
  await client.declare("q");
  await client.send("q", [..."ab"]);
  const refusal = await client.refusal(async (channel) => {
    const message = await channel.get("q", { noAck: true });
    await (await client.consume("q", { noAck: true }, channel)).received(1);
    channel.ack(message);
  });
  expect(refusal).toBe("channel 406 (60/80) PRECONDITION_FAILED - unknown delivery tag 1");
  expect(await client.drain("q")).toEqual([]);
});

test("a second ack of one delivery closes the channel", async ({ client }) => {
  await client.declare("q");
  await client.send("q", [..."ab"]);
  const refusal = await client.refusal(async (channel) => {
    const [, second] = [await channel.get("q"), await channel.get("q")];
    channel.ack(second);
    channel.ack(second);
  });
  expect(refusal).toBe("channel 406 (60/80) PRECONDITION_FAILED - unknown delivery tag 2");
  expect(await client.drain("q", 1)).toEqual(["a"]);
});

test("requeued messages return to their old places, whatever the order of requeueing", async ({ client }) => {
  await client.declare("q");
  await client.send("q", [..."abcde"]);
  const held = [];
  while (held.length < 4) held.push(await client.take("q"));
  client.channel.reject(held[2], true);
  client.channel.reject(held[1], false);
  client.channel.nack(held[3], false, true);
  client.channel.nack(held[0], false, true);
  await client.untilCount("q", 4);
  const consumer = await client.consume("q");
  await consumer.received(4);
  expect(flags(consumer.messages)).toEqual(["a again", "c again", "d again", "e"]);
});

test("a cumulative nack spans queues, and stops at its tag", async ({ client }) => {
  for (const queue of "pq") await client.declareBound(queue, "amq.fanout");
  for (const body of "ab") await client.publish("amq.fanout", "", body);
  const held = [];
  for (const queue of "pqpq") held.push(await client.take(queue));
  client.channel.nack(held[2], true, true);
  expect([await client.drain("p", 2), await client.drain("q", 1)]).toEqual([["a", "b"], ["a"]]);
});

test("recover redelivers under new tags", async ({ client }) => {
  await client.declare("q");
  await client.send("q", [..."ab"]);
  const consumer = await client.consume("q");
  await consumer.received(2);
  await client.channel.recover();
  await consumer.received(4);
  expect(flags(consumer.messages)).toEqual(["a", "b", "a again", "b again"]);
  expect(consumer.messages.map(({ fields }) => fields.deliveryTag)).toEqual([1, 2, 3, 4]);
});

test("cancel stops deliveries, requeues nothing and frees the tag", async ({ client }) => {
  await client.declare("q");
  await client.send("q", [..."ab"]);
  const consumer = await client.consume("q", { consumerTag: "c" });
  await consumer.received(2);
  await client.channel.cancel("c");
  await client.send("q", ["c"]);
  expect(await client.channel.checkQueue("q")).toMatchObject({ messageCount: 1, consumerCount: 0 });
  client.channel.ack(consumer.messages[0]);
  client.channel.nack(consumer.messages[1]);
  await client.untilCount("q", 2);
  expect(await (await client.consume("q", { consumerTag: "c" })).received(2)).toEqual([..."bc"]);
});

test("consumers take turns", async ({ client }) => {
  await client.declare("q");
  const consumers = [await client.consume("q"), await client.consume("q"), await client.consume("q")];
  await client.send("q", [..."abcdef"]);
  const shares = await Promise.all(consumers.map(async (consumer) => (await consumer.received(2)).join("")));
  expect(shares).toEqual(["ad", "be", "cf"]);
});

test("an exclusive consumer neither joins others nor lets them join", async ({ client }) => {
  const IN_USE = "channel 403 (60/20) ACCESS_REFUSED - queue 'q' in vhost '/' in exclusive use";
  const tryConsume = (options) => client.refusal((channel) => channel.consume("q", () => {}, options));
  await client.declare("q");
  const shared = await client.consume("q");
  expect(await tryConsume({ exclusive: true })).toBe(IN_USE);
  await client.channel.cancel(shared.tag);
  const exclusive = await client.consume("q", { exclusive: true });
  expect(await tryConsume({})).toBe(IN_USE);
  await client.channel.cancel(exclusive.tag);
  expect(await tryConsume({})).toBe("accepted");
});

test("a consumer of lower priority gets only what higher ones have no room for", async ({ client }) => {
  await client.declare("q");
  const low = await client.consume("q", { priority: -1 });
  await client.channel.prefetch(2);
  const middle = await client.consume("q");
  const high = await client.consume("q", { priority: 5 });
  await client.send("q", [..."abcde"]);
  expect([await high.received(2), await middle.received(2), await low.received(1)]).toEqual([
    ["a", "b"],
    ["c", "d"],
    ["e"],
  ]);
});

test("a single active consumer gets everything, until it leaves", async ({ client }) => {
  await client.declare("q", { "x-single-active-consumer": true });
  const channel = await client.openChannel();
  await channel.prefetch(2);
  const first = await client.consume("q", {}, channel);
  const [second, third] = [await client.consume("q"), await client.consume("q")];
  await client.send("q", [..."abc"]);
  expect([await first.received(2), await second.received(0)]).toEqual([["a", "b"], []]);
  await channel.close();
  expect(await second.received(3)).toEqual([..."abc"]);
  await client.channel.cancel(second.tag);
  await client.send("q", ["d"]);
  expect(await third.received(1)).toEqual(["d"]);
});

test("a single active queue keeps delivering when a better consumer joins and all is requeued", async ({ client }) => {
  await client.declare("q", { "x-single-active-consumer": true });
  await client.send("q", [..."ab"]);
  const first = await client.consume("q");
  await first.received(2);
  const second = await client.consume("q", { priority: 9 });
  client.channel.nackAll(true);
  await eventually(() => {
    expect(flags([...first.messages.slice(2), ...second.messages])).toEqual(["a again", "b again"]);
  });
});

const TIMED_OUT = { code: 406, message: expect.stringMatching(/delivery acknowledgement on channel \d+ timed out/) };

test("unlike RabbitMQ: x-consumer-timeout closes a channel that sits on a delivery", async ({ client }) => {
  await client.declare("q", { "x-consumer-timeout": 100 });
  await client.declare("patient");
  for (const queue of ["patient", "q"]) await client.send(queue, ["a"]);
  await client.consume("patient");
  const channel = await client.openChannel();
  const failure = once(channel, "error");
  await client.consume("q", {}, channel);
  expect(await failure).toMatchObject([TIMED_OUT]);
  expect([await client.drain("q", 1), await client.drain("patient")]).toEqual([["a"], []]);
});

test("unlike RabbitMQ: the broker's consumer timeout spares a channel that acknowledges", async ({
  broker,
  connect,
}) => {
  await broker.restart({ consumerTimeout: 500 });
  const client = await connect();
  await client.declare("q");
  await client.send("q", [..."ab"]);
  client.channel.ack(await client.take("q"));
  const channel = await client.openChannel();
  const failure = once(channel, "error");
  await client.consume("q", {}, channel);
  expect(await failure).toMatchObject([TIMED_OUT]);
  expect(await client.drain("q", 1)).toEqual(["b"]);
});
