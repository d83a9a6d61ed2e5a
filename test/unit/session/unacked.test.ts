import fc from "fast-check";
import { assert, expect, test } from "vitest";
import { Unacked } from "../../../src/session/unacked.ts";
import { runs } from "../../support/arbitraries.ts";

const anyStep = fc.oneof(
  fc.record({
    kind: fc.constant("deliver"),
    count: fc.integer({ min: 1, max: 20 }),
    skippedTags: fc.constantFrom(0, 0, 3),
    holder: fc.constantFrom("first", "second"),
    lane: fc.constantFrom(0, 1, 515),
    position: fc.constantFrom(0, 7, 2 ** 40),
    size: fc.constantFrom(0, 16, 2 ** 29),
  }),
  fc.record({
    kind: fc.constantFrom("settle", "settle and restore", "settle a slice"),
    tag: fc.nat(),
    reach: fc.constantFrom(false, false, true, "same holder"),
  }),
);

function collect(remove: (visitor) => unknown) {
  const removed = [];
  remove({ visit: (...delivery) => removed.push(delivery) });
  return removed;
}

test("unacked deliveries behave as a plain list", () => {
  fc.assert(
    fc.property(
      fc.array(anyStep, { maxLength: 60, size: "max" }),
      fc.constantFrom(1, 4, 16, 4096),
      (steps, pageSize) => {
        const unacked = new Unacked(pageSize);
        let list = [];
        let lastTag = 0;
        for (const step of steps) {
          if (step.kind === "deliver") {
            lastTag += step.skippedTags;
            for (let index = 0; index < step.count; index++) {
              list.push([++lastTag, step.holder, step.lane, step.position + index, step.size + (index % 3)]);
              unacked.add(...list.at(-1));
            }
            continue;
          }
          const tag = step.tag % (lastTag + 2);
          if (step.kind === "settle a slice") {
            const end = Math.min(unacked.endOfSlice, tag);
            const slice = list.filter(([each]) => each <= end);
            assert.deepEqual(
              collect((visitor) => unacked.removeUpTo(end, visitor)),
              slice,
            );
            list = list.slice(slice.length);
            continue;
          }
          const named = list.find(([each]) => each === tag);
          const isReached = ([each, holder]) =>
            each === tag || (each < tag && (step.reach === true || (step.reach !== false && holder === named[1])));
          const expected = named ? list.filter(isReached) : [];
          const removed = collect((visitor) => expect(unacked.remove(tag, step.reach, visitor)).toBe(!!named));
          expect(removed).toEqual(expected);
          if (step.kind === "settle") list = list.filter((delivery) => !expected.includes(delivery));
          else unacked.restore(removed);
          expect(unacked.count).toBe(list.length);
          expect(unacked.hasUpTo(tag, (holder) => holder === "first")).toBe(
            list.some(([each, holder]) => each <= tag && holder === "first"),
          );
        }
        expect(collect((visitor) => unacked.removeAll(visitor))).toEqual(list);
      },
    ),
    runs(300),
  );
});
