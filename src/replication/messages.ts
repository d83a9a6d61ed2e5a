import type { LanePositions } from "../storage/ranges.ts";

/**
 * One copy of a log: its node, and its id. A copy that is lost or damaged comes back with a new id, so the votes and
 * acknowledgements of the old one are never credited to it.
 */
export interface Member {
  readonly node: string;
  readonly copy: string;
}

/** The last entry of a log. Two logs that agree in it agree in everything. */
export interface LastEntry {
  readonly lastTerm: number;
  readonly lastIndex: number;
}

/** A node's answer to a census. The position and the members are what it has on record, even if `needsRebuild`. */
export interface CopyStatus extends Member, LastEntry {
  readonly formerCopies: readonly string[];
  readonly term: number;
  readonly needsRebuild: boolean;
  readonly isLeading: boolean;
  readonly members: readonly Member[];
}

/** One piece of a transfer. Its payload is a list of facts, encoded as in a log entry. */
export type SyncPiece =
  /** Below these positions, the records of the copy and of its staging log are the same as the leader's. */
  | { kind: "sync-begin"; keptBelow: LanePositions; stagedBelow: LanePositions }
  /** Records that the copy lacks, or settlements that are committed. */
  | { kind: "records" | "trim" };

/** The pieces of a transfer are numbered from 0. The last has the summary of the log at one entry. */
export type SyncStep = (SyncPiece | ({ kind: "sync-end" } & LastEntry)) & { session: string; piece: number };

/** What the copies of one log say to each other. */
export type GroupMessageBody =
  // From the leader.
  | { kind: "probe" }
  /** Carries the entry's facts. */
  | { kind: "append"; index: number; entryTerm: number; previousTerm: number }
  | { kind: "manifest-request"; number: number }
  | SyncStep
  | { kind: "sync-cancelled" }
  | { kind: "resigned"; successor?: string | undefined }
  | { kind: "dismissed"; dismissedCopy: string }
  // To the leader.
  /** The reply to a probe or an entry, sent once that position is on disk. `isStuck`: the copy needs a transfer. */
  | ({ kind: "position"; isStuck: boolean; isTrimmed?: boolean | undefined } & LastEntry)
  /** Carries a `Manifest`. The pieces of the transfer must name this `session`. */
  | { kind: "manifest"; number: number; session: string }
  | { kind: "piece-stored"; session: string; piece: number }
  /** Tells a former leader of the newer term, which is in the envelope. */
  | { kind: "superseded" }
  // Between the members of a Raft group.
  | ({ kind: "vote-request"; round: "pre-vote" | "vote"; wantedTerm: number } & LastEntry)
  | { kind: "vote"; round: "pre-vote" | "vote"; wantedTerm: number; isGranted: boolean }
  // From a copy without a leader to any node, and back.
  | { kind: "census"; number: number }
  | { kind: "holding"; number: number; holding?: CopyStatus };

/** A message with its envelope: the sender's current term and the id of its copy. */
export type GroupMessage = GroupMessageBody & { term: number; copy: string };

export function isBehind(position: LastEntry, other: LastEntry): boolean {
  return position.lastTerm === other.lastTerm
    ? position.lastIndex < other.lastIndex
    : position.lastTerm < other.lastTerm;
}
