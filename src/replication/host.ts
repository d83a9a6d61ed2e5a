import type { BlockPool } from "../bytes/block-pool.ts";
import type { Turn } from "../runtime/turn.ts";
import type { MessageStore } from "../storage/message-store.ts";
import type { HandOvers } from "./hand-overs.ts";
import type { GroupMessage } from "./messages.ts";
import type { PeerWindow } from "./peer-window.ts";
import type { TransferQueue } from "./transfer-queue.ts";

export interface ReplicationSizes {
  /** How much of all logs a peer may have yet to store, before the publishers of their queues are held back. */
  readonly windowBytes: number;
  /** How much one log may have uncommitted, before the publishers of its queue are held back. */
  readonly uncommittedBytes: number;
  /** A transfer is sent in pieces of about this size. */
  readonly pieceBytes: number;
}

/** What all logs of this node share on its link to another. */
export interface PeerLink {
  readonly window: PeerWindow;
  readonly transfers: TransferQueue;
}

/** Why a copy that was in sync no longer is. */
export type SyncLoss = "link" | "stalled" | "refused" | "replaced" | "asked";

export interface SyncObserver {
  leftSync(logId: string, node: string, loss: SyncLoss): void;
  backInSync(logId: string, node: string): void;
}

/** The world as replication sees it. It has no other way to tell the time or to reach a disk or a peer. */
export interface ReplicaHost {
  readonly self: string;
  readonly turn: Turn;
  readonly store: MessageStore;
  readonly pool: BlockPool;
  readonly observer: SyncObserver;
  readonly handOvers: HandOvers;
  readonly sizes: ReplicationSizes;
  newId(): string;
  /** Whether there is a link to the node. */
  isUp(node: string): boolean;
  /** Whether the node has answered so recently that it cannot be following another leader yet. */
  isFresh(node: string): boolean;
  /** False for a node that is down, stopping or drained. */
  mayLead(node: string): boolean;
  send(node: string, logId: string, message: GroupMessage, payload?: Buffer): void;
  /** The state of the present link to the node. It starts afresh with each new link. */
  peer(node: string): PeerLink;
  /** How many bytes have been sent on the link. `hasArrived` says whether that many have reached the other end. */
  sentBytes(node: string): number;
  hasArrived(node: string, sentBytes: number): boolean;
}
