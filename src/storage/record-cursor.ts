import { type Chunk, State } from "./chunk.ts";
import type { Lane } from "./lane.ts";
import { type ArchivedChunk, type SearchKey, Span } from "./span.ts";

/** Reads the live records of a stream's lane in order, whether they are in chunks of the lane or in archives. */
export class RecordCursor {
  /** The records before this position have been read. */
  position: number;

  // After `seek` has returned true: a run of live records in a resident chunk. It is valid until the next `await`.
  chunk!: Chunk;
  slot = 0;
  endSlot = 0;
  /** After `seek` has returned false: when to try again, or nothing if there are no more records. */
  loading: Promise<void> | undefined = undefined;

  readonly #lane: Lane;
  #goal: { readonly key: SearchKey; readonly value: number } | undefined = undefined;
  /** Kept, so that a chunk that has been loaded can be read even if its index has been evicted meanwhile. */
  #archived: ArchivedChunk | undefined = undefined;

  constructor(lane: Lane, position = 0) {
    this.#lane = lane;
    this.position = position;
  }

  /** A cursor that begins at the first record whose key is at least `value`, even if that has yet to be written. */
  static from(lane: Lane, key: SearchKey, value: number): RecordCursor {
    const { chunks } = lane;
    const keyOf = (index: number): number =>
      key === "sequence" ? chunks[index]!.firstSequence : chunks[index]!.earliestDeadline;
    let index = chunks.length - 1;
    // The parts of a span that was cut have the same keys.
    while (index > 0 && (keyOf(index) >= value || keyOf(index) === keyOf(index - 1))) index--;
    const cursor = new RecordCursor(lane, chunks[index]?.first);
    cursor.#goal = { key, value };
    return cursor;
  }

  /** Finds the next run, and says whether it can be read now. */
  seek(): boolean {
    for (let found; (found = this.#lane.findFrom(this.position));) {
      this.position = Math.max(this.position, found.first);
      this.loading = found instanceof Span ? this.#fetchFrom(found) : this.#lane.fetch((this.chunk = found), 0, false);
      if (this.loading !== undefined) return false;
      if (this.position < found.end && this.#findRun(found.end)) return true;
    }
    this.loading = undefined;
    return false;
  }

  /** Passes the run's first record. */
  advance(): void {
    this.position++;
    this.slot++;
  }

  /** Call this when the run may no longer be in memory. */
  forgetRun(): void {
    this.endSlot = 0;
  }

  #fetchFrom(span: Span): Promise<void> | undefined {
    const lane = this.#lane;
    let chunk = this.#archived;
    if (!chunk?.isLive(this.position) || chunk.extent!.segment !== span.extent!.segment) {
      const loading = lane.fetch(span, 0, false);
      if (loading) return loading;
      if (this.#goal) this.position = Math.max(this.position, span.positionOf(this.#goal.key, this.#goal.value));
      if (this.position === span.end) return undefined;
      lane.readAhead(span, this.position);
      chunk = this.#archived = span.chunkAt(this.position);
    }
    this.chunk = chunk;
    return lane.fetchArchived(span, chunk);
  }

  #findRun(end: number): boolean {
    const { chunk } = this;
    const goal = this.#goal;
    const limit = Math.min(chunk.count, end - chunk.first);
    let slot = this.position - chunk.first;
    while (slot < limit && (chunk.state(slot) === State.settled || (goal && chunk[goal.key](slot) < goal.value)))
      slot++;
    this.position = chunk.first + slot;
    if (slot === limit) return false;
    this.#goal = undefined;
    this.slot = slot;
    if (chunk.liveCount === chunk.count) slot = limit;
    while (slot < limit && chunk.state(slot) !== State.settled) slot++;
    this.endSlot = slot;
    return true;
  }
}
