import type { ByteReader } from "../bytes/byte-reader.ts";
import type { ByteWriter } from "../bytes/byte-writer.ts";
import type { QueueLog } from "./queue-log.ts";
import type { LanePositions } from "./ranges.ts";

/** Ends the id of a staging log. It gathers the records that a copy lacks, until they are merged into that copy. */
export const STAGING_SUFFIX = "~staging";

/** How a copy and its staging log become, in one step, what their leader's log was at one entry. */
export interface Merge {
  readonly term: number;
  readonly index: number;
  /** The copy's own records from these positions on are not the leader's. */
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
 * A copy may have settled records that its new leader has not, and gets them again. This splits the chunks that span
 * them, which changes no record. Returns a promise if it must wait for the disk: call it again after that.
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
