import { MetadataKey } from "../storage/metadata.ts";
import type { QueueLog } from "../storage/queue-log.ts";
import type { LanePositions } from "../storage/ranges.ts";

/** The log's recent terms, as `TermRecord`s. The last has no `ends`, since it is still being written. */
export const TERMS = new MetadataKey<(readonly [id: string, ends?: LanePositions])[]>("terms");
const REMEMBERED_TERMS = 16;

/**
 * One term of a log, and the position at which each lane ended in it. The id is random, because a group that was
 * recovered may use a term's number again.
 */
export type TermRecord = readonly [id: string, ends: LanePositions];

/** Oldest first. The last ends where the log does now. */
export function termsOf(log: QueueLog): TermRecord[] {
  // A log of format 1 knows only its last term.
  const terms = TERMS.read(log) ?? (log.term > 0 ? [[`${log.term}`] as const] : []);
  const ends = Object.fromEntries(Array.from(log.lanes.values(), ({ id, nextPosition }) => [id, nextPosition]));
  return terms.map(([id, own = ends]) => [id, own]);
}

/** The first thing that a leader writes. `earlier` is what it knows of where the log's records came from. */
export function recordTerm(log: QueueLog, earlier: readonly TermRecord[], id: string): void {
  const kept = [...earlier];
  if (kept.length >= REMEMBERED_TERMS) {
    // To make room, drop a term that added no record, which says no more than the one before it. Or else the oldest.
    const idle = kept.findIndex(([, ends], index) => JSON.stringify(ends) === JSON.stringify(kept[index - 1]?.[1]));
    kept.splice(Math.max(idle, 0), 1);
  }
  TERMS.write(log, [...kept, [id]]);
}

/**
 * The positions below which two logs have had the same records. In the latest term that both know, each holds a prefix
 * of what that leader wrote, so they agree as far as the shorter goes.
 */
export function sharedPositions(one: readonly TermRecord[], other: readonly TermRecord[]): LanePositions {
  const theirs = new Map(other);
  const [id = "", ends = {}] = one.findLast(([each]) => theirs.has(each)) ?? [];
  return Object.fromEntries(
    Object.entries(ends).map(([lane, end]) => [lane, Math.min(end, theirs.get(id)![Number(lane)] ?? 0)]),
  );
}
