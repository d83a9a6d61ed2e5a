import type { ByteWriter } from "../bytes/byte-writer.ts";
import { type Chunk, Record, State } from "./chunk.ts";
import { beginFact, Fact, writeMetadata, writeSum } from "./entry.ts";
import type { Lane } from "./lane.ts";
import type { QueueLog } from "./queue-log.ts";
import { complement, liveRanges, type Range } from "./ranges.ts";
import { RecordCursor } from "./record-cursor.ts";
import { Span } from "./span.ts";

const READ_AHEAD_CHUNKS = 3;
/** About what a record holds besides its body. */
const OVERHEAD_BYTES_PER_RECORD = 64;

/**
 * Reads the records that another copy of a log lacks, and writes them as facts. It follows the lanes as they grow and
 * skips records that are settled meanwhile, so the log needs no snapshot and stays in use.
 */
export class Delta {
  readonly #log: QueueLog;
  /** By lane, what is still to be read, last range first. The last range of a lane has no end. */
  readonly #wanted = new Map<number, Range[]>();
  /** For a stream's lane, of which a log has at most one. */
  #cursor: RecordCursor | undefined = undefined;

  /** `wanted` has the missing ranges of each lane. A lane that it does not list is read in full. */
  constructor(log: QueueLog, wanted: ReadonlyMap<number, readonly Range[]>) {
    this.#log = log;
    for (const [lane, ranges] of wanted) this.#wanted.set(lane, ranges.toReversed());
  }

  /** An estimate, for which nothing is read from disk. */
  remainingBytes(): number {
    let bytes = 0;
    for (const lane of this.#log.lanes.values()) {
      for (const [first, end] of this.#rangesOf(lane)) {
        for (
          let chunk = lane.findFrom(first);
          chunk && chunk.first < end;
          chunk = lane.findFrom(chunk.first + chunk.count)
        ) {
          const overlap = Math.min(end, chunk.first + chunk.count) - Math.max(first, chunk.first);
          bytes += Math.min(overlap, chunk.liveCount) * (chunk.totalSize / chunk.count + OVERHEAD_BYTES_PER_RECORD);
        }
      }
    }
    return Math.round(bytes);
  }

  /**
   * Appends records until the writer has `maxBytes`. Says whether all have been read, or returns a promise if the disk
   * must be read first. Call `seal` on the log before this, so that no entry is half gathered.
   */
  read(writer: ByteWriter, maxBytes: number): boolean | Promise<void> {
    for (const lane of this.#log.lanes.values()) {
      const ranges = this.#rangesOf(lane);
      for (;;) {
        const [first, end] = ranges.at(-1)!;
        const chunk = lane.findFrom(first);
        if (!chunk || Math.max(first, chunk.first) >= end) {
          if (end === Infinity) break;
          ranges.pop();
          continue;
        }
        if (writer.length >= maxBytes) return false;
        const next =
          chunk instanceof Span
            ? this.#writeArchivedRun(writer, lane, [Math.max(first, chunk.first), end], maxBytes)
            : writeRun(writer, lane, chunk, [first, end], maxBytes);
        if (next instanceof Promise) {
          readAhead(lane, chunk, end);
          return next;
        }
        ranges[ranges.length - 1] = [next, end];
      }
    }
    return true;
  }

  /** Like `writeRun`, for a range that begins in a span. */
  #writeArchivedRun(writer: ByteWriter, lane: Lane, [first, end]: Range, maxBytes: number): number | Promise<void> {
    const cursor = (this.#cursor ??= new RecordCursor(lane));
    cursor.position = first;
    if (!cursor.seek()) return cursor.loading!;
    return writeRun(writer, lane, cursor.chunk, [first, Math.min(end, cursor.chunk.first + cursor.endSlot)], maxBytes);
  }

  #rangesOf({ id }: Lane): Range[] {
    if (!this.#wanted.has(id)) this.#wanted.set(id, [[0, Infinity]]);
    return this.#wanted.get(id)!;
  }
}

/** Writes the chunk's first run of live records within the range. Returns the position after it. */
function writeRun(
  writer: ByteWriter,
  lane: Lane,
  chunk: Chunk,
  [first, end]: Range,
  maxBytes: number,
): number | Promise<void> {
  const endSlot = Math.min(chunk.count, end - chunk.first);
  let slot = Math.max(0, first - chunk.first);
  while (slot < endSlot && chunk.state(slot) === State.settled) slot++;
  if (slot === endSlot) return chunk.first + slot;
  const loading = lane.fetch(chunk, slot, true);
  if (loading) return loading;

  const { block, offsets, bodies } = chunk;
  const firstSlot = slot;
  const start = offsets[slot]!;
  let length = 0;
  do length += chunk.recordLength(slot++);
  while (!bodies && slot < endSlot && chunk.state(slot) !== State.settled && writer.length + length < maxBytes);

  // Other nodes know nothing of this one's shared bodies, so such a body goes at the end of its record.
  const body = bodies?.get(firstSlot)?.block;
  const recordStart = beginFact(writer, Fact.enqueued, lane.id, chunk.first + firstSlot).uint32(
    length + (body?.length ?? 0),
  ).length;
  writer.copy(block, start, length);
  if (body) writer.bytes(body.bytes).block.view.setUint32(recordStart + Record.length, length + body.length, true);
  return chunk.first + slot;
}

function readAhead(lane: Lane, from: Chunk, end: number): void {
  let chunk: Chunk | undefined = from;
  for (let left = READ_AHEAD_CHUNKS; left > 0; left--) {
    chunk = lane.findFrom(chunk.first + chunk.count);
    if (!chunk || chunk.first >= end || chunk.isDamaged) return;
    void lane.fetch(chunk, 0, false);
  }
}

export function writeSettled(writer: ByteWriter, lane: number, [first, end]: Range): void {
  beginFact(writer, Fact.settled, lane, first)
    .uint64(end - first)
    .uint64(0);
}

/** Writes the facts that make another copy settle every record that is settled in this log. */
export function writeSettlements(writer: ByteWriter, log: QueueLog): void {
  for (const lane of log.lanes.values()) {
    for (const gap of complement(liveRanges(lane), lane.nextPosition)) writeSettled(writer, lane.id, gap);
  }
}

/**
 * Writes all of a log's state except its records. A copy that has the same records, and no delivery counts or metadata,
 * equals this log once it has applied these facts.
 */
export function writeSummary(writer: ByteWriter, log: QueueLog): void {
  writeSettlements(writer, log);
  for (const lane of log.lanes.values()) {
    for (const chunk of lane.chunks) {
      chunk.deliveryCounts?.forEach((deliveryCount, slot) => {
        if (deliveryCount > 0 && chunk.state(slot) !== State.settled)
          beginFact(writer, Fact.deliveryCountSet, lane.id, chunk.first + slot).uint32(deliveryCount);
      });
    }
    writeSum(writer, lane.id, lane.nextPosition, lane.liveSize, log.nextSequence);
  }
  for (const [key, value] of log.metadata) writeMetadata(writer, key, value);
}

/**
 * The facts from `writeSettled` carry no sizes, so they leave the lanes' totals too high. This writes estimates of the
 * totals, without reading any record.
 */
export function writeEstimatedSizes(writer: ByteWriter, log: QueueLog): void {
  for (const lane of log.lanes.values()) {
    const size = lane.chunks.reduce((sum, { totalSize, liveCount, count }) => sum + (totalSize * liveCount) / count, 0);
    writeSum(writer, lane.id, lane.nextPosition, Math.min(lane.liveSize, Math.round(size)), log.nextSequence);
  }
}
