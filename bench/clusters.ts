import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { startEtcd } from "../test/support/etcd-server.ts";
import { type RabbitMq, startRabbitMq } from "../test/support/rabbitmq.ts";
import { type Server, startLeveret } from "./leveret.ts";

export const NODE_NAMES = ["a", "b", "c"] as const;
export type NodeName = (typeof NODE_NAMES)[number];
export const SECRET_VARIABLE = { LEVERET_CLUSTER_SECRET: "a secret for the benchmark" };

/** Queues with `mirrored` in their name get three copies, and those with `paired` two. */
const DEFINITIONS = {
  users: [{ name: "guest", password: "guest", tags: "administrator" }],
  vhosts: [{ name: "/" }],
  permissions: [{ user: "guest", vhost: "/", configure: ".*", write: ".*", read: ".*" }],
  policies: [
    { vhost: "/", name: "three", pattern: "mirrored", definition: { "ha-mode": "all" } },
    { vhost: "/", name: "two", pattern: "paired", definition: { "ha-mode": "exactly", "ha-params": 2 } },
  ].map((policy) => ({ ...policy, "apply-to": "queues", priority: 0 })),
};

/** Returns the file's path. */
export async function writeClusterConfig(folder: string): Promise<string> {
  const [definitions, config] = [join(folder, "definitions.json"), join(folder, "leveret.conf")];
  await writeFile(definitions, JSON.stringify(DEFINITIONS));
  await writeFile(config, `load_definitions = ${definitions}`);
  return config;
}

/** Starts three nodes on this machine. The result has the first node's addresses, and the second's in `otherUrl`. */
export async function startCluster(
  broker: "leveret" | "rabbitmq",
  folder: string,
  isEncrypted: boolean,
  flagsOf: (name: NodeName) => string[] = () => [],
): Promise<Server> {
  const configFile = await writeClusterConfig(folder);
  const etcd = broker === "leveret" ? await startEtcd() : undefined;
  const nodes: Server[] = [];
  const stop = async (): Promise<void> => {
    await Promise.all(nodes.map((node) => node.stop()));
    await etcd?.close();
  };

  try {
    for (const name of NODE_NAMES) {
      const own = join(folder, name);
      await mkdir(own);
      if (etcd) {
        const flags = [
          "--node-name",
          name,
          "--etcd",
          etcd.urls.join(),
          "--cluster-port",
          "0",
          "--cluster-encrypt-loopback",
          String(isEncrypted),
          "--config",
          configFile,
          ...flagsOf(name),
        ];
        nodes.push(await startLeveret(own, flags, SECRET_VARIABLE));
      } else {
        const cluster = { name, first: nodes[0] as RabbitMq | undefined };
        nodes.push(await startRabbitMq({ folder: own, cluster }));
      }
    }
  } catch (error) {
    await stop();
    throw error;
  }
  return { ...nodes[0]!, otherUrl: nodes[1]!.amqpUrl, nodes, stop };
}
