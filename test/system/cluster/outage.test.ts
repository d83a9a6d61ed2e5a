import { expect, test } from "vitest";
import { atLength, eventually } from "../../support/client.ts";
import { servedCluster } from "../../support/cluster.ts";
import { sharedEtcd } from "../../support/etcd.ts";
import { catalogView } from "../../support/catalog-view.ts";
import { apiAt, connect } from "../../support/http.ts";

const etcd = sharedEtcd();
const PERSISTENT = { persistent: true };

test("what becomes of each kind of queue, and of its consumers, when a node is frozen and then killed", async () => {
  const { nodes, start, env } = await servedCluster(etcd, 3);
  const view = catalogView(etcd, env.LEVERET_ETCD_PREFIX);
  const [doomed, survivor] = [await connect(nodes.a.amqpUrl), await connect(nodes.b.amqpUrl)];
  const api = apiAt(`http://127.0.0.1:${nodes.b.ready.http}`);
  const mirror = (name: string, definition) => api(`PUT policies/%2F/${name}`, { pattern: `^${name}$`, definition });

  await survivor.declare("own");
  await survivor.send("own", ["held"]);
  await doomed.take("own");
  await doomed.declare("transient", {}, { durable: false });
  await doomed.declare("exclusive", {}, { exclusive: true });
  await doomed.declare("quorum", { "x-queue-type": "quorum" });
  await mirror("mirrored", { "ha-mode": "nodes", "ha-params": ["a", "c"] });
  for (const queue of ["durable", "mirrored", "careful", "hasty"]) {
    await doomed.declare(queue);
    await survivor.send(queue, ["early"], PERSISTENT);
  }
  await survivor.send("quorum", ["early"], PERSISTENT);
  const unsynchronised = { "ha-mode": "nodes", "ha-params": ["a", "b"], "ha-sync-mode": "manual" };
  await mirror("careful", { ...unsynchronised, "ha-promote-on-failure": "when-synced" });
  await mirror("hasty", { ...unsynchronised, "ha-promote-on-failure": "always" });
  await mirror("pair", { "ha-mode": "exactly", "ha-params": 2 });
  await doomed.declare("pair");
  await survivor.send("pair", ["early"], PERSISTENT);
  await view.untilHeldBy("mirrored", ["a", "c"]);
  await view.untilCopies("pair", 2);
  const [durable, transient, quorum, mirrored] = await Promise.all(
    ["durable", "transient", "quorum", "mirrored"].map((queue) => survivor.consume(queue)),
  );
  await mirrored.received(1);
  const wary = await survivor.consume("mirrored", { arguments: { "x-cancel-on-ha-failover": true }, priority: -1 });
  await Promise.all([durable.received(1), quorum.received(1)]);

  nodes.a.child.kill("SIGSTOP");
  const pending = (await connect(nodes.b.amqpUrl)).publish("", "durable", "unheard");
  expect(await survivor.send("own", ["free"])).toEqual(["ack"]);
  expect(await pending).toBe("nack");
  await nodes.a.stop("SIGKILL");

  expect(await survivor.drain("own", 2)).toEqual(["held", "free"]);
  await eventually(() =>
    expect([durable, transient, wary].map((each) => each.isCancelled)).toEqual([true, true, true]),
  );
  expect(await survivor.send("durable", ["refused"], PERSISTENT)).toEqual(["nack"]);
  for (const action of [
    (channel) => channel.assertQueue("durable"),
    (channel) => channel.consume("durable", () => {}),
    (channel) => channel.get("durable"),
    (channel) => channel.bindQueue("durable", "amq.direct", ""),
    (channel) => channel.purgeQueue("durable"),
    (channel) => channel.deleteQueue("durable"),
  ]) {
    expect(await survivor.refusal(action)).toMatch(
      /^channel 404 .* NOT_FOUND - home node 'a' of durable queue 'durable' in vhost '\/' is down or inaccessible$/,
    );
  }

  for (const [queue, consumer] of Object.entries({ quorum, mirrored })) {
    expect(await consumer.received(2)).toEqual(["early", "early"]);
    expect(consumer.messages.map(({ fields }) => fields.redelivered)).toEqual([false, true]);
    for (const message of consumer.messages) survivor.channel.ack(message);
    expect(await survivor.send(queue, ["late"])).toEqual(["ack"]);
    expect(await consumer.received(3)).toEqual(["early", "early", "late"]);
  }
  await atLength(async () => expect((await view.holders("pair")).sort()).toEqual(["b", "c"]));
  expect(await survivor.drain("pair")).toEqual(["early"]);

  await view.untilHeldBy("hasty", ["b"]);
  expect(await survivor.count("hasty")).toBe(0);
  const errors = () => nodes.b.logs.filter(({ level }) => level === "error");
  await eventually(() => expect(errors()).toMatchObject([{ queue: "hasty", msg: expect.stringContaining("lost") }]));
  for (const queue of ["transient", "exclusive"]) {
    await view.untilHeldBy(queue, []);
    await survivor.declare(queue);
  }
  expect(await view.holders("careful")).toEqual(["a"]);

  await start("a");
  await atLength(async () => expect(await survivor.hasQueue("durable")).toBe(true));
  expect(await survivor.drain("durable")).toEqual(["early"]);
  expect(await survivor.drain("careful")).toEqual(["early"]);
  await view.untilHeldBy("hasty", ["b", "a"]);
  expect(await survivor.count("hasty")).toBe(0);
});
