import { expect } from "vitest";
import { deadLettersTo } from "../../support/client.ts";
import { test } from "../../support/fixture.ts";

async function begin(openRaw) {
  const raw = await openRaw();
  await raw.call(1, "tx.select");
  return raw;
}

test("publishes take effect at commit, and never after rollback or close", async ({ client, openRaw }) => {
  await client.declare("q");
  const raw = await begin(openRaw);
  raw.publish(1, { routingKey: "q" }, "rolled back");
  await raw.call(1, "tx.rollback");
  for (const body of "ab") raw.publish(1, { routingKey: "q" }, body, { deliveryMode: 2 });
  expect(await raw.call(1, "queue.declare", { queue: "q", passive: true })).toMatchObject({ messageCount: 0 });
  await raw.call(1, "tx.commit");
  await raw.call(1, "tx.commit");
  raw.publish(1, { routingKey: "q" }, "abandoned");
  await raw.call(1, "channel.close");
  expect(await client.drain("q")).toEqual([..."ab"]);
});

test("acks take effect at commit, and a rollback leaves deliveries unacknowledged", async ({ client, openRaw }) => {
  await client.declare("q");
  await client.send("q", [..."abc"]);
  const raw = await begin(openRaw);
  for (const _ of "abc") await raw.call(1, "basic.get", { queue: "q" });
  raw.send(1, "basic.ack", { deliveryTag: 3, multiple: true });
  await raw.call(1, "tx.rollback");
  expect(await client.count("q")).toBe(0);
  raw.send(1, "basic.ack", { deliveryTag: 2 });
  await raw.call(1, "tx.commit");
  raw.send(1, "basic.ack", { deliveryTag: 1 });
  await raw.call(1, "channel.close");
  expect(await client.drain("q", 2)).toEqual([..."ac"]);
});

test("rejections wait for the commit too", async ({ client, openRaw }) => {
  await client.declare("dead");
  await client.declare("q", deadLettersTo("dead"));
  await client.send("q", [..."ab"]);
  const raw = await begin(openRaw);
  for (const _ of "ab") await raw.call(1, "basic.get", { queue: "q" });
  raw.send(1, "basic.reject", { deliveryTag: 1, requeue: true });
  raw.send(1, "basic.nack", { deliveryTag: 2, requeue: false });
  await raw.call(1, "tx.select");
  expect([await client.count("q"), await client.count("dead")]).toEqual([0, 0]);
  await raw.call(1, "tx.commit");
  expect([await client.drain("q", 1), await client.drain("dead", 1)]).toEqual([["a"], ["b"]]);
});

test("an unknown tag is refused at once, not at commit", async ({ openRaw }) => {
  const raw = await begin(openRaw);
  raw.send(1, "basic.ack", { deliveryTag: 1 });
  expect(await raw.next()).toMatchObject({ replyText: "PRECONDITION_FAILED - unknown delivery tag 1" });
});

test("a mandatory message is returned before commit-ok", async ({ openRaw }) => {
  const raw = await begin(openRaw);
  raw.publish(1, { routingKey: "nowhere", mandatory: true }, "a");
  await raw.call(1, "basic.qos");
  raw.send(1, "tx.commit");
  expect([(await raw.next()).name, (await raw.next()).name]).toEqual(["basic.return", "tx.commit-ok"]);
});

test("a commit fails if a queue refuses one of its messages", async ({ client, openRaw }) => {
  await client.declare("q", { "x-max-length": 1, "x-overflow": "reject-publish" });
  await client.send("q", ["a"]);
  const raw = await begin(openRaw);
  raw.publish(1, { routingKey: "q" }, "b");
  raw.send(1, "tx.commit");
  expect(await raw.next()).toMatchObject({ replyCode: 406, replyText: "PRECONDITION_FAILED - partial tx completion" });
});

test.for([
  ["confirm.select", "tx.select", "cannot switch from confirm to tx mode"],
  ["tx.select", "confirm.select", "cannot switch from tx to confirm mode"],
  ["basic.qos", "tx.commit", "channel is not transactional"],
  ["basic.qos", "tx.rollback", "channel is not transactional"],
])("after %s, %s is refused", async ([first, second, detail], { openRaw }) => {
  const raw = await openRaw();
  await raw.call(1, first);
  raw.send(1, second);
  expect(await raw.expect("channel.close")).toMatchObject({ replyText: `PRECONDITION_FAILED - ${detail}` });
});

test("unlike RabbitMQ: a failed commit returns the deliveries that it acknowledged", async ({ client, openRaw }) => {
  await client.declare("full", { "x-max-length": 0, "x-overflow": "reject-publish" });
  await client.declare("q");
  await client.send("q", ["a"]);
  const raw = await begin(openRaw);
  await raw.call(1, "basic.get", { queue: "q" });
  raw.publish(1, { routingKey: "full" }, "a");
  raw.send(1, "basic.ack", { deliveryTag: 1 });
  raw.send(1, "tx.commit");
  await raw.expect("channel.close");
  expect(await client.drain("q", 1)).toEqual(["a"]);
});

test("a message is routed by the bindings at its publish, not at the commit", async ({ client, openRaw }) => {
  await client.declareBound("early", "amq.fanout");
  const raw = await begin(openRaw);
  raw.publish(1, { exchange: "amq.fanout" }, "a");
  await raw.call(1, "queue.unbind", { queue: "early", exchange: "amq.fanout" });
  await client.declareBound("late", "amq.fanout");
  await raw.call(1, "tx.commit");
  expect([await client.drain("early"), await client.drain("late")]).toEqual([["a"], []]);
});
