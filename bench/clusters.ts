import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { startEtcd } from "../test/support/etcd-server.ts";
import { type RabbitMq, startRabbitMq } from "../test/support/rabbitmq.ts";
import { type Server, startLeveret } from "./leveret.ts";

const NODE_NAMES = ["a", "b", "c"];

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

/** Starts three nodes on this machine. The result has the first node's addresses, and the second's in `otherUrl`. */
export async function startCluster(
  broker: "leveret" | "rabbitmq",
  folder: string,
  isEncrypted: boolean,
): Promise<Server> {
  const definitions = join(folder, "definitions.json");
  const config = `load_definitions = ${definitions}`;
  await writeFile(definitions, JSON.stringify(DEFINITIONS));
  await writeFile(join(folder, "leveret.conf"), config);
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
          join(folder, "leveret.conf"),
        ];
        nodes.push(await startLeveret(own, flags, { LEVERET_CLUSTER_SECRET: "a secret for the benchmark" }));
      } else {
        const cluster = { name, first: nodes[0] as RabbitMq | undefined };
        nodes.push(await startRabbitMq({ folder: own, extraConfig: config, cluster }));
      }
    }
  } catch (error) {
    await stop();
    throw error;
  }
  return { ...nodes[0]!, otherUrl: nodes[1]!.amqpUrl, nodes, stop };
}
