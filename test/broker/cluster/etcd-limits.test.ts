import { once } from "node:events";
import { cp, readFile, rm } from "node:fs/promises";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { step } from "../../../src/cluster/etcd/client.ts";
import { JsonApi } from "../../../src/cluster/etcd/json-api.ts";
import { readCopy } from "../../../src/cluster/etcd/catalog-copy.ts";
import { writeHeight } from "../../../src/cluster/etcd/watermark-leases.ts";
import { silentLogger } from "../../../src/runtime/logger.ts";
import { openCatalogFile } from "../../../src/server/catalog-file.ts";
import { NodeDisk } from "../../../src/storage/node-disk.ts";
import { catalogView } from "../../support/catalog-view.ts";
import { atLength, eventually } from "../../support/client.ts";
import { embeddedCluster } from "../../support/cluster.ts";
import { clientOf, type Etcd, etcdRelay, ownEtcd, sharedEtcd } from "../../support/etcd.ts";
import { apiAt, connect } from "../../support/http.ts";

const shared = sharedEtcd();

function gatewayOf({ urls }: Pick<Etcd, "urls">) {
  const gateway = new JsonApi({ endpoints: urls });
  onTestFinished(() => gateway.close());
  return (path: string, body = {}) => gateway.call(path, body, 10_000);
}

test("with etcd at its quota, a node restarts and carries messages, and all name the remedy", async () => {
  const etcd = await ownEtcd({ flags: [`--quota-backend-bytes=${2 ** 20}`] });
  const { nodes, start, logs } = await embeddedCluster(etcd, 2, { httpPort: 0 });
  await (await connect(nodes.a.amqpUrl)).declare("q");
  const [filler, call] = [clientOf(etcd), gatewayOf(etcd)];
  const fill = () => filler.transact({ compare: [], success: [step.put("/filler", "x".repeat(200_000))] });
  await eventually(() => expect(fill()).rejects.toMatchObject({ isFull: true }));

  // Node a has written nothing since, so its lease is still renewed as if all were well.
  await nodes.b.close();
  const client = await connect((await start("b")).amqpUrl);
  await eventually(async () => expect(await client.send("q", ["one"])).toEqual(["ack"]));
  const remedy = /database space exceeded: compact and defragment etcd, then run `etcdctl alarm disarm`/;
  for (const name of ["a", "b"]) {
    const { status, body } = await apiAt(nodes[name].httpUrl)("PUT vhosts/new", {});
    expect([status, body.reason]).toEqual([503, expect.stringMatching(remedy)]);
    expect(logs[name].find((line) => line.startsWith("etcd is full"))).toMatch(remedy);
  }
  await expect(start("c")).rejects.toThrow(/^etcd is full .*alarm disarm/);

  const { revision } = await filler.transact({ compare: [], success: [step.remove("/filler")] });
  await call("kv/compaction", { revision, physical: true });
  await call("maintenance/defragment");
  for (const alarm of (await call("maintenance/alarm")).alarms) {
    await call("maintenance/alarm", { ...alarm, action: "DEACTIVATE" });
  }
  await eventually(async () => expect((await apiAt(nodes.b.httpUrl)("PUT vhosts/new", {})).status).toBe(201));
});

test("a write that is sent to a learner goes to the next member, and a node starts past one", async () => {
  const etcd = await ownEtcd();
  const urls = [await etcd.addLearner(), ...etcd.urls];
  await expect(clientOf({ urls: urls.slice(0, 1) }).get("key")).rejects.toThrow(/learner/);
  expect((await clientOf({ urls }).transact({ compare: [], success: [step.put("key", "")] })).succeeded).toBe(true);
  const { nodes } = await embeddedCluster({ urls }, 1);
  expect(await (await connect(nodes.a.amqpUrl)).declare("q")).toBe("q");
});

test.for([
  ["a learner of etcd 3.6", 400, 9, "etcdserver: rpc not supported for learner"],
  ["a member that is overloaded", 429, 8, "etcdserver: too many requests"],
] as const)("a node starts and restarts past the answer of %s", async ([, status, code, message]) => {
  const member = createServer((_, response) => response.writeHead(status).end(JSON.stringify({ code, message })));
  await once(member.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void member.close());
  const urls = [`http://127.0.0.1:${(member.address() as AddressInfo).port}`, ...shared.urls];
  const { nodes, start } = await embeddedCluster({ urls }, 1);
  await nodes.a.close();
  expect(await (await connect((await start("a")).amqpUrl)).declare("q")).toBe("q");
});

test("a node waits for its old lease as long as etcd granted it", async () => {
  // An etcd with an election timeout of 6 s grants this much, but also takes that long to start.
  const relay = await etcdRelay(shared.urls[0]);
  relay.inspect = (text, send) => send(text.replace('"TTL":4', '"TTL":9'));
  const { nodes, start, logs } = await embeddedCluster({ urls: [relay.url] }, 1);
  relay.cut();
  await nodes.a.close();
  relay.mend();
  const client = await connect((await start("a")).amqpUrl);
  expect(logs.a).toContainEqual(expect.stringContaining("waiting for another lease on this name"));
  expect(logs.a.join()).not.toContain("another running node");
  expect(await client.declare("q")).toBe("q");
});

test("steady replication adds nothing to etcd's history, and a disk from earlier in the same run is still noticed", async () => {
  const etcd = await ownEtcd();
  const { nodes, start, logs, options, dataDirOf } = await embeddedCluster(etcd, 2);
  const [view, call] = [catalogView(etcd, options.etcdPrefix), gatewayOf(etcd)];
  let client = await connect(nodes.a.amqpUrl);
  await client.declare("q", { "x-queue-type": "quorum" });
  const sendUntilHeight = (height: number) =>
    atLength(async () => {
      await client.send("q", ["anything"]);
      for (const node of ["a", "b"]) expect(await view.watermarkOf(node)).toBeGreaterThanOrEqual(height);
    });
  const revision = async () => (await call("maintenance/status")).header.revision;
  const leaseCount = async () => (await call("lease/leases")).leases.length;

  await sendUntilHeight(2);
  await cp(dataDirOf("b"), dataDirOf("backup"), { recursive: true });
  const before = await revision();
  await sendUntilHeight((await view.watermarkOf("b")) + 3);
  expect(await revision()).toBe(before);
  // Each node has one for its name, and two for its watermark.
  await eventually(async () => expect(await leaseCount()).toBe(6));

  // A node that starts while etcd is down depends on what its peers have stored.
  await nodes.b.close();
  const height = await view.watermarkOf("b");
  await nodes.a.close();
  const stored = await openCatalogFile(new NodeDisk(dataDirOf("a")), silentLogger);
  const { entries } = await readCopy(stored).finally(() => stored.close());
  expect(JSON.parse(entries.get('watermark/["b"]')!).height).toBeGreaterThanOrEqual(height - 1);

  // Here no peer is running, so only etcd can tell, once it is back.
  await etcd.stop();
  await rm(dataDirOf("b"), { recursive: true });
  await cp(dataDirOf("backup"), dataDirOf("b"), { recursive: true });
  await start("b");
  await etcd.start();
  await eventually(() => expect(logs.b).toContainEqual(expect.stringContaining("the data folder is older")));

  // The leases of the earlier runs are revoked.
  await start("a");
  client = await connect(nodes.a.amqpUrl);
  await sendUntilHeight(height + 4);
  await eventually(async () => expect(await leaseCount()).toBe(6));
});

test("a node that has no link to another learns its watermark from etcd", async () => {
  const { nodes, options, dataDirOf, start, logs } = await embeddedCluster(shared, 2);
  const view = catalogView(shared, options.etcdPrefix);
  await (await connect(nodes.a.amqpUrl)).declare("q", { "x-queue-type": "quorum" });
  await eventually(async () => expect(await view.watermarkOf("b")).toBeGreaterThan(0));
  await nodes.b.close();

  // As if b had gone on with no link to a, and its disk had then been turned back.
  const { entries } = await clientOf(shared).list(`${options.etcdPrefix}/`);
  const watermark = JSON.parse(entries.find(({ key }) => key.endsWith('watermark/["b"]'))!.value!);
  const height = (await view.watermarkOf("b")) + 2;
  await writeHeight(clientOf(shared), { ...watermark, height });
  const row = JSON.stringify(JSON.stringify({ ...watermark, height }));
  const stored = () => readFile(join(dataDirOf("a"), "catalog.mdb"), "latin1");
  await eventually(async () => expect((await stored()).includes(row)).toBe(true));

  // Without etcd, only a can tell b that its disk is behind.
  const relay = await etcdRelay(shared.urls[0]);
  relay.cut();
  await start("b", { etcd: [relay.url] });
  await eventually(() => expect(logs.b).toContainEqual(expect.stringContaining("the data folder is older")));
});

test("an import is split by size, and an entry that etcd could not take is refused before anything changes", async () => {
  const { nodes } = await embeddedCluster(shared, 1, { httpPort: 0 });
  const api = apiAt(nodes.a.httpUrl);
  const queue = (name: string, bytes: number) => ({ vhost: "/", name, arguments: { note: "x".repeat(bytes) } });
  const names = async () => (await api("GET queues")).body.map(({ name }) => name);

  const tooLarge = { exchanges: [{ vhost: "/", name: "first", type: "topic" }], queues: [queue("huge", 1_200_000)] };
  for (const path of ["definitions?dry_run=true", "definitions"]) {
    const { status, body } = await api(`POST ${path}`, tooLarge);
    expect([status, body.reason]).toEqual([400, expect.stringMatching(/^queue 'huge' .*etcd has room for/)]);
  }
  expect((await api("GET exchanges/%2F/first")).status).toBe(404);

  const queues = [...Array.from({ length: 20 }, (_, index) => queue(`q${index}`, 100_000)), queue("large", 1_150_000)];
  expect((await api("POST definitions", { queues })).status).toBeLessThan(300);
  expect(await names()).toHaveLength(21);
});
