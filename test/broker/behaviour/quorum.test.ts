import { expect } from "vitest";
import { deadLettersTo, deaths } from "../../support/client.ts";
import { test } from "../../support/fixture.ts";

const QUORUM = { "x-queue-type": "quorum" };
const REFUSED = "channel 406 (50/10) PRECONDITION_FAILED -";

test.for([
  ["non-durable", { durable: false }],
  ["exclusive-owner", { exclusive: true }],
  ["auto-delete", { autoDelete: true }],
])("a quorum queue cannot be %s", async ([property, options], { client }) => {
  expect(await client.refusal((channel) => channel.assertQueue("q", { ...options, arguments: QUORUM }))).toBe(
    `${REFUSED} invalid property '${property}' for queue 'q' in vhost '/'`,
  );
});

test.for([
  ["quorum", "x-queue-mode", "lazy"],
  ["classic", "x-quorum-initial-group-size", 3],
])("a %s queue refuses %s", async ([type, name, value], { client }) => {
  const options = { arguments: { "x-queue-type": type, [name]: value } };
  expect(await client.refusal((channel) => channel.assertQueue("q", options))).toMatch(
    `${REFUSED} invalid arg '${name}' for queue 'q' in vhost '/'`,
  );
});

test("a queue's type cannot change", async ({ client }) => {
  await client.declare("q", QUORUM);
  await client.channel.assertQueue("classic");
  for (const [queue, type] of [
    ["q", "classic"],
    ["classic", "quorum"],
  ]) {
    const refusal = await client.refusal((channel) =>
      channel.assertQueue(queue, { arguments: { "x-queue-type": type } }),
    );
    expect(refusal).toMatch(`${REFUSED} inequivalent arg 'x-queue-type' for queue '${queue}' in vhost '/'`);
  }
});

test("a delivery limit of N allows N + 1 deliveries, which x-delivery-count counts", async ({ client }) => {
  await client.declare("dead");
  await client.declare("q", { ...QUORUM, "x-delivery-limit": 2, ...deadLettersTo("dead") });
  await client.send("q", ["a"]);
  for (const count of [0, 1, 2]) {
    const channel = await client.openChannel();
    const message = await client.take("q", channel);
    expect(message.properties.headers["x-delivery-count"]).toBe(count);
    // A channel that closes returns its messages just as a nack does.
    if (count === 1) await channel.close();
    else channel.nack(message);
  }
  expect(deaths(await client.take("dead"))).toEqual(["q delivery_limit 1"]);
});

test("there is no delivery limit unless one is set", async ({ client }) => {
  await client.declare("q", QUORUM);
  await client.send("q", ["a"]);
  for (let delivery = 0; delivery < 30; delivery++) client.channel.nack(await client.take("q"));
  expect(await client.drain("q", 1)).toEqual(["a"]);
});

test("unlike RabbitMQ: a requeued message comes next", async ({ client }) => {
  await client.declare("q", QUORUM);
  await client.send("q", [..."ab"]);
  await client.channel.prefetch(1);
  const consumer = await client.consume("q");
  await consumer.received(1);
  client.channel.nack(consumer.messages[0]);
  expect(await consumer.received(2)).toEqual([..."aa"]);
});

test("unlike RabbitMQ: priorities, message TTL and a channel's prefetch work", async ({ client }) => {
  await client.declare("q", { ...QUORUM, "x-max-priority": 5 });
  await client.send("q", ["low", "lower"]);
  await client.send("q", ["brief"], { expiration: 10, priority: 5 });
  await client.send("q", ["high"], { priority: 4 });
  await client.untilCount("q", 3);
  await client.channel.prefetch(2, true);
  expect(await (await client.consume("q")).received(2)).toEqual(["high", "low"]);
});
