import type { Actor } from "../catalog/attribution.ts";
import type { Change } from "../catalog/catalog.ts";
import type { QueueDefinition } from "../catalog/definitions.ts";
import type { Target } from "../queue/forwarder.ts";
import type { ReplicaStatus } from "./replica-status.ts";

export interface QueueAddress {
  readonly vhost: string;
  readonly queue: string;
}

/** A client's delete with its conditions, or `abandoned` for an auto-delete, expired or ownerless exclusive queue. */
export type DeletionCause =
  | { readonly ifUnused: boolean; readonly ifEmpty: boolean; readonly actor?: Actor }
  | "abandoned";

/** What a leader in a cluster does around one attempt to delete its queue. */
export interface ClusterClosing {
  /**
   * Stops the other nodes' publishes, and makes sure that no later leader takes any while this deletion may still
   * commit in etcd. Resolves to a reason if the queue may be in use elsewhere. Rejects if this node no longer leads.
   */
  prepare(cause: DeletionCause): Promise<string | undefined>;
  /** Makes the change conditional on this node's term. Throws if that is over. */
  guard(change: Change): void;
  /** Resolves when the queue is live again, or has gone after all. */
  abort(mayStillLand: boolean): Promise<void>;
}

/** What a cluster does around changing a queue in place. */
export interface ClusterChanges {
  /** Rejects with `BrokerError` if a running node might not follow the change. */
  checkNodes(): Promise<void>;
  /** Adds what must commit along with a new type. `queue` still has the former one. */
  planNewType(change: Change, queue: QueueDefinition): void;
  /** Whether the queue's copies have yet to go over to the way in which its type replicates. */
  isConverting(queueId: string): boolean;
}

/** Work that is done on other nodes. */
export interface Remote {
  /** The other nodes that can be reached now. */
  readonly peers: ReadonlySet<string>;
  /** Tells of each link to another node that is made or lost. */
  observe(observer: { up(node: string): void; down(node: string): void }): void;
  /** Resolves when every node that is running can be reached, or after a short while. */
  awaitLinks(): Promise<unknown>;
  leaderOf(queueId: string): string | undefined;
  /** Returns the function that runs the procedure on any node, this one included. It takes JSON, and gives JSON or a `Buffer`. */
  define<Request, Result>(
    name: string,
    procedure: (request: Request, from: string) => Promise<Result>,
  ): (node: string, request: Request) => Promise<Result>;
}

/**
 * Where queues live. The broker asks nothing else about other nodes, and a single node needs none of the optional
 * parts.
 */
export interface Cluster {
  readonly nodeName: string;
  /** Deletes this node's messages of a queue whose handle is closed. Resolves to whether that is durable. */
  deleteMessages(queueId: string): Promise<boolean>;
  /** The queues that have messages stored here, by id. */
  storedQueues(): Map<string, QueueAddress | undefined>;

  /** On a single node: stores a queue's transient messages too. Resolves when they are on disk. */
  storeAllMessages?(queueId: string): Promise<void>;

  readonly remote?: Remote;
  readonly changes?: ClusterChanges;
  /** False while definitions cannot be changed. */
  readonly hasEtcd?: boolean;
  /** Chooses the node for a new queue. `pending` has the node of each queue that is being made along with it. */
  placeQueue?(locator: string | undefined, pending: readonly string[]): string;
  /** A queue's copies, as far as this node knows them. */
  replicasOf?(queueId: string): ReplicaStatus[];
  /** The nodes that may have messages of the queue. */
  holdersOf?(queue: QueueDefinition): string[];
  /** Has the queue's leader run `deleteOnLeader`. */
  deleteAtLeader?(queueId: string, cause: DeletionCause): Promise<number>;
  /** For one attempt to delete a queue that this node leads. */
  closingOf?(queueId: string): ClusterClosing;
  /** A session on another node that waits for direct replies. */
  findReplyConsumer?(vhost: string, name: string): Target | undefined;
  hasReplyConsumer?(vhost: string, name: string): Promise<boolean>;
  /** The node is about to stop. Resolves when others have taken over what they can. */
  leave?(): Promise<void>;
}
