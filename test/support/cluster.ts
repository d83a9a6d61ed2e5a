import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { type BrokerOptions, type EmbeddedBroker, startBroker } from "../../src/index.ts";
import { scratchFolder } from "./data-folder.ts";
import type { Etcd } from "./etcd.ts";
import { serve, type Served, type ServeOptions } from "./serve.ts";

export const CLUSTER_SECRET = "a secret for tests alone";

const namesOf = (count: number) => Array.from({ length: count }, (_, index) => String.fromCharCode(97 + index));

/** The options of `startBroker` that all nodes of a new cluster share. */
export function clusterOptions(etcd: Pick<Etcd, "urls">) {
  return { etcd: etcd.urls, etcdPrefix: `/test/${randomUUID()}`, clusterSecret: CLUSTER_SECRET };
}

/** Starts the nodes `a`, `b` and so on in turn, and stops whichever run when the test ends. */
async function startNodes<Node, Options>(
  count: number,
  launch: (name: string, dataDir: string, options?: Options) => Promise<Node>,
  stop: (node: Node) => Promise<unknown>,
) {
  const folder = await scratchFolder();
  const launched: Promise<Node>[] = [];
  onTestFinished(async () => {
    await Promise.allSettled(launched.map((node) => node.then(stop)));
  });
  const nodes: Record<string, Node> = {};
  const dataDirOf = (name: string) => join(folder, name);
  /** Starts a new node, or a stopped one again on its folder. It takes its place in `nodes`. */
  const start = async (name: string, options?: Options) => {
    launched.push(launch(name, dataDirOf(name), options));
    return (nodes[name] = await launched.at(-1)!);
  };
  for (const name of namesOf(count)) await start(name);
  return { nodes, start, dataDirOf };
}

/** A cluster of brokers in this process, under a fresh prefix. */
export async function embeddedCluster(etcd: Pick<Etcd, "urls">, count: number, common: BrokerOptions = {}) {
  const options = { ...clusterOptions(etcd), ...common };
  /** By node, each entry's message and reason, from all of its runs. */
  const logs: Record<string, string[]> = {};
  const launch = (nodeName: string, dataDir: string, own?: BrokerOptions) => {
    const log = (fields, message) => void (logs[nodeName] ??= []).push(`${message} ${fields.reason ?? ""}`.trim());
    const logger = { debug: log, info: log, warn: log, error: log };
    return startBroker({ logger, ...options, nodeName, dataDir, ...own });
  };
  return { options, logs, ...(await startNodes(count, launch, (node: EmbeddedBroker) => node.close())) };
}

/** The variables that all `leveret serve` processes of a new cluster share. */
export function clusterEnvironment(etcd: Pick<Etcd, "urls">) {
  return {
    LEVERET_ETCD: etcd.urls.join(),
    LEVERET_ETCD_PREFIX: clusterOptions(etcd).etcdPrefix,
    LEVERET_CLUSTER_SECRET: CLUSTER_SECRET,
    LEVERET_CLUSTER_PORT: "0",
  };
}

/** A cluster of `leveret serve` processes, under a fresh prefix. Freeze one with `child.kill("SIGSTOP")`. */
export async function servedCluster(etcd: Pick<Etcd, "urls">, count: number, common: ServeOptions = {}) {
  const env = { ...clusterEnvironment(etcd), ...common.env };
  const launch = (name: string, dataDir: string, own: ServeOptions = {}) =>
    serve(dataDir, {
      flags: ["--node-name", name, ...(common.flags ?? []), ...(own.flags ?? [])],
      env: { ...env, ...own.env },
    });
  return { env, ...(await startNodes(count, launch, (node: Served) => node.stop("SIGKILL"))) };
}
