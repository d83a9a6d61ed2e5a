import { expect, vi } from "vitest";
import { decodeTable } from "../../../src/protocols/amqp091/field-table.ts";
import { asArray, asTable } from "../../../src/protocols/amqp091/field-value.ts";
import { readProperty } from "../../../src/protocols/amqp091/properties.ts";
import { ByteReader } from "../../../src/bytes/byte-reader.ts";
import { deadLettersTo, deaths, eventually, text } from "../../support/client.ts";
import { deployment, test } from "../../support/fixture.ts";

test("a dead letter keeps its properties, loses its expiration, and tells how it died", async ({ client }) => {
  await client.declareBound("dead", "amq.fanout");
  await client.declare("q", { "x-dead-letter-exchange": "amq.fanout" });
  await client.channel.bindQueue("q", "amq.direct", "key");
  const options = { persistent: true, expiration: 600_000, messageId: "id", headers: { mine: 1 } };
  await client.publish("amq.direct", "key", "a", options);
  client.channel.nack(await client.take("q"));
  await client.rejectNext("q");

  const { fields, properties, content } = await client.take("dead");
  expect(content.toString()).toBe("a");
  expect(fields).toMatchObject({ exchange: "amq.fanout", routingKey: "key", redelivered: false });
  expect(properties).toMatchObject({ deliveryMode: 2, messageId: "id", expiration: undefined });
  expect(properties.headers).toMatchObject({
    mine: 1,
    "x-first-death-reason": "rejected",
    "x-first-death-queue": "q",
    "x-first-death-exchange": "amq.direct",
  });
  expect(properties.headers["x-death"]).toEqual([
    {
      count: 1,
      reason: "rejected",
      queue: "q",
      time: { "!": "timestamp", value: expect.closeTo(Date.now() / 1000, -2) },
      exchange: "amq.direct",
      "routing-keys": ["key"],
      "original-expiration": "600000",
    },
  ]);
});

test("x-death uses only the field types that all clients read alike", async ({ client, openRaw }) => {
  await client.declare("dead");
  await client.declare("q", { "x-message-ttl": 0, ...deadLettersTo("dead") });
  const raw = await openRaw();
  await raw.call(1, "basic.consume", { queue: "dead" });
  raw.publish(1, { routingKey: "q" }, "no properties at all");
  const { properties } = await raw.expect("basic.deliver");
  const [death] = asArray(decodeTable(readProperty(ByteReader.of(properties), "headers")).get("x-death"));
  const tags = Object.fromEntries([...asTable(death)].map(([name, { tag }]) => [name, tag]));
  expect(tags).toEqual({ count: "l", reason: "S", queue: "S", time: "T", exchange: "S", "routing-keys": "A" });
});

test("a cumulative nack dead-letters in order, and acks, purges and deletes do not", async ({ client }) => {
  await client.declare("dead");
  await client.declare("q", deadLettersTo("dead"));
  await client.send("q", [..."abcde"]);
  client.channel.ack(await client.take("q"));
  for (const _ of "bcd") await client.take("q");
  await client.channel.purgeQueue("q");
  client.channel.nackAll(false);
  await client.untilCount("dead", 3);
  await client.send("q", ["f"]);
  await client.channel.deleteQueue("q");
  expect(await client.drain("dead")).toEqual([..."bcd"]);
});

test("a retry loop runs on, with one counted entry per queue and reason", async ({ client }) => {
  await client.declare("work", deadLettersTo("wait"));
  await client.declare("wait", { "x-message-ttl": 1, ...deadLettersTo("work") });
  await client.send("work", ["a"]);
  for (let round = 0; round < 3; round++) await client.rejectNext("work");
  const message = await client.take("work");
  expect(deaths(message)).toEqual(["wait expired 3", "work rejected 3"]);
  expect(message.properties.headers).toMatchObject({
    "x-first-death-queue": "work",
    "x-first-death-reason": "rejected",
  });
});

test("a republished x-death is continued: its entry is counted up, keeps its time and moves first", async ({
  client,
}) => {
  await client.declare("dead");
  await client.declare("q", deadLettersTo("dead"));
  const common = { reason: "rejected", time: { "!": "timestamp", value: 1000 }, exchange: "", "routing-keys": ["q"] };
  const [other, mine] = ["other", "q"].map((queue) => ({ ...common, queue, count: 5 }));
  await client.send("q", ["a"], { headers: { "x-death": [other, mine] } });
  await client.rejectNext("q");
  expect((await client.take("dead")).properties.headers["x-death"]).toEqual([{ ...mine, count: 6 }, other]);
});

test("a message may be republished through the same delay queue", async ({ client }) => {
  await client.declare("work");
  await client.declare("delay", { "x-message-ttl": 1, ...deadLettersTo("work") });
  await client.send("delay", ["a"]);
  await client.send("delay", ["a"], (await client.take("work")).properties);
  expect(deaths(await client.take("work"))).toEqual(["delay expired 2"]);
});

test("as in RabbitMQ 4, a republished dead letter may return to its queue, and a true cycle is still cut", async ({
  client,
}) => {
  await client.declare("dead");
  await client.declare("work", deadLettersTo("dead"));
  await client.declare("second", { "x-message-ttl": 1, ...deadLettersTo("work") });
  await client.declare("first", { "x-message-ttl": 1, ...deadLettersTo("second") });
  await client.send("work", ["a"], { expiration: "1" });
  await client.send("first", ["a"], (await client.take("dead")).properties);
  const back = await client.take("work");
  expect(deaths(back)).toEqual(["second expired 1", "first expired 1", "work expired 1"]);

  await client.declareBound("witness", "amq.fanout");
  await client.channel.bindQueue(
    await client.declare("loop", { "x-message-ttl": 1, "x-dead-letter-exchange": "amq.fanout" }),
    "amq.fanout",
    "",
  );
  for (const body of "bc") {
    await client.send("loop", [body], back.properties);
    expect(text(await client.take("witness"))).toBe(body);
  }
  expect([await client.count("loop"), await client.count("witness")]).toEqual([0, 0]);
});

test("a cycle without a rejection is cut, for the repeated queue alone", async ({ client }) => {
  await client.declareBound("witness", "amq.fanout");
  await client.declare("q", { "x-message-ttl": 1, "x-dead-letter-exchange": "amq.fanout" });
  await client.channel.bindQueue("q", "amq.fanout", "");
  for (const body of "ab") {
    await client.send("q", [body]);
    const message = await client.take("witness");
    expect([text(message), ...deaths(message)]).toEqual([body, "q expired 1"]);
  }
  expect([await client.count("q"), await client.count("witness")]).toEqual([0, 0]);
});

test("two full queues that overflow into each other come to rest", async ({ client }) => {
  // Each step waits for a commit, and only one node could overflow its stack.
  const LENGTH = deployment === "single" ? 5000 : 50;
  await client.declare("p", { "x-max-length": LENGTH, ...deadLettersTo("q") });
  await client.declare("q", { "x-max-length": LENGTH, "x-dead-letter-exchange": "amq.fanout" });
  await client.channel.bindQueue("p", "amq.fanout", "");
  await client.declareBound("witness", "amq.fanout");
  for (const queue of "pq") await client.send(queue, Array(LENGTH).fill(queue));
  await client.send("p", ["one more"]);
  // Each of q's own messages moves to p, and the first of p's to come round again ends the chain.
  await client.untilCount("witness", LENGTH + 1);
  expect([await client.count("p"), await client.count("q")]).toEqual([LENGTH, LENGTH]);
});

test("a dead letter that its own full queue turns away reaches the other queues whole", async ({ client }) => {
  const full = { "x-max-length": 1, "x-overflow": "reject-publish-dlx", "x-dead-letter-exchange": "amq.fanout" };
  await client.channel.bindQueue(await client.declare("q", full), "amq.fanout", "");
  await client.declareBound("dead", "amq.fanout");
  // Turning the letter away outgrows the memory that it lies in, and `dead` then needs a block of just that size.
  const [early, letter] = ["e".repeat(500), "l".repeat(2500)];
  await client.send("dead", [early]);
  await client.send("q", [letter]);
  const taken = await client.take("q");
  await client.send("q", ["filler"]);
  client.channel.reject(taken, false);
  // It dies twice: rejected, and then turned away.
  expect(await client.drain("dead", 3)).toEqual([early, letter, letter]);
});

test("without a dead-letter key, all the original keys route a dead letter, and BCC stays hidden", async ({
  client,
}) => {
  for (const key of ["q", "copy", "blind"]) await client.declareBound(`dead-${key}`, "amq.direct", key);
  await client.declare("q", { "x-dead-letter-exchange": "amq.direct" });
  await client.send("q", ["a"], { CC: ["copy"], BCC: ["blind"] });
  await client.rejectNext("q");
  for (const key of ["q", "copy", "blind"]) {
    const { fields, properties } = await client.take(`dead-${key}`);
    expect(fields.routingKey).toBe("q");
    expect(properties.headers).toMatchObject({ CC: ["copy"], "x-death": [{ "routing-keys": ["q", "copy"] }] });
    expect(JSON.stringify(properties)).not.toMatch(/BCC|blind/);
  }
});

test("a dead-letter key replaces all the original keys, and removes CC", async ({ client }) => {
  for (const key of ["dead", "copy", "blind"]) await client.declareBound(`by-${key}`, "amq.direct", key);
  await client.declare("q", { "x-dead-letter-exchange": "amq.direct", "x-dead-letter-routing-key": "dead" });
  await client.send("q", ["a"], { CC: ["copy"], BCC: ["blind"] });
  await client.rejectNext("q");
  const { fields, properties } = await client.take("by-dead");
  expect(fields.routingKey).toBe("dead");
  expect(properties.headers["x-death"][0]["routing-keys"]).toEqual(["q", "copy"]);
  expect(Object.keys(properties.headers).filter((name) => name.endsWith("CC"))).toEqual([]);
  expect([await client.count("by-copy"), await client.count("by-blind")]).toEqual([0, 0]);
});

test("unlike RabbitMQ: the last death has headers too", async ({ client }) => {
  await client.declare("dead");
  await client.declare("first", { "x-dead-letter-exchange": "amq.fanout" });
  await client.declare("last", { "x-max-length": 0, ...deadLettersTo("dead") });
  await client.channel.bindQueue("last", "amq.fanout", "");
  await client.send("first", ["a"]);
  await client.rejectNext("first");
  expect((await client.take("dead")).properties.headers).toMatchObject({
    "x-first-death-queue": "first",
    "x-first-death-reason": "rejected",
    "x-first-death-exchange": "",
    "x-last-death-queue": "last",
    "x-last-death-reason": "maxlen",
    "x-last-death-exchange": "amq.fanout",
  });
});

test("unlike RabbitMQ: a dead letter waits for room in a full target", async ({ client }) => {
  await client.declare("dead", { "x-max-length": 1, "x-overflow": "reject-publish" });
  await client.declare("q", deadLettersTo("dead"));
  await client.send("dead", ["blocker"]);
  await client.send("q", ["a"]);
  await client.rejectNext("q");
  expect(await client.count("q")).toBe(0);
  expect(text(await client.take("dead"))).toBe("blocker");
  expect(deaths(await client.take("dead"))).toEqual(["q rejected 1"]);
});

test("unlike RabbitMQ: a dead letter whose exchange is missing is held, with a warning", async ({ client, broker }) => {
  await client.declare("q", { "x-dead-letter-exchange": "missing" });
  await client.send("q", ["a"]);
  await client.rejectNext("q");
  await eventually(() =>
    expect(JSON.stringify(broker.logs.filter(({ level }) => level === "warn"))).toMatch("missing"),
  );
  expect(await client.count("q")).toBe(0);
  expect(Object.values(broker.dropped()).filter((count) => count > 0)).toEqual([]);
});

test("unlike RabbitMQ: held dead letters, and newer ones, wait until a new exchange has had time for all its bindings", async ({
  client,
  broker,
}) => {
  const { channel } = client;
  await channel.assertQueue("source", { maxLength: 0, deadLetterExchange: "late" });
  for (const queue of ["first", "second"]) await channel.assertQueue(queue);
  await client.publish("", "source", "held");
  await eventually(() => expect(JSON.stringify(broker.logs)).toMatch("dead letters are held"));
  await channel.assertExchange("late", "fanout");
  await channel.bindQueue("first", "late", "");
  await client.publish("", "source", "newer");
  await channel.bindQueue("second", "late", "");
  for (const queue of ["first", "second"]) {
    await vi.waitFor(async () => expect(await client.count(queue)).toBe(2), { timeout: 10_000 });
    for (const body of ["held", "newer"]) expect(String((await client.take(queue)).content)).toBe(body);
  }
});

test("a dead letter reaches the queue that its CC names, while others wait for its missing one", async ({
  client,
  broker,
}) => {
  await client.declare("source", { "x-max-length": 0, "x-dead-letter-exchange": "" });
  await client.declare("copies");
  await client.channel.bindQueue("source", "amq.fanout", "");
  await client.publish("amq.fanout", "missing", "held");
  await eventually(() => expect(JSON.stringify(broker.logs)).toMatch("dead letters are held"));
  await client.publish("amq.fanout", "missing", "copied", { CC: ["copies"] });
  expect(String((await client.take("copies")).content)).toBe("copied");
});

test("unlike RabbitMQ: at-most-once drops a dead letter whose exchange is missing", async ({ client, broker }) => {
  await client.declare("q", { "x-dead-letter-exchange": "missing", "x-dead-letter-strategy": "at-most-once" });
  await client.send("q", ["a"]);
  await client.rejectNext("q");
  await eventually(() => expect(Object.values(broker.dropped()).filter((count) => count > 0)).toEqual([1]));
});
