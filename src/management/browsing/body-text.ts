import { type Budget, Cost } from "../../runtime/budget.ts";

const QUOTE = 0x22;
const BACKSLASH = 0x5c;
const PUNCTUATION = "{}[],:";
const WHITE_SPACE = " \t\r\n";

/** For each byte: 0 if it is ordinary, 1 to 6 for punctuation, or `SPACE`. */
const KINDS = new Uint8Array(256);
const SPACE = 7;
for (const [index, byte] of Buffer.from(PUNCTUATION).entries()) KINDS[byte] = index + 1;
for (const byte of Buffer.from(WHITE_SPACE)) KINDS[byte] = SPACE;

/** A text to look for in bodies. In JSON the layout does not matter, so `"order": 42` is found in `{"order":42}`. */
export class BodyText {
  readonly #exact: Buffer;
  /** The text may begin outside a string or inside one. Without punctuation it is the same in any layout. */
  readonly #compacted: readonly Buffer[];
  /** Every match has this, and looking for it is much cheaper than compacting a body. */
  readonly #longestWord: Buffer;

  constructor(text: string) {
    const words = text.split(/[{}[\],: \t\r\n]/);
    this.#exact = Buffer.from(text);
    this.#compacted = this.#exact.some(isPunctuation) ? [false, true].map((start) => compact(this.#exact, start)) : [];
    this.#longestWord = Buffer.from(words.reduce((longest, word) => (word.length > longest.length ? word : longest)));
  }

  isIn(body: Buffer, budget?: Budget): boolean {
    if (body.includes(this.#exact)) return true;
    if (this.#compacted.length === 0 || !looksLikeJson(body) || !body.includes(this.#longestWord)) return false;
    budget?.spend(body.length * Cost.browsedPropertyByte);
    const compacted = compact(body, false);
    return this.#compacted.some((text) => compacted.includes(text));
  }
}

function isPunctuation(byte: number | undefined): boolean {
  return byte !== undefined && KINDS[byte]! % SPACE !== 0;
}

function looksLikeJson(body: Buffer): boolean {
  const first = body.find((byte) => KINDS[byte] !== SPACE);
  return first === 0x7b || first === 0x5b;
}

/**
 * Removes the white space next to JSON's punctuation. Within strings, punctuation becomes control bytes instead, which JSON
 * cannot hold, so that `a, b` is not found in `"a,b"`.
 */
function compact(json: Buffer, isInString: boolean): Buffer {
  const result = Buffer.allocUnsafe(json.length);
  let length = 0;
  for (let at = 0; at < json.length; at++) {
    const byte = json[at]!;
    const kind = KINDS[byte]!;
    if (byte === QUOTE) isInString = !isInString;
    if (kind === SPACE && !isInString) {
      const start = at;
      while (at + 1 < json.length && KINDS[json[at + 1]!] === SPACE) at++;
      if (!isPunctuation(json[start - 1]) && !isPunctuation(json[at + 1])) result[length++] = byte;
    } else {
      result[length++] = isInString && isPunctuation(byte) ? kind : byte;
      if (byte === BACKSLASH && at + 1 < json.length) result[length++] = json[++at]!;
    }
  }
  return result.subarray(0, length);
}
