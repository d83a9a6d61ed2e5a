export interface Candidate {
  readonly name: string;
  readonly leaderCount: number;
  readonly minLeaders?: number | undefined;
  readonly maxLeaders?: number | undefined;
}

/** The nodes that may take one more leader: those below their minimum if there are any, and none at its maximum. */
export function withinBounds(candidates: readonly Candidate[]): Candidate[] {
  const open = candidates.filter(({ leaderCount, maxLeaders = Infinity }) => leaderCount < maxLeaders);
  const wanting = open.filter(({ leaderCount, minLeaders = 0 }) => leaderCount < minLeaders);
  return wanting.length > 0 ? wanting : open;
}

/** Chooses the node for a new queue, or nothing if all are full. `random` is from 0 up to 1. */
export function locate(
  locator: string,
  self: string,
  candidates: readonly Candidate[],
  random: number,
): string | undefined {
  const allowed = withinBounds(candidates);
  if (locator === "random") return allowed[Math.floor(random * allowed.length)]?.name;
  if (locator === "client-local" && allowed.some(({ name }) => name === self)) return self;
  const fewest = Math.min(...allowed.map(({ leaderCount }) => leaderCount));
  const leastBusy = allowed.filter(({ leaderCount }) => leaderCount === fewest);
  return leastBusy[Math.floor(random * leastBusy.length)]?.name;
}
