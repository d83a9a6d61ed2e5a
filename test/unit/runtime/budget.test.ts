import { expect, test } from "vitest";
import { Budget, Cost, perShare } from "../../../src/runtime/budget.ts";

test("a loop yields once for each share of its work", () => {
  const budget = new Budget();
  const length = perShare(Cost.definition);
  const steps = Array.from({ length: 3 * length }, (_, index) => index + 1);
  expect(steps.filter(() => budget.mustYieldAfter(Cost.definition))).toEqual([length, 2 * length, 3 * length]);
});
