import { StartupError } from "../startup-error.ts";
import type { Line } from "./syntax.ts";

const PREFIX = "cluster_formation.";

/**
 * For a node without etcd. Throws `StartupError` if RabbitMQ would look for peers with these lines, since each replica
 * would otherwise be a broker of its own, with some of the messages.
 */
export function refuseClusterFormation(lines: readonly Line[]): void {
  const size = lines.find(({ key }) => key === `${PREFIX}target_cluster_size_hint`);
  // RabbitMQ's operator for Kubernetes names a backend even for a single replica.
  if (size?.value === "1") return;
  const asksForPeers = ({ key, value }: Line): boolean =>
    key === `${PREFIX}peer_discovery_backend`
      ? !value.endsWith("classic_config")
      : key.startsWith(`${PREFIX}classic_config.nodes.`);
  const line = lines.find(asksForPeers) ?? size;
  if (line === undefined) return;
  throw new StartupError(
    `${line.where}: ${line.key} asks for a cluster, but no etcd is given, so each node would be a separate broker: ` +
      "set etcd.endpoints or --etcd, or remove the cluster_formation keys to run a single node",
  );
}
