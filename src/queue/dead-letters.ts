import type { Timer } from "../runtime/clock.ts";
import { Phase, Task, type Turn } from "../runtime/turn.ts";
import { Commit } from "../storage/commit.ts";
import type { Lane } from "../storage/lane.ts";
import type { QueueLog } from "../storage/queue-log.ts";
import { Backlog, Rank } from "./backlog.ts";
import { queuesInCycle, X_DEATH } from "./death.ts";
import { Message } from "./message.ts";
import type { DropReason } from "./settings.ts";

export interface DeadLetterTarget {
  readonly name: string;
  /** The commit fails if the target is full or down. */
  publish(message: Message): Commit;
}

/** Where a queue's dead letters go. */
export interface DeadLetterSink {
  /** The queue's own name, as a target. */
  readonly name: string;
  /** Returns nothing if the exchange, or the queue that the letter names, does not exist. */
  route(letter: Message): readonly DeadLetterTarget[] | undefined;
  /** A letter is now held until it is purged. */
  stranded(letter: Message): void;
  /** Only the route of `message` can be read. */
  dropped(reason: DropReason, count: number, message?: Message): void;
}

/** How many letters may be on their way or refused at once. Those behind them wait. */
const WINDOW = 1000;
const OFFERS_PER_TURN = 250;
const FIRST_RETRY_MILLISECONDS = 5;
const LAST_RETRY_MILLISECONDS = 500;

/** A letter that has been offered to its targets. */
interface Attempt {
  readonly lane: Lane;
  readonly position: number;
  readonly size: number;
  readonly sequence: number;
  readonly offers: [target: DeadLetterTarget, commit: Commit][];
}

/**
 * The dead letters of one queue. A letter is written to the queue's own log in the same entry that settles the dead
 * message. It is then published, and settled when every target has committed it: a crash can repeat it, but not lose it.
 */
export class DeadLetters {
  isAtMostOnce = false;
  /** The letters are a delayed exchange's messages. Each passes once, so none is part of a cycle. */
  areDelayed = false;
  readonly #turn: Turn;
  readonly #sink: DeadLetterSink;
  readonly #outgoing: Backlog;
  readonly #stranded: Backlog;
  readonly #letter = new Message();
  readonly #task: Task;
  #inFlight: Attempt[] = [];
  #refused: Attempt[] = [];
  /** They are offered nothing more until the next retry, so that letters keep their order. */
  readonly #refusingTargets = new Set<DeadLetterTarget>();
  /** By sequence number, the targets that already have a letter which others refused. */
  readonly #served = new Map<number, Set<DeadLetterTarget>>();
  #retry: Timer | undefined;
  #retryMilliseconds = FIRST_RETRY_MILLISECONDS;
  #isWaiting = false;
  #isClosed = false;
  #idleListeners: (() => void)[] = [];

  constructor(log: QueueLog, turn: Turn, sink: DeadLetterSink) {
    this.#turn = turn;
    this.#sink = sink;
    this.#outgoing = new Backlog(log, Rank.outgoing);
    this.#stranded = new Backlog(log, Rank.stranded);
    this.#task = new Task(turn, Phase.dispatch, () => this.#work());
    this.#task.schedule();
  }

  get count(): number {
    return this.#outgoing.liveCount + this.#stranded.liveCount;
  }

  get size(): number {
    return this.#outgoing.liveSize + this.#stranded.liveSize;
  }

  add(letter: Message, isDurable: boolean): Commit {
    this.#task.schedule();
    return this.#outgoing.append(letter, Rank.outgoing, isDurable, this.#turn.now, Infinity);
  }

  /** More of the log is committed. */
  wake(): void {
    if (this.#outgoing.count > 0) this.#task.schedule();
  }

  purgeStranded(): void {
    this.#stranded.purge();
  }

  /** Resolves when every letter that can be passed on now has been. */
  flush(): Promise<void> {
    this.#task.schedule();
    return new Promise((resolve) => this.#idleListeners.push(resolve));
  }

  close(): void {
    this.#isClosed = true;
    this.#retry?.cancel();
    this.#becomeIdle();
  }

  #work(): void {
    if (this.#isClosed) return this.#becomeIdle();
    const outgoing = this.#outgoing;
    let room = Math.min(OFFERS_PER_TURN, WINDOW - this.#inFlight.length - this.#refused.length);
    while (room > 0 && outgoing.seek(true)) {
      this.#offerFirst();
      room--;
    }
    this.#letter.forget();
    const awaited = this.#conclude();

    if (awaited) this.#continueAfter(awaited.outcome());
    else if (room > 0 && outgoing.loading) this.#continueAfter(outgoing.loading);
    else if (outgoing.seek(false) && this.#refused.length < WINDOW) this.#task.schedule();
    else this.#becomeIdle();
    if (this.#refused.length > 0)
      this.#retry ??= this.#turn.clock.after(this.#retryMilliseconds, () => this.#tryAgain());
  }

  #offerFirst(): void {
    const { lane, chunk, slot } = this.#outgoing;
    const stored = this.#letter.readFrom(lane, chunk, slot);
    const targets = this.#sink.route(stored);
    // A full queue can answer its own letter with a new one, and appending that can give away the block being read.
    const letter = targets?.some(({ name }) => name === this.#sink.name) ? stored.clone() : stored;
    if (targets === undefined && !this.isAtMostOnce) {
      this.#sink.stranded(letter);
      this.#stranded.append(letter, Rank.stranded, lane.isDurable, letter.enqueuedAt, Infinity);
      return lane.settleRecord(chunk, slot);
    }
    if (!targets?.length) this.#sink.dropped("unroutable", 1, letter);

    letter.prepareToPassOn(lane);
    letter.wasQueued = !this.areDelayed || letter.readHeader(X_DEATH) !== undefined;
    const sequence = chunk.sequence(slot);
    const attempt: Attempt = { lane, position: letter.position, size: letter.bodyLength, sequence, offers: [] };
    const cycle = this.areDelayed ? [] : queuesInCycle(letter);
    lane.take(chunk, slot);
    for (const target of targets ?? []) {
      if (cycle.includes(target.name)) {
        if (!this.#served.has(sequence)) this.#sink.dropped("cycle", 1, letter);
      } else if (!this.#served.get(sequence)?.has(target)) {
        const commit = this.#refusingTargets.has(target) ? Commit.FAILED : target.publish(letter);
        if (commit === Commit.FAILED && !this.isAtMostOnce) this.#refusingTargets.add(target);
        attempt.offers.push([target, commit]);
      }
    }
    this.#inFlight.push(attempt);
  }

  /** Deals with the attempts whose outcome is known, and returns a commit that the rest are waiting for. */
  #conclude(): Commit | undefined {
    let awaited: Commit | undefined;
    this.#inFlight = this.#inFlight.filter((attempt) => {
      const pending = attempt.offers.find(([, commit]) => commit.isPending);
      if (pending) awaited ??= pending[1];
      else this.#finish(attempt);
      return pending !== undefined;
    });
    return awaited;
  }

  #finish(attempt: Attempt): void {
    const { lane, position, size, sequence, offers } = attempt;
    const accepting = offers.filter(([, commit]) => commit.succeeded).map(([target]) => target);
    const refusals = offers.length - accepting.length;
    if (refusals > 0 && !this.isAtMostOnce) {
      this.#served.set(sequence, new Set([...(this.#served.get(sequence) ?? []), ...accepting]));
      this.#refused.push(attempt);
      return;
    }
    if (refusals > 0) this.#sink.dropped("maxlen", refusals);
    if (this.#served.delete(sequence)) this.#retryMilliseconds = FIRST_RETRY_MILLISECONDS;
    lane.settle(position, 1, size);
  }

  #tryAgain(): void {
    this.#retry = undefined;
    this.#retryMilliseconds = Math.min(this.#retryMilliseconds * 2, LAST_RETRY_MILLISECONDS);
    this.#refusingTargets.clear();
    for (const { lane, position, size } of this.#refused.splice(0)) lane.release(position, 1, size);
    this.#task.schedule();
  }

  #continueAfter(event: Promise<unknown>): void {
    if (this.#isWaiting) return;
    this.#isWaiting = true;
    void event.then(() => {
      this.#isWaiting = false;
      this.#work();
    });
  }

  #becomeIdle(): void {
    for (const listener of this.#idleListeners.splice(0)) listener();
  }
}
