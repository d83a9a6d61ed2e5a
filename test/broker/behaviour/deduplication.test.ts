import { expect } from "vitest";
import { deadLettersTo, eventually } from "../../support/client.ts";
import { test } from "../../support/fixture.ts";

const unique = { "x-message-deduplication": true };
const window = { ...unique, "x-cache-size": 100_000 };
/** Each key is its message's body too. */
const sendKeys = (client, keys: Iterable<string>) =>
  Promise.all(
    Array.from(keys, (key) =>
      client.publish("", "q", key, { persistent: true, headers: { "x-deduplication-header": key } }),
    ),
  );

test("a key is forgotten when its message leaves, and not while that is only unacked", async ({ client }) => {
  await client.declare("q", unique);
  expect(await sendKeys(client, "abab")).toEqual(["ack", "ack", "ack", "ack"]);
  const first = await client.take("q");
  await sendKeys(client, "a");
  expect(await client.drain("q")).toEqual(["b"]);
  client.channel.ack(first);
  await sendKeys(client, "abab");
  expect(await client.count("q")).toBe(2);
  await client.channel.purgeQueue("q");
  await sendKeys(client, "ba");
  expect(await client.drain("q")).toEqual(["b", "a"]);
});

test("a key is free at once when its message is rejected to a dead-letter exchange", async ({ client }) => {
  await client.declare("dead");
  await client.declare("q", { ...unique, ...deadLettersTo("dead") });
  await sendKeys(client, "a");
  client.channel.reject(await client.take("q"), false);
  await sendKeys(client, "aa");
  expect([await client.drain("dead", 1), await client.drain("q")]).toEqual([["a"], ["a"]]);
});

test("duplicates are counted among the drops", async ({ broker, client }) => {
  await client.channel.assertExchange("once", "x-message-deduplication", { arguments: { "x-cache-size": 9 } });
  await client.declareBound("bound", "once");
  for (const _ of "aaa") await client.publish("once", "", "", { headers: { "x-deduplication-header": "a" } });
  await client.declare("q", unique);
  await sendKeys(client, "aab");
  await eventually(() => expect(broker.dropped().duplicate).toBe(3));
});

test("a message that waits for a retry keeps its key", async ({ client }) => {
  await client.declare("q", { ...unique, "x-delayed-retry-type": "all", "x-delayed-retry-min": 200 });
  await sendKeys(client, "a");
  client.channel.nack(await client.take("q"));
  await client.count("q");
  await sendKeys(client, "a");
  await eventually(async () => expect((await client.channel.get("q")).fields.redelivered).toBe(true));
  await sendKeys(client, "a");
  expect(await client.count("q")).toBe(0);
});

test.for(["restart", "failOver"])(
  "the keys of waiting messages outlast a %s",
  async (event, { broker, client, connect }) => {
    const keys = Array.from({ length: 3000 }, (_, index) => `${index}`);
    await client.declare("q", unique);
    await sendKeys(client, ["purged"]);
    await client.channel.purgeQueue("q");
    await sendKeys(client, keys);
    await broker[event]();
    const next = await connect();
    await sendKeys(next, [...keys, "purged"]);
    expect(await next.drain("q")).toEqual([...keys, "purged"]);
  },
);

test("a deduplicating exchange passes each key once to all its queues", async ({ client }) => {
  await client.channel.assertExchange("once", "x-message-deduplication", { arguments: { "x-cache-size": "2" } });
  await client.declareBound("left", "once");
  await client.declareBound("right", "once", "any");
  for (const key of "abacba") await client.publish("once", "", key, { headers: { "x-deduplication-header": key } });
  for (const queue of ["left", "right"]) expect(await client.drain(queue, 4)).toEqual([..."abca"]);
  await Promise.all([client.publish("once", "", "keyless"), client.publish("once", "", "keyless")]);
  expect(await client.drain("left", 2)).toEqual(["keyless", "keyless"]);
});

test.for([{}, { "x-cache-size": 0 }, { "x-cache-size": "many" }])(
  "a deduplicating exchange is refused with %j",
  async (table, { client }) => {
    const declare = (channel) => channel.assertExchange("once", "x-message-deduplication", { arguments: table });
    expect(await client.refusal(declare)).toMatch(/^channel 406 .*x-cache-size/);
  },
);

test("with a window, a duplicate is dropped even after the first has been consumed", async ({ client }) => {
  await client.declare("q", window);
  expect(await sendKeys(client, "abab")).toEqual(["ack", "ack", "ack", "ack"]);
  await client.send("q", ["keyless", "keyless"]);
  expect(await client.drain("q")).toEqual(["a", "b", "keyless", "keyless"]);
  await sendKeys(client, "bc");
  expect(await client.drain("q")).toEqual(["c"]);
});

test("the window holds the latest x-cache-size keys", async ({ client }) => {
  await client.declare("q", { ...unique, "x-cache-size": 2 });
  await sendKeys(client, "abacbac");
  expect(await client.drain("q")).toEqual([..."abca"]);
});

test("a key is forgotten after x-cache-ttl", async ({ client }) => {
  await client.declare("q", { ...unique, "x-cache-ttl": 300 });
  const start = Date.now();
  await eventually(async () => {
    await sendKeys(client, "a");
    expect(await client.count("q")).toBe(2);
  });
  expect(Date.now() - start).toBeGreaterThanOrEqual(295);
});

test("a refused message can be sent again, and a full queue still confirms a duplicate", async ({ client }) => {
  await client.declare("q", { ...unique, "x-max-length": 1, "x-overflow": "reject-publish" });
  expect(await sendKeys(client, "aba")).toEqual(["ack", "nack", "ack"]);
  await client.drain("q");
  await sendKeys(client, "b");
  expect(await client.drain("q")).toEqual(["b"]);
});

test("a dead letter that comes back is no duplicate", async ({ client }) => {
  await client.declare("q", { ...unique, ...deadLettersTo("wait") });
  await client.declare("wait", { "x-message-ttl": 1, ...deadLettersTo("q") });
  await sendKeys(client, "a");
  await client.rejectNext("q");
  expect(await client.drain("q", 1)).toEqual(["a"]);
});

test.for(["restart", "failOver"])("the window outlasts a %s", async (event, { broker, client, connect }) => {
  const keys = Array.from({ length: 7000 }, (_, index) => `${index}`);
  await client.declare("q", window);
  await sendKeys(client, keys);
  await client.channel.purgeQueue("q");
  await broker[event]();
  const next = await connect();
  await sendKeys(next, ["new", ...keys, "last"]);
  expect(await next.drain("q")).toEqual(["new", "last"]);
});
