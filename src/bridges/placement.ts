import type { Cluster } from "../vhost/cluster.ts";
import { digestOf } from "./names.ts";
import type { Plan } from "./plans.ts";

/**
 * The node that should run a bridge: the leader of its queue, or else the reachable node that ranks highest for it, so
 * that a node which comes or goes moves only its own share. Nodes may disagree for a moment, so a bridge waits for its
 * predecessor.
 */
export function nodeFor({ queue, description }: Plan, { nodeName, remote }: Cluster): string {
  if (!remote) return nodeName;
  const nodes = [nodeName, ...remote.peers];
  const leader = queue && !queue.isGone ? remote.leaderOf(queue.definition.id) : undefined;
  if (leader !== undefined && nodes.includes(leader)) return leader;
  const ranked = nodes.map((node) => ({ node, rank: digestOf(description.id, node) }));
  return ranked.reduce((best, each) => (each.rank > best.rank ? each : best)).node;
}
