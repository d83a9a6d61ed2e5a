import type { ConsumerListener } from "./driver.ts";
import { Latency } from "./latency.ts";
import { MIN_BODY_BYTES } from "./load.ts";
import { Stamp, STAMP_MARK } from "./stamp.ts";

export interface Faults {
  /** Published and not delivered. */
  missing: number;
  /** Delivered more often than published. */
  duplicated: number;
  /** Delivered to a consumer that already had a later message of the same publisher. */
  outOfOrder: number;
  /** Without a stamp, or of the wrong size. */
  damaged: number;
}

export interface Sender {
  sentTo(queue: number): number;
}

/** What one consumer has had from one publisher. */
interface SequenceRange {
  readonly publisher: number;
  /** Whether the publisher belongs to this run, and not to one that left a backlog. */
  readonly isOwn: boolean;
  lowest: number;
  highest: number;
  count: number;
}

/** Checks all that a run's consumers receive against what its publishers sent. */
export class Audit {
  readonly latency = new Latency();
  /** This run's publishers, by the id in their stamps. */
  readonly senders = new Map<number, Sender>();
  readonly bodyBytes: number;
  received = 0;
  receivedOwn = 0;
  outOfOrder = 0;
  damaged = 0;
  readonly #consumersByQueue: ConsumerAudit[][];

  constructor(queues: number, bodyBytes: number) {
    this.#consumersByQueue = Array.from({ length: queues }, () => []);
    this.bodyBytes = bodyBytes;
  }

  listenTo(queue: number, caughtUp: () => void): ConsumerListener {
    const consumer = new ConsumerAudit(this, caughtUp);
    this.#consumersByQueue[queue]!.push(consumer);
    return consumer;
  }

  faults(): Faults {
    const faults = { missing: 0, duplicated: 0, outOfOrder: this.outOfOrder, damaged: this.damaged };
    for (const [queue, consumers] of this.#consumersByQueue.entries()) {
      if (consumers.length === 0) continue;
      const publishers = new Set([
        ...this.senders.keys(),
        ...consumers.flatMap((consumer) => [...consumer.ranges.keys()]),
      ]);
      for (const publisher of publishers) {
        const ranges = consumers.flatMap((consumer) => consumer.ranges.get(publisher) ?? []);
        const expected = this.senders.get(publisher)?.sentTo(queue) ?? span(ranges);
        const surplus = ranges.reduce((sum, range) => sum + range.count, 0) - expected;
        if (surplus > 0) faults.duplicated += surplus;
        else faults.missing -= surplus;
      }
    }
    return faults;
  }
}

/**
 * How many messages to expect from an earlier run's publisher: all from the lowest sequence number seen to the highest.
 */
function span(ranges: SequenceRange[]): number {
  return Math.max(...ranges.map((range) => range.highest)) - Math.min(...ranges.map((range) => range.lowest)) + 1;
}

/** Checks one consumer's deliveries. Each publisher's range covers every sequence number that has come from it. */
class ConsumerAudit implements ConsumerListener {
  readonly ranges = new Map<number, SequenceRange>();
  readonly caughtUp: () => void;
  readonly #audit: Audit;
  #latest: SequenceRange | undefined;

  constructor(audit: Audit, caughtUp: () => void) {
    this.#audit = audit;
    this.caughtUp = caughtUp;
  }

  message(view: DataView, start: number, end: number, bodyBytes: number): void {
    const audit = this.#audit;
    audit.received++;
    if (end - start < MIN_BODY_BYTES || view.getInt32(start + Stamp.mark) !== STAMP_MARK) {
      audit.damaged++;
      return;
    }

    const publisher = view.getInt32(start + Stamp.publisher);
    const sequence = view.getInt32(start + Stamp.sequence);
    const range = this.#latest?.publisher === publisher ? this.#latest : this.#switchTo(publisher, sequence);
    // A 32-bit difference stays right when the sequence number wraps.
    const step = (sequence - range.highest) | 0;
    if (step > 0) {
      range.highest += step;
    } else {
      audit.outOfOrder++;
      range.lowest = Math.min(range.lowest, range.highest + step);
    }
    range.count++;

    if (!range.isOwn) return;
    audit.receivedOwn++;
    if (bodyBytes !== audit.bodyBytes) audit.damaged++;
    audit.latency.offer(view.getInt32(start + Stamp.sentAt));
  }

  #switchTo(publisher: number, sequence: number): SequenceRange {
    let range = this.ranges.get(publisher);
    if (range === undefined) {
      const isOwn = this.#audit.senders.has(publisher);
      range = { publisher, isOwn, lowest: sequence, highest: sequence - 1, count: 0 };
      this.ranges.set(publisher, range);
    }
    this.#latest = range;
    return range;
  }
}
