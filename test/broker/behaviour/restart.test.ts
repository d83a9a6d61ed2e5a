import { expect } from "vitest";
import { deadLettersTo, deaths, text } from "../../support/client.ts";
import { deployment, test } from "../../support/fixture.ts";

const persistent = { persistent: true };

test("durable definitions and persistent messages survive, and transient ones do not", async ({
  broker,
  client,
  connect,
}) => {
  await client.channel.assertExchange("lasting", "topic", { alternateExchange: "amq.fanout" });
  await client.channel.assertExchange("passing", "topic", { durable: false });
  await client.channel.bindExchange("lasting", "amq.direct", "a.b");
  await client.declareBound("q", "lasting", "a.*");
  await client.declareBound("spare", "amq.fanout");
  await client.declare("short", { "x-max-length": 1 });
  await client.declare("transient", {}, { durable: false });
  await client.declare("exclusive", {}, { exclusive: true });
  await client.channel.bindQueue("q", "passing", "#");
  for (const body of "abcd") await client.publish("lasting", "a.b", body, { persistent: body !== "c", appId: body });

  await broker.restart();
  const after = await connect();
  const isReplicated = deployment === "quorum" || deployment === "mirrored";
  expect([await after.hasQueue("transient"), await after.hasQueue("exclusive")]).toEqual([
    deployment === "mirrored",
    false,
  ]);
  // A cluster's exchanges belong to no node, so they outlast every node.
  expect(await after.hasExchange("passing")).toBe(deployment !== "single");
  await after.channel.deleteExchange("passing");
  await after.channel.assertExchange("passing", "topic", { durable: false });
  await after.publish("passing", "a.b", "no longer bound");
  await after.publish("amq.direct", "a.b", "e");
  await after.publish("lasting", "other", "f");
  await after.send("short", [..."gh"]);
  expect(await after.take("q")).toMatchObject({
    fields: { exchange: "lasting", routingKey: "a.b" },
    properties: { appId: "a", deliveryMode: 2 },
  });
  expect([await after.drain("q"), await after.drain("spare"), await after.drain("short")]).toEqual([
    [...(isReplicated ? "bcde" : "bde")],
    ["f"],
    ["h"],
  ]);
});

test("unacknowledged messages come back in place and flagged, and priorities hold", async ({
  broker,
  client,
  connect,
}) => {
  await client.declare("q");
  await client.declare("ranked", { "x-max-priority": 3 });
  await client.send("q", [..."abcd"], persistent);
  for (const priority of [1, 3, 2]) await client.send("ranked", [`${priority}`], { ...persistent, priority });
  const held = [await client.take("q"), await client.take("q"), await client.take("q")];
  client.channel.ack(held[1]);
  await client.count("q");

  await broker.restart();
  const after = await connect();
  for (const body of "ac") {
    expect(await after.take("q")).toMatchObject({ content: Buffer.from(body), fields: { redelivered: true } });
  }
  expect([await after.drain("q"), await after.drain("ranked")]).toEqual([["d"], [..."321"]]);
});

test("what was removed stays removed, restart after restart", async ({ broker, client, connect }) => {
  const queues = ["acked", "purged", "replaced", "deleted"];
  for (const queue of queues) await client.declareBound(queue, "amq.fanout");
  await client.channel.assertExchange("x", "direct");
  for (const body of "ab") await client.publish("amq.fanout", "", body, persistent);
  await client.drain("acked");
  await client.channel.purgeQueue("purged");
  await client.channel.unbindQueue("purged", "amq.fanout", "");
  for (const queue of ["replaced", "deleted"]) await client.channel.deleteQueue(queue);
  await client.declare("replaced");
  await client.channel.deleteExchange("x");

  for (const expected of [[], ["new"]]) {
    await broker.restart();
    const after = await connect();
    expect([await after.hasQueue("deleted"), await after.hasExchange("x")]).toEqual([false, false]);
    expect([await after.drain("acked"), await after.drain("purged"), await after.drain("replaced")]).toEqual([
      expected,
      [],
      [],
    ]);
    await after.publish("amq.fanout", "", "new", persistent);
  }
});

test("a message's time runs on across a restart", async ({ broker, client, connect }) => {
  await client.declare("dead");
  await client.declare("q", deadLettersTo("dead"));
  await client.send("q", ["brief"], { ...persistent, expiration: 500 });
  await client.send("q", ["lasting"], { ...persistent, expiration: 600_000 });

  await broker.restart();
  const after = await connect();
  expect([await after.drain("dead", 1), await after.drain("q")]).toEqual([["brief"], ["lasting"]]);
});

test("a quorum queue keeps even transient messages", async ({ broker, client, connect }) => {
  await client.declare("q", { "x-queue-type": "quorum" });
  await client.send("q", [..."ab"], { persistent: false });
  await broker.restart();
  expect(await (await connect()).drain("q", 2)).toEqual([..."ab"]);
});

test.for(["quorum", "classic"])("a %s queue's delivery count continues", async (type, { broker, client, connect }) => {
  await client.declare("dead");
  await client.declare("q", { "x-queue-type": type, "x-delivery-limit": 2, ...deadLettersTo("dead") });
  await client.send("q", ["a"], persistent);
  for (let delivery = 0; delivery < 2; delivery++) client.channel.nack(await client.take("q"));
  await client.untilCount("q", 1);

  await broker.restart();
  const after = await connect();
  const last = await after.take("q");
  expect(last.fields.redelivered).toBe(true);
  after.channel.nack(last);
  expect(deaths(await after.take("dead"))).toEqual(["q delivery_limit 1"]);
});

test("unlike RabbitMQ: a dead letter held for a full target survives", async ({ broker, client, connect }) => {
  await client.declare("dead", { "x-max-length": 1, "x-overflow": "reject-publish" });
  await client.declare("q", deadLettersTo("dead"));
  await client.send("dead", ["blocker"], persistent);
  await client.send("q", ["a"], persistent);
  await client.rejectNext("q");
  await client.count("q");

  await broker.restart();
  const after = await connect();
  expect(await after.count("q")).toBe(0);
  expect([await after.take("dead"), await after.take("dead")].map(text)).toEqual(["blocker", "a"]);
});
