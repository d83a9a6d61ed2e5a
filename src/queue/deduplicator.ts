import type { Turn } from "../runtime/turn.ts";
import { Commit } from "../storage/commit.ts";
import type { QueueLog } from "../storage/queue-log.ts";
import { Backlog, Rank } from "./backlog.ts";
import { keyOf, KeyWindow } from "./key-window.ts";
import { Message } from "./message.ts";
import type { DeduplicationSettings } from "./settings.ts";
import type { Undertaker } from "./undertaker.ts";

/** More than publishers can add in one turn, so that the unchecked messages run out. */
const CHECKS_PER_TURN = 16_384;

/** The queue behind a deduplicator. */
export interface Entrance {
  /** Returns the outcome of a message that there is no room for, and otherwise nothing. */
  turnAway(message: Message, isDurable: boolean): Commit | undefined;
  enqueue(message: Message, isDurable: boolean, enqueuedAt: number): Commit;
  readonly wake: () => void;
}

/**
 * Keeps duplicates out of a queue. After a restart or a failover its window must first be read from disk. Messages that
 * come meanwhile are stored and confirmed as ever, but apart, and are checked in order once it has been.
 */
export class Deduplicator {
  /** Since this node began to lead the queue. */
  duplicateCount = 0;
  readonly unchecked: Backlog;
  readonly #window: KeyWindow;
  readonly #turn: Turn;
  readonly #entrance: Entrance;

  constructor(log: QueueLog, settings: DeduplicationSettings, turn: Turn, undertaker: Undertaker, entrance: Entrance) {
    this.unchecked = new Backlog(log, Rank.unchecked);
    this.#window = new KeyWindow(log, settings, turn, undertaker, entrance.wake);
    this.#turn = turn;
    this.#entrance = entrance;
    entrance.wake();
  }

  publish(message: Message, isDurable: boolean): Commit {
    const window = this.#window;
    const { now } = this.#turn;
    if ((!window.isLoaded || this.unchecked.count > 0) && !message.wasQueued) {
      this.#entrance.wake();
      const refusal = this.#entrance.turnAway(message, isDurable);
      return refusal ?? this.unchecked.append(message, Rank.unchecked, isDurable, now, Infinity);
    }

    const key = keyOf(message);
    if (key && window.has(key)) {
      this.duplicateCount++;
      return window.commit;
    }
    const refusal = this.#entrance.turnAway(message, isDurable);
    if (refusal) return refusal;
    if (key) window.add(key, isDurable, now);
    return this.#entrance.enqueue(message, isDurable, now);
  }

  /** Does one turn's share. Returns a promise if it must wait for the disk. */
  work(): Promise<void> | undefined {
    const window = this.#window;
    const loading = window.isLoaded ? undefined : window.load();
    if (!window.isLoaded) return loading;
    const sweeping = window.expiry.isDue ? window.expiry.sweep(window) : undefined;
    if (!sweeping && window.expiry.isDue) this.#entrance.wake();
    return this.#checkSome() ?? window.trim() ?? sweeping;
  }

  close(): void {
    this.#window.expiry.close();
  }

  #checkSome(): Promise<void> | undefined {
    const { unchecked } = this;
    for (let left = CHECKS_PER_TURN; left > 0; left--) {
      if (!unchecked.seekFirst(true)) return unchecked.loading;
      const { lane, chunk, slot } = unchecked;
      const message = new Message().readFrom(lane, chunk, slot).readTerms();
      const key = keyOf(message);
      if (key && this.#window.has(key)) {
        this.duplicateCount++;
      } else {
        if (key) this.#window.add(key, lane.isDurable, message.enqueuedAt);
        this.#entrance.enqueue(message, lane.isDurable, message.enqueuedAt);
      }
      lane.settleRecord(chunk, slot);
    }
    this.#entrance.wake();
    return undefined;
  }
}
