import type { StoreEntry, Transaction } from "../../catalog/store.ts";
import type { Logger } from "../../runtime/logger.ts";
import type { StoredCopy } from "./catalog-copy.ts";
import type { EtcdClient, KeyValue } from "./client.ts";
import { EtcdError } from "./json-api.ts";
import { type EtcdPosition, HistoryMismatchError, type Layout, positionOf, requireSuccessor } from "./layout.ts";
import type { Waiting } from "./waiting.ts";
import { WATERMARK_KEYS, withLatestHeight } from "./watermark-leases.ts";

const RETRY_MILLISECONDS = 100;
/** The revision of entries that come from the copy on disk. No key in etcd has it, so a condition on it fails. */
const UNKNOWN_REVISION = 1;

/** What the parts of a node that deal with etcd share. */
export interface EtcdContext {
  readonly etcd: EtcdClient;
  readonly layout: Layout;
  readonly clusterId: string;
  readonly nodeName: string;
  /** Notified of every change of the view, the lease and the links. Closed when the node stops. */
  readonly waiting: Waiting;
  readonly logger: Logger;
}

/** Told of one transaction, or of all that differs after a reload. */
type ViewListener = (changes: readonly StoreEntry[], position: EtcdPosition) => void;

/**
 * This node's in-memory copy of the cluster's keys, kept up to date by a watch. It applies whole revisions in order,
 * and stops following an etcd that does not continue the history seen so far.
 */
export class View {
  readonly entries = new Map<string, StoreEntry>();
  /** The lease that each node holds, by its name. */
  readonly leases = new Map<string, string | undefined>();
  position: EtcdPosition | undefined;
  /** Everything up to this revision of etcd is in the view. It is 0 until the first load. */
  revision = 0;
  /** Counts the full reads of etcd. Listeners do not see the single changes that led to what such a read finds. */
  loadCount = 0;
  readonly #context: EtcdContext;
  readonly #listeners: ViewListener[] = [];
  #watch = new AbortController();
  #needsLoad = true;
  #wasRolledBack = false;

  constructor(context: EtcdContext, { entries, position }: StoredCopy) {
    this.#context = context;
    this.position = position;
    for (const [key, value] of entries) this.entries.set(key, { key, value, revision: UNKNOWN_REVISION });
  }

  listen(listener: ViewListener): void {
    this.#listeners.push(listener);
  }

  hasReached({ generation, revision }: Pick<EtcdPosition, "generation" | "revision">): boolean {
    return this.position?.generation === generation && this.revision >= revision;
  }

  meets({ conditions }: Transaction): boolean {
    return [...conditions].every(([key, revision]) => (this.entries.get(key)?.revision ?? 0) === revision);
  }

  /** Changes an entry's value and keeps its revision. This is for watermark heights, which etcd holds in leases. */
  amend(key: string, value: string): void {
    const entry = { ...this.entries.get(key)!, value };
    this.entries.set(key, entry);
    for (const listener of this.#listeners) listener([entry], this.position!);
  }

  /** Where etcd is now. Rejects with `HistoryMismatchError` if that is not a continuation of the view. */
  async readHead(): Promise<EtcdPosition> {
    const { etcd, layout, clusterId } = this.#context;
    const known = this.position;
    try {
      return requireSuccessor(clusterId, known, positionOf(await etcd.get(layout.head)));
    } catch (error) {
      if (error instanceof HistoryMismatchError && error.kind === "rolled-back") this.#wasRolledBack = true;
      throw error;
    }
  }

  /** Like `readHead`, but it also notices an etcd that was rolled back and has since been written past the view. */
  async verify(): Promise<EtcdPosition> {
    const { etcd, layout } = this.#context;
    const known = this.position;
    const head = await this.readHead();
    if (known?.generation === head.generation && known.change !== head.change) {
      const isOurs = await etcd.get(layout.head, known.revision).then(
        (past) => positionOf(past)?.change === known.change,
        (error: EtcdError) => (error.isCompacted ? !this.#wasRolledBack : Promise.reject(error)),
      );
      this.#wasRolledBack = !isOurs;
      if (!isOurs) throw new HistoryMismatchError("rolled-back");
    }
    this.#wasRolledBack = false;
    return head;
  }

  /** Checks etcd, and reads all of it if its changes cannot be followed one by one. */
  async connect(): Promise<void> {
    const head = await this.verify();
    if (this.#needsLoad || head.generation !== this.position?.generation) await this.#load();
  }

  /** Runs until `waiting` is closed and `interrupt` is called. Each failure goes to `report`. */
  async follow(report: (error: Error) => void): Promise<void> {
    const { etcd, layout, waiting, logger } = this.#context;
    while (!waiting.isClosed) {
      const watch = (this.#watch = new AbortController());
      try {
        await this.connect();
        for await (const changes of etcd.watch(layout.root, this.revision, watch)) if (!this.#apply(changes)) break;
      } catch (error) {
        if (error instanceof EtcdError && error.isCompacted) this.#needsLoad = true;
        else if (error instanceof EtcdError || error instanceof HistoryMismatchError) report(error);
        else logger.error({ error }, "could not apply a change of definitions");
        await waiting.pause(error instanceof HistoryMismatchError ? 10 * RETRY_MILLISECONDS : RETRY_MILLISECONDS);
      }
    }
  }

  /** Restarts the watch. A silent watch may mean that its etcd member has failed, and not that nothing has changed. */
  interrupt(): void {
    this.#watch.abort();
  }

  async #load(): Promise<void> {
    const { etcd, layout, clusterId } = this.#context;
    const { revision, entries } = await etcd.list(layout.root);
    const head = positionOf(entries.find(({ key }) => key === layout.head));
    const position = requireSuccessor(clusterId, this.position, head);
    const folder = layout.definitions(position.generation);
    const present = new Set(entries.map(({ key }) => key));
    if (!present.has(folder)) throw new HistoryMismatchError("emptied");
    for (const [index, entry] of entries.entries()) {
      if (!entry.key.startsWith(folder + WATERMARK_KEYS)) continue;
      entries[index] = { ...entry, value: await withLatestHeight(etcd, entry.value!) };
    }

    const gone = [...this.entries.keys()].filter((key) => !present.has(folder + key));
    const removals = gone.map((key) => ({
      key: folder + key,
      value: undefined,
      revision,
      version: 0,
      lease: undefined,
    }));
    this.leases.clear();
    this.loadCount++;
    this.#needsLoad = false;
    this.#take([...removals, ...entries], position, revision);
  }

  /** False if the changes end the generation, and so must not be applied. */
  #apply(changes: readonly KeyValue[]): boolean {
    const { layout } = this.#context;
    const { generation } = this.position!;
    const head = changes.find(({ key }) => key === layout.head);
    const position = head ? positionOf(head) : this.position;
    const folder = layout.definitions(generation);
    if (position?.generation !== generation || changes.some(({ key }) => key === folder)) {
      this.#needsLoad = true;
      return false;
    }
    this.#take(changes, position, changes[0]!.revision);
    return true;
  }

  #take(found: readonly KeyValue[], position: EtcdPosition, viewRevision: number): void {
    const { layout, waiting } = this.#context;
    const folder = layout.definitions(position.generation);
    const changes: StoreEntry[] = [];
    for (const { key: path, value, revision, lease } of found) {
      if (path.startsWith(layout.leases)) {
        const node = path.slice(layout.leases.length);
        if (value === undefined) this.leases.delete(node);
        else this.leases.set(node, lease);
      } else if (path.startsWith(folder) && path !== folder) {
        const entry = { key: path.slice(folder.length), value, revision };
        const previous = this.entries.get(entry.key);
        if (previous?.revision !== revision || previous.value !== value) changes.push(entry);
        if (value === undefined) this.entries.delete(entry.key);
        else this.entries.set(entry.key, entry);
      }
    }
    this.position = position;
    this.revision = viewRevision;
    for (const listener of this.#listeners) listener(changes, position);
    waiting.notify();
  }
}
