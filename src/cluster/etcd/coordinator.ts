import { keyOf, type NodeDefinition } from "../../catalog/definitions.ts";
import type { Persistence } from "../../catalog/local-store.ts";
import type { Calls } from "../calls.ts";
import type { Network } from "../network.ts";
import { CatalogCopy, type StoredCopy } from "./catalog-copy.ts";
import { compactHistory } from "./compaction.ts";
import { EtcdMembership } from "./etcd-membership.ts";
import { EtcdStore } from "./etcd-store.ts";
import { EtcdError } from "./json-api.ts";
import { Lease, NameTakenError } from "./lease.ts";
import { shareFullEtcd } from "./quota.ts";
import { type EtcdContext, View } from "./view.ts";
import { WatermarkStore } from "./watermark-store.ts";

const NODE_KEYS = "node/";

export interface CoordinatorOptions {
  readonly self: NodeDefinition;
  readonly network: Network & { setAddresses(addresses: Map<string, string>): void };
  readonly calls: Calls;
  readonly persistence: Persistence;
  /** What `persistence` holds. */
  readonly storedCopy: StoredCopy;
  /** Whether other programs use this etcd too. If unset, the node looks for their keys. */
  readonly isEtcdShared: boolean | undefined;
  /** Called once the node is a member, and before its own definitions give way to the cluster's. */
  readonly recordMembership: () => Promise<void>;
}

/**
 * Owns all that one node does with etcd: its view, its lease, and its copy on disk. The node joins the cluster when the
 * catalog opens `store`, and takes no lease before that.
 */
export class Coordinator {
  readonly store: EtcdStore;
  readonly membership: EtcdMembership;
  /** Whether this node was a member, and an operator has removed it since. Known from `check` on, if etcd answers. */
  wasForgotten = false;
  /** Resolves when that becomes true. The node must then stop. */
  readonly forgotten: Promise<void>;
  readonly #context: EtcdContext;
  readonly #options: CoordinatorOptions;
  readonly #view: View;
  readonly #lease: Lease;
  readonly #copy: CatalogCopy;
  readonly #watermarks: WatermarkStore;
  readonly #tasks: Promise<void>[] = [];
  #otherNodes: string[] = [];

  constructor(context: EtcdContext, options: CoordinatorOptions) {
    const { network, calls, persistence, storedCopy } = options;
    this.#context = context;
    this.#options = options;
    const view = (this.#view = new View(context, storedCopy));
    const lease = (this.#lease = new Lease(context, view));
    const copy = (this.#copy = new CatalogCopy(persistence, context.logger));
    const watermarks = (this.#watermarks = new WatermarkStore(context, view, lease, network));
    this.membership = new EtcdMembership(context, view, lease);
    network.observe({ up: () => context.waiting.notify(), down: () => context.waiting.notify() });
    shareFullEtcd(lease, context.waiting, network);
    this.store = new EtcdStore(context, { view, lease, copy, watermarks, network, calls, join: () => this.#join() });
    this.forgotten = new Promise((resolve) => this.#watchOwnDefinition(resolve));
  }

  /** Before the store is opened. Resolves even if etcd is out of reach, provided that the node has a copy to go by. */
  async check(): Promise<void> {
    await this.#context.etcd.onAnyMember(() => this.#view.connect()).catch((error: unknown) => this.#tolerate(error));
  }

  async close(): Promise<void> {
    this.#context.waiting.close();
    this.#view.interrupt();
    await Promise.all(this.#tasks);
    await this.#copy.flush();
  }

  /**
   * Notices that an operator has forgotten this node: its definition vanishes within one generation. A restored etcd
   * may lack the definition too, but a restore begins another generation.
   */
  #watchOwnDefinition(onRemoval: () => void): void {
    const { self, storedCopy } = this.#options;
    let memberOf = storedCopy.entries.has(keyOf(self)) ? storedCopy.position?.generation : undefined;
    this.#view.listen((_, { generation }) => {
      if (this.#view.entries.has(keyOf(self))) memberOf = generation;
      else this.wasForgotten ||= memberOf === generation;
      if (this.wasForgotten) onRemoval();
    });
  }

  #tolerate(error: unknown): void {
    const isOutOfReach = error instanceof EtcdError && error.outcome !== "refused";
    if (!isOutOfReach || !this.#options.storedCopy.position) throw error;
  }

  async #join(): Promise<void> {
    const { waiting } = this.#context;
    const [view, lease] = [this.#view, this.#lease];
    this.#tasks.push(
      view.follow((error) => lease.recordViewFailure(error)),
      lease.keep(),
    );
    const isSettled = (): boolean =>
      lease.token !== undefined || (lease.isCutOff && !(lease.failure instanceof NameTakenError));
    // The lease of a run that was killed has to run out first, and an election in etcd prolongs it. How long a lease
    // lasts is known only once etcd has granted one.
    const start = performance.now();
    const deadline = (): number => start + 2 * lease.grantedMilliseconds;
    if (!(await waiting.until(isSettled, deadline()))) await waiting.until(isSettled, deadline());
    if (lease.token === undefined) this.#tolerate(lease.failure ?? new EtcdError("unanswered", "no answer in time"));
    await this.#watermarks.readOwn();

    await this.#options.recordMembership();
    if (!this.wasForgotten) await this.#startCopying();
    view.listen((changes) => changes.some(({ key }) => key.startsWith(NODE_KEYS)) && this.#shareAddresses());
    this.#shareAddresses();
    await this.#register();
    this.#tasks.push(
      this.#stayRegistered(),
      this.#watermarks.keepSharing(() => this.#otherNodes),
    );
    const { isEtcdShared } = this.#options;
    if (isEtcdShared) return;
    this.#tasks.push(compactHistory(this.#context, view, this.membership, { isExclusive: isEtcdShared === false }));
  }

  #startCopying(): Promise<void> {
    const view = this.#view;
    const stored = this.#options.storedCopy.entries;
    const gone = [...stored.keys()].filter((key) => !view.entries.has(key)).map((key) => ({ key, value: undefined }));
    const changed = [...view.entries.values()].filter(({ key, value }) => stored.get(key) !== value);
    stored.clear();
    this.#copy.record([...gone, ...changed], view.position!);
    // A forgotten node stops copying. If its folder lost its own definition, it could start again as a new member.
    view.listen((changes, position) => this.wasForgotten || this.#copy.record(changes, position));
    return this.#copy.flush();
  }

  #shareAddresses(): void {
    const entries = [...this.#view.entries.values()].filter(({ key }) => key.startsWith(NODE_KEYS));
    const nodes = entries.map(({ value }) => JSON.parse(value!) as NodeDefinition);
    const others = nodes.filter(({ name }) => name !== this.#context.nodeName);
    this.#otherNodes = others.map(({ name }) => name);
    this.#options.network.setAddresses(new Map(others.map(({ name, address }) => [name, address])));
  }

  /**
   * Keeps this node's address in etcd. The node may have started without etcd, or a restore may bring an old address.
   */
  async #stayRegistered(): Promise<void> {
    const { waiting } = this.#context;
    while (!waiting.isClosed) {
      await this.#register();
      await waiting.pause(500);
    }
  }

  async #register(): Promise<void> {
    const { self } = this.#options;
    const key = keyOf(self);
    const { value: stored, revision = 0 } = this.#view.entries.get(key) ?? {};
    const value = JSON.stringify({ ...(JSON.parse(stored ?? "{}") as object), ...self });
    if (value === stored || !this.#lease.isSure || this.wasForgotten) return;
    const operations = [{ key, value, isDurable: true }];
    await this.store
      .commit({ conditions: new Map([[key, revision]]), operations, isUrgent: true })
      .catch((error: unknown) => this.#context.logger.warn({ error }, "could not record this node's address yet"));
  }
}
