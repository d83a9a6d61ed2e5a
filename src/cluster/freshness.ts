import type { Freshness } from "../vhost/fence.ts";
import type { Progress } from "./membership.ts";
import type { ClusterParts } from "./parts.ts";

/**
 * What a node tells its peers about its definitions. A node without etcd has no other way to learn that it is behind.
 */
interface Report extends Progress {
  readonly type: "currency";
  readonly hasLease: boolean;
  readonly digest: number;
}

/**
 * Tells the fence whether this node's definitions are up to date. They are while it has a lease. Without one they can
 * be only if no peer has etcd either, and no peer had seen a later change before etcd was lost.
 */
export class FreshnessCheck {
  readonly #parts: ClusterParts;
  readonly #members: () => readonly string[];
  /** Each node's latest report. It is kept when the link goes down, since what a node has seen stays true. */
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
    // A node that has lost etcd and most peers at once is probably cut off itself, while the others go on changing.
    return isMissingLeaseHolder && withoutEtcd * 2 <= length ? "stale" : "unverified";
  }
}
