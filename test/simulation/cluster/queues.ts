import type { Definition } from "../../../src/catalog/definitions.ts";
import type { StoreEntry } from "../../../src/catalog/store.ts";

/** One queue, from its declaration to its deletion. A namesake has a record of its own. */
export interface QueueRecord {
  readonly id: string;
  readonly name: string;
  type: string;
  /** Whether Raft replicates it. After a change of type, this follows a little later. */
  isQuorum: boolean;
  readonly isConverting: boolean;
  /** How often a node has begun to serve it: at first, after a restart, or as a new leader. */
  starts: number;
  /** Its starts, and the times that its leader has lost a client's node. Each may undo an ack. */
  interruptions: number;
  /** The latest term that began with a logged loss. The leaders before it were given up, not deposed. */
  lossyTerm: number;
  isDeleted: boolean;
  /** An operator gave it up along with a node, so its messages are not owed. */
  isWrittenOff: boolean;
}

/** Every queue that etcd has ever had. */
export class QueueRecords {
  readonly #byId = new Map<string, QueueRecord>();
  readonly #byKey = new Map<string, QueueRecord>();

  get all(): QueueRecord[] {
    return [...this.#byId.values()];
  }

  /** Without streams, which their own workload checks. */
  get live(): QueueRecord[] {
    return this.liveWithStreams.filter(({ type }) => type !== "stream");
  }

  get liveWithStreams(): QueueRecord[] {
    return [...this.#byKey.values()];
  }

  byId(id: string): QueueRecord {
    return this.#byId.get(id)!;
  }

  named(name: string): QueueRecord | undefined {
    return this.live.find((queue) => queue.name === name);
  }

  /** Returns the queue that the change has deleted, if there is one. */
  apply({ key, value }: StoreEntry): QueueRecord | undefined {
    const definition: Definition | undefined = value && JSON.parse(value);
    const previous = this.#byKey.get(key);
    if (definition?.kind === "placement" && definition.conversion)
      this.byId(definition.queueId).isQuorum = definition.conversion.replication === "raft";
    if (definition?.kind === "queue" && definition.id === previous?.id) {
      previous.type = definition.type;
      return undefined;
    }
    this.#byKey.delete(key);
    if (previous) previous.isDeleted = true;
    if (definition?.kind === "queue") {
      const { id, name, type } = definition;
      const counts = { starts: 0, interruptions: 0, lossyTerm: 0 };
      const queue = {
        id,
        name,
        type,
        isQuorum: type !== "classic",
        ...counts,
        isDeleted: false,
        isWrittenOff: false,
        get isConverting() {
          return this.isQuorum !== (this.type !== "classic");
        },
      };
      this.#byId.set(id, queue);
      this.#byKey.set(key, queue);
    }
    return previous;
  }
}
