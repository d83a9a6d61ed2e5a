import { field, toJson } from "../amqp/field-value.ts";
import type { FieldTable } from "../amqp/field-table.ts";
import type { Turn } from "../runtime/turn.ts";
import type { Chunk } from "../storage/chunk.ts";
import type { Commit } from "../storage/commit.ts";
import type { Lane } from "../storage/lane.ts";
import type { QueueLog } from "../storage/queue-log.ts";
import { Backlog, Rank } from "./backlog.ts";
import { Expiry, type Reaper } from "./expiry.ts";
import { Message } from "./message.ts";
import type { Undertaker } from "./undertaker.ts";

const DELAY_HEADER = "x-delay";
/** Some 35,000 years, which keeps a due time an exact integer. */
const LONGEST_DELAY_MILLISECONDS = 2 ** 50;

/** How long a delayed exchange is to keep a message, or 0. Text counts too, since STOMP has no other kind of header. */
export function delayOf(headers: FieldTable): number {
  const value = headers.get(DELAY_HEADER);
  const stated = value && toJson(value);
  const delay = typeof stated === "number" || typeof stated === "string" ? Number(stated) : 0;
  return delay > 0 ? Math.min(Math.ceil(delay), LONGEST_DELAY_MILLISECONDS) : 0;
}

/** A delay that has been served turns negative, so that no exchange keeps the message again. */
export function markDelayServed(message: Message): void {
  message.editHeaders(new Map([[DELAY_HEADER, field.integer(-delayOf(message.readHeaders()))]]));
}

/** Takes over a message that is due, and settles its record. */
export type Release = (message: Message, lane: Lane, chunk: Chunk, slot: number) => void;

/** Messages that wait for a time: a queue's retries, or all that a delayed exchange keeps. A record's deadline is its due time. */
export class Delays implements Reaper {
  readonly needsBody = true;
  readonly backlog: Backlog;
  readonly expiry: Expiry;
  readonly #turn: Turn;
  readonly #undertaker: Undertaker;
  readonly #release: Release;

  constructor(log: QueueLog, turn: Turn, undertaker: Undertaker, release: Release, onDue: () => void) {
    this.backlog = new Backlog(log, Rank.delayed);
    this.expiry = new Expiry(this.backlog, turn, onDue);
    this.#turn = turn;
    this.#undertaker = undertaker;
    this.#release = release;
  }

  get isTired(): boolean {
    return this.#undertaker.isTired;
  }

  /** The turn's time may be from before the message came, and the clock rounds down: either would make it early. */
  dueAfter(milliseconds: number): number {
    return this.#turn.clock.now() + 1 + milliseconds;
  }

  add(message: Message, isDurable: boolean, enqueuedAt: number, dueAt: number, mark = 0): Commit {
    this.expiry.expect(dueAt);
    const commit = this.backlog.append(message, Rank.delayed, isDurable, enqueuedAt, dueAt);
    if (mark > 0) this.backlog.markLast(mark);
    return commit;
  }

  /** Releases a message, whether it is due or not. The record must have been fetched, with its body. */
  expire(lane: Lane, chunk: Chunk, slot: number): void {
    this.#undertaker.moved(chunk.size(slot));
    this.#release(new Message().readFrom(lane, chunk, slot), lane, chunk, slot);
  }

  looked(records: number): void {
    this.#undertaker.looked(records);
  }
}
