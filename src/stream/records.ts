// A stream has two kinds of record: one `Message`, as in a queue, or a run of entries of the stream protocol that have the
// same filter value. In both, the sequence number is the offset of the last message, the deadline is the time of arrival,
// and the size is that of the whole payload.
import { Block } from "../bytes/block.ts";
import { type Chunk, Record } from "../storage/chunk.ts";

/**
 * Offsets in the payload of a run of entries, which the filter value and the entries follow. The number of messages is
 * negated, where a `Message` has a time.
 */
const Run = { messageCount: 0, entryCount: 8, filterLength: 10, filter: 12 } as const;
export const NO_FILTER = 0xffff;
/** In place of a length: the entries were copied from a broker that does not tell their filter values. */
export const UNKNOWN_FILTER = 0xfffe;
export const MAX_RUN_ENTRIES = 4096;

export function isRun(chunk: Chunk, slot: number): boolean {
  return chunk.block.view.getFloat64(chunk.payloadStart(slot), true) < 0;
}

export function messageCountAt(chunk: Chunk, slot: number): number {
  return Math.max(1, -chunk.block.view.getFloat64(chunk.payloadStart(slot), true));
}

export function firstOffsetAt(chunk: Chunk, slot: number): number {
  return chunk.sequence(slot) + 1 - messageCountAt(chunk, slot);
}

export function entryCountAt(chunk: Chunk, slot: number): number {
  return chunk.block.view.getUint16(chunk.payloadStart(slot) + Run.entryCount);
}

export function entriesStartAt(chunk: Chunk, slot: number): number {
  const start = chunk.payloadStart(slot);
  return start + runHeadLength(chunk.block.view.getUint16(start + Run.filterLength));
}

export function recordEndAt(chunk: Chunk, slot: number): number {
  return chunk.payloadStart(slot) - Record.payload + chunk.recordLength(slot);
}

export function hasUnknownFilterAt(chunk: Chunk, slot: number): boolean {
  return chunk.block.view.getUint16(chunk.payloadStart(slot) + Run.filterLength) === UNKNOWN_FILTER;
}

export function filterValueAt(chunk: Chunk, slot: number): string | undefined {
  const start = chunk.payloadStart(slot);
  const length = chunk.block.view.getUint16(start + Run.filterLength);
  if (length >= UNKNOWN_FILTER) return undefined;
  return chunk.block.bytes.toString("utf8", start + Run.filter, start + Run.filter + length);
}

export function runHeadLength(filterLength: number): number {
  return Run.filter + (filterLength >= UNKNOWN_FILTER ? 0 : filterLength);
}

/** Some items of a batch that are to be one record. The filter value lies in `block`. */
export class RunHead {
  block = Block.EMPTY;
  filterStart = 0;
  filterLength = NO_FILTER;
  messageCount = 0;
  entryCount = 0;

  /** Returns where the entries begin. */
  writeAt(target: Block, start: number): number {
    target.view.setFloat64(start + Run.messageCount, -this.messageCount, true);
    target.view.setUint16(start + Run.entryCount, this.entryCount);
    target.view.setUint16(start + Run.filterLength, this.filterLength);
    if (this.filterLength < UNKNOWN_FILTER)
      this.block.copyTo(target, start + Run.filter, this.filterStart, this.filterLength);
    return start + runHeadLength(this.filterLength);
  }
}
