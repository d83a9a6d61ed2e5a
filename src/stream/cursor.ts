import { loadUnpacker } from "../protocols/stream/compression.ts";
import { compressionOf, entryLength, isSubBatch, messageCountOf } from "../protocols/stream/entries.ts";
import type { Lane } from "../storage/lane.ts";
import { RecordCursor } from "../storage/record-cursor.ts";
import { entriesStartAt, firstOffsetAt, isRun } from "./records.ts";

/** A place in a stream: an offset, and once `seek` has returned true, the record and the entry that hold it. */
export class Cursor {
  /** It only rises, and jumps over messages that retention has removed. */
  offset: number;
  readonly lane: Lane;
  readonly records: RecordCursor;
  /** Whether the record is a run of entries. If not it is one message, and has no entries. */
  isInRun = false;
  /** The entry's number in its run, and the offset of its first message. */
  entryIndex = 0;
  entryOffset = 0;
  /** How far the entry is from the first of its run. The record's own place changes when its chunk is read again. */
  #entryDistance = 0;
  readonly #unpacks: boolean;
  #lastOffset = -1;
  #loading: Promise<void> | undefined = undefined;

  /** Unless `unpacks` is false, `seek` also waits until a sub-batch can be unpacked. */
  constructor(lane: Lane, offset: number, unpacks = true) {
    this.#unpacks = unpacks;
    this.lane = lane;
    this.offset = offset;
    this.records = RecordCursor.from(lane, "sequence", offset);
  }

  /** After `seek` has returned false: when to try again, or nothing if there is no message to read yet. */
  get loading(): Promise<void> | undefined {
    return this.#loading;
  }

  /** Where the entry begins in the chunk's block. */
  get entryStart(): number {
    return entriesStartAt(this.records.chunk, this.records.slot) + this.#entryDistance;
  }

  get isAtSubBatch(): boolean {
    return this.isInRun && isSubBatch(this.records.chunk.block.view, this.entryStart);
  }

  /** Says whether a message below the offset `end` can be read now. Call `pause` before the next `await`. */
  seek(end: number): boolean {
    const { records } = this;
    this.#loading = undefined;
    if (this.offset >= end) return false;
    if (records.slot >= records.endSlot && !records.seek()) {
      this.#loading = records.loading;
      if (this.#loading === undefined) this.offset = end;
      return false;
    }
    if (records.chunk.sequence(records.slot) !== this.#lastOffset) this.#enterRecord();
    if (this.#unpacks && this.isAtSubBatch)
      this.#loading = loadUnpacker(compressionOf(records.chunk.block.view, this.entryStart));
    return this.offset < end && this.#loading === undefined;
  }

  pause(): void {
    this.records.forgetRun();
  }

  passMessage(): void {
    if (this.offset++ === this.#lastOffset) this.passRecord();
    else this.#findEntry();
  }

  passRecord(): void {
    this.offset = this.entryOffset = this.#lastOffset + 1;
    this.records.advance();
  }

  #enterRecord(): void {
    const { chunk, slot } = this.records;
    this.#lastOffset = chunk.sequence(slot);
    this.isInRun = isRun(chunk, slot);
    this.entryOffset = firstOffsetAt(chunk, slot);
    this.entryIndex = this.#entryDistance = 0;
    if (this.offset > this.entryOffset) this.#findEntry();
    else this.offset = this.entryOffset;
  }

  #findEntry(): void {
    const { view } = this.records.chunk.block;
    for (let start = this.entryStart; this.entryOffset + messageCountOf(view, start) <= this.offset;) {
      const length = entryLength(view, start);
      this.entryOffset += messageCountOf(view, start);
      this.entryIndex++;
      this.#entryDistance += length;
      start += length;
    }
  }
}

/** The offset of the first message that arrived at `time` or later. Unset if there is none. */
export async function findOffsetAt(lane: Lane, time: number): Promise<number | undefined> {
  const records = RecordCursor.from(lane, "deadline", time);
  while (!records.seek()) {
    if (records.loading === undefined) return undefined;
    await records.loading;
  }
  return firstOffsetAt(records.chunk, records.slot);
}
