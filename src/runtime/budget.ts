// One thread serves every client, so a long job must yield now and then to let the others run. All such jobs count
// their work in the same unit, about a tenth of a microsecond, and yield after the same amount, called a share.

/** How much one connection, queue or job may do before it yields: about six milliseconds. */
export const SHARE = 65_536;

/** What each kind of work is counted as. */
export const Cost = {
  /** Work that was timed. */
  millisecond: 10_000,
  /** Reading one small binary frame. */
  frame: 1,
  textFrame: 5,
  /** Setting up a connection. */
  connection: 640,
  /** Answering a request, such as a declare. */
  request: 200,
  publish: 2,
  routingKey: 5,
  /** Appending to one queue. `coldEnqueue` is for a fan-out so wide that each append misses the processor's cache. */
  enqueue: 1,
  coldEnqueue: 8,
  copiedByte: 1 / 512,
  delivery: 8,
  /** Comparing the filter value of one of a stream's records. */
  filterCheck: 4,
  /** Reading one message's key, or looking at one key, in a queue with `x-order-by`. */
  orderStep: 2,
  deadlineCheck: 1 / 8,
  drop: 1,
  duplicateCheck: 4,
  keyLookup: 1,
  /** Reading a waiting message's deduplication key, after a restart. */
  keyRead: 20,
  /** Moving a message within its queue, as a retry does. */
  move: 30,
  /** Making a dead letter, or passing one on. */
  deadLetter: 300,
  /** Looking at a message for a search, and at each byte of its properties and body. */
  browse: 64,
  browsedPropertyByte: 1 / 4,
  browsedBodyByte: 1 / 32,
  diskRead: 6400,
  /** Handing one page to a segment, and checksumming each of its bytes. */
  storedPage: 40,
  checksummedByte: 1 / 128,
  /** Exporting one definition, or removing one binding. */
  definition: 32,
  policyMatch: 640,
  /** Beginning to delete a queue. */
  queueDeletion: 320,
  /** Making one item of an HTTP listing, one comparison's worth of sorting it, and one line of metrics. */
  listedItem: 320,
  sortedItem: 32,
  metricLine: 64,
  /** Reading and sending one piece of a log to a copy that catches up. */
  transferPiece: 1024,
} as const;

/** How many pieces of work of this cost make a share. */
export function perShare(cost: number): number {
  return Math.floor(SHARE / cost);
}

/** Counts the work that one connection, queue or job has done since it last yielded. */
export class Budget {
  readonly #share: number;
  #spent = 0;

  constructor(share = SHARE) {
    this.#share = share;
  }

  get spent(): number {
    return this.#spent;
  }

  get left(): number {
    return this.#share - this.#spent;
  }

  get isSpent(): boolean {
    return this.#spent >= this.#share;
  }

  spend(cost: number): void {
    this.#spent += cost;
  }

  reset(): void {
    this.#spent = 0;
  }

  /** Spends `cost`, and says whether the share is used up. If so the count restarts, and the caller must yield. */
  mustYieldAfter(cost: number): boolean {
    this.#spent += cost;
    if (!this.isSpent) return false;
    this.#spent = 0;
    return true;
  }
}
