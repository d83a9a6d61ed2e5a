import fc from "fast-check";
import { expect, test } from "vitest";
import { envelopeOf } from "../../../../src/gateways/mqtt/direct-routes.ts";
import { fitsKey, RoutingKeys } from "../../../../src/gateways/mqtt/routing-keys.ts";
import { EMPTY_TABLE } from "../../../../src/protocols/amqp091/field-table.ts";
import { TopicMatcher } from "../../../../src/routing/topic.ts";

test("every key fits, and a filter's keys bring each topic that it matches", () => {
  const keys = new RoutingKeys(false);
  const level = fc.constantFrom("", "a", "a.b", "é".repeat(20), "x".repeat(300));
  const levels = fc.array(fc.tuple(level, fc.boolean()), { minLength: 2, maxLength: 201, size: "max" });
  const check = (pairs, cut) => {
    const topic = pairs.map(([text]) => text).join("/");
    const parts = pairs.map(([text, isWild]) => (isWild ? "+" : text));
    const filter = (cut < parts.length ? [...parts.slice(0, cut), "#"] : parts).join("/");
    const matcher = new TopicMatcher();
    for (const routingKey of keys.bindingKeysOf(filter))
      matcher.add({ routingKey, arguments: EMPTY_TABLE, destinationName: "" });
    const found = [];
    matcher.match(envelopeOf([keys.keyOf(topic), ...keys.furtherKeysOf(topic)]), found);
    expect(found).not.toEqual([]);
    expect([keys.keyOf(topic), ...keys.bindingKeysOf(filter)].every(fitsKey)).toBe(true);
  };
  fc.assert(fc.property(levels, fc.nat(300), check), { seed: 1, numRuns: 300 });
});
