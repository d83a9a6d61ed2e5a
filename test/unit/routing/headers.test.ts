import fc from "fast-check";
import { expect, test } from "vitest";
import { tableFromJson } from "../../../src/protocols/amqp091/field-value.ts";
import { HeadersMatcher } from "../../../src/routing/headers.ts";
import { runs } from "../../support/arbitraries.ts";

const anyHeaders = fc.dictionary(fc.constantFrom("a", "b", "c", "x-d"), fc.constantFrom(1, 2, "1", null));
const anyRule = fc.record({
  headers: anyHeaders,
  mode: fc.constantFrom("all", "any", "all-with-x", "any-with-x"),
  isRemoved: fc.boolean(),
});

function naivelyMatches({ headers, mode }, actual) {
  const results = Object.entries(headers)
    .filter(([name]) => mode.endsWith("x") || !name.startsWith("x-"))
    .map(([name, value]) => (value === null ? name in actual : actual[name] === value));
  return mode.startsWith("all") ? !results.includes(false) : results.includes(true);
}

test("headers match as a naive matcher says, after any binding and unbinding", () => {
  fc.assert(
    fc.property(fc.array(anyRule, { maxLength: 30, size: "max" }), fc.array(anyHeaders), (rules, messages) => {
      const bindings = rules.map((rule) => ({
        ...rule,
        arguments: tableFromJson({ ...rule.headers, "x-match": rule.mode }),
      }));
      const matcher = new HeadersMatcher();
      for (const binding of bindings) matcher.add(binding);
      for (const binding of bindings) if (binding.isRemoved) matcher.remove(binding);
      for (const actual of messages) {
        const found = [];
        matcher.match({ headers: () => tableFromJson(actual) }, found);
        expect(bindings.map((binding) => found.includes(binding))).toEqual(
          rules.map((rule) => !rule.isRemoved && naivelyMatches(rule, actual)),
        );
      }
    }),
    runs(300),
  );
});
