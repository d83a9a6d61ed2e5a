import { expect } from "vitest";
import { deadLettersTo, deaths, text } from "../../support/client.ts";
import { test } from "../../support/fixture.ts";

const HOUR = 3_600_000;
const retry = (min: number, max = min, type = "all") => ({
  "x-delayed-retry-type": type,
  "x-delayed-retry-min": min,
  "x-delayed-retry-max": max,
});

test("each retry waits longer, and the delivery limit ends them with a dead letter", async ({ client }) => {
  await client.declare("dead");
  await client.declare("q", { ...retry(100, HOUR), "x-delivery-limit": 3, ...deadLettersTo("dead") });
  await client.send("q", ["a"]);
  let message = await client.take("q");
  for (const count of [1, 2, 3]) {
    const start = Date.now();
    client.channel.nack(message);
    message = await client.take("q");
    expect(Date.now() - start).toBeGreaterThanOrEqual(100 * count);
    expect([message.fields.redelivered, message.properties.headers["x-delivery-count"]]).toEqual([true, count]);
  }
  client.channel.nack(message);
  expect(deaths(await client.take("dead"))).toEqual(["q delivery_limit 1"]);
});

test("the maximum caps the wait, and a retry that is due goes ahead of the backlog", async ({ client }) => {
  await client.declare("q", retry(HOUR, 50));
  await client.send("q", [..."abc"]);
  client.channel.nack(await client.take("q"));
  expect(await client.drain("q", 3)).toEqual([..."abc"]);
});

test("a retry keeps its priority", async ({ client }) => {
  await client.declare("q", { ...retry(20), "x-max-priority": 5 });
  await client.send("q", ["middle"], { priority: 3 });
  const message = await client.take("q");
  await client.send("q", ["low"], { priority: 2 });
  await client.send("q", ["high"], { priority: 4 });
  client.channel.nack(message);
  expect(await client.drain("q", 3)).toEqual(["high", "middle", "low"]);
});

test.for([
  ["all", []],
  ["failed", ["nacked"]],
  ["returned", ["rejected", "abandoned"]],
  ["disabled", ["nacked", "rejected", "abandoned"]],
])("type %s holds back its own kind of requeue, and blocks nothing", async ([type, atOnce], { client }) => {
  await client.declare("q", retry(HOUR, HOUR, type));
  await client.send("q", ["nacked", "rejected", "abandoned", "fresh"]);
  const channel = await client.openChannel();
  const taken = [await client.take("q", channel), await client.take("q", channel), await client.take("q", channel)];
  channel.nack(taken[0]);
  channel.reject(taken[1]);
  await channel.close();
  expect(await client.drain("q")).toEqual([...atOnce, "fresh"]);
  expect((await client.channel.purgeQueue("q")).messageCount).toBe(3 - atOnce.length);
});

test("a message expires on time while it waits, and until then its queue is not empty", async ({ client }) => {
  await client.declare("dead");
  await client.declare("q", { ...retry(HOUR), ...deadLettersTo("dead") });
  await client.send("q", ["lasting"]);
  await client.send("q", ["brief"], { expiration: 1000 });
  await client.take("q");
  client.channel.nack(await client.take("q"), true);
  expect(deaths(await client.take("dead"))).toEqual(["q expired 1"]);
  expect(await client.refusal((channel) => channel.deleteQueue("q", { ifEmpty: true }))).toMatch(/not empty/);
});

test.for(["restart", "failOver"])("a retry and its count outlast a %s", async (event, { broker, client, connect }) => {
  await client.declare("q", retry(2000));
  await client.send("q", ["a"], { persistent: true });
  const start = Date.now();
  client.channel.nack(await client.take("q"));
  // Its confirm shows that the requeue before it is committed.
  await client.send("q", ["b"], { persistent: true });
  await broker[event]();
  const next = await connect();
  await next.untilCount("q", 2);
  expect(Date.now() - start).toBeGreaterThanOrEqual(2000);
  const message = await next.take("q");
  expect([text(message), message.properties.headers["x-delivery-count"]]).toEqual(["a", 1]);
});
