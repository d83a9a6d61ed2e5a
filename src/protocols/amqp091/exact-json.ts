import { randomUUID } from "node:crypto";

// A field can be a 64-bit integer, which `JSON.parse` rounds and `JSON.stringify` refuses. Here it passes through them as
// text, with a mark that no input can know. Only JSON that has such an integer pays for that.

const MARK = randomUUID();
const MARKED = new RegExp(`"${MARK}(-?\\d+)"`, "g");
const NUMBER = /-?\d[\d.eE+-]*/y;
const LONG_INTEGER = /^-?[1-9]\d{15,18}$/;

/** `JSON.stringify` that also takes a `bigint`. */
export function stringifyExactly(value: unknown, indent?: number): string {
  try {
    return JSON.stringify(value, undefined, indent);
  } catch {
    return JSON.stringify(value, mark, indent).replace(MARKED, "$1");
  }
}

/** `JSON.parse` that gives a `bigint` for a 64-bit integer that a number cannot hold. */
export function parseExactly(text: string): unknown {
  const rounded: unknown = JSON.parse(text);
  const marked = /\d{16}/.test(text) ? markLongIntegers(text) : text;
  return marked.length === text.length ? rounded : JSON.parse(marked, unmark);
}

function mark(_name: string, value: unknown): unknown {
  return typeof value === "bigint" ? `${MARK}${value}` : value;
}

function unmark(_name: string, value: unknown): unknown {
  return typeof value === "string" && value.startsWith(MARK) ? BigInt(value.slice(MARK.length)) : value;
}

/** Takes valid JSON. */
function markLongIntegers(text: string): string {
  let marked = "";
  let copied = 0;
  for (let at = 0; at < text.length; at++) {
    const character = text[at]!;
    if (character === '"') {
      for (at++; text[at] !== '"'; at++) if (text[at] === "\\") at++;
    } else if (character === "-" || (character >= "0" && character <= "9")) {
      NUMBER.lastIndex = at;
      const [number] = NUMBER.exec(text)!;
      if (isLongInteger(number)) {
        marked += `${text.slice(copied, at)}"${MARK}${number}"`;
        copied = at + number.length;
      }
      at += number.length - 1;
    }
  }
  return marked + text.slice(copied);
}

function isLongInteger(number: string): boolean {
  if (!LONG_INTEGER.test(number) || Number.isSafeInteger(Number(number))) return false;
  return BigInt.asIntN(64, BigInt(number)) === BigInt(number);
}
