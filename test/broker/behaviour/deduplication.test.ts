import { expect } from "vitest";
import { deadLettersTo, eventually } from "../../support/client.ts";
import { test } from "../../support/fixture.ts";

const unique = { "x-message-deduplication": true };
/** Each key is its message's body too. */
const sendKeys = (client, keys: Iterable<string>) =>
  Promise.all(
    Array.from(keys, (key) =>
      client.publish("", "q", key, { persistent: true, headers: { "x-deduplication-header": key } }),
    ),
  );

test("a duplicate is confirmed and not stored, even after the first has been consumed", async ({ client }) => {
  await client.declare("q", unique);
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
  await client.declare("q", unique);
  await sendKeys(client, keys);
  await client.channel.purgeQueue("q");
  await broker[event]();
  const next = await connect();
  await sendKeys(next, ["new", ...keys, "last"]);
  expect(await next.drain("q")).toEqual(["new", "last"]);
});
