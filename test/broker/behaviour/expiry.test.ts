import { expect } from "vitest";
import { deadLettersTo } from "../../support/client.ts";
import { test } from "../../support/fixture.ts";

test("messages expire by the lower of the queue's TTL and their own, without a consumer", async ({ client }) => {
  await client.declare("dead");
  await client.declare("short", { "x-message-ttl": 20, ...deadLettersTo("dead") });
  await client.declare("long", { "x-message-ttl": 600_000, ...deadLettersTo("dead") });
  await client.send("short", ["by queue"], { expiration: 600_000 });
  await client.send("long", ["by message"], { expiration: 20 });
  await client.send("long", ["alive"]);
  expect((await client.drain("dead", 2)).toSorted()).toEqual(["by message", "by queue"]);
  expect([await client.drain("short"), await client.drain("long")]).toEqual([[], ["alive"]]);
});

test("a message does not expire early", async ({ client }) => {
  await client.declare("dead");
  await client.declare("q", { "x-message-ttl": 300, ...deadLettersTo("dead") });
  const start = performance.now();
  await client.send("q", ["a"]);
  await client.take("dead");
  expect(performance.now() - start).toBeGreaterThan(280);
});

test("a TTL longer than a Node timer can hold does not fire at once", async ({ client }) => {
  await client.declare("q", { "x-message-ttl": 2 ** 32 - 1, "x-expires": 2 ** 32 - 1 });
  await client.send("q", ["a"], { expiration: 2 ** 31 + 1 });
  await client.declare("clock", { "x-message-ttl": 30 });
  await client.send("clock", ["tick"]);
  await client.untilCount("clock", 0);
  expect(await client.drain("q")).toEqual(["a"]);
});

test.for([
  [{ "x-message-ttl": 0 }, {}],
  [{}, { expiration: 0 }],
])("a TTL of 0 reaches only a waiting consumer (%j, %j)", async ([queueArguments, options], { client }) => {
  await client.declare("dead");
  await client.declare("q", { ...queueArguments, ...deadLettersTo("dead") });
  await client.send("q", ["early"], options);
  expect(await client.drain("dead", 1)).toEqual(["early"]);
  const consumer = await client.consume("q");
  await client.send("q", ["awaited"], { ...options, persistent: true });
  expect(await consumer.received(1)).toEqual(["awaited"]);
});

test("an unacknowledged message does not expire, but dies when it is requeued late", async ({ client }) => {
  await client.declare("dead");
  await client.declare("q", { "x-message-ttl": 200, ...deadLettersTo("dead") });
  await client.channel.prefetch(1);
  const consumer = await client.consume("q");
  await client.send("q", ["held", "waiting"]);
  expect(await client.drain("dead", 1)).toEqual(["waiting"]);
  client.channel.nack(consumer.messages[0]);
  expect(await client.drain("dead", 1)).toEqual(["held"]);
  expect(await consumer.received(1)).toEqual(["held"]);
});

test("each queue expires its own copy", async ({ client }) => {
  await client.declare("brief", { "x-message-ttl": 10 });
  await client.channel.bindQueue("brief", "amq.fanout", "");
  await client.declareBound("lasting", "amq.fanout");
  await client.publish("amq.fanout", "", "a");
  await client.untilCount("brief", 0);
  expect(await client.drain("lasting")).toEqual(["a"]);
});

test("unlike RabbitMQ: a message expires on time wherever it waits", async ({ client }) => {
  await client.declare("dead");
  await client.declare("q", deadLettersTo("dead"));
  const expirations = { a: 600_000, b: 20, c: undefined, d: 40, e: 600_000 };
  await Promise.all(Object.entries(expirations).map(([body, expiration]) => client.send("q", [body], { expiration })));
  expect(await client.drain("dead", 2)).toEqual([..."bd"]);
  expect(await client.count("q")).toBe(3);
  expect(await client.drain("q")).toEqual([..."ace"]);
});
