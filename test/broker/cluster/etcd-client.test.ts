import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { compare, step } from "../../../src/cluster/etcd/client.ts";
import { compactHistory } from "../../../src/cluster/etcd/compaction.ts";
import { JsonApi } from "../../../src/cluster/etcd/json-api.ts";
import { Layout } from "../../../src/cluster/etcd/layout.ts";
import { Waiting } from "../../../src/cluster/etcd/waiting.ts";
import { silentLogger } from "../../../src/runtime/logger.ts";
import { createAuthority } from "../../support/authority.ts";
import { catalogView } from "../../support/catalog-view.ts";
import { eventually } from "../../support/client.ts";
import { embeddedCluster } from "../../support/cluster.ts";
import { scratchFolder } from "../../support/data-folder.ts";
import { clientOf, ownEtcd, sharedEtcd } from "../../support/etcd.ts";
import { connect } from "../../support/http.ts";

const shared = sharedEtcd();

const write = async (client, ...success) => (await client.transact({ compare: [], success }, 10_000)).revision;

test("a folder is read in pages, without its neighbours", async () => {
  const client = clientOf(shared);
  const keys = ["/pages/a", "/pages/a/b", "/pages/b", "/pages/é", "/pages/兔"];
  const revision = await write(client, ...[...keys, "/pages", "/pages0"].map((key) => step.put(key, `${key}!`)));
  const listed = await client.list("/pages/", 2);
  expect(listed.revision).toBe(revision);
  expect(listed.entries.map(({ key, value }) => [key, value])).toEqual(keys.map((key) => [key, `${key}!`]));
});

test("a failed comparison writes nothing, and says what is there", async () => {
  const client = clientOf(shared);
  const create = (value) =>
    client.transact({
      compare: [compare.revision("/once", 0)],
      success: [step.put("/once", value)],
      failure: [step.get("/once")],
    });
  expect((await create("first")).succeeded).toBe(true);
  const second = await create("second");
  expect([second.succeeded, second.found.get("/once").value]).toEqual([false, "first"]);
});

test("a watch resumes after a revision, one whole revision at a time, unless that has been compacted", async () => {
  const client = clientOf(shared);
  const start = await write(client, step.put("/watch/seen", ""));
  await write(client, step.put("/watch/a", "1"), step.put("/watch/b", "兔".repeat(100_000)));
  const end = await write(client, step.remove("/watch/a"));
  const watch = client.watch("/watch/", start, new AbortController());
  const next = async () => (await watch.next()).value.map(({ key, value }) => `${key} ${value?.length}`);
  expect(await next()).toEqual(["/watch/a 1", "/watch/b 100000"]);
  expect(await next()).toEqual(["/watch/a undefined"]);

  await client.compact(end);
  await expect(client.watch("/watch/", end - 1, new AbortController()).next()).rejects.toMatchObject({
    isCompacted: true,
  });
});

/** Runs the compaction of node `b`, whose keys are under `/ours/`, over a key that has been written twice. */
async function compacting(etcd, holders: string[], options = {}) {
  const old = await write(etcd, step.put("/ours/key", "old"));
  const view = { revision: await write(etcd, step.put("/ours/key", "new")), loadCount: 1 };
  const waiting = new Waiting();
  const warnings: string[] = [];
  const logger = { ...silentLogger, warn: ({ reason }, message) => void warnings.push(`${message}: ${reason}`) };
  let rounds = 0;
  const membership = {
    get leaseHolders() {
      rounds++;
      return new Set(holders);
    },
  };
  const context = { etcd, layout: new Layout("/ours"), waiting, nodeName: "b", logger };
  const running = compactHistory(context, view, membership, { interval: 5, ...options });
  onTestFinished(() => (waiting.close(), running));
  return {
    warnings,
    keepsHistory: async () => {
      await eventually(() => expect(rounds).toBeGreaterThan(3));
      expect((await etcd.get("/ours/key", old)).value).toBe("old");
    },
    compacts: () => eventually(() => expect(etcd.get("/ours/key", old)).rejects.toMatchObject({ isCompacted: true })),
  };
}

test("the first lease holder compacts history, and no other", async () => {
  const holders = ["b", "a"];
  const { keepsHistory, compacts, warnings } = await compacting(clientOf(await ownEtcd()), holders);
  await keepsHistory();
  holders[1] = "c";
  await compacts();
  expect(warnings).toEqual([]);
});

test.for(["/ours", "/ours0", "\0"])("history is kept while etcd has the foreign key %j", async (key) => {
  const etcd = clientOf(await ownEtcd());
  await write(etcd, step.put(key, "theirs"));
  const { keepsHistory, compacts, warnings } = await compacting(etcd, ["b"]);
  await keepsHistory();
  expect(warnings).toEqual([expect.stringMatching(/--auto-compaction-retention.*keys outside \/ours\//)]);
  await write(etcd, step.remove(key));
  await compacts();
});

test("history is compacted without a look if the operator says that etcd is not shared", async () => {
  const etcd = clientOf(await ownEtcd());
  await write(etcd, step.put("/left-over", ""));
  const { compacts, warnings } = await compacting(etcd, ["b"], { isExclusive: true });
  await compacts();
  expect(warnings).toEqual([]);
});

test("a cluster carries on when the member of etcd that it uses is frozen, and when the next is killed", async () => {
  const etcd = await ownEtcd({ members: 3, flags: ["--heartbeat-interval=50", "--election-timeout=500"] });
  const { nodes } = await embeddedCluster(etcd, 2);
  const other = await connect(nodes.b.amqpUrl);
  const declare = async (name) => {
    await eventually(async () => (await connect(nodes.a.amqpUrl)).channel.assertExchange(name, "topic"));
    await eventually(async () => expect(await other.hasExchange(name)).toBe(true));
  };
  etcd.members[0].freeze();
  await declare("while-frozen");
  etcd.members[0].thaw();
  await etcd.members[1].stop();
  await declare("while-killed");
  expect(await other.hasExchange("while-frozen")).toBe(true);
});

test("etcd can demand a client certificate, and nodes can use TLS between them", async () => {
  const folder = await scratchFolder();
  const { ca, issue } = createAuthority(folder);
  const [server, { key, cert }] = [issue("etcd"), issue("node")];
  const trust = ["--client-cert-auth", `--trusted-ca-file=${join(folder, "authority.pem")}`];
  const flags = [`--cert-file=${server.certFile}`, `--key-file=${server.keyFile}`, ...trust];
  const tls = { ca, key, cert };
  const etcd = await ownEtcd({ flags, tls });
  const { nodes } = await embeddedCluster(etcd, 2, { etcdTls: tls, clusterTls: tls });
  await (await connect(nodes.a.amqpUrl)).channel.assertExchange("x", "topic");
  expect(await (await connect(nodes.b.amqpUrl)).hasExchange("x")).toBe(true);

  await expect(clientOf(etcd, { tls: { ca } }).get("key")).rejects.toThrow(/certificate|ECONNRESET|hang up/);
  await expect(clientOf(etcd, { tls: { key, cert } }).get("key")).rejects.toThrow(/certificate/);
});

test("a node logs in to etcd with rights to its prefix alone, and again when its token is void", async () => {
  const etcd = await ownEtcd({ flags: ["--bcrypt-cost=4"] });
  const root = new JsonApi({ endpoints: etcd.urls, credentials: { name: "root", password: "root" } });
  onTestFinished(() => root.close());
  for (const name of ["root", "leveret"]) {
    await root.call("auth/user/add", { name, password: name });
    await root.call("auth/role/add", { name });
    await root.call("auth/user/grant", { user: name, role: name });
  }
  const perm = { permType: "READWRITE", key: btoa("/ours/"), range_end: btoa("/ours0") };
  await root.call("auth/role/grant", { name: "leveret", perm });
  await root.call("auth/enable", {});

  const login = { etcdPrefix: "/ours", etcdUser: "leveret", etcdPassword: "leveret" };
  const { nodes, start } = await embeddedCluster(etcd, 2, login);
  await expect(start("c", { etcdPassword: "wrong" })).rejects.toThrow(
    /etcd refuses this node .*invalid user ID or password/,
  );
  await expect(start("c", { etcdPrefix: "/other" })).rejects.toThrow(/etcd refuses this node .*permission denied/);

  // Setting a password voids the user's tokens.
  await root.call("auth/user/changepw", { name: "leveret", password: "leveret" });
  const client = await connect(nodes.a.amqpUrl);
  await client.channel.assertExchange("x", "topic");
  expect(await (await connect(nodes.b.amqpUrl)).hasExchange("x")).toBe(true);

  // These rights are enough for watermarks, but not to see whether others use this etcd.
  const credentials = { name: "leveret", password: "leveret" };
  const view = catalogView(etcd, "/ours", { credentials });
  await client.declare("q", { "x-queue-type": "quorum" });
  await eventually(async () => {
    await client.send("q", ["anything"]);
    expect(await view.watermarkOf("a")).toBeGreaterThan(1);
  });
  const { keepsHistory, warnings } = await compacting(clientOf(etcd, { credentials }), ["b"]);
  await keepsHistory();
  expect(warnings).toEqual([expect.stringMatching(/--auto-compaction-retention.*permission denied/)]);
});
