import { setTimeout as sleep } from "node:timers/promises";
import { expect } from "vitest";
import { deadLettersTo, eventually } from "../../support/client.ts";
import { test } from "../../support/fixture.ts";

const LOCKED = "RESOURCE_LOCKED - cannot obtain exclusive access to locked queue 'q' in vhost '/'";

test("purge removes ready messages and leaves unacknowledged ones", async ({ client }) => {
  await client.declare("q");
  await client.send("q", ["a", "b", "c"]);
  const held = await client.take("q");
  expect(await client.channel.purgeQueue("q")).toEqual({ messageCount: 2 });
  client.channel.nack(held);
  expect(await client.drain("q", 1)).toEqual(["a"]);
});

test("deleting a queue counts its messages, and takes its bindings along", async ({ client }) => {
  await client.declareBound("q", "amq.fanout");
  await client.send("q", ["a", "b"]);
  expect(await client.channel.deleteQueue("q")).toEqual({ messageCount: 2 });
  await client.declare("q");
  await client.publish("amq.fanout", "", "c");
  expect(await client.drain("q")).toEqual([]);
});

test("deleting an exchange takes its bindings along", async ({ client }) => {
  await client.channel.assertExchange("x", "fanout");
  await client.declareBound("q", "x");
  await client.channel.deleteExchange("x");
  await client.channel.assertExchange("x", "fanout");
  await client.publish("x", "", "a");
  expect(await client.drain("q")).toEqual([]);
});

test("conditional deletes are refused while the condition is unmet", async ({ client }) => {
  await client.channel.assertExchange("x", "fanout");
  await client.declareBound("q", "x");
  await client.send("q", ["a"]);
  expect(await client.refusal((channel) => channel.deleteExchange("x", { ifUnused: true }))).toBe(
    "channel 406 (40/20) PRECONDITION_FAILED - exchange 'x' in vhost '/' in use",
  );
  expect(await client.refusal((channel) => channel.deleteQueue("q", { ifEmpty: true }))).toBe(
    "channel 406 (50/40) PRECONDITION_FAILED - queue 'q' in vhost '/' not empty",
  );
  await client.consume("q");
  expect(await client.refusal((channel) => channel.deleteQueue("q", { ifUnused: true }))).toBe(
    "channel 406 (50/40) PRECONDITION_FAILED - queue 'q' in vhost '/' in use",
  );
});

test("deleting a queue cancels its consumers, whose deliveries can still be acknowledged", async ({ client }) => {
  await client.declare("q");
  await client.send("q", ["a"]);
  const consumer = await client.consume("q");
  await consumer.received(1);
  await client.channel.deleteQueue("q");
  await eventually(() => expect(consumer.isCancelled).toBe(true));
  client.channel.ack(consumer.messages[0]);
  expect(await client.declare("q")).toBe("q");
});

test("an auto-delete queue goes with its last consumer, and get does not count as one", async ({ client }) => {
  await client.declare("q", {}, { autoDelete: true });
  await client.channel.get("q");
  const other = await client.openChannel();
  const first = await client.consume("q");
  await client.consume("q", {}, other);
  await client.channel.cancel(first.tag);
  expect(await client.hasQueue("q")).toBe(true);
  await other.close();
  await eventually(async () => expect(await client.hasQueue("q")).toBe(false));
});

test.for([
  ["is unbound", (channel) => channel.unbindQueue("b", "x", "")],
  ["is deleted", (channel) => channel.deleteQueue("b")],
])("an auto-delete exchange goes when its last queue %s", async ([, removeLast], { client }) => {
  await client.channel.assertExchange("x", "fanout", { autoDelete: true });
  await client.declareBound("a", "x");
  await client.declareBound("b", "x");
  await client.channel.unbindQueue("a", "x", "");
  expect(await client.hasExchange("x")).toBe(true);
  await removeLast(client.channel);
  expect(await client.hasExchange("x")).toBe(false);
});

test("an auto-delete exchange stays for a binding that races with its last one's going", async ({
  client,
  connect,
}) => {
  const other = await connect();
  await client.declare("late");
  for (let round = 0; round < 20; round++) {
    await client.channel.assertExchange("x", "fanout", { autoDelete: true });
    await client.declareBound("early", "x");
    const channel = (await other.connection.createChannel()).on("error", () => {});
    const [, bound] = await Promise.allSettled([
      round % 2 === 0 ? client.channel.deleteQueue("early") : client.channel.unbindQueue("early", "x", ""),
      channel.bindQueue("late", "x", ""),
    ]);
    expect(await client.hasExchange("x")).toBe(bound.status === "fulfilled");
    await client.channel.deleteExchange("x");
  }
});

test("all of a connection's many exclusive queues are gone when its close is answered", async ({ client, connect }) => {
  const owner = await connect();
  const names = Array.from({ length: 450 }, (_, index) => `q${index}`);
  for (const name of names) await owner.channel.assertQueue(name, { exclusive: true });
  await owner.connection.close();
  for (const name of names.toReversed()) await client.channel.assertQueue(name, { exclusive: true });
  expect(await client.hasQueue("q449")).toBe(true);
});

test("others may only publish to an exclusive queue", async ({ client, connect }) => {
  await client.declare("q", {}, { exclusive: true });
  const other = await connect();
  for (const [method, action] of [
    ["50/10", (channel) => channel.checkQueue("q")],
    ["50/10", (channel) => channel.assertQueue("q", { exclusive: true })],
    ["50/20", (channel) => channel.bindQueue("q", "amq.direct", "")],
    ["50/30", (channel) => channel.purgeQueue("q")],
    ["50/40", (channel) => channel.deleteQueue("q")],
    ["60/20", (channel) => channel.consume("q", () => {})],
    ["60/70", (channel) => channel.get("q")],
  ]) {
    expect(await other.refusal(action)).toMatch(`channel 405 (${method}) ${LOCKED}`);
  }
  expect(await client.refusal((channel) => channel.assertQueue("q"))).toMatch(LOCKED);
  await other.send("q", ["a"]);
  expect(await client.drain("q")).toEqual(["a"]);
});

test("an exclusive queue outlives its channel, and is gone by its connection's close-ok", async ({
  client,
  connect,
}) => {
  const owner = await connect();
  await owner.declare("q", {}, { exclusive: true, durable: true });
  await owner.channel.close();
  expect(await owner.hasQueue("q")).toBe(true);
  await owner.close();
  expect(await client.hasQueue("q")).toBe(false);
});

test("cleaning up after a dropped owner never deletes the queue's successor", async ({ client, openRaw }) => {
  for (let round = 0; round < 10; round++) {
    const owner = await openRaw();
    await owner.call(1, "queue.declare", { queue: "q", exclusive: true });
    owner.destroy();
    const redeclare = (channel) => channel.assertQueue("q", { exclusive: true, durable: false });
    await eventually(async () => expect(await client.refusal(redeclare)).toBe("accepted"));
    await client.send("q", ["a"]);
    expect(await client.channel.deleteQueue("q")).toEqual({ messageCount: 1 });
  }
});

test("x-expires deletes a queue only while it is unused, and dead-letters nothing", async ({ client }) => {
  await client.declareBound("dead", "amq.fanout");
  await client.declare("used", { "x-expires": 500 });
  await client.consume("used");
  await client.declare("idle", { "x-expires": 500, "x-dead-letter-exchange": "amq.fanout" });
  await client.channel.bindQueue("idle", "amq.direct", "idle");
  // A declare, even a passive one, would count as use; a publish does not.
  await eventually(async () => {
    await client.publish("amq.direct", "idle", "a", { mandatory: true });
    expect(client.returned).toHaveLength(1);
  });
  expect([await client.hasQueue("idle"), await client.hasQueue("used")]).toEqual([false, true]);
  expect(await client.drain("dead")).toEqual([]);
});

test("get renews the lease of x-expires", async ({ client }) => {
  await client.declare("q", { "x-expires": 1000 });
  for (let round = 0; round < 15; round++) {
    await sleep(100);
    expect(await client.channel.get("q")).toBe(false);
  }
});

test("unlike RabbitMQ: a queue that holds dead letters lives until they have gone on", async ({ client }) => {
  await client.declare("delay", { "x-message-ttl": 0, "x-expires": 900, ...deadLettersTo("work") });
  await client.send("delay", ["a", "b"], { persistent: true });
  for (const condition of ["ifEmpty", "ifUnused"]) {
    const refusal = await client.refusal((channel) => channel.deleteQueue("delay", { [condition]: true }));
    expect(refusal).toMatch(/^channel 406 .*(not empty|holds dead letters)/);
  }
  await client.declare("later", { "x-expires": 1000 });
  await untilGone(client, "later");
  await client.declare("work");
  expect(await client.drain("work", 2)).toEqual(["a", "b"]);
  await untilGone(client, "delay");
});

test("unlike RabbitMQ: what goes with a queue is counted, unless its deleter is told", async ({ broker, client }) => {
  await client.declare("holder", deadLettersTo("missing"));
  await client.send("holder", ["held", "told"]);
  await client.rejectNext("holder");
  expect(await client.channel.deleteQueue("holder")).toEqual({ messageCount: 1 });
  await client.declare("auto", {}, { autoDelete: true });
  await client.send("auto", ["a", "b"]);
  await client.channel.cancel((await client.consume("auto")).tag);
  await eventually(() => expect(broker.dropped().queue_deleted).toBe(3));
});

test("a queue is deleted although its dead letters never stop coming", async ({ client, connect }) => {
  const publisher = await connect();
  await client.declare("dead");
  await client.declare("q", { "x-message-ttl": 0, ...deadLettersTo("dead") });
  let confirmed = 0;
  const keepPublishing = async () => {
    while (publisher.returned.length === 0) {
      if ((await publisher.publish("", "q", "m", { persistent: true, mandatory: true })) === "ack") confirmed++;
    }
  };
  const publishing = Promise.all(Array.from({ length: 50 }, keepPublishing));
  await eventually(() => expect(confirmed).toBeGreaterThan(200));
  const { messageCount } = await client.channel.deleteQueue("q");
  await publishing;
  await client.untilCount("dead", confirmed - publisher.returned.length - messageCount);
});

/** A passive declare would count as a use, and a publish would give the queue a message. Binding does neither. */
function untilGone(client, queue: string) {
  const bind = (channel) => channel.bindQueue(queue, "amq.direct", "");
  return eventually(async () => expect(await client.refusal(bind)).toMatch(/^channel 404/));
}
