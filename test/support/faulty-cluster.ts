import { expect, onTestFinished } from "vitest";
import { catalogView } from "./catalog-view.ts";
import { atLength } from "./client.ts";
import { servedCluster } from "./cluster.ts";
import { ownEtcd } from "./etcd.ts";
import { apiAt, connect } from "./http.ts";
import { FaultyProxy } from "./proxy.ts";

export const NAMES = ["a", "b", "c"];

export async function openProxy(port: number) {
  const proxy = await FaultyProxy.open(port);
  onTestFinished(() => proxy.close());
  return proxy;
}

/** Three processes, whose links and ways to etcd pass through proxies. Queues named `mirrored…` are on all three. */
export async function faultyCluster(mirroring = {}) {
  const etcd = await ownEtcd();
  const cluster = await servedCluster(etcd, 0);
  const { nodes } = cluster;
  const proxies: Record<string, FaultyProxy> = {};
  const etcdProxies: Record<string, FaultyProxy> = {};
  /** One list for each run of a node. */
  const logs: Record<string, unknown>[][] = [];
  async function start(name: string) {
    const env = { LEVERET_ETCD: `http://${etcdProxies[name].address}` };
    const node = await cluster.start(name, { flags: ["--advertise", proxies[name].address], env });
    proxies[name].targetPort = node.ready.clustering as number;
    logs.push(node.logs);
  }
  for (const name of NAMES) {
    proxies[name] = await openProxy(0);
    etcdProxies[name] = await openProxy(Number(new URL(etcd.urls[0]).port));
    await start(name);
  }
  const view = catalogView(etcd, cluster.env.LEVERET_ETCD_PREFIX);
  const apiOf = (name: string, auth?: string) => apiAt(`http://127.0.0.1:${nodes[name].ready.http}`, auth);
  await apiOf("a")("PUT policies/%2F/mirror", { pattern: "^mirrored", definition: { "ha-mode": "all", ...mirroring } });

  const linkCount = (name: string, state: string) =>
    nodes[name].logs.filter(({ msg }) => msg === `the link to a node is ${state}`).length;
  const untilLinks = (name: string, count: number) =>
    atLength(() => expect(linkCount(name, "up") - linkCount(name, "down")).toBe(count));
  const untilLinked = () => Promise.all(NAMES.map((name) => untilLinks(name, 2)));
  await untilLinked();

  return {
    etcd,
    nodes,
    start,
    logs,
    dataDirOf: cluster.dataDirOf,
    proxies,
    etcdProxies,
    view,
    apiOf,
    clientOf: (name: string) => connect(nodes[name].amqpUrl),
    untilLinks,
    untilLinked,
    /** Resolves when all three nodes have all of the queue's messages. */
    untilInSync: (queue: string) =>
      atLength(async () => {
        const { replicas } = (await apiOf("b")(`GET queues/%2F/${queue}`)).body;
        expect(replicas.map(({ state }) => state)).toEqual(NAMES.map(() => "synced"));
      }),
    untilLogged: (name: string, start: string, count = 1) =>
      atLength(() =>
        expect(nodes[name].logs.filter(({ msg }) => `${msg}`.startsWith(start)).length).toBeGreaterThanOrEqual(count),
      ),
    /** Resolves when the node has deleted a new queue as unused, and so has tried again for those that were due earlier. */
    async untilDeleting(name: string) {
      const declare = async () => (await connect(nodes[name].amqpUrl)).declare("", { "x-expires": 1200 });
      const queue = await atLength(declare);
      await view.untilHeldBy(queue, []);
    },
    /** Silences the node's links, and leaves it etcd. */
    isolate: (name: string) => {
      for (const other of NAMES) proxies[other].drop(undefined, other === name ? "" : `"from":"${name}"`);
    },
    cut: () => Object.values(proxies).forEach((proxy) => proxy.cut()),
    heal: () => Object.values(proxies).forEach((proxy) => proxy.pass()),
  };
}

export type FaultyCluster = Awaited<ReturnType<typeof faultyCluster>>;

export type Scenario = (cluster: FaultyCluster) => AsyncGenerator;

/**
 * Runs the scenarios at the same time, so that they share the wait for leases and elections. Each `yield` waits for the
 * other scenarios, and then for the next of `events`. A scenario that fails is named, and the others go on.
 */
export async function expectScenarios(
  cluster: FaultyCluster,
  scenarios: Record<string, Scenario>,
  events: (() => unknown)[],
) {
  const failures: Error[] = [];
  const note = (name: string, error) =>
    void failures.push(Object.assign(error, { message: `${name}: ${error.message}` }));
  const runs = Object.entries(scenarios).map(([name, scenario]) => ({ name, steps: scenario(cluster) }));
  const advance = () => Promise.all(runs.map(({ name, steps }) => steps.next().catch((error) => note(name, error))));
  for (const event of events) {
    await advance();
    await event();
  }
  expect((await advance()).filter((step) => step?.done === false)).toEqual([]);
  if (failures.length > 0) throw new AggregateError(failures);
  const errors = cluster.logs.flat().filter(({ level }) => level === "error");
  expect(errors).toEqual([]);
}
