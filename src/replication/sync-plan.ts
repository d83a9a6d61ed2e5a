import type { QueueLog } from "../storage/queue-log.ts";
import { complement, intersection, type LanePositions, liveRanges, type Range } from "../storage/ranges.ts";
import { sharedPositions, type TermRecord, termsOf } from "./term-history.ts";

/** Which records a log holds, and where they came from. */
export interface Contents {
  readonly terms: readonly TermRecord[];
  /** By lane, the positions of the records that are not settled. */
  readonly live: Readonly<Record<number, readonly Range[]>>;
}

/** What a copy tells its leader before it catches up: what it has, and what earlier attempts have brought. */
export interface Manifest {
  readonly own: Contents;
  readonly staged: Contents;
}

export const NO_CONTENTS: Contents = { terms: [], live: {} };

export interface SyncPlan {
  /** Below these positions, the records of the copy and of its staging log are the same as the leader's. */
  readonly keptBelow: LanePositions;
  readonly stagedBelow: LanePositions;
  /** By lane, the positions that the copy has no record for. */
  readonly wanted: ReadonlyMap<number, readonly Range[]>;
  /** Whether the copy gets back records that it had settled. */
  readonly revives: boolean;
}

export function contentsOf(log: QueueLog): Contents {
  return {
    terms: termsOf(log),
    live: Object.fromEntries(Array.from(log.lanes.values(), (lane) => [lane.id, liveRanges(lane)])),
  };
}

/** Works out what a copy must drop, and what it must be sent, to become equal to its leader's log. */
export function planSync(leader: Contents, { own, staged }: Manifest): SyncPlan {
  const keptBelow = sharedPositions(own.terms, leader.terms);
  const validBelow = sharedPositions(staged.terms, leader.terms);
  const stagedBelow: Record<number, number> = {};
  const wanted = new Map<number, readonly Range[]>();
  let revives = false;
  for (const [key, live] of Object.entries(leader.live)) {
    const lane = Number(key);
    const ownRange: Range[] = [[0, keptBelow[lane] ?? 0]];
    const kept = intersection(own.live[lane] ?? [], ownRange);
    const gathered = intersection(staged.live[lane] ?? [], [[0, validBelow[lane] ?? 0]]);
    const lacking = intersection(complement(kept, Infinity), complement(gathered, Infinity));
    // A staging log can only be appended to, and must not overlap what the copy keeps. So it is cut back to its first
    // gap that the leader can fill, or to its first overlap.
    const stagedEnd = Math.min(
      gathered.at(-1)?.[1] ?? 0,
      intersection(lacking, live)[0]?.[0] ?? Infinity,
      intersection(kept, gathered)[0]?.[0] ?? Infinity,
    );
    stagedBelow[lane] = stagedEnd;
    wanted.set(lane, intersection(complement(kept, Infinity), [[stagedEnd, Infinity]]));
    revives ||=
      (gathered[0]?.[0] ?? Infinity) < ownRange[0]![1] ||
      intersection(intersection(lacking, live), ownRange).length > 0;
  }
  return { keptBelow, stagedBelow, wanted, revives };
}
