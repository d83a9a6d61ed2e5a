import type { Freshness } from "../vhost/fence.ts";
import type { Progress } from "./membership.ts";
import type { ClusterParts } from "./parts.ts";

/** What a node says of itself. One without etcd can learn only in this way that it may be missing changes. */
interface Report extends Progress {
  readonly type: "currency";
  readonly hasLease: boolean;
  readonly digest: number;
}

/**
 * Judges whether this node's definitions are the cluster's. They are while it has a lease. Without one they are only if
 * nobody has etcd, and nobody had got further before it was lost.
 */
export class FreshnessCheck {
  readonly #parts: ClusterParts;
  readonly #members: () => readonly string[];
  /** Each node's latest. It outlasts the link, since what a node has seen stays true. */
  readonly #reports = new Map<string, Report>();
  /** The nodes that have reported on their present link. */
  readonly #heard = new Set<string>();
  #lastSent = "";
  #isStarted = false;

  constructor(parts: ClusterParts, members: () => readonly string[]) {
    const { network, membership, fence } = parts;
    this.#parts = parts;
    this.#members = members;
    network.handle<Report>("currency", (from, report) => {
      this.#reports.set(from, report);
      this.#heard.add(from);
      fence.review();
    });
    network.observe({
      up: (node) => this.#isStarted && network.send(node, this.#report()),
      down: (node) => {
        this.#heard.delete(node);
        fence.review();
      },
    });
    membership.observe(() => this.review());
    fence.checkWith(() => this.#judge());
  }

  /** The catalog is open. */
  start(): void {
    this.#isStarted = true;
    this.review();
  }

  /** Call this when the lease or the definitions have changed. */
  review(): void {
    const { network, membership, catalog, fence } = this.#parts;
    const news = membership.hasLease ? "lease" : String(catalog.digest);
    if (!this.#isStarted || news === this.#lastSent) return;
    this.#lastSent = news;
    for (const node of network.peers) network.send(node, this.#report());
    fence.review();
  }

  #report(): Report {
    const { membership, catalog } = this.#parts;
    return { type: "currency", hasLease: membership.hasLease, digest: catalog.digest, ...membership.progress };
  }

  #judge(): Freshness {
    const { network, membership, catalog } = this.#parts;
    if (membership.hasLease) return "current";
    if (!membership.isCutOff || !this.#isStarted) return "stale";
    const own = membership.progress;
    let withoutEtcd = 1;
    let isMissingLeaseHolder = false;
    for (const [node, { hasLease, digest, generation, revision }] of this.#reports) {
      const isFurther = generation === own.generation ? revision > own.revision : generation > own.generation;
      if ((isFurther && digest !== catalog.digest) || (hasLease && this.#heard.has(node))) return "stale";
      if (this.#heard.has(node) && network.isFresh(node)) withoutEtcd++;
      else isMissingLeaseHolder ||= hasLease && membership.leaseHolders.has(node);
    }

    const { length } = this.#members();
    if (withoutEtcd >= length) return "current";
    // Losing etcd and most peers at once is what a node sees when its own network fails.
    return isMissingLeaseHolder && withoutEtcd * 2 <= length ? "stale" : "unverified";
  }
}
