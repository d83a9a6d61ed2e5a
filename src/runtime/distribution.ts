/** A histogram as plain data. `counts` has one more item than `bounds`, for what exceeds them all. */
export interface Distribution {
  readonly bounds: readonly number[];
  readonly counts: number[];
  sum: number;
}

export function createDistribution(bounds: readonly number[]): Distribution {
  return { bounds, counts: [0, ...bounds.map(() => 0)], sum: 0 };
}

export function addSample(distribution: Distribution, value: number): void {
  const { bounds, counts } = distribution;
  let index = 0;
  while (index < bounds.length && value > bounds[index]!) index++;
  counts[index]!++;
  distribution.sum += value;
}
