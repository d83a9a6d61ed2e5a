import type { Definition, QueueDefinition } from "../catalog/definitions.ts";
import type { Target } from "../queue/forwarder.ts";
import type { ReplicaStatus } from "./administration.ts";
import type { Broker } from "./broker.ts";
import type { HostedQueue } from "./hosted-queue.ts";
import type { ClusterClosing, DeletionCause } from "./queue-deletion.ts";
import type { QueueHandle } from "./queue-handle.ts";

export interface QueueAddress {
  readonly vhost: string;
  readonly queue: string;
}

/** Work that is done on other nodes. */
export interface Remote {
  /** The other nodes that can be reached now. */
  readonly peers: ReadonlySet<string>;
  leaderOf(queueId: string): string | undefined;
  /** Returns the function that runs the procedure on any node, this one included. Both ends are plain JSON. */
  define<Request, Result>(
    name: string,
    procedure: (request: Request) => Promise<Result>,
  ): (node: string, request: Request) => Promise<Result>;
}

/** Where queues live. The broker asks nothing else about other nodes, and a single node needs none of the optional parts. */
export interface Cluster {
  readonly nodeName: string;
  /** The queue has its definition, policies and settings, and is to get its handle. */
  openQueue(queue: HostedQueue): QueueHandle;
  /** Deletes this node's messages of a queue whose handle is closed. Resolves to whether that is durable. */
  deleteMessages(queueId: string): Promise<boolean>;
  /** The queues that have messages stored here, by id. */
  storedQueues(): Map<string, QueueAddress | undefined>;

  readonly remote?: Remote;
  /** False while definitions cannot be changed. */
  readonly hasEtcd?: boolean;
  /** The catalog has been loaded. */
  start?(broker: Broker): void;
  /** The broker has followed a change to this definition. */
  catalogChanged?(definition: Definition): void;
  /** Chooses the node for a new queue. `pending` has the node of each queue that is being made along with it. */
  placeQueue?(locator: string | undefined, pending: readonly string[]): string;
  /** A queue's copies, as far as this node knows them. */
  replicasOf?(queueId: string): ReplicaStatus[];
  /** The nodes that may have messages of the queue. */
  holdersOf?(queue: QueueDefinition): string[];
  /** Has the queue's leader run `closeQueue`. */
  deleteAtLeader?(queue: HostedQueue, cause: DeletionCause): Promise<number>;
  /** For one attempt to delete a queue that this node leads. */
  closingOf?(queue: HostedQueue): ClusterClosing;
  /** A session on another node that waits for direct replies. */
  findCaller?(vhost: string, name: string): Target | undefined;
  isCallerWaiting?(vhost: string, name: string): Promise<boolean>;
  /** The node is about to stop. Resolves when others have taken over what they can. */
  leave?(): Promise<void>;
}
