import type { QueueAddress } from "./cluster.ts";

/** One node's copy of a queue. */
export interface ReplicaStatus {
  readonly node: string;
  /** One that is `joining` does not count yet: it neither votes nor holds up a confirm. */
  readonly role: "leader" | "follower" | "joining";
  /** An `unsynced` one waits for an operator's sync. Without a leader, the state of a running copy is `unknown`. */
  readonly state: "synced" | "syncing" | "unsynced" | "down" | "unknown";
  /** How many of the leader's log entries it has yet to store, if that is known. */
  readonly lag: number | null;
  /** While it catches up: how much the present transfer has sent it, and about how much is left. */
  readonly sync_bytes_sent?: number;
  readonly sync_bytes_left?: number;
}

export interface Losses {
  /** These have no copy on any other node. */
  readonly deleted: readonly QueueAddress[];
  /** These have no leader, and will go on from copies that may lack confirmed messages. */
  readonly endangered: readonly QueueAddress[];
}

export interface Moves {
  readonly moved: readonly (QueueAddress & { readonly from: string; readonly to: string })[];
  readonly stayed: readonly (QueueAddress & { readonly reason: string })[];
}

/** What an operator can do to a cluster, from any of its nodes. The methods throw `AmqpError` to refuse. */
export interface Administration {
  /** What forgetting the node would cost. */
  lossesWithout(node: string): Promise<Losses>;
  forget(node: string): Promise<Losses>;
  drain(node: string): Promise<Moves>;
  revive(node: string): Promise<void>;
  rebalance(): Promise<Moves>;
  moveLeader(queueId: string, node: string): Promise<void>;
  /** Resolves to false if the change is still under way. */
  setMember(queueId: string, node: string, isWanted: boolean): Promise<boolean>;
  /** Begins, or calls off, the transfers to the copies that are behind. */
  sync(queueId: string, request: "sync" | "cancel"): Promise<void>;
}
