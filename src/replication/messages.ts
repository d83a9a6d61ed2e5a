import type { LanePositions } from "../storage/ranges.ts";

/** One copy of a log. A copy that is lost or damaged comes back as another, so it can never break a promise of the old one. */
export interface Member {
  readonly node: string;
  readonly copy: string;
}

/** The last entry of a log. Two logs that agree in it agree in everything. */
export interface Position {
  readonly lastTerm: number;
  readonly lastIndex: number;
}

/** What a node has of a log. The position and the members are the log's own word, even if it is void. */
export interface CopyStatus extends Member, Position {
  readonly formerCopies: readonly string[];
  readonly term: number;
  readonly needsRebuild: boolean;
  readonly isLeading: boolean;
  readonly members: readonly Member[];
}

/** The payload of each is facts. */
export type SyncPiece =
  /** Says which of the copy's records, and of those that it has staged, are the leader's. */
  | { kind: "sync-begin"; keptBelow: LanePositions; stagedBelow: LanePositions }
  /** Records that the copy lacks, or settlements that are committed. */
  | { kind: "records" | "trim" };

/** The pieces of a transfer are numbered from 0. The last has the summary of the log at one entry. */
export type SyncStep = (SyncPiece | ({ kind: "sync-end" } & Position)) & { session: string; piece: number };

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
  /** A position that is on disk. A copy is stuck if it has been sent something that does not fit. */
  | ({ kind: "position"; isStuck: boolean; isTrimmed?: boolean | undefined } & Position)
  /** Carries a `Manifest`, and names the session in which the copy will take the answer to it. */
  | { kind: "manifest"; number: number; session: string }
  | { kind: "piece-stored"; session: string; piece: number }
  /** Says nothing but its term. */
  | { kind: "superseded" }
  // Between the members of a Raft group.
  | ({ kind: "vote-request"; round: "pre-vote" | "vote"; wantedTerm: number } & Position)
  | { kind: "vote"; round: "pre-vote" | "vote"; wantedTerm: number; isGranted: boolean }
  // From a copy without a leader to any node, and back.
  | { kind: "census"; number: number }
  | { kind: "holding"; number: number; holding?: CopyStatus };

/** A statement, with the term and the copy of whoever makes it. */
export type GroupMessage = GroupMessageBody & { term: number; copy: string };

export function isBehind(position: Position, other: Position): boolean {
  return position.lastTerm === other.lastTerm
    ? position.lastIndex < other.lastIndex
    : position.lastTerm < other.lastTerm;
}
