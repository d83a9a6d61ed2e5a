import { nearestSpelling } from "../catalog/spelling.ts";
import type { FieldTable } from "../protocols/amqp091/field-table.ts";
import type { Logger } from "../runtime/logger.ts";

const MAX_REMEMBERED = 1000;

/** Warns of unknown `x-` arguments, once for each name. Clients expect them to be accepted, but most are typos. */
export class ArgumentAdvice {
  readonly #logger: Logger;
  readonly #logged = new Set<string>();

  constructor(logger: Logger) {
    this.#logger = logger;
  }

  review(table: FieldTable, known: readonly string[], resource: string): void {
    for (const argument of table.keys()) {
      if (!/^x[-_]/i.test(argument) || known.includes(argument)) continue;
      if (this.#logged.has(argument) || this.#logged.size >= MAX_REMEMBERED) continue;
      this.#logged.add(argument);
      const suggestion = nearestSpelling(argument, known);
      this.#logger.warn({ argument, suggestion, resource }, "unknown argument has no effect");
    }
  }
}
