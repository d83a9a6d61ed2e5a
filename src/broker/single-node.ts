import { type QueueDefinition, survivesRestart } from "../catalog/definitions.ts";
import { Queue, type QueueOwner } from "../queue/queue.ts";
import type { QueueSettings } from "../queue/settings.ts";
import type { Turn } from "../runtime/turn.ts";
import type { MessageStore } from "../storage/message-store.ts";
import type { QueueLog } from "../storage/queue-log.ts";
import type { Cluster, QueueAddress } from "./cluster.ts";

/** A log's label is empty if the record that held it was damaged. */
export function addressOf(label: string): QueueAddress | undefined {
  return label === "" ? undefined : (JSON.parse(label) as QueueAddress);
}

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

  openQueue(definition: QueueDefinition, vhost: string, settings: QueueSettings, owner: QueueOwner): Queue {
    const address: QueueAddress = { vhost, queue: definition.name };
    const log = this.#store.openLog(definition.id, JSON.stringify(address), survivesRestart(definition));
    this.#openLogs.set(log.id, log);
    return new Queue(definition.name, log, settings, this.#turn, owner);
  }

  async deleteMessages(queueId: string): Promise<boolean> {
    const log = this.#openLogs.get(queueId) ?? this.#store.storedLogs.get(queueId);
    this.#openLogs.delete(queueId);
    if (log) this.#store.dropLog(log);
    return this.#store.barrier().outcome();
  }

  storedQueues(): Map<string, QueueAddress | undefined> {
    const logs = [...this.#store.storedLogs.values()].filter((log) => log.liveCount > 0);
    return new Map(logs.map((log) => [log.id, addressOf(log.label)]));
  }
}
