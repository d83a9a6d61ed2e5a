// Storage knows a queue's log only by id. Its label names the queue, for reports and for when the catalog is lost.
import { STAGING_SUFFIX } from "../storage/merge.ts";
import type { MessageStore } from "../storage/message-store.ts";
import type { QueueAddress } from "./cluster.ts";

/** A log's label is empty if the record that held it was damaged. */
export function addressOf(label: string): QueueAddress | undefined {
  return label === "" ? undefined : (JSON.parse(label) as QueueAddress);
}

export function labelOf(vhost: string, queue: string): string {
  return JSON.stringify({ vhost, queue } satisfies QueueAddress);
}

export function storedQueuesOf(store: MessageStore): Map<string, QueueAddress | undefined> {
  const logs = [...store.storedLogs.values()].filter((log) => log.liveCount > 0 && !log.id.endsWith(STAGING_SUFFIX));
  return new Map(logs.map((log) => [log.id, addressOf(log.label)]));
}
