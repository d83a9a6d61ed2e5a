import fc from "fast-check";
import { expect, test } from "vitest";
import { BodyText } from "../../../src/management/browsing/body-text.ts";

const finds = (text: string, body: string) => new BodyText(text).isIn(Buffer.from(body));

test.each([
  ['"order": 42', '{"order":42}', true],
  ['order": 42', '{"order":42}', true],
  ['"order":42', '{\n  "order": 42\n}', true],
  ['"a": "x\\"y", "b"', '{"a":"x\\"y","b":1}', true],
  ['"order": 42', '{"order":43,"total":42}', false],
  ["a, b", '{"list":"a,b"}', false],
  ["a,b", '{"list":"a, b"}', false],
  ['"name": "a b"', '{"name":"ab"}', false],
  ["order: 42", "order:42", false],
])("%s in %s: %s", (text, body, isFound) => {
  expect(finds(text, body)).toBe(isFound);
});

test("each line of indented JSON is found in the compact form", () => {
  fc.assert(
    fc.property(fc.array(fc.jsonValue(), { minLength: 1 }), (json) => {
      for (const line of JSON.stringify(json, undefined, 2).split("\n"))
        expect(finds(line.trim(), JSON.stringify(json))).toBe(true);
    }),
    { seed: 1, numRuns: 30 },
  );
});
