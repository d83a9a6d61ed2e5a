import { NEVER_SECONDS } from "../../../protocols/mqtt/packets.ts";
import type { Clock } from "../../../runtime/clock.ts";
import { sharedQueueName } from "../queue-names.ts";
import type { Operations, SessionQuery, SessionRecord, SessionSummaries, StoredWill } from "./protocol.ts";
import { selectSessions } from "./select-sessions.ts";
import type { Row, Table } from "./table.ts";

export const SESSION = "session";
/** So that a sweep of many sessions that expire together does not stall other clients. */
const ENDINGS_PER_SWEEP = 200;
const WILL_RETRY_MILLISECONDS = 2000;

/** What the sessions' records need of the broker. */
export interface SessionEffects {
  readonly clock: Clock;
  /** Whether this node still leads the store. The table must not be changed otherwise. */
  isLeading(): boolean;
  /** Resolves to what is left of it, if it must be tried again. */
  publishWill(will: StoredWill): Promise<StoredWill | undefined>;
  deleteQueues(clientId: string): Promise<void>;
  /** Deletes a shared subscription's queue, unless it has members left. */
  leaveShared(queue: string): void;
}

/** A vhost's persistent sessions, on its store's leader, which also ends them and publishes their wills. */
export class SessionRecords {
  /** No will or expiry is due before this. */
  nextDueAt = Infinity;
  readonly #table: Table;
  readonly #effects: SessionEffects;
  readonly #entries = new Map<string, { record: SessionRecord; row: Row }>();
  /** By client id: a will that is being published, or a session that is being ended. These never reject. */
  readonly #busy = new Map<string, Promise<void>>();
  /** By queue, how many of these sessions belong to a shared subscription. */
  readonly #sharers = new Map<string, number>();

  constructor(table: Table, effects: SessionEffects) {
    this.#table = table;
    this.#effects = effects;
  }

  loaded(clientId: string, value: unknown, row: Row): void {
    this.#index(clientId, value as SessionRecord, row);
  }

  async open({ clientId, isCleanStart, isKept, fresh }: Operations["open"][0]): Promise<SessionRecord> {
    while (this.#busy.has(clientId)) await this.#busy.get(clientId);
    const previous = this.#entries.get(clientId)?.record;
    if (previous?.owner === fresh.owner) return previous;
    const isOver =
      previous && (isCleanStart || previous.expirySeconds === 0 || expiryOf(previous) <= this.#effects.clock.now());
    // This is a will's last try. Any later, it could say that the client has gone after the client has said otherwise.
    const isWillDue = previous?.will?.delaySeconds === 0 || previous?.will?.owedTo !== undefined;
    if (previous && (isOver || isWillDue)) await this.#conclude(clientId, isOver === true, true);
    // If the old queues could not be deleted, they are left to their own expiry.
    const record = previous && !isOver ? Object.assign({}, previous, fresh, resumed(previous, fresh)) : fresh;
    if (isKept || record !== fresh) this.#put(clientId, record);
    else this.#remove(clientId);
    return record;
  }

  find(clientId: string): Operations["find"][1] {
    const record = this.#entries.get(clientId)?.record;
    return record ? { user: record.user, shared: record.shared ?? [] } : null;
  }

  list(query: SessionQuery): SessionSummaries {
    return selectSessions(
      this.#entries,
      query,
      ({ record }) => (record.isClean ? undefined : record.user),
      (clientId, { record }) => {
        const { user, node, disconnectedAt, shared = [] } = record;
        const expiresAt = expiryOf(record) === Infinity ? undefined : expiryOf(record);
        const filters = shared.map(({ text }) => text);
        return { clientId, user, node, isPersistent: true, disconnectedAt, expiresAt, filters };
      },
    );
  }

  idOf(clientId: string): string | undefined {
    return this.#entries.get(clientId)?.record.id;
  }

  save(clientId: string, record: SessionRecord): boolean {
    const known = this.#entries.get(clientId)?.record;
    if (known?.owner !== record.owner) return false;
    const now = this.#effects.clock.now();
    // The end of a connection may be told more than once, and must not bring back a will that has been sent.
    const { disconnectedAt = now, will } = known.node === undefined ? known : record;
    const end = record.node === undefined && { disconnectedAt, will: record.will && will };
    this.#put(clientId, end ? Object.assign({}, record, end) : record);
    this.#concludeIfDue(clientId, now);
    return true;
  }

  isShared(queue: string): boolean {
    return this.#sharers.has(queue);
  }

  /** The nodes that have clients connected, as far as the records say. */
  get nodes(): Set<string> {
    const nodes = new Set<string>();
    for (const { record } of this.#entries.values()) if (record.node !== undefined) nodes.add(record.node);
    return nodes;
  }

  /** Disconnects the sessions that `hasEnded`, because their node has stopped without saying so. */
  disconnect(hasEnded: (record: SessionRecord) => boolean): void {
    for (const [clientId, { record }] of this.#entries)
      if (record.node !== undefined && hasEnded(record)) this.save(clientId, { ...record, node: undefined });
  }

  sweep(now: number): void {
    if (now < this.nextDueAt) return;
    this.nextDueAt = Infinity;
    for (const [clientId, { record }] of this.#entries) {
      if (this.#busy.size < ENDINGS_PER_SWEEP) this.#concludeIfDue(clientId, now);
      this.nextDueAt = Math.min(this.nextDueAt, dueTimeOf(record));
    }
  }

  #concludeIfDue(clientId: string, now: number): void {
    const record = this.#entries.get(clientId)?.record;
    if (record && dueTimeOf(record) <= now && !this.#busy.has(clientId))
      void this.#conclude(clientId, expiryOf(record) <= now);
  }

  /** Publishes the will, and perhaps ends the session. The record changes only afterwards, so a crash repeats this. */
  #conclude(clientId: string, isOver: boolean, isLastTry = false): Promise<void> {
    const { record } = this.#entries.get(clientId)!;
    const isUnchanged = (): boolean => this.#entries.get(clientId)?.record.owner === record.owner;
    const work = async (): Promise<void> => {
      const left = record.will && (await this.#effects.publishWill(record.will));
      // A node that was taken for stopped may have said meanwhile that the client is still there.
      const isBack = !isLastTry && this.#entries.get(clientId)?.record.node !== undefined;
      if (isBack) return;
      if (record.will && isUnchanged()) this.#keepWill(clientId, isLastTry ? undefined : left);
      if (!isOver || (left && !isLastTry)) return;
      await this.#effects.deleteQueues(clientId);
      if (isUnchanged()) this.#remove(clientId);
      for (const { text } of record.shared ?? []) this.#effects.leaveShared(sharedQueueName(text));
    };
    // After a failure the record is still due, so the next sweep tries again.
    const done = work()
      .catch(() => {})
      .finally(() => this.#busy.delete(clientId));
    this.#busy.set(clientId, done);
    return done;
  }

  /** A try that has changed nothing is not written. */
  #keepWill(clientId: string, left: StoredWill | undefined): void {
    const { record, row } = this.#entries.get(clientId)!;
    const will = left && { ...left, retryAt: this.#effects.clock.now() + WILL_RETRY_MILLISECONDS };
    if (will && will.owedTo?.length === record.will?.owedTo?.length) this.#index(clientId, { ...record, will }, row);
    else this.#put(clientId, { ...record, will });
  }

  #put(clientId: string, record: SessionRecord): void {
    if (!this.#effects.isLeading()) return;
    this.#index(clientId, record, this.#table.put(SESSION, clientId, record, this.#entries.get(clientId)?.row));
  }

  #remove(clientId: string): void {
    const entry = this.#entries.get(clientId);
    if (!entry || !this.#effects.isLeading()) return;
    this.#table.remove(entry.row);
    this.#entries.delete(clientId);
    this.#countShares(entry.record, -1);
  }

  #index(clientId: string, record: SessionRecord, row: Row): void {
    this.#countShares(this.#entries.get(clientId)?.record, -1);
    this.#countShares(record, 1);
    this.#entries.set(clientId, { record, row });
    this.nextDueAt = Math.min(this.nextDueAt, dueTimeOf(record));
  }

  #countShares(record: SessionRecord | undefined, change: number): void {
    for (const { text } of record?.shared ?? []) {
      const queue = sharedQueueName(text);
      const count = (this.#sharers.get(queue) ?? 0) + change;
      if (count > 0) this.#sharers.set(queue, count);
      else this.#sharers.delete(queue);
    }
  }
}

/** What a resumed session takes from neither side by default. JSON leaves out a will that is not there. */
function resumed(
  { id }: SessionRecord,
  { will }: SessionRecord,
): Pick<SessionRecord, "id" | "will" | "isClean" | "disconnectedAt"> {
  return { id, will, isClean: false, disconnectedAt: undefined };
}

function expiryOf({ disconnectedAt = Infinity, expirySeconds }: SessionRecord): number {
  return expirySeconds === NEVER_SECONDS ? Infinity : disconnectedAt + expirySeconds * 1000;
}

function dueTimeOf(record: SessionRecord): number {
  const { disconnectedAt = Infinity, will } = record;
  return will?.retryAt ?? Math.min(expiryOf(record), will ? disconnectedAt + will.delaySeconds * 1000 : Infinity);
}
