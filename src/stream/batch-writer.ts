import { Block } from "../bytes/block.ts";
import { entryLength, isSubBatch, messageCountOf } from "../protocols/stream/entries.ts";
import type { Message } from "../queue/message.ts";
import { type Lane, STREAM_LANE } from "../storage/lane.ts";
import type { QueueLog } from "../storage/queue-log.ts";
import { hasFilterValues } from "./batch.ts";
import { MAX_RUN_ENTRIES, NO_FILTER, RunHead, runHeadLength, UNKNOWN_FILTER } from "./records.ts";

const ID_BYTES = 8;
/** A run ends at this length, so that retention and readers work in small steps. */
const RUN_BYTES = 32 * 1024;

/** Appends the entries of batches to a stream's lane, in runs. A sub-batch is a run by itself. */
export class BatchWriter {
  readonly #log: QueueLog;
  readonly #lane: Lane;
  readonly #head = new RunHead();
  /** Where each entry of the run begins in the batch. */
  readonly #starts: number[] = [];
  #length = 0;

  constructor(log: QueueLog) {
    this.#log = log;
    this.#lane = log.lane(STREAM_LANE);
  }

  /**
   * With `highestId`, it leaves out each entry whose publishing id is not above the highest so far, and returns the new
   * highest. Pass -1 for a publisher that has stored nothing.
   */
  append(batch: Message, time: number, highestId: bigint | undefined): bigint | undefined {
    const { body, bodyStart, bodyLength } = batch;
    const { view } = body;
    const head = this.#head;
    const isFiltered = hasFilterValues(batch);
    // The halves of the id are compared apart, to spare a BigInt for each message.
    let [high, low] = [Number((highestId ?? 0n) >> 32n), Number((highestId ?? 0n) & 0xffff_ffffn)];
    head.block = body;
    for (let item = bodyStart, end = bodyStart + bodyLength; item < end;) {
      const filterStart = item + ID_BYTES + 2;
      const filterLength = isFiltered ? view.getUint16(item + ID_BYTES) : NO_FILTER;
      const entry = isFiltered ? filterStart + (filterLength === NO_FILTER ? 0 : filterLength) : item + ID_BYTES;
      const id = item;
      const length = entryLength(view, entry);
      item = entry + length;
      if (highestId !== undefined) {
        const [idHigh, idLow] = [view.getUint32(id), view.getUint32(id + 4)];
        if (idHigh < high || (idHigh === high && idLow <= low)) continue;
        [high, low] = [idHigh, idLow];
      }
      this.#add(entry, length, filterStart, filterLength, time);
    }
    if (head.entryCount > 0) this.#endRun(time);
    head.block = Block.EMPTY;
    return highestId === undefined ? undefined : (BigInt(high) << 32n) + BigInt(low);
  }

  /** For entries that lie end to end. `filter` is `NO_FILTER` or `UNKNOWN_FILTER`. */
  appendEntries(block: Block, start: number, end: number, filter: number, time: number): void {
    this.#head.block = block;
    for (let entry = start, length; entry < end; entry += length) {
      length = entryLength(block.view, entry);
      this.#add(entry, length, 0, filter, time);
    }
    if (this.#head.entryCount > 0) this.#endRun(time);
    this.#head.block = Block.EMPTY;
  }

  #add(entry: number, length: number, filterStart: number, filterLength: number, time: number): void {
    const head = this.#head;
    const { view } = head.block;
    const isAlone = isSubBatch(view, entry);
    if (head.entryCount > 0 && (isAlone || !this.#continuesRun(filterStart, filterLength))) this.#endRun(time);
    head.filterStart = filterStart;
    head.filterLength = filterLength;
    head.messageCount += messageCountOf(view, entry);
    this.#starts[head.entryCount++] = entry;
    this.#length += length;
    if (isAlone) this.#endRun(time);
  }

  #continuesRun(filterStart: number, filterLength: number): boolean {
    const head = this.#head;
    if (this.#length >= RUN_BYTES || head.entryCount === MAX_RUN_ENTRIES || filterLength !== head.filterLength)
      return false;
    return filterLength >= UNKNOWN_FILTER || head.block.equals(filterStart, head.block, head.filterStart, filterLength);
  }

  #endRun(time: number): void {
    const head = this.#head;
    const source = head.block;
    const size = runHeadLength(head.filterLength) + this.#length;
    const start = this.#lane.append(size, size, this.#log.takeSequence(head.messageCount), time);
    const { block } = this.#lane.tail!;
    for (let index = 0, target = head.writeAt(block, start); index < head.entryCount; index++) {
      const entry = this.#starts[index]!;
      const length = entryLength(source.view, entry);
      source.copyTo(block, target, entry, length);
      target += length;
    }
    this.#length = head.entryCount = head.messageCount = 0;
  }
}
