// What can be read of a stream's log without its engine, as in a stopped node's folder.
import type { Message } from "../queue/message.ts";
import { STREAM_LANE } from "../storage/lane.ts";
import { MetadataKey } from "../storage/metadata.ts";
import type { QueueLog } from "../storage/queue-log.ts";
import { Cursor } from "./cursor.ts";
import { MessageReader } from "./message-reader.ts";

/** The offset of the oldest message that is kept. */
export const FIRST_OFFSET = new MetadataKey<number>("first offset");

/** Unset unless the log is a stream's. A record of a stream can hold many messages. */
export function countStreamMessages(log: QueueLog): number | undefined {
  return log.lanes.has(STREAM_LANE) ? log.nextSequence - (FIRST_OFFSET.read(log) ?? 0) : undefined;
}

/**
 * The messages from `offset` up to `end`, each valid until the next is taken. A promise among them is a read from disk,
 * to be awaited first.
 */
export function* messagesOf(
  log: QueueLog,
  name: string,
  offset: number,
  end: number,
): Generator<Message | Promise<void>> {
  const cursor = new Cursor(log.lane(STREAM_LANE), offset);
  const reader = new MessageReader(name);
  for (;;) {
    while (cursor.seek(end)) {
      const message = reader.read(cursor);
      cursor.passMessage();
      // The caller may await something before it asks for the next.
      cursor.pause();
      yield message;
    }
    if (cursor.loading === undefined) return;
    yield cursor.loading;
  }
}
