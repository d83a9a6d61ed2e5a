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
export interface Holding extends Member, Position {
  readonly formerCopies: readonly string[];
  readonly term: number;
  readonly isVoid: boolean;
  readonly isLeading: boolean;
  readonly members: readonly Member[];
}

/** What the copies of one log say to each other. */
export type Statement =
  // From the leader.
  | { kind: "probe" }
  /** Carries the entry's facts. Every copy has the entries up to `spentIndex`. */
  | { kind: "append"; index: number; entryTerm: number; previousTerm: number; spentIndex: number }
  /** Carries a piece's facts. The last piece says which position the whole stands for. */
  | { kind: "snapshot"; snapshot: number; piece: number; end?: Position | undefined }
  | { kind: "resigned"; successor?: string | undefined }
  | { kind: "dismissed"; dismissedCopy: string }
  // To the leader. A position is one that is on disk.
  | ({ kind: "position"; isStuck: boolean } & Position)
  | { kind: "piece-stored"; snapshot: number; piece: number }
  /** Says nothing but its term. */
  | { kind: "superseded" }
  // Between the members of a Raft group.
  | ({ kind: "vote-request"; round: "trial" | "real"; wantedTerm: number } & Position)
  | { kind: "vote"; round: "trial" | "real"; wantedTerm: number; isGranted: boolean }
  // From a copy without a leader to any node, and back.
  | { kind: "census"; number: number }
  | { kind: "holding"; number: number; holding?: Holding };

/** A statement, with the term and the copy of whoever makes it. */
export type GroupMessage = Statement & { term: number; copy: string };

export function isBehind(position: Position, other: Position): boolean {
  return position.lastTerm === other.lastTerm
    ? position.lastIndex < other.lastIndex
    : position.lastTerm < other.lastTerm;
}
