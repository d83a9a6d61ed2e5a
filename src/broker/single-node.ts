import { Queue } from "../queue/queue.ts";
import type { Turn } from "../runtime/turn.ts";
import type { MessageStore } from "../storage/message-store.ts";
import type { QueueLog } from "../storage/queue-log.ts";
import type { Cluster, QueueAddress } from "./cluster.ts";
import type { HostedQueue } from "./hosted-queue.ts";
import { labelOf, storedQueuesOf } from "./log-labels.ts";

/** A cluster of one: every queue is led here, and committed means synced on this disk. */
export class SingleNode implements Cluster {
  readonly nodeName: string;
  readonly #store: MessageStore;
  readonly #turn: Turn;
  readonly #openLogs = new Map<string, QueueLog>();

  constructor(nodeName: string, store: MessageStore, turn: Turn) {
    this.nodeName = nodeName;
    this.#store = store;
    this.#turn = turn;
  }

  openQueue(queue: HostedQueue): Queue {
    const { id, name, durable } = queue.definition;
    const log = this.#store.openLog(id, labelOf(queue.vhost.name, name), durable);
    this.#openLogs.set(id, log);
    return new Queue(name, log, queue.settings, this.#turn, queue);
  }

  async deleteMessages(queueId: string): Promise<boolean> {
    const log = this.#openLogs.get(queueId) ?? this.#store.storedLogs.get(queueId);
    this.#openLogs.delete(queueId);
    if (log) this.#store.dropLog(log);
    return this.#store.barrier().outcome();
  }

  storedQueues(): Map<string, QueueAddress | undefined> {
    return storedQueuesOf(this.#store);
  }
}
