// RabbitMQ matches the bytes of a name, and Erlang's PCRE classes each byte as the Latin-1 character of that number.

export type ByteSet = readonly number[];

export const ALL_BYTES: ByteSet = Array.from({ length: 256 }, (_, byte) => byte);

function matching(character: RegExp): ByteSet {
  return ALL_BYTES.filter((byte) => character.test(String.fromCharCode(byte)));
}

/** An array with a 1 at each byte of the set. It ends with an extra 0, so that every run of 1s has an end. */
function toFlags(set: ByteSet): number[] {
  const flags = Array<number>(257).fill(0);
  for (const byte of set) flags[byte] = 1;
  return flags;
}

export function complement(set: ByteSet): ByteSet {
  const flags = toFlags(set);
  return ALL_BYTES.filter((byte) => flags[byte] === 0);
}

export const WORD = matching(/[\p{L}\d_]/u);
const DIGIT = matching(/\d/);
const SPACE = matching(/[\t-\r ]/);

/** By the letter of their escape, such as `\d`. The capital letter stands for the complement. */
export const ESCAPE_SETS: ReadonlyMap<string, ByteSet> = new Map(
  Object.entries({ d: DIGIT, w: WORD, s: SPACE, h: matching(/[\t \xa0]/), v: matching(/[\n-\r\x85]/) }).flatMap(
    ([letter, set]) => [
      [letter, set],
      [letter.toUpperCase(), complement(set)],
    ],
  ),
);

export const POSIX_SETS: ReadonlyMap<string, ByteSet> = new Map(
  Object.entries({
    alnum: matching(/[\p{L}\d]/u),
    alpha: matching(/\p{L}/u),
    // In Erlang's tables, every byte counts as ASCII.
    ascii: ALL_BYTES,
    blank: matching(/[\t ]/),
    cntrl: matching(/\p{Cc}/u),
    digit: DIGIT,
    graph: matching(/[!-~\xa0-\xff]/),
    lower: matching(/\p{Lowercase}/u),
    print: matching(/[ -~\xa0-\xff]/),
    punct: matching(/[^\p{L}\p{Cc}\d ]/u),
    space: SPACE,
    upper: matching(/\p{Lu}/u),
    word: WORD,
    xdigit: matching(/[\da-f]/i),
  }),
);

/** The general categories of Unicode that Latin-1 has characters of, as in `\p{Lu}`. */
export const CATEGORY_SETS: ReadonlyMap<string, ByteSet> = new Map(
  "C Cc Cf L Ll Lo Lu N Nd No P Pc Pd Pe Pf Pi Po Ps S Sc Sk Sm So Z Zs"
    .split(" ")
    .map((name) => [name, matching(new RegExp(`\\p{${name}}`, "u"))]),
);

const CAPITALS = new Set(POSIX_SETS.get("upper"));
const CASE_BIT = 0x20;

export function withBothCases(set: ByteSet): ByteSet {
  return set.flatMap((byte) => (CAPITALS.has(byte & ~CASE_BIT) ? [byte, byte ^ CASE_BIT] : byte));
}

const HEX_ESCAPES = ALL_BYTES.map((byte) => `\\x${byte.toString(16).padStart(2, "0")}`);

/** Writes a set as a literal or a character class that means the same to RE2 and to JavaScript. */
export function writeSet(set: ByteSet): string {
  if (set.length === 1) return HEX_ESCAPES[set[0]!]!;
  const flags = toFlags(set);
  let ranges = "";
  for (let first = flags.indexOf(1); first >= 0;) {
    const end = flags.indexOf(0, first);
    ranges += `${HEX_ESCAPES[first]}-${HEX_ESCAPES[end - 1]}`;
    first = flags.indexOf(1, end);
  }
  return `[${ranges || "^\\x00-\\xff"}]`;
}

/** One character for each byte of the text in UTF-8. */
export function toByteString(text: string): string {
  if (!/[\x80-\uffff]/.test(text)) return text;
  return Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte)).join("");
}
