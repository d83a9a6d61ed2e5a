import type { Clock, Timer } from "../runtime/clock.ts";

/** How long one connection keeps the overdraft while others wait for it. */
const SLICE_MILLISECONDS = 1000;
/**
 * At the ceiling the overdraft cannot pass to another connection. Its holder is then closed after this many slices in a
 * row in which it received less than `PROGRESS_BYTES`.
 */
const STALLED_SLICES = 10;
const PROGRESS_BYTES = 4096;

/** What the budget needs of a connection. */
export interface Borrower {
  readonly heldBytes: number;
  /** The total that it has read from its socket, which shows whether it makes progress. */
  readonly receivedBytes: number;
  /** Its input is waiting for the broker, not for more bytes, so reading on would not free what it holds. */
  readonly isBackedUp: boolean;
  /** Tells it that there may be room to read again. */
  wake(): void;
  /** Closes it, because it has stalled in the middle of a message while others wait for the memory. */
  evict(): void;
}

/** One connection's permission to go on reading although the budget is spent. */
interface Overdraft {
  readonly borrower: Borrower;
  /** The overdraft is paid back when the borrower holds no more than this. */
  readonly heldBefore: number;
  timer: Timer | undefined;
}

/**
 * Limits the memory that all connections of a node hold as input: frames that were read ahead, and unfinished messages.
 *
 * Unfinished messages could fill the budget, so that none of them can be finished. One connection at a time may
 * therefore overdraw it. If that one is slow, the overdraft passes to the next, until a ceiling is reached.
 */
export class InputBudget {
  usedBytes = 0;
  readonly #clock: Clock;
  readonly #limitBytes: number;
  readonly #ceilingBytes: number;
  /** The connections that are not being read for lack of room, in the order of their arrival. */
  readonly #waiting = new Set<Borrower>();
  #overdraft: Overdraft | undefined = undefined;
  #isServing = false;

  constructor(clock: Clock, limitBytes: number, maxMessageBytes: number) {
    this.#clock = clock;
    this.#limitBytes = limitBytes;
    this.#ceilingBytes = 2 * limitBytes + maxMessageBytes;
  }

  get isSpent(): boolean {
    return this.usedBytes >= this.#limitBytes;
  }

  allows(borrower: Borrower): boolean {
    return !this.isSpent || (this.#overdraft?.borrower === borrower && !borrower.isBackedUp);
  }

  /** The borrower's `heldBytes` has changed by this much. */
  charge(borrower: Borrower, bytes: number): void {
    this.usedBytes += bytes;
    if (bytes > 0) return;
    const overdraft = this.#overdraft;
    if (overdraft?.borrower === borrower && borrower.heldBytes <= overdraft.heldBefore) this.#endOverdraft();
    this.#serveSoon();
  }

  /** A borrower that is already waiting keeps its place. */
  enqueue(borrower: Borrower): void {
    this.#waiting.add(borrower);
    this.#serveSoon();
  }

  dequeue(borrower: Borrower): void {
    this.#waiting.delete(borrower);
  }

  #serveSoon(): void {
    if (this.#isServing || this.#waiting.size === 0) return;
    this.#isServing = true;
    this.#clock.soon(() => {
      this.#isServing = false;
      this.#serve();
    });
  }

  /** Wakes one connection in each turn, so that free room goes to whole messages and not to a part of each. */
  #serve(): void {
    if (!this.isSpent) {
      const [first] = this.#waiting;
      first?.wake();
      return this.#serveSoon();
    }
    const borrower = this.#overdraft ? undefined : this.#nextToOverdraw();
    if (!borrower) return;
    this.#overdraft = { borrower, heldBefore: borrower.heldBytes, timer: undefined };
    this.#watch(this.#overdraft, 0);
    borrower.wake();
  }

  #nextToOverdraw(): Borrower | undefined {
    for (const borrower of this.#waiting) if (!borrower.isBackedUp) return borrower;
    return undefined;
  }

  #watch(overdraft: Overdraft, stalledSlices: number): void {
    const { borrower } = overdraft;
    const receivedBefore = borrower.receivedBytes;
    overdraft.timer = this.#clock.after(SLICE_MILLISECONDS, () => {
      if (!this.#nextToOverdraw()) return this.#watch(overdraft, 0);
      if (this.usedBytes < this.#ceilingBytes) return this.#endOverdraft();
      const isStalled = !borrower.isBackedUp && borrower.receivedBytes - receivedBefore < PROGRESS_BYTES;
      const count = isStalled ? stalledSlices + 1 : 0;
      if (count < STALLED_SLICES) return this.#watch(overdraft, count);
      this.#endOverdraft();
      borrower.evict();
    });
  }

  #endOverdraft(): void {
    this.#overdraft!.timer?.cancel();
    this.#overdraft = undefined;
    this.#serveSoon();
  }
}
