import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { type BrokerOptions, type EmbeddedBroker, startBroker } from "../../src/index.ts";
import { clusterOptions } from "./cluster.ts";
import type { Etcd } from "./etcd.ts";

/** Where the behaviour tests' queues are. In a cluster, clients use node `a` and node `b` leads the queues. */
export type DeploymentName = "single" | "remote" | "quorum" | "mirrored";

const MIRROR_ALL = { policies: [{ vhost: "/", name: "all", pattern: "", definition: { "ha-mode": "all" } }] };

const NODES: Record<DeploymentName, Record<string, BrokerOptions>> = {
  single: { a: {} },
  remote: { a: {}, b: { minLeaders: 1e6 } },
  quorum: { a: {}, b: { minLeaders: 1e6 }, c: {} },
  mirrored: { a: { definitions: MIRROR_ALL }, b: { minLeaders: 1e6 }, c: {} },
};

export class Deployment {
  nodes: EmbeddedBroker[] = [];
  readonly #name: DeploymentName;
  readonly #folder: string;
  readonly #shared: BrokerOptions;

  private constructor(name: DeploymentName, folder: string, shared: BrokerOptions) {
    this.#name = name;
    this.#folder = folder;
    this.#shared = shared;
  }

  static async start(name: DeploymentName, etcd: Etcd | undefined, options: BrokerOptions) {
    const folder = await mkdtemp(join(tmpdir(), "leveret-test-"));
    const deployment = new Deployment(name, folder, { ...(etcd && clusterOptions(etcd)), ...options });
    await deployment.restart();
    return deployment;
  }

  async restart(options?: BrokerOptions) {
    await this.#stop();
    for (const [nodeName, own] of Object.entries(NODES[this.#name])) {
      const dataDir = join(this.#folder, nodeName);
      this.nodes.push(await startBroker({ ...this.#shared, ...own, nodeName, dataDir, ...options }));
    }
  }

  async failOver() {
    await (this.nodes.length === 3 ? this.nodes.splice(1, 1)[0].close() : this.restart());
  }

  async close() {
    await this.#stop();
    await rm(this.#folder, { recursive: true });
  }

  async #stop() {
    for (const node of this.nodes.splice(0)) await node.close();
  }
}

/** Makes a quorum queue of every queue that could be one. */
export function asQuorum(name: string, options) {
  const { durable = true, exclusive, autoDelete, arguments: stated } = options;
  if (name === "" || !durable || exclusive || autoDelete) return options;
  return { ...options, arguments: { "x-queue-type": "quorum", ...stated } };
}
