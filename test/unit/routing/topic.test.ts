import fc from "fast-check";
import { expect, test } from "vitest";
import { TopicMatcher } from "../../../src/routing/topic.ts";
import { runs } from "../../support/arbitraries.ts";

const anyKey = fc
  .array(fc.constantFrom("a", "b", "", "*", "#", "a#"), { maxLength: 5 })
  .map((words) => words.join("."));
const wordsOf = (key: string) => (key === "" ? [] : key.split("."));

function naivelyMatches([first, ...rest]: string[], words: string[]): boolean {
  if (first === undefined) return words.length === 0;
  if (first === "#")
    return naivelyMatches(rest, words) || (words.length > 0 && naivelyMatches([first, ...rest], words.slice(1)));
  return words.length > 0 && (first === "*" || first === words[0]) && naivelyMatches(rest, words.slice(1));
}

function matches(matcher, key: string) {
  const found = [];
  matcher.match({ keys: [key] }, found);
  return found;
}

test("topics match as a naive matcher says, after any binding and unbinding", () => {
  const anyBindings = fc.array(fc.record({ routingKey: anyKey, isRemoved: fc.boolean() }), {
    maxLength: 30,
    size: "max",
  });
  fc.assert(
    fc.property(anyBindings, fc.array(anyKey), (bindings, keys) => {
      const matcher = new TopicMatcher();
      for (const binding of bindings) matcher.add(binding);
      for (const binding of bindings) if (binding.isRemoved) matcher.remove(binding);
      for (const key of keys) {
        const found = matches(matcher, key);
        expect(bindings.map((binding) => found.includes(binding))).toEqual(
          bindings.map(({ routingKey, isRemoved }) => !isRemoved && naivelyMatches(wordsOf(routingKey), wordsOf(key))),
        );
      }
    }),
    runs(500),
  );
});

test("a pattern that would make a naive matcher backtrack for ever is answered", () => {
  const matcher = new TopicMatcher();
  matcher.add({ routingKey: `${"#.a.".repeat(60)}b` });
  expect(matches(matcher, `${"a.".repeat(120)}c`)).toHaveLength(0);
  expect(matches(matcher, `${"a.".repeat(120)}b`)).toHaveLength(1);
});

test("words whose hashes collide are told apart", () => {
  // Among this many, some twenty pairs share a hash of 30 bits.
  const words = Array.from({ length: 200_000 }, (_, index) => (Math.imul(index, 2_654_435_761) >>> 0).toString(36));
  const bindings = words.map((routingKey) => ({ routingKey }));
  const matcher = new TopicMatcher();
  for (const binding of bindings) matcher.add(binding);
  for (const [index, binding] of bindings.entries()) if (index % 2 === 1) matcher.remove(binding);
  const found = words.flatMap((word) => matches(matcher, word).map(({ routingKey }) => routingKey));
  expect(found.join()).toBe(words.filter((_, index) => index % 2 === 0).join());
});
