import { expect, test } from "vitest";
import { PreviewPace } from "../../../src/cli/migrate/amqp10/pace.ts";
import { pair } from "../../../src/cli/migrate/amqp10/pairing.ts";
import { fingerprintOf } from "../../../src/cli/migrate/amqp10/preview.ts";
import { Delivery } from "../../../src/protocols/amqp091-client/delivery.ts";

/** A message is its body and then its envelope, if any. A `+` marks one that has not been delivered before. */
function deliveryOf(word: string) {
  const delivery = Object.assign(new Delivery(), { isRedelivered: !word.endsWith("+") });
  delivery.setRoute("", "q");
  delivery.setBody(Buffer.from(word[0]));
  return delivery;
}

const previewOf = (word: string) => ({
  word,
  fingerprint: fingerprintOf(deliveryOf(word)),
  envelope: word[1] && Buffer.from(word[1]),
});

test.for([
  ["nothing changed", "a1 a2 a b1", "a a a b", true, "a1 a2 a b1"],
  ["the first expired", "a1 b2 c3", "b c d+", true, "b2 c3"],
  ["one of several that look alike expired", "b1 a1 a2", "b a a+", true, "b1"],
  ["one of several that are alike expired", "a1 a1", "a a+", true, "a1"],
  ["another went ahead", "a1 b2", "c a", true, ""],
  ["a later one may have replaced one", "b1 a1 a2", "b a a", false, "b1"],
])("two reads are paired only beyond doubt: %s", ([, first, second, isExact, expected]) => {
  const paired = pair(second.split(" ").map(deliveryOf), first.split(" ").map(previewOf), isExact);
  expect(paired.map(({ word }) => word).join(" ")).toBe(expected);
});

test("an hour of useless previews, at two reads each, does not use up the default limit of 20 deliveries", () => {
  const pace = new PreviewPace();
  let reads = 0;
  for (let now = 0; now < 3_600_000; now += 250) {
    if (pace.isPaused(now)) continue;
    reads += 2;
    pace.record(0, now);
  }
  expect([reads, pace.count]).toEqual([18, 10]);
  pace.record(10, 3_600_000);
  expect([pace.isPaused(3_600_000), pace.count]).toEqual([false, 20]);
});
