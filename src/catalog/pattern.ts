import { createContext, Script } from "node:vm";
import { RE2JS } from "re2js";
import { BrokerError } from "../runtime/broker-error.ts";
import type { Clock } from "../runtime/clock.ts";
import type { Logger } from "../runtime/logger.ts";
import { memoize } from "./memoize.ts";
import { toByteString } from "./pcre/byte-sets.ts";
import { PatternError } from "./pcre/scanner.ts";
import { translate, type Translation } from "./pcre/translate.ts";

const MAX_PATTERN_LENGTH = 16_384;
const TIME_LIMIT_MILLISECONDS = 20;
/**
 * After a pattern runs out of time, names that need the backtracking engine count as not matching for this long, unless
 * their result is cached. That caps the time that one pattern can take from the broker.
 */
const PENALTY_MILLISECONDS = 10_000;
const MAX_CACHED_RESULTS = 10_000;
const MAX_CACHED_PATTERNS = 10_000;
/** A compiled pattern takes some 10 kB, so one that no policy or permission has asked for in this long may go. */
const UNUSED_MILLISECONDS = 60_000;

/** Says whether a regular expression is found anywhere in a name. */
export type Pattern = (name: string) => boolean;

/** Throws `BrokerError` unless `source` is a regular expression that `Patterns` can run. */
export function checkPattern(source: string): void {
  read(source);
}

function read(source: string, options?: { isCaseless: boolean }): Translation {
  if (source.length > MAX_PATTERN_LENGTH) {
    throw new BrokerError("precondition-failed", `a pattern may have at most ${MAX_PATTERN_LENGTH} characters`);
  }
  try {
    return translate(source, options);
  } catch (error) {
    if (!(error instanceof PatternError)) throw error;
    throw new BrokerError("precondition-failed", `the pattern '${source.slice(0, 80)}' is refused: ${error.message}`);
  }
}

/** Puts values in the place of `{name}`, as text that matches only itself. */
export function fillPattern(source: string, values: ReadonlyMap<string, string>): string {
  const fill = (text: string, before = "", after = ""): string =>
    text.replaceAll(/\{(\w+)\}/g, (variable, name: string) => {
      const value = values.get(name);
      return value === undefined
        ? variable
        : before + Buffer.from(value).toString("hex").replaceAll(/../g, "\\x$&") + after;
    });
  // Escapes mean nothing between \Q and \E, so a value there goes outside the quotation.
  return source.replaceAll(/\\Q.*?(?:\\E|$)|\\.|\{\w+\}/gs, (part) =>
    part.startsWith("\\Q") ? fill(part, "\\E", "\\Q") : fill(part),
  );
}

/** RE2 takes linear time, but has no lookaround or backreferences, and repeats nothing more than 1000 times. */
function compileLinear({ linear }: Translation): RE2JS | undefined {
  try {
    return linear === undefined ? undefined : RE2JS.compile(linear);
  } catch {
    return undefined;
  }
}

/**
 * Compiles and caches the patterns of permissions, policies and filters. None can stall the broker: a match runs on RE2
 * in linear time where it can, and otherwise on JavaScript's engine under a time limit.
 */
export class Patterns {
  readonly #clock: Clock;
  readonly #logger: Logger;
  /** The patterns used in the current period, and in the one before it. Any older ones are dropped. */
  #recent = new Map<string, Pattern>();
  #older = new Map<string, Pattern>();
  #periodEnd = 0;
  #sandbox: { script: Script; context: object } | undefined;

  constructor(clock: Clock, logger: Logger) {
    this.#clock = clock;
    this.#logger = logger;
  }

  get(source: string): Pattern {
    if (source === ".*") return matchAll;
    return this.#recent.get(source) ?? this.#addToRecent(source);
  }

  #addToRecent(source: string): Pattern {
    const pattern = this.#older.get(source) ?? this.#compile(source);
    const now = this.#clock.now();
    if (now >= this.#periodEnd || this.#recent.size >= MAX_CACHED_PATTERNS) {
      this.#older = this.#recent;
      this.#recent = new Map();
      this.#periodEnd = now + UNUSED_MILLISECONDS;
    }
    this.#recent.set(source, pattern);
    return pattern;
  }

  /** For a list's filter, which ignores case. Any user may send one, so it must be one that runs in linear time. */
  filter(source: string): Pattern {
    const translation = read(source, { isCaseless: true });
    const linear = compileLinear(translation);
    if (linear) return this.#matcher(source, translation, linear);
    throw new BrokerError("precondition-failed", "a filter may have no lookaround, backreference or count above 1000");
  }

  #compile(source: string): Pattern {
    try {
      const translation = read(source);
      return this.#matcher(source, translation, compileLinear(translation));
    } catch (error) {
      if (!(error instanceof BrokerError)) throw error;
      this.#logger.error(
        { pattern: source, reason: error.message },
        "a stored pattern is refused, and matches nothing",
      );
      return () => false;
    }
  }

  #matcher(source: string, { exact, exceptions }: Translation, linear: RE2JS | undefined): Pattern {
    const results = new Map<string, boolean>();
    const expression = new RegExp(exact);
    let penalisedUntil = 0;
    const test = (name: string): boolean | undefined => {
      const bytes = toByteString(name);
      if (linear && !exceptions.test(bytes)) return linear.matcher(bytes).find();
      if (this.#clock.now() < penalisedUntil) return undefined;
      // On a busy machine even a quick match can run out of time, so try twice.
      const result = this.#testWithinLimit(expression, bytes) ?? this.#testWithinLimit(expression, bytes);
      if (result === undefined) {
        penalisedUntil = this.#clock.now() + PENALTY_MILLISECONDS;
        this.#logger.warn({ pattern: source, resource: name }, "pattern takes too long, and counts as not matching");
      }
      return result;
    };
    return (name) => memoize(results, MAX_CACHED_RESULTS, name, test) ?? false;
  }

  #testWithinLimit(expression: RegExp, name: string): boolean | undefined {
    this.#sandbox ??= { script: new Script("expression.test(name)"), context: createContext() };
    const { script, context } = this.#sandbox;
    try {
      return script.runInContext(Object.assign(context, { expression, name }), { timeout: TIME_LIMIT_MILLISECONDS });
    } catch {
      return undefined;
    }
  }
}

const matchAll: Pattern = () => true;
