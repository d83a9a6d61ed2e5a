import type { GroupMessage, Member } from "./messages.ts";

/** Says who leads and what counts as committed. Everything else about replication is the same for all queue types. */
export interface ReplicationPolicy {
  /** The copies that count towards a commit. */
  readonly members: readonly Member[];
  /** The highest index that is committed, given how far each member has synced. */
  committedIndex(syncedIndex: (member: Member) => number): number;
  /** Whether no other node can have become the leader, given which members still follow this one. */
  hasLease(inLease: (member: Member) => boolean): boolean;
  /** Whether the list of members is in the log itself, where damage can hit it. */
  readonly keepsMembersInLog: boolean;
  /** Whether a change of members waits for an entry to be stored. */
  readonly awaitsProgress: boolean;
  /** Whether a new leader may begin to serve its queue. */
  readonly isReady: boolean;
  /** Whether a copy that is behind is brought up to date now. `isRequested` if an operator has asked for that. */
  maySync(node: string, isRequested: boolean): boolean;
  /** Called after anything that might call for an election or a change of members. */
  review(): void;
  receive(from: string, message: GroupMessage): void;
  /** Passes the lead on. By now the leader has stopped serving, and the successor has every entry. */
  transfer(successor: string): void;
  close(): void;
}
