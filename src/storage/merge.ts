import type { ByteReader } from "../bytes/byte-reader.ts";
import type { ByteWriter } from "../bytes/byte-writer.ts";
import type { QueueLog } from "./queue-log.ts";
import type { LanePositions } from "./ranges.ts";

/**
 * Ends the id of a staging log. While a copy catches up, the records that it lacks gather in such a log, and are merged
 * into the copy at the end.
 */
export const STAGING_SUFFIX = "~staging";

/** Describes the one step that turns a copy and its staging log into the leader's log as of `term` and `index`. */
export interface Merge {
  readonly term: number;
  readonly index: number;
  /** The copy keeps its records below these positions. Later ones may differ from the leader's, and are dropped. */
  readonly keptBelow: LanePositions;
}

export function writeMerge(writer: ByteWriter, { term, index, keptBelow }: Merge): ByteWriter {
  const lanes = Object.entries(keptBelow);
  writer.uint64(term).uint64(index).uint16(lanes.length);
  for (const [lane, position] of lanes) writer.uint16(Number(lane)).uint64(position);
  return writer;
}

export function readMerge(reader: ByteReader): Merge {
  const [term, index] = [reader.uint64(), reader.uint64()];
  const lanes = Array.from({ length: reader.uint16() }, () => [reader.uint16(), reader.uint64()] as const);
  return { term, index, keptBelow: Object.fromEntries(lanes) };
}

/**
 * A copy may have settled records that its new leader has not, and so receives them again. Chunks may not overlap, so
 * this splits the copy's chunks around those positions, which changes no record. Returns a promise if it must wait for
 * the disk: call it again after that.
 */
export function makeRoomToMerge(log: QueueLog, staging: QueueLog, keptBelow: LanePositions): Promise<void> | undefined {
  for (const { id, chunks } of staging.lanes.values()) {
    const limit = keptBelow[id] ?? 0;
    for (const { first, count } of chunks) {
      if (first >= limit) break;
      const loading = log.lanes.get(id)?.splitAround(first, Math.min(first + count, limit));
      if (loading) return loading;
    }
  }
  return undefined;
}

/** `makeRoomToMerge` must have finished. The leader's summary is to be applied next. */
export function mergeRecords(log: QueueLog, staging: QueueLog, { term, index, keptBelow }: Merge): void {
  for (const lane of log.lanes.values()) {
    lane.truncate(keptBelow[lane.id] ?? 0);
    for (const chunk of lane.chunks) chunk.clearDeliveryCounts();
  }
  for (const lane of staging.lanes.values()) log.storedLane(lane.id).absorb(lane);
  for (const key of log.metadata.keys()) log.applyMetadata(key, "");
  log.moveTo(term, index, 0);
}
