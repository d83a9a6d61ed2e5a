import {
  ALL_BYTES,
  type ByteSet,
  CATEGORY_SETS,
  complement,
  ESCAPE_SETS,
  POSIX_SETS,
  withBothCases,
} from "./byte-sets.ts";
import { refuse, type Scanner } from "./scanner.ts";

const CONTROLS: Readonly<Record<string, number>> = { a: 7, b: 8, t: 9, n: 10, f: 12, r: 13, e: 27 };

/** Reads what matches exactly one byte: a literal, an escape, or a class in brackets. */
export function readCharacter(scanner: Scanner, isCaseless: boolean): ByteSet {
  if (scanner.take(/\[([:.=])[^\][]*\1\]/y)) refuse("a class such as [:alpha:] needs brackets around it: [[:alpha:]]");
  if (scanner.take(/\[/y)) return readClass(scanner, isCaseless);
  const item = readItem(scanner, isCaseless);
  if (typeof item !== "number") return item;
  return isCaseless ? withBothCases([item]) : [item];
}

function readClass(scanner: Scanner, isCaseless: boolean): ByteSet {
  const members = new Set<number>();
  const readMember = (): number | ByteSet => {
    scanner.skipQuoteMarks();
    if (scanner.isAtEnd) refuse("a [ is never closed");
    return readPosixClass(scanner, isCaseless) ?? readItem(scanner, isCaseless);
  };
  const takes = (token: RegExp): boolean => {
    scanner.skipQuoteMarks();
    return scanner.take(token) !== undefined;
  };
  const isNegated = takes(/\^/y);
  // A `]` right after the opening is a member and not the end, so read one member before looking for the end.
  do {
    const first = readMember();
    // After a set such as \w, and at the end, a hyphen stands for itself.
    const last = typeof first === "number" && takes(/-(?!(?:\\E|\\Q\\E)*\])/y) ? readMember() : first;
    if (typeof first !== "number") for (const byte of first) members.add(byte);
    else if (typeof last !== "number" || last < first) refuse("a range in [ ] must go from a character to a later one");
    else {
      const range = ALL_BYTES.slice(first, last + 1);
      for (const byte of isCaseless ? withBothCases(range) : range) members.add(byte);
    }
  } while (!takes(/\]/y));
  return isNegated ? complement([...members]) : [...members];
}

function readPosixClass(scanner: Scanner, isCaseless: boolean): ByteSet | undefined {
  const [, negation, name] = scanner.take(/\[:(\^?)([a-z]+):\]/y) ?? [];
  if (name === undefined) {
    return scanner.take(/\[([:.=])(?:\\.|[^\]\\[]|\[(?!\1))*?\1\]/sy) && refuse("inside [ ], write a [ as \\[");
  }
  const set = POSIX_SETS.get(isCaseless && (name === "upper" || name === "lower") ? "alpha" : name);
  if (!set) refuse(`there is no class [:${name}:]`);
  return negation ? complement(set) : set;
}

function readItem(scanner: Scanner, isCaseless: boolean): number | ByteSet {
  if (!scanner.take(/\\/y)) return scanner.takeByte();
  if (scanner.isAtEnd) refuse("it ends with a backslash");

  const hex = scanner.take(/x(?:\{0*([\da-fA-F]{1,2})\}|(?!\{)([\da-fA-F]{1,2}))/y);
  if (hex) return Number.parseInt(hex[1] ?? hex[2]!, 16);
  const octal = scanner.take(/0[0-7]{0,2}/y);
  if (octal) return Number.parseInt(octal[0], 8);
  const control = scanner.take(/c([A-Za-z])/y);
  if (control) return control[1]!.charCodeAt(0) % 32;
  const property = scanner.take(/([pP])(?:\{(\^?)([\w&]+)\}|([A-Z]))/y);
  if (property) return categorySet(property, isCaseless);

  const letter = scanner.take(/[\da-zA-Z]/y)?.[0];
  if (letter === undefined) return scanner.takeByte();
  return ESCAPE_SETS.get(letter) ?? CONTROLS[letter] ?? refuse(`\\${letter} is not supported as it is written here`);
}

function categorySet([, letter, negation, longName, shortName]: RegExpExecArray, isCaseless: boolean): ByteSet {
  const name = longName ?? shortName!;
  const set = CATEGORY_SETS.get(name) ?? refuse(`\\p{${name}} is not supported, since names are matched byte by byte`);
  // Versions of PCRE disagree on what these match when case is ignored.
  if (isCaseless && (name === "Lu" || name === "Ll")) refuse(`\\p{${name}} is not supported where case is ignored`);
  return (letter === "P") === (negation === "^") ? set : complement(set);
}
