import type { CatalogStore, StoreEntry, Transaction } from "../../catalog/store.ts";
import { BrokerError } from "../../runtime/broker-error.ts";
import type { Calls } from "../calls.ts";
import type { Network } from "../network.ts";
import type { CatalogCopy } from "./catalog-copy.ts";
import { MAX_REQUEST_BYTES } from "./client.ts";
import { Committer } from "./committer.ts";
import { Grouping } from "./grouping.ts";
import type { EtcdPosition } from "./layout.ts";
import { type Lease, LEASE_MILLISECONDS } from "./lease.ts";
import type { EtcdContext, View } from "./view.ts";
import type { WatermarkStore } from "./watermark-store.ts";

/** A point in etcd's history that a node is asked to catch up with. */
interface ApplyTarget extends Pick<EtcdPosition, "generation" | "revision"> {
  /** The node must also have written it to its copy on disk. */
  readonly isDurable: boolean;
}

export interface StoreParts {
  readonly view: View;
  readonly lease: Lease;
  readonly copy: CatalogCopy;
  readonly watermarks: WatermarkStore;
  readonly network: Network;
  readonly calls: Calls;
  /** Takes this node's place in the cluster, when the catalog opens: by then the node can deal with its peers. */
  readonly join: () => Promise<void>;
}

/**
 * The catalog's store in a cluster. Reads come from the view, and changes go to etcd. Unless it is urgent, a commit
 * resolves only when every node with a lease has applied it, or the length of a lease has passed.
 */
export class EtcdStore implements CatalogStore {
  /** The rest of a request is for the prefix of each key, and the keys of the conditions. */
  readonly maxBytes = MAX_REQUEST_BYTES - 8192;
  readonly #context: EtcdContext;
  readonly #parts: StoreParts;
  readonly #committer: Committer;
  readonly #grouping = new Grouping(
    (transaction) => this.#commitAndSpread(transaction),
    (transaction) => this.#parts.view.meets(transaction),
  );
  readonly #askToApply: (node: string, target: ApplyTarget) => Promise<boolean>;
  /** The keys whose latest change another node may still lack, and until when. */
  readonly #recent = new Map<string, { target: ApplyTarget; deadline: number }>();
  #pruneAt = 0;
  #isClosed = false;
  /** Every live node is known to have got this far. */
  #spreadTo: ApplyTarget | undefined;
  #listener: ((changes: readonly StoreEntry[]) => void) | undefined;

  constructor(context: EtcdContext, parts: StoreParts) {
    this.#context = context;
    this.#parts = parts;
    this.#committer = new Committer(context, parts.view, parts.lease);
    this.#askToApply = parts.calls.define("apply-definitions", (target: ApplyTarget) => this.#apply(target));
    parts.view.listen((changes, position) => {
      if (!this.#listener || changes.length === 0) return;
      this.#remember(changes, position);
      this.#listener(changes);
    });
  }

  async open(listener: (changes: readonly StoreEntry[]) => void): Promise<StoreEntry[]> {
    await this.#parts.join();
    // The view must not report a change between this method's return and the catalog's reading of the entries. Starting
    // a fresh task lets the changes that have already arrived be applied first.
    await new Promise(setImmediate);
    this.#listener = listener;
    return [...this.#parts.view.entries.values()];
  }

  async commit(transaction: Transaction): Promise<boolean> {
    // A closed catalog no longer follows the view, so it would plan the same failing change for ever, without a pause.
    if (this.#isClosed) throw new BrokerError("unavailable", "the node is stopping");
    return this.#parts.watermarks.commit(transaction, () => this.#grouping.commit(transaction));
  }

  async spread(keys: Iterable<string>): Promise<void> {
    const recent = [...keys].flatMap((key) => this.#recent.get(key) ?? []);
    const [latest] = recent.sort((left, right) => right.deadline - left.deadline);
    if (latest && latest.deadline > performance.now()) await this.#awaitOthers(latest.target, latest.deadline);
  }

  /** The lease and the view outlast the catalog, until the node has stopped its queues. */
  async close(): Promise<void> {
    this.#isClosed = true;
    this.#listener = undefined;
  }

  async #commitAndSpread(transaction: Transaction): Promise<boolean> {
    const position = await this.#committer.commit(transaction);
    if (!position) return false;
    const { generation, revision } = position;
    const target = { generation, revision, isDurable: transaction.operations.some((each) => each.isDurable) };
    const deadline = performance.now() + LEASE_MILLISECONDS;
    await Promise.all([this.#apply(target), transaction.isUrgent || this.#awaitOthers(target, deadline)]);
    return true;
  }

  #remember(changes: readonly StoreEntry[], { generation, revision }: EtcdPosition): void {
    const now = performance.now();
    const change = { target: { generation, revision, isDurable: false }, deadline: now + LEASE_MILLISECONDS };
    for (const { key } of changes) this.#recent.set(key, change);
    if (now < this.#pruneAt) return;
    this.#pruneAt = now + LEASE_MILLISECONDS;
    for (const [key, { deadline }] of this.#recent) if (deadline < now) this.#recent.delete(key);
  }

  async #awaitOthers(target: ApplyTarget, deadline: number): Promise<void> {
    const isSpread = (): boolean =>
      this.#spreadTo?.generation === target.generation && this.#spreadTo.revision >= target.revision;
    if (!target.isDurable && isSpread()) return;
    const others = [...this.#parts.view.leases.keys()].filter((node) => node !== this.#context.nodeName);
    await Promise.all(others.map((node) => this.#awaitNode(node, target, deadline)));
    if (!isSpread()) this.#spreadTo = target;
  }

  async #apply(target: ApplyTarget): Promise<boolean> {
    const { view, copy } = this.#parts;
    const deadline = performance.now() + LEASE_MILLISECONDS;
    if (!(await this.#context.waiting.until(() => view.hasReached(target), deadline))) return false;
    if (target.isDurable) await copy.flush();
    return true;
  }

  /** A node that stays silent for the length of a lease has either applied the change or knows that it is behind. */
  async #awaitNode(node: string, target: ApplyTarget, deadline: number): Promise<void> {
    const { waiting } = this.#context;
    const { view, network } = this.#parts;
    const lease = view.leases.get(node);
    const isGone = (): boolean => view.leases.get(node) !== lease;
    while ((await waiting.until(() => isGone() || network.peers.has(node), deadline)) && !isGone()) {
      let hasApplied: boolean | undefined;
      void this.#askToApply(node, target)
        .catch(() => false)
        .then((answer) => {
          hasApplied = answer;
          waiting.notify();
        });
      await waiting.until(() => isGone() || hasApplied !== undefined, deadline);
      if (hasApplied !== false || performance.now() >= deadline || waiting.isClosed) return;
      await waiting.pause(50, isGone);
    }
  }
}
