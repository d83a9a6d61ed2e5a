import { expect } from "vitest";
import { text } from "../../support/client.ts";
import { deployment, test } from "../../support/fixture.ts";

test.for([
  ["amq.direct", "direct"],
  ["amq.fanout", "fanout"],
  ["amq.topic", "topic"],
  ["amq.headers", "headers"],
  ["amq.match", "headers"],
])("%s is a durable %s exchange", async ([name, type], { client }) => {
  expect(await client.refusal((channel) => channel.assertExchange(name, type))).toBe("accepted");
});

test("direct routes by equal key and fanout to all, with one copy per queue", async ({ client }) => {
  for (const [queue, key] of ["ax", "ay", "by"]) {
    await client.declareBound(queue, "amq.direct", key);
    await client.declareBound(queue, "amq.fanout", key);
  }
  for (const key of "xyz") await client.publish("amq.direct", key, key);
  await client.publish("amq.fanout", "z", "all");
  expect([await client.drain("a"), await client.drain("b")]).toEqual([
    ["x", "y", "all"],
    ["y", "all"],
  ]);
});

test("a route that was just used follows changes to bindings and queues", async ({ client }) => {
  await client.declare("q");
  await client.publish("amq.direct", "key", "before");
  await client.channel.bindQueue("q", "amq.direct", "key");
  await client.channel.bindQueue("q", "amq.direct", "key");
  await client.publish("amq.direct", "key", "bound");
  await client.channel.unbindQueue("q", "amq.direct", "key");
  await client.publish("amq.direct", "key", "unbound");
  await client.send("q", ["old"]);
  expect(await client.drain("q")).toEqual(["bound", "old"]);
  await client.channel.deleteQueue("q");
  await client.declare("q");
  await client.send("q", ["new"]);
  expect(await client.drain("q")).toEqual(["new"]);
});

const KEYS = ["", "a", "a.b", "a.b.c", "a..c", "a.b.c.d", "ab", "a*"];

test.for([
  ["#", KEYS],
  ["*", ["a", "ab", "a*"]],
  ["", [""]],
  ["a.*", ["a.b"]],
  ["a.#", ["a", "a.b", "a.b.c", "a..c", "a.b.c.d"]],
  ["a.*.c.#", ["a.b.c", "a..c", "a.b.c.d"]],
  ["#.c", ["a.b.c", "a..c"]],
  ["#.b.#", ["a.b", "a.b.c", "a.b.c.d"]],
  ["a*", ["a*"]],
])("the topic pattern '%s' matches %j", async ([pattern, matches], { client }) => {
  await client.declareBound("q", "amq.topic", pattern);
  for (const key of KEYS) await client.publish("amq.topic", key, key);
  expect(await client.drain("q")).toEqual(matches);
});

test("topic exchanges share no bindings", async ({ client }) => {
  await client.channel.assertExchange("other", "topic");
  await client.declareBound("q", "amq.topic", "");
  await client.publish("other", "", "a");
  expect(await client.drain("q")).toEqual([]);
});

const HEADERS = {
  none: {},
  a: { a: 1 },
  wide: { a: { "!": "int64", value: 1 } },
  text: { a: "1" },
  both: { a: 1, b: 2 },
  x: { "x-c": 3 },
};

test.for([
  [{}, Object.keys(HEADERS)],
  [{ a: 1 }, ["a", "wide", "both"]],
  [{ a: 1, b: 2 }, ["both"]],
  [{ a: null }, ["a", "wide", "text", "both"]],
  [{ "x-match": "any" }, []],
  [{ "x-match": "any", a: "1", b: 2, "x-c": 3 }, ["text", "both"]],
  [{ "x-match": "all", b: 2, "x-c": 3 }, ["both"]],
  [{ "x-match": "all-with-x", "x-c": 3 }, ["x"]],
  [{ "x-match": "any-with-x", b: 2, "x-c": 3 }, ["both", "x"]],
])("the headers binding %j matches %j", async ([binding, matches], { client }) => {
  await client.declareBound("q", "amq.headers", "", binding);
  for (const [name, headers] of Object.entries(HEADERS)) await client.publish("amq.headers", "", name, { headers });
  expect(await client.drain("q")).toEqual(matches);
});

test("an unknown x-match is refused", async ({ client }) => {
  await client.declare("q");
  expect(await client.refusal((channel) => channel.bindQueue("q", "amq.headers", "", { "x-match": "most" }))).toMatch(
    "channel 406 (50/20) PRECONDITION_FAILED - Invalid x-match field value",
  );
});

test("bindings that differ in their arguments are unbound apart, in any order of arguments", async ({ client }) => {
  await client.declareBound("q", "amq.headers", "", { a: 1, b: 2 });
  await client.declareBound("q", "amq.headers", "", { c: 3 });
  await client.channel.unbindQueue("q", "amq.headers", "", { b: 2, a: 1 });
  await client.publish("amq.headers", "", "unbound", { headers: { a: 1, b: 2 } });
  await client.publish("amq.headers", "", "bound", { headers: { c: 3 } });
  expect(await client.drain("q")).toEqual(["bound"]);
});

test.for([
  ["the routing key", {}, (value) => [value, {}]],
  ["a header", { "hash-header": "user" }, (value) => ["", { headers: { user: value } }]],
  ["a property", { "hash-property": "message_id" }, (value) => ["", { messageId: value }]],
])("x-consistent-hash spreads by %s and by weight", async ([, exchangeArguments, address], { client }) => {
  await client.channel.assertExchange("x", "x-consistent-hash", { arguments: exchangeArguments });
  await client.declareBound("light", "x", "10");
  await client.declareBound("heavy", "x", "40");
  const values = Array.from({ length: 200 }, (_, index) => `value-${index}`);
  await Promise.all(
    [...values, ...values].map((value) => {
      const [key, options] = address(value);
      return client.publish("x", key, value, options);
    }),
  );
  const [light, heavy] = [await client.drain("light"), await client.drain("heavy")];
  expect(light.length + heavy.length).toBe(400);
  expect(light.filter((value) => heavy.includes(value))).toEqual([]);
  expect(light.length).toBeGreaterThan(0);
  expect(heavy.length).toBeGreaterThan(light.length * 1.5);
});

test("x-consistent-hash refuses a binding key that is no weight", async ({ client }) => {
  await client.channel.assertExchange("x", "x-consistent-hash");
  await client.declare("q");
  expect(await client.refusal((channel) => channel.bindQueue("q", "x", "heavy"))).toMatch(
    "channel 406 (50/20) PRECONDITION_FAILED - The binding key must be an integer",
  );
});

test("an alternate exchange takes what is unroutable, under its original exchange and key", async ({ client }) => {
  await client.channel.assertExchange("x", "direct", { alternateExchange: "amq.direct" });
  await client.declareBound("main", "x", "known");
  await client.declareBound("spare", "amq.direct", "known");
  await client.declareBound("spare", "amq.direct", "odd");
  for (const key of ["known", "odd", "lost"]) await client.publish("x", key, key, { mandatory: true });
  expect((await client.take("spare")).fields).toMatchObject({ exchange: "x", routingKey: "odd", messageCount: 0 });
  expect(await client.drain("main")).toEqual(["known"]);
  expect(client.returned.map(text)).toEqual(["lost"]);
});

test("a message returns when alternate exchanges are missing or form a ring", async ({ client }) => {
  for (const [name, alternateExchange] of ["ab", "ba", "cd"]) {
    await client.channel.assertExchange(name, "direct", { alternateExchange });
  }
  for (const name of "ac") await client.publish(name, "", name, { mandatory: true });
  expect(client.returned.map(text)).toEqual(["a", "c"]);
});

test("exchange-to-exchange bindings deliver once, through cycles and internal exchanges", async ({ client }) => {
  await client.channel.assertExchange("front", "topic");
  await client.channel.assertExchange("inner", "fanout", { internal: true });
  await client.channel.bindExchange("inner", "front", "a.*");
  await client.channel.bindExchange("front", "inner", "");
  await client.channel.bindExchange("inner", "inner", "");
  await client.declareBound("q", "inner");
  await client.declareBound("q", "front", "*.both");
  for (const key of ["a.one", "a.both", "b.none"]) await client.publish("front", key, key);
  await client.channel.unbindExchange("inner", "front", "a.*");
  await client.publish("front", "a.late", "a.late");
  expect((await client.take("q")).fields).toMatchObject({ exchange: "front", routingKey: "a.one" });
  expect(await client.drain("q")).toEqual(["a.both"]);
});

test.for(["", "amq.direct", "amq.topic"])("CC and BCC add keys on '%s'", async (exchange, { client }) => {
  for (const queue of "abc") await client.declareBound(queue, exchange || "amq.direct", queue);
  await client.publish(exchange, "a", "m", { CC: ["b", "a"], BCC: ["c"] });
  for (const queue of "abc") {
    const { fields, properties } = await client.take(queue);
    expect(fields).toMatchObject({ routingKey: "a", messageCount: 0 });
    expect(properties.headers).toEqual({ CC: ["b", "a"], ...(deployment === "quorum" && { "x-delivery-count": 0 }) });
  }
});
