import { type Candidate, withinBounds } from "../queues/locator.ts";

export interface Movable {
  readonly leader: string;
  /** The other nodes that could take the lead now. */
  readonly successors: readonly string[];
}

/**
 * Returns the new leader of each queue that should move. The goals, in order: no node is above its maximum, none is
 * below its minimum, and all lead about as many. Each move helps one goal and spoils no earlier one, so the loop ends.
 */
export function planBalance<Queue extends Movable>(
  candidates: readonly Candidate[],
  queues: readonly Queue[],
): Map<Queue, string> {
  const nodes = new Map(candidates.map((candidate) => [candidate.name, { ...candidate }]));
  const moves = new Map<Queue, string>();
  for (let hasChanged = true; hasChanged;) {
    hasChanged = false;
    for (const queue of queues) {
      const leader = moves.get(queue) ?? queue.leader;
      const others = [queue.leader, ...queue.successors].filter((node) => node !== leader);
      const [target] = withinBounds(others.flatMap((node) => nodes.get(node) ?? [])).sort(
        (left, right) => left.leaderCount - right.leaderCount,
      );
      const source = nodes.get(leader);
      if (!target || (source && !isImprovement(source, target))) continue;
      if (source) source.leaderCount--;
      nodes.get(target.name)!.leaderCount++;
      if (target.name === queue.leader) moves.delete(queue);
      else moves.set(queue, target.name);
      hasChanged = true;
    }
  }
  return moves;
}

function isImprovement(source: Candidate, target: Candidate): boolean {
  if (source.leaderCount > (source.maxLeaders ?? Infinity)) return true;
  if (source.leaderCount <= (source.minLeaders ?? 0)) return false;
  return target.leaderCount < (target.minLeaders ?? 0) || source.leaderCount > target.leaderCount + 1;
}
