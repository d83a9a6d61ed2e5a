import type { MessageStore } from "../storage/message-store.ts";
import type { QueueLog } from "../storage/queue-log.ts";
import type { Cluster, QueueAddress } from "./cluster.ts";
import type { HostedQueue } from "./hosted-queue.ts";
import { storedQueuesOf } from "./log-labels.ts";
import type { Engine } from "./queue-handle.ts";

/** A cluster of one: every queue is led here, and committed means synced on this disk. */
export class SingleNode implements Cluster {
  readonly nodeName: string;
  readonly #store: MessageStore;

  readonly #openLogs = new Map<string, QueueLog>();

  constructor(nodeName: string, store: MessageStore) {
    this.nodeName = nodeName;
    this.#store = store;
  }

  openQueue(queue: HostedQueue): Engine {
    const { id, durable } = queue.definition;
    const log = this.#store.openLog(id, queue.logLabel, durable);
    this.#openLogs.set(id, log);
    return queue.createEngine(log);
  }

  async deleteMessages(queueId: string): Promise<boolean> {
    const log = this.#openLogs.get(queueId) ?? this.#store.storedLogs.get(queueId);
    this.#openLogs.delete(queueId);
    if (log) this.#store.dropLog(log);
    return this.#store.barrier().outcome();
  }

  async storeAllMessages(queueId: string): Promise<void> {
    const log = this.#openLogs.get(queueId);
    const lanes = [...(log?.lanes.values() ?? [])].filter((lane) => !lane.isDurable && lane.liveCount > 0);
    if (!log || lanes.length === 0) return;
    for (const lane of lanes) lane.makeDurable();
    log.lead(this.#store);
    // A log that has never written anything is not known to the store, and would be left out of the checkpoint.
    this.#store.saveHardState(log, "");
    await this.#store.checkpoint();
  }

  storedQueues(): Map<string, QueueAddress | undefined> {
    return storedQueuesOf(this.#store);
  }
}
