import { isDeepStrictEqual } from "node:util";
import type { Block } from "../bytes/block.ts";
import { Cost, perShare } from "../runtime/budget.ts";
import type { Turn } from "../runtime/turn.ts";
import { Commit } from "../storage/commit.ts";
import type { QueueLog } from "../storage/queue-log.ts";
import { Backlog, Rank } from "./backlog.ts";
import type { Discarder } from "./discarder.ts";
import { type KeyMemory, keyOf } from "./key-memory.ts";
import { KeyWindow } from "./key-window.ts";
import { Message } from "./message.ts";
import { QueuedKeys } from "./queued-keys.ts";
import type { QueueSettings } from "./settings.ts";

const NO_KEYS: KeyMemory = { isLoaded: true, work: () => undefined, has: () => false };

/** What a deduplicator needs of its queue. */
export interface Admission {
  /** Returns the outcome of a message that there is no room for, and otherwise nothing. */
  refuseIfFull(message: Message, isDurable: boolean): Commit | undefined;
  enqueue(message: Message, isDurable: boolean, enqueuedAt: number): Commit;
  /** Keeps the message that was enqueued last from consumers until its commit has succeeded. */
  hold(commit: Commit): void;
  dropped(duplicate: Message): void;
  readonly wake: () => void;
}

/**
 * Keeps duplicates out of a queue. After a restart or a failover the known keys must first be read from disk. Messages
 * that come meanwhile are stored and confirmed in the `unchecked` backlog, and are checked later, in order of arrival.
 */
export class Deduplicator {
  /** Since this node began to lead the queue. */
  duplicateCount = 0;
  readonly unchecked: Backlog;
  readonly #log: QueueLog;
  readonly #turn: Turn;
  readonly #discarder: Discarder;
  readonly #admission: Admission;
  #setting: QueueSettings["deduplication"] = undefined;
  #keys = NO_KEYS;
  /** Only a window has key records. Any others are left from earlier settings, or from storage format 1. */
  #hasStaleKeys = true;
  /** The commit of the latest durable message. Unless it has failed, it covers all earlier ones too. */
  #lastCommit = Commit.UNAVAILABLE;

  constructor(log: QueueLog, turn: Turn, discarder: Discarder, admission: Admission) {
    this.unchecked = new Backlog(log, Rank.unchecked);
    this.#log = log;
    this.#turn = turn;
    this.#discarder = discarder;
    this.#admission = admission;
  }

  /** A queue that no longer deduplicates may still have keys to remove, and unchecked messages to let in. */
  static hasRecordsIn(log: QueueLog): boolean {
    return new Backlog(log, Rank.keys, Rank.unchecked).count > 0;
  }

  /** With no setting, nothing is a duplicate. */
  configure(setting: QueueSettings["deduplication"]): void {
    const { wake } = this.#admission;
    wake();
    if (isDeepStrictEqual(setting, this.#setting)) return;
    this.#setting = setting;
    this.close();
    this.#hasStaleKeys = typeof setting !== "object";
    if (typeof setting === "object") this.#keys = new KeyWindow(this.#log, setting, this.#turn, this.#discarder, wake);
    else this.#keys = setting ? new QueuedKeys(this.#log, this.#discarder) : NO_KEYS;
  }

  /** A dead letter or a moved message may be returning to a queue that knows its key, so it is never a duplicate. */
  publish(message: Message, isDurable: boolean): Commit {
    const { now } = this.#turn;
    if ((!this.#canCheck || this.unchecked.count > 0) && !message.wasQueued) {
      this.#admission.wake();
      const refusal = this.#admission.refuseIfFull(message, isDurable);
      return refusal ?? this.unchecked.append(message, Rank.unchecked, isDurable, now, Infinity);
    }

    const key = message.wasQueued || this.#keys === NO_KEYS ? undefined : keyOf(message);
    if (key && this.#keys.has(key)) {
      this.#drop(message);
      // A duplicate must not be confirmed before the message that it repeats.
      if (!this.#lastCommit.isPending && !this.#lastCommit.succeeded) this.#lastCommit = this.#log.barrier();
      return this.#lastCommit;
    }
    // A publisher that relies on a window sends again what a crash has left unconfirmed.
    const mayComeAgain = key !== undefined && this.#keys instanceof KeyWindow;
    return this.#admission.refuseIfFull(message, isDurable) ?? this.#admit(key, message, isDurable, now, mayComeAgain);
  }

  knows(key: Block): boolean {
    return this.#canCheck && this.#keys.has(key);
  }

  placed(message: Message, backlog: Backlog): void {
    this.#keys.placed?.(message, backlog);
  }

  /** Does one turn's share. Returns a promise if it must wait for the disk. */
  work(): Promise<void> | undefined {
    if (this.#hasStaleKeys) new Backlog(this.#log, Rank.keys).purge();
    this.#hasStaleKeys = false;
    const loading = this.#keys.work();
    return (this.#canCheck ? this.#checkSome() : undefined) ?? loading;
  }

  close(): void {
    this.#keys.close?.();
  }

  /** A rejected message stays live until the discarder has read it back. Checks wait, or its key would still count. */
  get #canCheck(): boolean {
    return this.#keys.isLoaded && !(this.#keys instanceof QueuedKeys && this.#discarder.hasPending);
  }

  /** If a crash before the commit would have the message admitted again as a new one, no consumer may see it until then. */
  #admit(
    key: Block | undefined,
    message: Message,
    isDurable: boolean,
    enqueuedAt: number,
    mayComeAgain: boolean,
  ): Commit {
    if (key) this.#keys.admitted?.(key, message, isDurable, enqueuedAt);
    const commit = this.#admission.enqueue(message, isDurable, enqueuedAt);
    if (isDurable) this.#lastCommit = commit;
    if (mayComeAgain) this.#admission.hold(commit);
    return commit;
  }

  #drop(duplicate: Message): void {
    this.duplicateCount++;
    this.#admission.dropped(duplicate);
  }

  #checkSome(): Promise<void> | undefined {
    const { unchecked } = this;
    // A check has about the cost of a publish, so that checks keep up with publishers and `unchecked` can empty.
    for (let left = perShare(Cost.duplicateCheck); left > 0; left--) {
      if (!unchecked.seekFirst(true)) return unchecked.loading;
      const { lane, chunk, slot } = unchecked;
      const message = new Message().readFrom(lane, chunk, slot).readPriorityAndTimeToLive();
      const key = keyOf(message);
      if (key && this.#keys.has(key)) this.#drop(message);
      else this.#admit(key, message, lane.isDurable, message.enqueuedAt, true);
      lane.settleRecord(chunk, slot);
    }
    this.#admission.wake();
    return undefined;
  }
}
