import { Block } from "../../bytes/block.ts";
import { copiesOf, type Load, routeDigits } from "./load.ts";
import { Stamp, STAMP_MARK } from "./stamp.ts";

/** A placeholder in a template, which is replaced in each message by the number of its route. */
export const ROUTE_SLOT = "####";
/** A placeholder in a template, which is replaced in each message by eight letters unique to it. */
export const UNIQUE_SLOT = "????????";

/** One message as its protocol sends it, with slots in the bytes before its body. */
export interface Template {
  bytes: Buffer;
  bodyStart: number;
}

const BATCH_BYTES = 256 * 1024;

/** Copies of a template, end to end. Sending rewrites only the few bytes that differ, so no body is ever copied. */
export class MessageBatch {
  readonly capacity: number;
  readonly #block: Block;
  readonly #messageBytes: number;
  readonly #bodyStart: number;
  readonly #routeSlot: number;
  readonly #uniqueSlots: Int32Array;
  readonly #routeWords: Int32Array;
  /** Messages so far by queue, which is also the next one's sequence number. A fanout has one count for all. */
  readonly #sequences: Float64Array;
  #route = 0;
  #serial = 0;

  constructor({ bytes, bodyStart }: Template, load: Load, publisher: number) {
    this.capacity = Math.max(1, Math.floor(BATCH_BYTES / bytes.length));
    this.#block = new Block(Buffer.alloc(this.capacity * bytes.length, bytes));
    this.#messageBytes = bytes.length;
    this.#bodyStart = bodyStart;
    const head = bytes.subarray(0, bodyStart);
    this.#routeSlot = head.indexOf(ROUTE_SLOT);
    this.#uniqueSlots = Int32Array.from(offsetsOf(UNIQUE_SLOT, head));
    this.#routeWords = Int32Array.from({ length: load.bindings }, (_, route) =>
      Buffer.from(routeDigits(route)).readInt32BE(),
    );
    this.#sequences = new Float64Array(load.queues / copiesOf(load));

    for (let body = bodyStart; body < this.#block.length; body += bytes.length) {
      this.#block.view.setInt32(body + Stamp.mark, STAMP_MARK);
      this.#block.view.setInt32(body + Stamp.publisher, publisher);
    }
  }

  sentTo(queue: number): number {
    return this.#sequences[queue % this.#sequences.length]!;
  }

  /** The next `count` messages. The bytes are valid until the next call. */
  next(count: number, sentAt: number): Buffer {
    const view = this.#block.view;
    const sequences = this.#sequences;
    const routeWords = this.#routeWords;
    const uniqueSlots = this.#uniqueSlots;
    const end = count * this.#messageBytes;
    let route = this.#route;
    let queue = route % sequences.length;
    let serial = this.#serial;

    for (let start = 0; start < end; start += this.#messageBytes) {
      view.setInt32(start + this.#bodyStart + Stamp.sequence, sequences[queue]!++);
      view.setInt32(start + this.#bodyStart + Stamp.sentAt, sentAt);
      if (this.#routeSlot >= 0) view.setInt32(start + this.#routeSlot, routeWords[route]!);
      for (let index = 0; index < uniqueSlots.length; index++) {
        view.setInt32(start + uniqueSlots[index]!, fourLetters(serial >>> 4));
        view.setInt32(start + uniqueSlots[index]! + 4, fourLetters(serial));
      }
      serial = (serial + 1) | 0;
      if (++queue === sequences.length) queue = 0;
      if (++route === routeWords.length) route = queue = 0;
    }

    this.#route = route;
    this.#serial = serial;
    return this.#block.bytes.subarray(0, end);
  }
}

/** The low half of each byte, as a letter from a to p. */
function fourLetters(word: number): number {
  return (word & 0x0f_0f_0f_0f) + 0x61_61_61_61;
}

function* offsetsOf(slot: string, bytes: Buffer): Generator<number> {
  for (let offset = bytes.indexOf(slot); offset >= 0; offset = bytes.indexOf(slot, offset + slot.length)) yield offset;
}
