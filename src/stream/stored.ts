// What can be read of a stream's log without its engine, as in a stopped node's folder.
import { STREAM_LANE } from "../storage/lane.ts";
import { MetadataKey } from "../storage/metadata.ts";
import type { QueueLog } from "../storage/queue-log.ts";

/** The offset of the oldest message that is kept. */
export const FIRST_OFFSET = new MetadataKey<number>("first offset");

/** Unset unless the log is a stream's. A record of a stream can hold many messages. */
export function countStreamMessages(log: QueueLog): number | undefined {
  return log.lanes.has(STREAM_LANE) ? log.nextSequence - (FIRST_OFFSET.read(log) ?? 0) : undefined;
}
