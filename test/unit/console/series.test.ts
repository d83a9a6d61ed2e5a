import { expect, test } from "vitest";
import { align, describeGaps, extend, pointsOf } from "../../../console/series.ts";

const figure = (bySecond: Record<number, number>) => ({
  rate: 0,
  samples: Object.entries(bySecond).map(([second, sample]) => ({ sample, timestamp: Number(second) * 1000 })),
});

test("a chart keeps the past that the broker has lost, and leaves a gap for what it was never told", () => {
  const before = pointsOf(figure({ 0: 1, 5: 7, 10: 8 }), 5000, false);
  const after = pointsOf(figure({ 10: 0, 20: 9 }), 5000, false);
  expect(align([extend(before, after, 15_000)], 5000, 15_000)).toEqual([
    [5, 10, 15, 20],
    [7, 8, null, 9],
  ]);
});

test("no rate is made up across a gap, or for a counter that began again", () => {
  const rates = pointsOf(figure({ 0: 0, 5: 10, 15: 90, 20: 91, 25: 3 }), 5000, true);
  expect(Object.fromEntries(rates)).toEqual({ 5000: 2, 20_000: 0.2 });
});

test("a chart says why it is not full", () => {
  const noteOn = (...line) => describeGaps([line.map((_, index) => index), line]);
  expect([noteOn(null, null, 1), noteOn(1, null, 1), noteOn(null, 0, 0)]).toEqual([
    "Gathering samples…",
    "Blank where a node has no samples",
    undefined,
  ]);
});
