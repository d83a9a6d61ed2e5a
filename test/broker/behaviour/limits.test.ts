import { expect } from "vitest";
import { deadLettersTo, deaths, eventually, text } from "../../support/client.ts";
import { test } from "../../support/fixture.ts";

test.for([
  [undefined, "ack", "cd", "ab"],
  ["drop-head", "ack", "cd", "ab"],
  ["reject-publish", "nack", "ab", ""],
  ["reject-publish-dlx", "nack", "ab", "cd"],
])("x-max-length with x-overflow %s", async ([overflow, verdict, kept, dead], { client }) => {
  await client.declare("dead");
  await client.declare("q", { "x-max-length": 2, "x-overflow": overflow, ...deadLettersTo("dead") });
  expect(await client.send("q", [..."ab"], { persistent: true })).toEqual(["ack", "ack"]);
  expect(await client.send("q", [..."cd"], { persistent: true })).toEqual([verdict, verdict]);
  expect(await client.drain("q")).toEqual([...kept]);
  for (const body of dead) {
    const message = await client.take("dead");
    expect([text(message), ...deaths(message)]).toEqual([body, "q maxlen 1"]);
  }
  expect(await client.count("dead")).toBe(0);
});

test("x-max-length-bytes counts bodies only, and drops as many as it must", async ({ client }) => {
  await client.declare("q", { "x-max-length-bytes": 6 });
  await client.send("q", ["aa", "bb", "cc"], { headers: { padding: "p".repeat(100) } });
  expect(await client.count("q")).toBe(3);
  await client.send("q", ["ddd"]);
  expect(await client.drain("q")).toEqual(["cc", "ddd"]);
  await client.send("q", ["e", "too large"]);
  expect(await client.drain("q")).toEqual([]);
});

test("reject-publish refuses what would pass x-max-length-bytes", async ({ client }) => {
  await client.declare("q", { "x-max-length-bytes": 5, "x-overflow": "reject-publish" });
  const verdicts = [];
  for (const body of ["aaa", "bbb", "cc", "d"]) verdicts.push(await client.publish("", "q", body));
  expect(verdicts).toEqual(["ack", "nack", "ack", "nack"]);
});

test("unacknowledged messages do not count towards a limit until they are requeued", async ({ client }) => {
  await client.declare("dead");
  await client.declare("q", { "x-max-length": 1, ...deadLettersTo("dead") });
  await client.send("q", ["a"]);
  const held = await client.take("q");
  await client.send("q", ["b"]);
  expect(await client.count("dead")).toBe(0);
  client.channel.nack(held);
  expect([await client.drain("dead", 1), await client.drain("q")]).toEqual([["a"], ["b"]]);
});

test("a burst for a waiting consumer does not overflow", async ({ client }) => {
  await client.declare("q", { "x-max-length": 1 });
  const consumer = await client.consume("q");
  await client.send("q", [..."abcde"], { persistent: true });
  expect(await consumer.received(5)).toEqual([..."abcde"]);
});

test("one full queue nacks a publish that the others still get", async ({ client }) => {
  await client.declare("full", { "x-max-length": 0, "x-overflow": "reject-publish" });
  await client.channel.bindQueue("full", "amq.fanout", "");
  await client.declareBound("open", "amq.fanout");
  expect(await client.publish("amq.fanout", "", "a", { mandatory: true })).toBe("nack");
  expect([await client.drain("open", 1), client.returned]).toEqual([["a"], []]);
});

test("unlike RabbitMQ: x-delivery-limit works on a classic queue", async ({ client }) => {
  await client.declare("dead");
  await client.declare("q", { "x-delivery-limit": 2, ...deadLettersTo("dead") });
  await client.send("q", ["a"]);
  for (let delivery = 0; delivery < 3; delivery++) client.channel.nack(await client.take("q"));
  expect(deaths(await client.take("dead"))).toEqual(["q delivery_limit 1"]);
  expect(await client.count("q")).toBe(0);
});

test("unlike RabbitMQ: what is dropped by rule is counted by reason", async ({ client, broker }) => {
  await client.declare("dead");
  const queues = {
    expired: { "x-message-ttl": 0 },
    maxlen: { "x-max-length": 0 },
    rejected: {},
    delivery_limit: { "x-delivery-limit": 0 },
    cycle: { "x-message-ttl": 0, ...deadLettersTo("cycle") },
    saved: { "x-message-ttl": 0, ...deadLettersTo("dead") },
  };
  for (const [name, queueArguments] of Object.entries(queues)) await client.declare(name, queueArguments);
  const counts = {
    unroutable: 1,
    expired: 2,
    maxlen: 3,
    rejected: 4,
    delivery_limit: 5,
    cycle: 6,
    duplicate: 0,
    queue_deleted: 0,
    retention: 0,
  };
  for (const [name, count] of Object.entries(counts)) await client.send(name, Array(count).fill("m"));
  for (let index = 0; index < counts.rejected; index++) await client.rejectNext("rejected");
  for (let index = 0; index < counts.delivery_limit; index++) client.channel.nack(await client.take("delivery_limit"));
  // Neither a returned message nor a dead letter that arrives is lost.
  await client.send("unroutable", ["m"], { mandatory: true });
  await client.send("saved", ["m"]);
  await client.take("dead");
  await eventually(() => expect(broker.dropped()).toEqual(counts));
});

test("a requeue that passes the limit overflows before anything is redelivered", async ({ client }) => {
  await client.declare("dead");
  await client.declare("q", { "x-max-length": 1, ...deadLettersTo("dead") });
  const consumer = await client.consume("q");
  await client.send("q", [..."ab"]);
  await consumer.received(2);
  client.channel.nackAll(true);
  expect([await consumer.received(3), await client.drain("dead")]).toEqual([[..."abb"], ["a"]]);
});

test("what a closing channel gives back overflows in the order of the queue", async ({ client }) => {
  await client.declare("dead");
  await client.declare("q", { "x-max-length": 0, "x-max-priority": 1, ...deadLettersTo("dead") });
  const channel = await client.openChannel();
  const consumer = await client.consume("q", {}, channel);
  await client.send("q", ["low"]);
  await consumer.received(1);
  await client.send("q", ["high"], { priority: 1 });
  await consumer.received(2);
  await channel.close();
  expect(await client.drain("dead", 2)).toEqual(["high", "low"]);
});

test("a message with neither room nor time to live dies of the length limit", async ({ client }) => {
  await client.declare("dead");
  await client.declare("q", { "x-max-length": 0, "x-message-ttl": 0, ...deadLettersTo("dead") });
  await client.send("q", ["a"]);
  expect(deaths(await client.take("dead"))).toEqual(["q maxlen 1"]);
});

test("so does one that comes back from a consumer", async ({ client }) => {
  await client.declare("dead");
  await client.declare("q", { "x-max-length": 0, "x-message-ttl": 0, ...deadLettersTo("dead") });
  const consumer = await client.consume("q");
  await client.send("q", ["a"]);
  await consumer.received(1);
  client.channel.nackAll(true);
  expect(deaths(await client.take("dead"))).toEqual(["q maxlen 1"]);
});

test.for([
  [{ "x-max-length": 1, "x-message-ttl": 0 }, {}],
  [{ "x-max-length-bytes": 3 }, { expiration: 0 }],
])("messages with a TTL of 0 do not push each other out (%j, %j)", async ([queueArguments, options], { client }) => {
  await client.declare("dead");
  await client.declare("q", { ...queueArguments, ...deadLettersTo("dead") });
  const bodies = ["aa", "bb", "cc"];
  await client.send("q", bodies, options);
  for (const body of bodies) {
    const message = await client.take("dead");
    expect([text(message), ...deaths(message)]).toEqual([body, "q expired 1"]);
  }
});

test("the nack of a refused publish has its requeue bit set", async ({ client, openRaw }) => {
  await client.declare("q", { "x-max-length": 0, "x-overflow": "reject-publish" });
  const raw = await openRaw();
  await raw.call(1, "confirm.select");
  raw.publish(1, { routingKey: "q" }, "a");
  expect(await raw.next()).toMatchObject({ name: "basic.nack", deliveryTag: 1, requeue: true });
});
