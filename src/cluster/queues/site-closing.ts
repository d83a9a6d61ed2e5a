import type { Change } from "../../catalog/catalog.ts";
import { BrokerError } from "../../runtime/broker-error.ts";
import { sleep } from "../../runtime/clock.ts";
import { MetadataKey } from "../../storage/metadata.ts";
import type { ClusterClosing, DeletionCause } from "../../vhost/cluster.ts";
import type { HostedQueue } from "../../vhost/hosted-queue.ts";
import { NotLeaderError } from "../../vhost/queue-deletion.ts";
import type { Served } from "../forwarding/downlink.ts";
import type { Nodes } from "../nodes.ts";
import type { ClusterParts } from "../parts.ts";

/**
 * Marks a log whose deletion may be on its way to etcd. The value is the `deletionEpoch` that the deletion requires.
 */
const CLOSING = new MetadataKey<number>("closing");
const RETRY_MILLISECONDS = 250;
/** Longer than a leader waits for a copy that has stalled. */
const COMMIT_MILLISECONDS = 10_000;

/** A queue as its leader has it. */
export interface LedSite {
  readonly served: Served | undefined;
  readonly isReplicated: boolean;
  /** The nodes whose consumers were cut off a short while ago. */
  readonly lostConsumerNodes: Iterable<string>;
  /** Sets `Served.isHoldingPublishes`. */
  setHoldingPublishes(isHoldingPublishes: boolean): void;
}

/** What the other nodes are told. */
export interface ClosingNotices {
  /**
   * Says that the queue is closing. Resolves, once their publishes so far have arrived, to the nodes with consumers.
   */
  closing(queueId: string): Promise<string[]>;
  live(queueId: string): void;
}

export type ClosingParts = ClusterParts & { readonly nodes: Nodes; readonly notices: ClosingNotices };

/**
 * One attempt by a leader to delete its queue. Before the deletion goes to etcd, it is marked in the log's metadata.
 * Whoever leads a log with that mark takes no publish until it has made sure that the deletion cannot land.
 */
export class SiteClosing implements ClusterClosing {
  readonly #site: LedSite;
  readonly #served: Served;
  readonly #queue: HostedQueue;
  readonly #parts: ClosingParts;
  #epoch: number;

  constructor(site: LedSite, parts: ClosingParts) {
    this.#site = site;
    this.#served = site.served!;
    this.#queue = this.#served.hosted;
    this.#parts = parts;
    const definition = parts.catalog.byId(this.#queue.definition.id);
    this.#epoch = (definition?.kind === "queue" && definition.deletionEpoch) || 0;
  }

  /** For a node that has just begun to lead: calls off what an earlier leader, or an earlier run, left open. */
  static resume(site: LedSite, parts: ClosingParts): void {
    const served = site.served!;
    const epoch = CLOSING.read(served.log);
    if (epoch === undefined) return;
    const closing = new SiteClosing(site, parts);
    closing.#epoch = epoch;
    site.setHoldingPublishes(true);
    served.hosted.beginClosing(parts.network.self);
    void closing.abort(true);
  }

  async prepare(cause: DeletionCause): Promise<string | undefined> {
    const { log } = this.#served;
    const { network, notices, turn } = this.#parts;
    const asked = [network.self, ...network.peers];
    const consumerNodes = await notices.closing(this.#queue.definition.id);
    this.#checkLeading();
    this.#site.setHoldingPublishes(true);
    CLOSING.write(log, this.#epoch);
    const commit = log.barrier();
    await new Promise<void>((resolve) => {
      const timer = turn.clock.after(COMMIT_MILLISECONDS, resolve);
      void commit
        .outcome()
        .then(() => timer.cancel())
        .then(resolve);
    });
    this.#checkLeading();
    // An operator frees a full disk by deleting a queue, so an unconditional delete goes ahead even if the write
    // failed.
    const isCommand = cause !== "abandoned" && !cause.ifEmpty && !cause.ifUnused;
    if (!commit.succeeded && !isCommand) {
      throw new BrokerError("unavailable", `${this.#queue.describe()} cannot store changes for now`);
    }
    return this.#useElsewhere(asked, consumerNodes, cause);
  }

  guard(change: Change): void {
    this.#checkLeading();
    // Reading the placement makes it a condition, so the deletion fails if a mirrored queue changes its leader.
    change.get("placement", this.#queue.definition.id);
    if ((change.current(this.#queue.definition)?.deletionEpoch ?? 0) !== this.#epoch)
      throw new NotLeaderError(this.#queue);
  }

  async abort(mayStillLand: boolean): Promise<void> {
    const { network, notices, logger, turn } = this.#parts;
    const queue = this.#queue;
    for (let attempts = 0; mayStillLand && this.#isLeading && !(await this.#callOff()); attempts++) {
      const fields = { vhost: queue.vhost.name, queue: queue.name };
      if (attempts === 0) logger.warn(fields, "a queue takes no messages until etcd has said whether it is deleted");
      await sleep(turn.clock, RETRY_MILLISECONDS);
    }
    if (!this.#isLeading) return;
    if (this.#served.isHoldingPublishes) CLOSING.remove(this.#served.log);
    this.#site.setHoldingPublishes(false);
    notices.live(queue.definition.id);
    queue.reopen(network.self);
  }

  get #isLeading(): boolean {
    return this.#site.served === this.#served && !this.#queue.vhost.isClosed;
  }

  #checkLeading(): void {
    if (!this.#isLeading) throw new NotLeaderError(this.#queue);
  }

  /**
   * Says why the queue may be in use on another node, if it may. A lost link does not mean that consumers have left:
   * those of a replicated queue wait for it, and others may come back.
   */
  #useElsewhere(asked: readonly string[], consumerNodes: readonly string[], cause: DeletionCause): string | undefined {
    const { nodes } = this.#parts;
    if (consumerNodes.length > 0) return `it has consumers on node '${consumerNodes[0]}'`;
    // A node that has come back since the others were asked has not said whether it has any.
    const unasked = this.#site.isReplicated ? nodes.all.filter((node) => !asked.includes(node)) : [];
    const suspects = [...unasked, ...(cause === "abandoned" ? this.#site.lostConsumerNodes : [])];
    const node = suspects.find((each) => !nodes.hasEnded(each));
    return node && `it may have consumers on node '${node}', which has been out of reach`;
  }

  /**
   * Raises the queue's `deletionEpoch`, so that this attempt's deletion cannot land. Resolves to whether that is sure.
   */
  #callOff(): Promise<boolean> {
    const { definition } = this.#queue;
    const raiseEpoch = (change: Change): boolean => {
      const current = change.current(definition);
      const isOpen = current?.id === definition.id && (current.deletionEpoch ?? 0) <= this.#epoch;
      if (isOpen) change.put({ ...current, deletionEpoch: this.#epoch + 1 });
      return true;
    };
    return this.#parts.catalog.change(raiseEpoch, true).catch(() => false);
  }
}
