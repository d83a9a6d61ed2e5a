import { type Chunk, State } from "./chunk.ts";

/** Positions from `first` up to, but not including, `end`. Lists of them are in order and do not overlap. */
export type Range = readonly [first: number, end: number];

/** A position in each lane, by the lane's id. A lane that is left out has 0. */
export type LanePositions = Readonly<Record<number, number>>;

/** The records of a lane that are not settled. It reads nothing from disk. */
export function liveRanges({ chunks }: { readonly chunks: readonly Chunk[] }): Range[] {
  const ranges: [number, number][] = [];
  const add = (first: number, end: number): void => {
    const last = ranges.at(-1);
    if (last?.[1] === first) last[1] = end;
    else ranges.push([first, end]);
  };
  for (const chunk of chunks) {
    const { first, count } = chunk;
    if (chunk.liveCount === count) add(first, first + count);
    else
      for (let slot = 0; slot < count; slot++)
        if (chunk.state(slot) !== State.settled) add(first + slot, first + slot + 1);
  }
  return ranges;
}

/** The positions below `end` that are in none of the ranges. */
export function complement(ranges: readonly Range[], end: number): Range[] {
  const gaps: Range[] = [];
  let from = 0;
  for (const range of [...ranges, [end, end] as const]) {
    if (Math.min(range[0], end) > from) gaps.push([from, Math.min(range[0], end)]);
    from = range[1];
  }
  return gaps;
}

export function intersection(left: readonly Range[], right: readonly Range[]): Range[] {
  const common: Range[] = [];
  for (let one = 0, other = 0; one < left.length && other < right.length;) {
    const first = Math.max(left[one]![0], right[other]![0]);
    const end = Math.min(left[one]![1], right[other]![1]);
    if (first < end) common.push([first, end]);
    if (left[one]![1] === end) one++;
    else other++;
  }
  return common;
}
