import type { Timer } from "../runtime/clock.ts";
import { removeQueue } from "../vhost/removal.ts";
import type { Nodes } from "./nodes.ts";
import type { ClusterParts } from "./parts.ts";
import type { QueueSite } from "./queues/queue-site.ts";

/** Leaves time for the links of a node that has just started, and for leases after an etcd hiccup. */
const PATIENCE_MILLISECONDS = 2000;

/**
 * Deletes a dead node's orphans: its queues that are neither durable nor replicated. A node counts as dead only when it
 * has no lease and no peer reaches it.
 */
export class OrphanCleaner {
  readonly #parts: ClusterParts;
  readonly #nodes: Nodes;
  readonly #sites: ReadonlyMap<string, QueueSite>;
  readonly #reaches: (peer: string, node: string) => Promise<boolean>;
  readonly #timers = new Map<string, Timer>();
  #isStopped = false;

  constructor(parts: ClusterParts, nodes: Nodes, sites: ReadonlyMap<string, QueueSite>) {
    this.#parts = parts;
    this.#nodes = nodes;
    this.#sites = sites;
    this.#reaches = parts.calls.define("reaches", (node: string) => nodes.isUp(node));
  }

  /** Call this when a lease or a link has changed. */
  review(): void {
    for (const [node, timer] of this.#timers) if (!this.#seemsDead(node) && this.#timers.delete(node)) timer.cancel();
    if (this.#isStopped || this.#nodes.all.every((node) => !this.#seemsDead(node))) return;
    for (const site of this.#sites.values()) {
      const node = site.roster.leader;
      if (!endsWithItsNode(site) || this.#timers.has(node) || !this.#seemsDead(node)) continue;
      this.#timers.set(
        node,
        this.#parts.turn.clock.after(PATIENCE_MILLISECONDS, () => void this.#deleteOrphans(node)),
      );
    }
  }

  stop(): void {
    this.#isStopped = true;
    for (const timer of this.#timers.values()) timer.cancel();
  }

  #seemsDead(node: string): boolean {
    const { membership, network } = this.#parts;
    return membership.leaseHolders.has(network.self) && !membership.leaseHolders.has(node) && !this.#nodes.isUp(node);
  }

  async #deleteOrphans(node: string): Promise<void> {
    const answers = [...this.#parts.network.peers].map((peer) => this.#reaches(peer, node).catch(() => true));
    const isReached = (await Promise.all(answers)).includes(true);
    const orphans = [...this.#sites.values()].filter((site) => endsWithItsNode(site) && site.roster.leader === node);
    // The node may come back while a deletion waits for its turn.
    const isDue = (): boolean => !isReached && !this.#isStopped && this.#seemsDead(node);
    await Promise.allSettled(orphans.map(({ hosted }) => removeQueue(hosted, isDue)));
    this.#timers.delete(node);
    this.review();
  }
}

export function endsWithItsNode(site: QueueSite): boolean {
  return !site.hosted.definition.durable && !site.isReplicated;
}
