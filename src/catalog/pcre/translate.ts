import { ALL_BYTES, complement, WORD, writeSet } from "./byte-sets.ts";
import { readCharacter } from "./characters.ts";
import { refuse, Scanner } from "./scanner.ts";

/** A PCRE pattern rewritten for JavaScript and RE2. Run either with no flags, on the `toByteString` of a name. */
export interface Translation {
  /** For JavaScript. It means the same as the pattern for every name. */
  readonly exact: string;
  /** For RE2, unless the pattern has lookaround or a backreference. It means the same except for `exceptions`. */
  readonly linear: string | undefined;
  /** The names for which RE2's anchors differ from PCRE's. */
  readonly exceptions: RegExp;
}

/** PCRE's own limits. */
const MAX_DEPTH = 250;
const MAX_REPEAT = 65_535;

const ANY = writeSet(ALL_BYTES);
const NOT_NEWLINE = writeSet(complement([10]));
const WORD_BYTE = writeSet(WORD);
const BOUNDARY = `(?<=${WORD_BYTE})(?!${WORD_BYTE})|(?<!${WORD_BYTE})(?=${WORD_BYTE})`;
const END = ["(?=\\n?$)", "$"] as const;

/** For JavaScript, and for RE2. */
const ANCHORS: Readonly<Record<string, readonly [string, string]>> = {
  "^": ["^", "^"],
  $: END,
  "multiline ^": ["(?:^|(?<=\\n)(?!$))", "(?m:^)"],
  "multiline $": ["(?=\\n|$)", "(?m:$)"],
  "\\A": ["^", "^"],
  "\\Z": END,
  "\\z": ["$", "$"],
  "\\b": [`(?:${BOUNDARY})`, "\\b"],
  "\\B": [`(?!${BOUNDARY})`, "\\B"],
};

/**
 * Parses a pattern as RabbitMQ's PCRE does, and throws `PatternError` for anything that it cannot translate exactly.
 * Neither engine is given the user's text: each reads some PCRE syntax differently, so a permission could grant more.
 */
export function translate(source: string, { isCaseless = false } = {}): Translation {
  if (source.includes("\0")) refuse("it holds a NUL character");
  return new Translator(source, isCaseless ? "i" : "").run();
}

/** A recursive-descent parser for one pattern, which writes the JavaScript form and the RE2 form as it reads. */
class Translator {
  readonly #scanner: Scanner;
  #exact = "";
  #linear = "";
  #isLinear = true;
  #hasBoundary = false;
  /** The letters of the options in force, as `(?i)` sets them. */
  #options: string;
  /** The name of each capturing group so far, or an empty one. */
  readonly #groupNames: string[] = [];
  /** The groups that a backreference may name: sure to have matched by here, with the same text as in PCRE. */
  readonly #matchedGroups: number[] = [];
  #lookbehindDepth = 0;

  constructor(source: string, options: string) {
    this.#scanner = new Scanner(source);
    this.#options = options;
  }

  run(): Translation {
    if (this.#readAlternatives(0) === "closed") refuse("a ) has no (");
    const exceptions = this.#hasBoundary ? /\n$|[\x80-\xff]/ : /\n$/;
    return { exact: this.#exact, linear: this.#isLinear ? this.#linear : undefined, exceptions };
  }

  #readAlternatives(depth: number): "closed" | "ended" {
    const matchedBefore = this.#matchedGroups.length;
    let hasAlternatives = false;
    for (;;) {
      this.#skipIgnored();
      if (this.#scanner.isAtEnd) return "ended";
      const delimiter = this.#scanner.take(/[|)]/y)?.[0];
      if (delimiter === undefined) {
        this.#readTerm(depth);
        continue;
      }
      hasAlternatives ||= delimiter === "|";
      if (hasAlternatives) this.#matchedGroups.length = matchedBefore;
      if (delimiter === ")") return "closed";
      this.#write("|");
    }
  }

  #readTerm(depth: number): void {
    if (this.#takeQuantifier() !== undefined) refuse("a *, +, ? or { } has nothing to repeat, or is possessive");
    if (this.#readAnchor() || this.#readOptionSetting()) return;
    const matchedBefore = this.#matchedGroups.length;
    if (this.#scanner.take(/\(/y)) this.#readGroup(depth + 1);
    else if (!this.#readBackreference()) this.#write(this.#readCharacter());
    this.#skipIgnored();
    const quantifier = this.#takeQuantifier();
    if (quantifier === undefined) return;
    this.#matchedGroups.length = matchedBefore;
    this.#write(quantifier);
  }

  #readCharacter(): string {
    if (this.#scanner.take(/\./y)) return this.#options.includes("s") ? ANY : NOT_NEWLINE;
    return writeSet(readCharacter(this.#scanner, this.#options.includes("i")));
  }

  /** Laziness is dropped: it changes which match is found, and never whether there is one. */
  #takeQuantifier(): string | undefined {
    const [, sign, least, comma = "", most] = this.#scanner.take(/(?:([*+?])|\{(\d+)(?:(,)(\d+)?)?\})\??/y) ?? [];
    if (least === undefined) return sign;
    const [from, to] = [Number(least), Number(most ?? least)];
    if (from > to || to > MAX_REPEAT) refuse(`the numbers in { } must be in order, and at most ${MAX_REPEAT}`);
    return `{${from}${comma}${most === undefined ? "" : to}}`;
  }

  #readAnchor(): boolean {
    const anchor = this.#scanner.take(/[$^]|\\[AZzbB]/y)?.[0];
    if (anchor === undefined) return false;
    const multiline = this.#options.includes("m") ? ANCHORS[`multiline ${anchor}`] : undefined;
    this.#hasBoundary ||= anchor.toLowerCase() === "\\b";
    this.#write(...(multiline ?? ANCHORS[anchor]!));
    return true;
  }

  #readOptionSetting(): boolean {
    const setting = this.#scanner.take(/\(\?([imsxU]*)(?:-([imsxU]*))?\)/y);
    if (setting) this.#setOptions(setting);
    return setting !== undefined;
  }

  #setOptions([, on = "", off = ""]: RegExpExecArray): void {
    this.#options = [...new Set(this.#options + on)].filter((letter) => !off.includes(letter)).join("");
  }

  #readGroup(depth: number): void {
    if (depth > MAX_DEPTH) refuse(`its groups are more than ${MAX_DEPTH} deep`);
    const outerOptions = this.#options;
    const lookaround = this.#scanner.take(/\?<?[=!]/y)?.[0];
    const plain = lookaround ? undefined : this.#scanner.take(/\?([imsxU]*)(?:-([imsxU]*))?:/y);
    if (lookaround) this.#readLookaround(lookaround, depth);
    else if (plain) {
      this.#setOptions(plain);
      this.#readBody("(?:", depth);
    } else {
      const number = this.#groupNames.push(this.#readGroupName());
      this.#readBody("(", depth);
      this.#matchedGroups.push(number);
    }
    this.#options = outerOptions;
  }

  #readGroupName(): string {
    const [, angled, quoted] = this.#scanner.take(/\?(?:P?<([A-Za-z_]\w*)>|'([A-Za-z_]\w*)')/y) ?? [];
    const name = angled ?? quoted;
    if (name !== undefined) return this.#groupNames.includes(name) ? refuse(`two groups are named ${name}`) : name;
    const start = this.#scanner.take(/[?*][!-~]?/y)?.[0];
    return start === undefined ? "" : refuse(`a group that starts with (${start} is not supported`);
  }

  #readLookaround(kind: string, depth: number): void {
    const matchedBefore = this.#matchedGroups.length;
    const step = kind.includes("<") ? 1 : 0;
    this.#isLinear = false;
    this.#lookbehindDepth += step;
    // JavaScript allows no quantifier directly after a lookbehind, so wrap every lookaround in a plain group.
    this.#readBody(`(?:(${kind}`, depth);
    this.#write(")");
    this.#lookbehindDepth -= step;
    this.#matchedGroups.length = matchedBefore;
  }

  #readBody(opening: string, depth: number): void {
    this.#write(opening);
    if (this.#readAlternatives(depth) === "ended") refuse("a ( is never closed");
    this.#write(")");
  }

  /**
   * A reference to a group that has not matched fails in PCRE but succeeds in JavaScript, so any that could is refused.
   */
  #readBackreference(): boolean {
    const reference = this.#scanner.take(/\\([1-9]\d*)|\\k<(\w+)>/y);
    if (!reference) return false;
    const [text, digits, name] = reference;
    const number = digits === undefined ? this.#groupNames.indexOf(name!) + 1 : Number(digits);
    if (!this.#matchedGroups.includes(number) || this.#lookbehindDepth > 0 || this.#options.includes("i")) {
      refuse(`${text} is supported only after a group that always matches once, and not in a lookbehind or under (?i)`);
    }
    this.#isLinear = false;
    this.#write(`(?:\\${number})`);
    return true;
  }

  #skipIgnored(): void {
    const isExtended = this.#options.includes("x");
    do this.#scanner.skipQuoteMarks();
    while (this.#scanner.take(/\(\?#[^)]*\)/y) ?? (isExtended && this.#scanner.take(/[\t-\r ]+|#[^\n]*/y)));
  }

  #write(exact: string, linear = exact): void {
    this.#exact += exact;
    this.#linear += linear;
  }
}
