import type { QueueDefinition } from "../catalog/definitions.ts";
import type { QueueOwner } from "../queue/queue.ts";
import type { QueueSettings } from "../queue/settings.ts";
import type { QueueHandle } from "./queue-handle.ts";

export interface QueueAddress {
  readonly vhost: string;
  readonly queue: string;
}

/** Where queues live. The broker asks nothing else about other nodes. */
export interface Cluster {
  readonly nodeName: string;
  openQueue(definition: QueueDefinition, vhost: string, settings: QueueSettings, owner: QueueOwner): QueueHandle;
  /** Deletes the messages of a queue whose handle is closed. Resolves to whether that is durable. */
  deleteMessages(queueId: string): Promise<boolean>;
  /** The queues that have messages stored, by id. */
  storedQueues(): Map<string, QueueAddress | undefined>;
}
