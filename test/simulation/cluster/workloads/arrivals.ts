import assert from "node:assert/strict";
import type { Message } from "../../../../src/queue/message.ts";
import type { Publish } from "../ledger.ts";

/** Messages with the same `by` must reach their target in the order of their `number`. */
export interface Place {
  readonly by: object;
  readonly number: number;
}

/** The copies of dead letters or delayed messages that a target hands out. */
export class Arrivals {
  /** Where each copy of a message lies in the target's log. */
  readonly #copies = new Map<Publish, Set<string>>();
  readonly #latest = new Map<object, { number: number; id: number }>();

  has(publish: Publish): boolean {
    return this.#copies.has(publish);
  }

  /** Each of the `excuses` allows one more copy. */
  add(publish: Publish, queueId: string, message: Message, excuses: number, place: Place | undefined): void {
    const { id } = publish;
    const copies = this.#copies.get(publish) ?? new Set();
    const position = `${queueId} ${message.lane} ${message.position}`;
    if (copies.has(position)) return;
    this.#copies.set(publish, copies.add(position));
    if (publish.isForgiven) return;
    if (copies.size > 1) {
      assert(message.isRedelivered, `a second copy of message ${id} is not marked as redelivered`);
      assert(copies.size <= 1 + excuses, `message ${id} has ${copies.size} copies, which no fault excuses`);
    } else if (place) {
      const latest = this.#latest.get(place.by);
      assert(!latest || latest.number < place.number, `dead letter ${id} was overtaken by ${latest?.id}`);
      this.#latest.set(place.by, { number: place.number, id });
    }
  }
}
