import { expect, test } from "vitest";
import { Patterns } from "../../src/catalog/pattern.ts";

test("while policies come and go, a pattern stays compiled only as long as it is used", () => {
  let now = 0;
  const patterns = new Patterns({ now: () => now }, console);
  const [used, unused] = [patterns.get("^used"), patterns.get("^unused")];
  for (; now < 180_000; now += 10_000) {
    patterns.get(`^tenant-${now}`);
    expect(patterns.get("^used")).toBe(used);
  }
  expect(patterns.get("^unused")).not.toBe(unused);
});
