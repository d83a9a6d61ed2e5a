import { createContext, Script } from "node:vm";
import { RE2JS } from "re2js";
import { AmqpError } from "../amqp/errors.ts";
import type { Clock } from "../runtime/clock.ts";
import type { Logger } from "../runtime/logger.ts";
import { remember } from "./remember.ts";

const MAX_PATTERN_LENGTH = 16_384;
const TIME_LIMIT_MILLISECONDS = 20;
/** How long a pattern that ran out of time matches nothing new, which caps its share of the broker's time. */
const PENALTY_MILLISECONDS = 10_000;
const REMEMBERED_RESULTS = 10_000;
const REMEMBERED_PATTERNS = 10_000;
/** A compiled pattern takes some 10 kB, so one that no policy or permission has asked for in this long may go. */
const UNUSED_MILLISECONDS = 60_000;

/** Says whether a regular expression is found anywhere in a name. */
export type Pattern = (name: string) => boolean;

/** Throws `AmqpError` unless `source` is a regular expression that `Patterns` can run. */
export function checkPattern(source: string): void {
  parse(source);
}

/** RE2 takes linear time. What it cannot express, such as lookahead, is left to JavaScript's backtracking engine. */
function parse(source: string): RE2JS | RegExp {
  if (source.length > MAX_PATTERN_LENGTH) {
    throw new AmqpError("PRECONDITION_FAILED", `a pattern may have at most ${MAX_PATTERN_LENGTH} characters`);
  }
  try {
    return RE2JS.compile(source);
  } catch {
    const [, flags = "", rest = ""] = /^(?:\(\?([ims]+)\))?(.*)$/s.exec(source)!;
    const anchors: Record<string, string> = { "\\A": "^", "\\z": "$", "\\Z": "$" };
    try {
      return new RegExp(
        rest.replaceAll(/\\./g, (escape) => anchors[escape] ?? escape),
        flags,
      );
    } catch (error) {
      throw new AmqpError("PRECONDITION_FAILED", (error as Error).message);
    }
  }
}

/** Compiles the patterns of permissions and policies, none of which can stall the broker. */
export class Patterns {
  readonly #clock: Clock;
  readonly #logger: Logger;
  /** Those asked for in the present period, and in the one before it. */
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
    return this.#recent.get(source) ?? this.#admit(source);
  }

  #admit(source: string): Pattern {
    const pattern = this.#older.get(source) ?? this.#compile(source);
    const now = this.#clock.now();
    if (now >= this.#periodEnd || this.#recent.size >= REMEMBERED_PATTERNS) {
      this.#older = this.#recent;
      this.#recent = new Map();
      this.#periodEnd = now + UNUSED_MILLISECONDS;
    }
    this.#recent.set(source, pattern);
    return pattern;
  }

  #compile(source: string): Pattern {
    const expression = parse(source);
    const results = new Map<string, boolean>();
    let penalisedUntil = 0;
    const test = (name: string): boolean | undefined => {
      if (!(expression instanceof RegExp)) return expression.matcher(name).find();
      if (this.#clock.now() < penalisedUntil) return undefined;
      // A busy machine can make one try run out of time.
      const result = this.#testWithinLimit(expression, name) ?? this.#testWithinLimit(expression, name);
      if (result === undefined) {
        penalisedUntil = this.#clock.now() + PENALTY_MILLISECONDS;
        this.#logger.warn({ pattern: source, resource: name }, "pattern takes too long, and counts as not matching");
      }
      return result;
    };
    return (name) => remember(results, REMEMBERED_RESULTS, name, test) ?? false;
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
