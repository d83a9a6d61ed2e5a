import type { QueueSettings } from "../queue/settings.ts";
import { type Timer, yieldTurn } from "../runtime/clock.ts";
import type { Turn } from "../runtime/turn.ts";
import { type Lane, STREAM_LANE } from "../storage/lane.ts";
import type { QueueLog } from "../storage/queue-log.ts";
import { RecordCursor } from "../storage/record-cursor.ts";
import { Span } from "../storage/span.ts";
import { FIRST_OFFSET } from "./stored.ts";

/** Each pass writes an entry, so passes are at least this far apart. */
const PASS_MILLISECONDS = 250;

type Limits = Pick<QueueSettings, "maxAge" | "maxLengthBytes" | "segmentBytes">;

export interface RetentionOwner {
  /** False while this node may have missed a change of the limits. */
  mayDrop(): boolean;
  committedBelow(): number;
  /** The lowest offset that a consumer has yet to be given. */
  lowestUnread(): number;
  dropped(count: number): void;
}

/** Records at the start of the lane. */
interface Prefix {
  readonly first: number;
  count: number;
  size: number;
  lastOffset: number;
}

/**
 * Drops a stream's oldest messages: those past the maximum age, and those without which it still has its maximum size.
 * A burst must not take messages from a consumer that is just behind, so for its sake a stream grows by up to a segment
 * more. Ages come from the stored times, and it reads only the chunk in which the kept messages begin.
 */
export class Retention {
  firstOffset: number;
  readonly #log: QueueLog;
  readonly #lane: Lane;
  readonly #turn: Turn;
  readonly #owner: RetentionOwner;
  #limits!: Limits;
  /** No message is older, as of the last pass. */
  #oldestTime = 0;
  #timer: Timer | undefined = undefined;
  #dueAt = Infinity;
  #isRunning = false;
  #isClosed = false;
  /** Whether the last record that was looked at is over the size limit. */
  #isOverLimit = false;

  constructor(log: QueueLog, turn: Turn, owner: RetentionOwner) {
    this.#log = log;
    this.#lane = log.lane(STREAM_LANE);
    this.#turn = turn;
    this.#owner = owner;
    this.firstOffset = FIRST_OFFSET.read(log) ?? 0;
  }

  configure(limits: Limits): void {
    this.#limits = limits;
    this.review();
  }

  /** Plans the next pass. Call it when more has been committed. */
  review(): void {
    const { maxAge, maxLengthBytes } = this.#limits;
    this.#plan(this.#lane.liveSize > maxLengthBytes ? 0 : this.#oldestTime + maxAge);
  }

  /** The stream has no message below this offset. */
  beginAt(offset: number): void {
    FIRST_OFFSET.write(this.#log, (this.firstOffset = offset));
  }

  close(): void {
    this.#isClosed = true;
    this.#timer?.cancel();
  }

  #plan(time: number): void {
    const { clock, now } = this.#turn;
    const dueAt = Math.max(time, now + PASS_MILLISECONDS);
    if (dueAt >= this.#dueAt || this.#isRunning || this.#isClosed || this.#lane.liveCount === 0) return;
    this.#timer?.cancel();
    this.#dueAt = dueAt;
    this.#timer = clock.after(dueAt - now, () => void this.#pass(), "rule");
  }

  async #pass(): Promise<void> {
    const { clock } = this.#turn;
    const lane = this.#lane;
    const cursor = new RecordCursor(lane);
    this.#dueAt = Infinity;
    this.#isRunning = true;
    let isDone = false;
    while (!isDone && lane.liveCount > 0 && !this.#isClosed && this.#owner.mayDrop()) {
      const [head] = lane.chunks;
      const loading = head instanceof Span ? lane.fetch(head, 0, false) : undefined;
      if (loading) await loading;
      else if (head instanceof Span && this.#dropChunks(head)) await yieldTurn(clock);
      else if (!cursor.seek()) await cursor.loading;
      else if (this.#dropRecords(cursor)) await yieldTurn(clock);
      else isDone = true;
    }
    this.#isRunning = false;
    // Nothing reports that a consumer has moved on, so while one holds messages back this looks again and again.
    const { maxAge, maxLengthBytes } = this.#limits;
    const mayDropMore = !isDone || this.#isOverLimit;
    this.#plan(mayDropMore && lane.liveSize > maxLengthBytes ? 0 : this.#oldestTime + maxAge);
  }

  /** Drops whole chunks of an archive, by its index alone. Says whether there were any. */
  #dropChunks(span: Span): boolean {
    const prefix = { first: span.first, count: 0, size: 0, lastOffset: 0 };
    const isDue = this.#rule();
    for (const { first, end, count, totalSize, entry } of span.chunksFrom(span.first)) {
      const isWhole = first >= span.first && end <= span.end;
      if (!isWhole || !isDue(entry.lastSequence, entry.lastDeadline, prefix.size + totalSize)) break;
      extend(prefix, count, totalSize, entry.lastSequence);
    }
    this.#drop(prefix);
    return prefix.count > 0;
  }

  /** Says whether all records of the cursor's run were dropped. */
  #dropRecords({ chunk, slot: startSlot, endSlot }: RecordCursor): boolean {
    const prefix = { first: chunk.first + startSlot, count: 0, size: 0, lastOffset: 0 };
    const isDue = this.#rule();
    for (let slot = startSlot; slot < endSlot; slot++) {
      this.#oldestTime = chunk.deadline(slot);
      if (!isDue(chunk.sequence(slot), this.#oldestTime, prefix.size + chunk.size(slot))) break;
      extend(prefix, 1, chunk.size(slot), chunk.sequence(slot));
    }
    this.#drop(prefix);
    return prefix.count === endSlot - startSlot;
  }

  /** Returns the test of whether all up to a record is to go. `size` is that of all those records. */
  #rule(): (offset: number, time: number, size: number) => boolean {
    const { maxAge, maxLengthBytes, segmentBytes } = this.#limits;
    const committedBelow = this.#owner.committedBelow();
    const lowestUnread = this.#owner.lowestUnread();
    const expiredUpTo = this.#turn.clock.now() - maxAge;
    const excess = this.#lane.liveSize - Math.max(maxLengthBytes, 1);
    return (offset, time, size) => {
      this.#isOverLimit = size <= excess;
      const isTooMuch = size + (offset < lowestUnread ? 0 : segmentBytes) <= excess;
      return offset < committedBelow && (isTooMuch || time <= expiredUpTo);
    };
  }

  #drop({ first, count, size, lastOffset }: Prefix): void {
    if (count === 0) return;
    this.#lane.settle(first, count, size);
    this.#owner.dropped(lastOffset + 1 - this.firstOffset);
    this.beginAt(lastOffset + 1);
  }
}

function extend(prefix: Prefix, count: number, size: number, lastOffset: number): void {
  prefix.count += count;
  prefix.size += size;
  prefix.lastOffset = lastOffset;
}
