import { crc32 } from "@node-rs/crc32";
import { BrokerError } from "../runtime/broker-error.ts";
import type { Actor, Attribution, ChangeObserver, Edit } from "./attribution.ts";
import {
  type Definition,
  type Definitions,
  type Identities,
  keyFor,
  keyOf,
  type Kind,
  KINDS,
  ownersOf,
  type QueueDefinition,
  survivesRestart,
} from "./definitions.ts";
import { type CatalogStore, MAX_OPERATIONS, type Operation, type StoreEntry } from "./store.ts";

/** After this many conflicts, a change waits for the other conflicting changes before it tries again. */
const TRIES_BEFORE_WAITING = 2;
/** The kinds that the broker changes on its own. They affect neither routing nor access, so `digest` omits them. */
const BOOKKEEPING_KINDS: readonly Kind[] = ["node", "watermark", "placement", "tombstone", "milestone"];

/**
 * Called for each change, in order. `previous` is unset for a new definition, and `next` for a removed one. Within one
 * batch, removals come first, and owners come before what belongs to them.
 */
export type CatalogListener = (next: Definition | undefined, previous: Definition | undefined) => void;

interface Row {
  readonly key: string;
  readonly definition: Definition;
  readonly checksum: number;
  revision: number;
}

/**
 * A transaction that is being built. It commits only if nothing that it read has changed since, nor any owner of a
 * definition that it puts.
 */
export interface Change {
  get<Of extends Kind>(kind: Of, ...identity: Identities[Of]): Definitions[Of] | undefined;
  /** The stored definition with the same identity as this one. */
  current<Item extends Definition>(like: Item): Item | undefined;
  put(definition: Definition): void;
  /** Removing a definition that has an id leaves a tombstone, and what belongs to it is removed soon after. */
  remove(definition: Definition): void;
  attribute(attribution: Attribution): void;
}

/**
 * An in-memory view of all definitions: vhosts, users, queues and so on. The view changes only when the store reports a
 * committed transaction, so it never shows a change that may still fail.
 */
export class Catalog {
  /** In a cluster, the nodes that must each delete a queue's messages before its tombstone may go. */
  holdersOf: ((queue: QueueDefinition) => string[]) | undefined;
  /** Is not told of urgent changes, which are the broker's own bookkeeping. */
  observer: ChangeObserver | undefined;
  /** How many definitions of a kind there may be. Only the making of a new one is refused. */
  quotas: Partial<Record<Kind, number | undefined>> = {};
  /** A checksum of all definitions but the bookkeeping kinds, by which two nodes can tell whether they agree. */
  digest = 0;
  readonly #store: CatalogStore;
  readonly #rows = new Map<string, Row>();
  readonly #byKind = new Map(KINDS.map((kind) => [kind, new Set<Row>()]));
  readonly #byId = new Map<string, Row>();
  /** The keys of what belongs to each id. */
  readonly #dependents = new Map<string, Set<string>>();
  /** The operations of the changes that this node is committing. They count against the quotas. */
  readonly #committing = new Set<ReadonlyMap<string, Operation>>();
  #listener: CatalogListener = () => {};
  #lastRetry: Promise<void> | undefined;

  constructor(store: CatalogStore) {
    this.#store = store;
  }

  /** Loads the store, and tells `listener` of all that it holds, owners first. */
  async open(listener: CatalogListener): Promise<void> {
    this.#apply(await this.#store.open((changes) => this.#apply(changes)));
    this.#listener = listener;
    for (const kind of KINDS) for (const definition of this.all(kind)) listener(definition, undefined);
  }

  /** The most that the keys and values of one change may come to. */
  get maxChangeBytes(): number {
    return this.#store.maxBytes ?? Infinity;
  }

  close(): Promise<void> {
    return this.#store.close();
  }

  get<Of extends Kind>(kind: Of, ...identity: Identities[Of]): Definitions[Of] | undefined {
    return this.#rows.get(keyFor(kind, ...identity))?.definition as Definitions[Of] | undefined;
  }

  byId(id: string): Definition | undefined {
    return this.#byId.get(id)?.definition;
  }

  /** All definitions of a kind. After an owner is deleted, what belonged to it is still listed for a moment. */
  all<Of extends Kind>(kind: Of): Definitions[Of][] {
    return Array.from(this.#byKind.get(kind)!, (row) => row.definition as Definitions[Of]);
  }

  *dependents(ownerId: string): Generator<Definition> {
    for (const key of this.#dependents.get(ownerId) ?? []) yield this.#rows.get(key)!.definition;
  }

  /**
   * Runs `plan` and commits what it writes, and runs it again after each conflict. So `plan` must have no side effects.
   * It may throw to give up. An urgent change waits neither for other retries nor for other nodes to apply it.
   */
  async change<Result>(plan: (change: Change) => Result, isUrgent = false): Promise<Result> {
    let releaseNext: (() => void) | undefined;
    try {
      for (let tries = 1; ; tries++) {
        const conditions = new Map<string, number>();
        const operations = new Map<string, Operation>();
        const edits = new Map<string, Edit>();
        const attribution: Attribution = {};
        const result = plan(this.#draft(conditions, operations, edits, attribution));
        if (operations.size === 0) {
          releaseNext?.();
          if (this.#store.spread && !isUrgent) await this.#store.spread(conditions.keys());
          return result;
        }
        if (operations.size > MAX_OPERATIONS) throw new RangeError(`a change has ${operations.size} operations`);
        const report = isUrgent ? undefined : this.observer?.([...edits.values()], attribution);
        this.#committing.add(operations);
        try {
          if (await this.#store.commit({ conditions, operations: [...operations.values()], isUrgent })) {
            report?.();
            return result;
          }
        } finally {
          this.#committing.delete(operations);
        }
        if (tries === TRIES_BEFORE_WAITING && !isUrgent) releaseNext = await this.#waitForEarlierRetries();
      }
    } finally {
      releaseNext?.();
    }
  }

  /** Like `change`, for what a user asks for. */
  changeAs<Result>(actor: Actor | undefined, plan: (change: Change) => Result): Promise<Result> {
    return this.change((change) => {
      change.attribute({ actor });
      return plan(change);
    });
  }

  /**
   * When many changes touch one definition, only one commits in each round, so retrying all at once takes quadratic
   * work. This makes them take turns. Returns the function that lets the next one go.
   */
  async #waitForEarlierRetries(): Promise<() => void> {
    const ahead = this.#lastRetry;
    let releaseNext!: () => void;
    this.#lastRetry = new Promise((resolve) => (releaseNext = resolve));
    await ahead;
    return releaseNext;
  }

  #draft(
    conditions: Map<string, number>,
    operations: Map<string, Operation>,
    edits: Map<string, Edit>,
    attribution: Attribution,
  ): Change {
    const read = (key: string): Definition | undefined => {
      const row = this.#rows.get(key);
      conditions.set(key, row?.revision ?? 0);
      return row?.definition;
    };
    const put = (definition: Definition): void => {
      for (const ownerId of ownersOf(definition)) {
        const owner = this.#byId.get(ownerId);
        if (owner) read(owner.key);
        else if (ownerId === ownersOf(definition)[0] && !isBeingPut(ownerId, operations)) {
          throw new BrokerError(
            "not-found",
            `the ${definition.kind === "placement" ? "queue" : "vhost"} has been deleted`,
          );
        }
      }
      const key = keyOf(definition);
      this.#checkQuota(definition.kind, key, operations);
      edits.set(key, { previous: this.#rows.get(key)?.definition, next: definition });
      operations.set(key, { key, value: JSON.stringify(definition), isDurable: survivesRestart(definition) });
    };
    return {
      get: (kind, ...identity) => read(keyFor(kind, ...identity)) as never,
      current: (like) => read(keyOf(like)) as never,
      put,
      attribute: (more) => void Object.assign(attribution, more),
      remove: (definition) => {
        const key = keyOf(definition);
        const isDurable = survivesRestart(definition);
        edits.set(key, { previous: read(key), next: undefined });
        operations.set(key, { key, value: undefined, isDurable });
        if (!("id" in definition)) return;
        const holders = definition.kind === "queue" ? this.holdersOf?.(definition) : undefined;
        put({ kind: "tombstone", deletedId: definition.id, durable: isDurable, holders });
      },
    };
  }

  #checkQuota(kind: Kind, key: string, operations: ReadonlyMap<string, Operation>): void {
    const quota = this.quotas[kind];
    if (quota === undefined || this.#rows.has(key) || operations.has(key)) return;
    const written = [operations, ...this.#committing].flatMap((each) => [...each.keys()]);
    const added = new Set(written.filter((other) => other.startsWith(`${kind}/`) && !this.#rows.has(other)));
    if (!added.has(key) && this.#byKind.get(kind)!.size + added.size >= quota)
      throw new BrokerError("precondition-failed", `the ${kind} limit in the cluster (${quota}) is reached`);
  }

  #apply(entries: readonly StoreEntry[]): void {
    // The whole transaction is in the view before anybody hears of a part of it.
    const removed: Definition[] = [];
    const put: [next: Definition, previous: Definition | undefined][] = [];
    for (const { key, value, revision } of entries) {
      const row = this.#rows.get(key);
      const previous = row?.definition;
      if (row && JSON.stringify(previous) === value) {
        row.revision = revision;
        continue;
      }
      if (row) this.#unindex(row);
      const next = value === undefined ? undefined : (JSON.parse(value) as Definition);
      if (next) {
        const checksum = BOOKKEEPING_KINDS.includes(next.kind) ? 0 : crc32(value!);
        this.#index({ key, definition: next, checksum, revision });
      }
      // After a store has reloaded everything, a deletion and a new definition of the same name can arrive as one
      // update. The ids differ, so report a removal and then an addition.
      const isGone = previous !== undefined && (!next || idOf(next) !== idOf(previous));
      if (isGone) removed.push(previous);
      if (next) put.push([next, isGone ? undefined : previous]);
    }
    for (const previous of removed.sort(ownersFirst)) this.#listener(undefined, previous);
    for (const [next, previous] of put.sort(([left], [right]) => ownersFirst(left, right)))
      this.#listener(next, previous);
  }

  #index(row: Row): void {
    const { key, definition } = row;
    this.#rows.set(key, row);
    this.digest = (this.digest + row.checksum) | 0;
    this.#byKind.get(definition.kind)!.add(row);
    if ("id" in definition) this.#byId.set(definition.id, row);
    for (const ownerId of ownersOf(definition)) {
      this.#dependents.set(ownerId, (this.#dependents.get(ownerId) ?? new Set<string>()).add(key));
    }
  }

  #unindex(row: Row): void {
    const { key, definition } = row;
    this.#rows.delete(key);
    this.digest = (this.digest - row.checksum) | 0;
    this.#byKind.get(definition.kind)!.delete(row);
    if ("id" in definition) this.#byId.delete(definition.id);
    for (const ownerId of ownersOf(definition)) {
      const keys = this.#dependents.get(ownerId);
      if (keys?.delete(key) && keys.size === 0) this.#dependents.delete(ownerId);
    }
  }
}

function idOf(definition: Definition): string | undefined {
  return "id" in definition ? definition.id : undefined;
}

function ownersFirst(left: Definition, right: Definition): number {
  return KINDS.indexOf(left.kind) - KINDS.indexOf(right.kind);
}

function isBeingPut(id: string, operations: ReadonlyMap<string, Operation>): boolean {
  return [...operations.values()].some(({ value }) => value && (JSON.parse(value) as { id?: string }).id === id);
}
