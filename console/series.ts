import type { FigureDetails } from "../src/gateways/http/answers.ts";

/** The points of one line, by their time in milliseconds. */
export type Points = ReadonlyMap<number, number>;

/** The points that a figure's samples give. A rate needs two samples that follow each other. */
export function pointsOf({ samples = [] }: FigureDetails, step: number, isRate: boolean): Points {
  const values = new Map(samples.map(({ timestamp, sample }) => [timestamp, sample]));
  if (!isRate) return values;
  const rates = samples.flatMap(({ timestamp, sample }) => {
    const before = values.get(timestamp - step);
    // A counter that has fallen has begun again, which says nothing of the rate.
    return before === undefined || before > sample ? [] : [[timestamp, ((sample - before) * 1000) / step] as const];
  });
  return new Map(rates);
}

/** A node that stops takes its history with it. So a chart keeps what it has been told, for the last `span`. */
export function extend(known: Points, fresh: Points, span: number): Points {
  const all = [...fresh, ...known];
  const newest = Math.max(...all.map(([time]) => time));
  return new Map(all.filter(([time]) => time >= newest - span));
}

/** The times in seconds, and then each line's values at those times. What is not known is a gap. */
export function align(lines: readonly Points[], step: number, span: number): [number[], ...(number | null)[][]] {
  const newest = Math.max(...lines.flatMap((line) => [...line.keys()]));
  const length = newest === -Infinity ? 0 : Math.floor(span / step) + 1;
  const times = Array.from({ length }, (_, index) => newest - (length - 1 - index) * step);
  return [times.map((time) => time / 1000), ...lines.map((line) => times.map((time) => line.get(time) ?? null))];
}

/** Says why a chart is not full, or nothing if it is. A rate lacks its first point anyway. */
export function describeGaps([times, ...lines]: ReturnType<typeof align>): string | undefined {
  const isKnown = times.map((_, index) => lines.some((line) => line[index] !== null));
  if (isKnown.filter(Boolean).length < 2) return "Gathering samples…";
  return isKnown.includes(false, 1) ? "Blank where a node has no samples" : undefined;
}
