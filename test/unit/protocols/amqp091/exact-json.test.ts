import fc from "fast-check";
import { expect, test } from "vitest";
import { parseExactly, stringifyExactly } from "../../../../src/protocols/amqp091/exact-json.ts";

const long = fc.bigInt(-(2n ** 63n), 2n ** 63n - 1n).filter((value) => !Number.isSafeInteger(Number(value)));
const text = fc.string({ unit: fc.constantFrom('"', "\\", "1234567890123456789", "-", ":", " ") });

test("64-bit integers come back exactly, and digits in text stay text", () => {
  const leaf = fc.oneof(long, text, fc.maxSafeInteger(), fc.constant(0.12345678901234568));
  fc.assert(
    fc.property(fc.dictionary(text, fc.oneof(leaf, fc.array(leaf))), (table) => {
      expect(parseExactly(stringifyExactly(table))).toEqual(table);
    }),
    { seed: 1 },
  );
});

test("what is no 64-bit integer stays a number", () => {
  expect(parseExactly("[9223372036854775808, 1234567890123456789.0, 1234567890123456789e0]")).toEqual([
    2 ** 63,
    Number("1234567890123456789"),
    Number("1234567890123456789"),
  ]);
});
