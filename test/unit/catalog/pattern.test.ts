import { expect, test } from "vitest";
import { checkPattern, fillPattern, Patterns } from "../../../src/catalog/pattern.ts";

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

const matcher = (source: string, logger = console) => new Patterns({ now: () => 0 }, logger).get(source);

// Each has a name that it matches in Erlang's PCRE, and then those that it does not.
test.for([
  [String.raw`^(?!\Qsecret.\E).*`, "secrets", "secret.pay"],
  ["^(?![[:upper:]]).*", "secret", "Secret"],
  [String.raw`^(?!\h|\x{41}|\p{Nd}|\e)`, "h", " ", "A", "7", "\u001B"],
  ["^(?!(?i)secret)", "open", "SECRET"],
  [String.raw`^(?!secret\Z)`, "secrets", "secret\n"],
  ["^(?!a.b)", "a\nb", "a\rb"],
  ["^(?![]a])", "b", "]", "a"],
  ["^a$", "a\n", "a\n\n", "ab"],
  ["^.{2}$", "é", "éé"],
  [String.raw`^a\b`, "a-", "aé"],
  [String.raw`^\s\v$`, "\v\n", "ab"],
  ["(?x) ^ a b # why", "ab", "a b"],
  [String.raw`^(?<part>\w+)\.\1\k<part>$`, "a.aa", "a.ab"],
  ["^a{1001}$", "a".repeat(1001), "a"],
])("%s means what it does on RabbitMQ", ([source, match, ...others]) => {
  expect([match, ...others].filter(matcher(source))).toEqual([match]);
});

test.for([
  [String.raw`(a)?\1`, "only after a group that always matches"],
  [String.raw`(?!\u0061)`, String.raw`\u is not supported`],
  [String.raw`(?!\Ra)`, String.raw`\R is not supported`],
  [String.raw`\p{Greek}`, "byte by byte"],
  ["(?!a)[^]", "never closed"],
  ["[:upper:]", "needs brackets around it"],
  ["a++", "possessive"],
  ["(?>a)", "starts with (?>"],
  ["(*UTF8)a", "starts with (*U"],
  ["(".repeat(10_000), "more than 250 deep"],
])("%# is refused, and matches nothing if it was stored earlier", ([source, reason]) => {
  expect(() => checkPattern(source)).toThrow(reason);
  const errors = [];
  expect(matcher(source, { error: (fields) => errors.push(fields) })("a")).toBe(false);
  expect(errors).toMatchObject([{ pattern: source }]);
});

test.for(["^{username}$", "(?x) ^ {username} $", String.raw`^\Q{username}\E$`])(
  "a value in %s stays text",
  (source) => {
    const value = String.raw`a. é\E|`;
    const matches = matcher(fillPattern(source, new Map([["username", value]])));
    expect([value, value.replace(".", "x"), value.replace(" ", ""), ""].filter(matches)).toEqual([value]);
  },
);
