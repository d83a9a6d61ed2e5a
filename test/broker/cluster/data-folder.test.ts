import { join } from "node:path";
import { expect, test } from "vitest";
import { BlockPool } from "../../../src/bytes/block-pool.ts";
import { step } from "../../../src/cluster/etcd/client.ts";
import { startBroker } from "../../../src/index.ts";
import { systemClock } from "../../../src/runtime/clock.ts";
import { silentLogger } from "../../../src/runtime/logger.ts";
import { Turn } from "../../../src/runtime/turn.ts";
import { checkDataFolder } from "../../../src/server/check.ts";
import { restoreCluster } from "../../../src/server/cluster/restore.ts";
import { withDefaults } from "../../../src/server/settings.ts";
import { STAGING_SUFFIX } from "../../../src/storage/merge.ts";
import { DEFAULT_STORAGE_SIZES, MessageStore } from "../../../src/storage/message-store.ts";
import { NodeDisk } from "../../../src/storage/node-disk.ts";
import { eventually } from "../../support/client.ts";
import { clusterOptions, embeddedCluster } from "../../support/cluster.ts";
import { clientOf, ownEtcd, sharedEtcd } from "../../support/etcd.ts";
import { connect } from "../../support/http.ts";

const shared = sharedEtcd();

async function stored(etcd, { etcdPrefix }, kind) {
  const { entries } = await clientOf(etcd).list(`${etcdPrefix}/definitions/`);
  return entries
    .filter(({ key }) => key.includes(`/${kind}/`))
    .map((entry) => ({ ...entry, ...JSON.parse(entry.value) }));
}

async function stock(node, queue = "q") {
  const client = await connect(node.amqpUrl);
  await client.send(await client.declare(queue), ["kept"], { persistent: true });
  return client;
}

const restore = ({ options, dataDirOf }, name, flags = {}) =>
  restoreCluster(withDefaults({ ...options, dataDir: dataDirOf(name) }), silentLogger, flags);

const untilEstranged = (log) =>
  eventually(() => expect(log.join("\n")).toMatch(/no longer following etcd.*cluster restore/));

test("a single node founds a cluster with its definitions and messages, and is then refused without it", async () => {
  const { start, options, dataDirOf } = await embeddedCluster(shared, 0);
  const exchanges = Array.from({ length: 300 }, (_, index) => ({ vhost: "/", name: `x${index}`, type: "fanout" }));
  const single = await start("a", { etcd: [], nodeName: "leveret", definitions: { exchanges } });
  await stock(single);
  await single.close();

  const founder = await start("a");
  expect(await stored(shared, options, "queue")).toMatchObject([{ name: "q", node: "a" }]);
  expect(await stored(shared, options, "exchange")).toHaveLength(300);
  expect(await (await connect((await start("b")).amqpUrl)).hasExchange("x299")).toBe(true);
  expect(await (await connect(founder.amqpUrl)).drain("q")).toEqual(["kept"]);
  await founder.close();

  await expect(startBroker({ dataDir: dataDirOf("a") })).rejects.toThrow("node 'a' of a cluster: start it with --etcd");
  await expect(start("a", { nodeName: "z" })).rejects.toThrow("belongs to node 'a', not 'z'");
});

test("a node with queues of its own cannot join, and stays as it was; one that was only tried out can", async () => {
  const { start } = await embeddedCluster(shared, 1);
  const single = await start("b", { etcd: [] });
  await stock(single);
  await single.close();
  await expect(start("b")).rejects.toThrow("has queues of its own");
  expect(await (await connect((await start("b", { etcd: [] })).amqpUrl)).drain("q")).toEqual(["kept"]);

  await (await start("c", { etcd: [] })).close();
  expect(await (await connect((await start("c")).amqpUrl)).hasQueue("q")).toBe(false);
});

test("a node keeps its record up to date, but for isDrained, and gives up its lease when it stops", async () => {
  const { nodes, start, options } = await embeddedCluster(shared, 1, { minLeaders: 1 });
  const etcd = clientOf(shared);
  const leases = async () => (await etcd.list(`${options.etcdPrefix}/leases/`)).entries;
  expect(await leases()).toHaveLength(1);
  await nodes.a.close();
  expect(await leases()).toEqual([]);

  const [{ key, value }] = await stored(shared, options, "node");
  await etcd.transact({
    compare: [],
    success: [step.put(key, JSON.stringify({ ...JSON.parse(value), isDrained: true }))],
  });
  await start("a", { minLeaders: undefined, maxLeaders: 9, advertise: "127.0.0.1:1234" });
  expect(JSON.parse((await stored(shared, options, "node"))[0].value)).toEqual({
    kind: "node",
    name: "a",
    address: "127.0.0.1:1234",
    maxLeaders: 9,
    hasStreams: true,
    isDrained: true,
  });
});

test("another cluster's etcd is refused, and is overwritten only by force", async () => {
  const cluster = await embeddedCluster(shared, 1);
  const other = await embeddedCluster(shared, 1);
  await cluster.nodes.a.close();
  await expect(cluster.start("a", other.options)).rejects.toThrow(/another cluster.*leveret cluster restore/);
  await expect(restore(cluster, "a")).rejects.toThrow("etcd is as new as this node's copy");
  const mistaken = { ...cluster, options: other.options };
  await expect(restore(mistaken, "a")).rejects.toThrow("add --force");
  await restore(mistaken, "a", { force: true });
  await cluster.start("a", other.options);
  await untilEstranged(other.logs.a);
});

test.each(["wiped", "its keys deleted"])(
  "with etcd %s, nothing is deleted, and a restore brings all nodes back",
  async (how) => {
    const etcd = await ownEtcd();
    const cluster = await embeddedCluster(etcd, 3);
    const { nodes, start, logs } = cluster;
    const client = await stock(nodes.b);
    await nodes.c.close();
    if (how === "wiped") await etcd.empty();
    else await clientOf(etcd).transact({ compare: [], success: [step.remove("/", "0")] });
    await untilEstranged(logs.b);
    expect(await client.count("q")).toBe(1);
    const refusal = await (await connect(nodes.b.amqpUrl)).refusal((channel) => channel.assertExchange("x", "topic"));
    expect(refusal).toContain("etcd no longer holds this cluster's definitions");

    await expect(restore(cluster, "a")).rejects.toThrow("stop its node first");
    await nodes.a.close();
    await expect(start("a")).rejects.toThrow(/no longer holds.*leveret cluster restore/);
    await restore(cluster, "a");
    await start("a");
    await (await connect((await start("c")).amqpUrl)).channel.assertExchange("x", "topic");
    await eventually(async () => expect(await client.hasExchange("x")).toBe(true));
    expect(await client.drain("q")).toEqual(["kept"]);
  },
);

test("a rolled-back etcd is refused, even after another node has written past the lost changes", async () => {
  const etcd = await ownEtcd();
  const cluster = await embeddedCluster(etcd, 2);
  const { nodes, start } = cluster;
  await nodes.a.close();
  await nodes.b.close();
  const rollBack = await etcd.backUp();
  await stock(await start("a"));
  await nodes.a.close();
  await rollBack();
  await expect(start("a")).rejects.toThrow(/rolled back.*leveret cluster restore/);

  const client = await connect((await start("b")).amqpUrl);
  for (let index = 0; index < 10; index++) await client.channel.assertExchange(`x${index}`, "topic");
  await expect(start("a")).rejects.toThrow("rolled back");
  await restore(cluster, "a");
  expect(await (await connect((await start("a")).amqpUrl)).drain("q")).toEqual(["kept"]);
  await eventually(async () => expect(await client.hasExchange("x0")).toBe(false));
});

test.each([
  [{ clusterSecret: undefined }, "a cluster needs a secret"],
  [{ clusterSecret: "short" }, "16 characters or more"],
  [{ etcd: ["127.0.0.1:2379"] }, "--etcd is wrong"],
  [{ etcdUser: "ann" }, "takes both"],
  [{ etcdTls: { ca: "" } }, "write https://"],
  [{ clusterTls: { cert: "text" } }, "needs --cluster-ca-file"],
  [{ clusterTls: { cert: "text", ca: "text" } }, "a certificate cannot be used"],
  [{ advertise: "0.0.0.0" }, "--advertise is wrong"],
  [{ nodeName: "a/b" }, "--node-name is wrong"],
  [{ minLeaders: 2, maxLeaders: 1 }, "--min-leaders is above"],
])("%j is refused", async (options, message) => {
  await expect(startBroker({ ...clusterOptions(shared), ...options })).rejects.toThrow(message);
});

test("a check counts neither a cluster's bookkeeping nor half a snapshot as something of the user's", async () => {
  const cluster = await embeddedCluster(shared, 1);
  await stock(cluster.nodes.a);
  await cluster.nodes.a.close();
  const { store } = await MessageStore.open({
    disk: new NodeDisk(join(cluster.dataDirOf("a"), "messages")),
    turn: new Turn(systemClock),
    pool: new BlockPool(),
    sizes: DEFAULT_STORAGE_SIZES,
    events: { damaged() {}, failed() {}, halted() {} },
  });
  const [{ id, label }] = store.storedLogs.values();
  store
    .openLog(id + STAGING_SUFFIX, label, true)
    .lane(1)
    .append(0, 0, 0, Infinity);
  await store.close();

  const { catalog, queues } = await checkDataFolder(cluster.dataDirOf("a"));
  expect(queues).toEqual([{ address: { vhost: "/", queue: "q" }, messages: 1, isDefined: true }]);
  expect(catalog.definitions).toBe((await restore(cluster, "a", { dryRun: true })).definitions);
});
