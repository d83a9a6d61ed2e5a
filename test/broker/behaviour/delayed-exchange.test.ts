import { expect } from "vitest";
import { deadLettersTo, deaths, text } from "../../support/client.ts";
import { test } from "../../support/fixture.ts";

const YEAR = 365 * 24 * 3600 * 1000;
const after = (delay, options = {}) => ({ ...options, headers: { "x-delay": delay } });
const declareDelayed = (channel, type = "direct", options = {}) =>
  channel.assertExchange("later", "x-delayed-message", { ...options, arguments: { "x-delayed-type": type } });

test("messages come in the order of their due times, never early, and with the delay negated", async ({ client }) => {
  await declareDelayed(client.channel, "topic");
  await client.declareBound("q", "later", "a.*");
  const arrivals: [unknown, number][] = [];
  await client.channel.consume("q", (message) => arrivals.push([message, Date.now()]));
  await client.publish("later", "a.b", "next year", after(YEAR));
  const start = Date.now();
  await Promise.all([1500, "700"].map((delay) => client.publish("later", "a.b", `${delay}`, after(delay))));
  await client.publish("later", "other", "unroutable", after(1));
  await expect.poll(() => arrivals.length, { timeout: 10_000 }).toBe(2);
  expect(arrivals.map(([message]) => text(message))).toEqual(["700", "1500"]);
  for (const [message, time] of arrivals) {
    expect(time - start).toBeGreaterThanOrEqual(Number(text(message)));
    expect(message).toMatchObject({ fields: { exchange: "later", routingKey: "a.b", redelivered: false } });
    expect(message.properties.headers).toEqual({ "x-delay": -Number(text(message)) });
  }
});

test("without a positive delay a message is routed at once", async ({ client }) => {
  await declareDelayed(client.channel);
  await client.declareBound("q", "later");
  await client.publish("later", "", "none");
  for (const delay of [0, -5000, "soon"]) await client.publish("later", "", `${delay}`, after(delay));
  expect(await client.drain("q")).toEqual(["none", "0", "-5000", "soon"]);
});

test("the bindings at the due time count, also behind another exchange", async ({ client }) => {
  await declareDelayed(client.channel, "fanout", { durable: false });
  await client.channel.bindExchange("later", "amq.fanout", "");
  await client.declare("q");
  await client.publish("amq.fanout", "", "a", after(1500, { mandatory: true }));
  await client.channel.bindQueue("q", "later", "");
  expect([await client.drain("q", 1), client.returned]).toEqual([["a"], []]);
});

test("a time to live starts when the delay ends, and an earlier death is no cycle", async ({ client }) => {
  await declareDelayed(client.channel);
  await client.declare("dead");
  await client.declare("q", deadLettersTo("dead"));
  await client.channel.bindQueue("q", "later", "");
  const start = Date.now();
  const headers = { "x-delay": 150, "x-death": [{ queue: "q", reason: "expired", count: 1 }] };
  await client.publish("later", "", "a", { headers, expiration: 150 });
  expect(deaths(await client.take("dead"))).toEqual(["q expired 2"]);
  expect(Date.now() - start).toBeGreaterThanOrEqual(300);
});

test("a due message waits for room in a full queue", async ({ client }) => {
  await declareDelayed(client.channel);
  await client.declare("q", { "x-max-length": 1, "x-overflow": "reject-publish" });
  await client.channel.bindQueue("q", "later", "");
  for (const body of "abc") await client.publish("later", "", body, after(20));
  for (const body of "abc") expect(text(await client.take("q"))).toBe(body);
});

test.for(["restart", "failOver"])("pending messages outlast a %s", async (event, { broker, client, connect }) => {
  await declareDelayed(client.channel);
  await client.declareBound("q", "later");
  const start = Date.now();
  await client.publish("later", "", "next year", after(YEAR));
  await client.publish("later", "", "a", after(2000));
  await broker[event]();
  const next = await connect();
  expect(await next.drain("q", 1)).toEqual(["a"]);
  expect(Date.now() - start).toBeGreaterThanOrEqual(2000);
});

test("pending messages go with their exchange, and a namesake gets none", async ({ client }) => {
  await declareDelayed(client.channel);
  await client.declare("q");
  await client.publish("later", "", "old", after(500));
  await client.channel.deleteExchange("later");
  await declareDelayed(client.channel);
  await client.channel.bindQueue("q", "later", "");
  await client.publish("later", "", "new", after(600));
  expect(await client.drain("q", 1)).toEqual(["new"]);
});

test("the type that routes must exist, and cannot change", async ({ client }) => {
  for (const type of ["nonsense", "x-delayed-message", 7]) {
    expect(await client.refusal((channel) => declareDelayed(channel, type))).toMatch(/406.*'x-delayed-type' must be/);
  }
  await declareDelayed(client.channel);
  expect(await client.refusal((channel) => declareDelayed(channel, "topic"))).toMatch(
    /inequivalent arg 'x-delayed-type'/,
  );
});
