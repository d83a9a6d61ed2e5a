import { EMPTY_TABLE, type FieldTable } from "../protocols/amqp091/field-table.ts";
import { fromJson, type Json } from "../protocols/amqp091/field-value.ts";
import { QUEUE_ARGUMENTS } from "./queue-arguments.ts";
import { nearestSpelling } from "./spelling.ts";

export interface IgnoredArgument {
  readonly argument: string;
  /** The known argument that was probably meant. Unset if the name is right, and the value wrong. */
  readonly suggestion: string | undefined;
}

/**
 * The arguments of a declare that look meant for the broker, are accepted as in RabbitMQ, and have no effect: an unknown
 * `x-` name, a known name without its `x-`, and a value of the wrong kind. Other names are the application's own.
 */
export function* ignoredArguments(table: FieldTable, known: readonly string[]): Generator<IgnoredArgument> {
  for (const [argument, value] of table) {
    if (known.includes(argument)) {
      const rule = QUEUE_ARGUMENTS.get(argument);
      if (rule?.isLenient && rule.check(value, table)) yield { argument, suggestion: undefined };
      continue;
    }
    const suggestion = known.find((name) => bareName(name) === bareName(argument));
    if (suggestion) yield { argument, suggestion };
    else if (/^x[-_]/i.test(argument)) yield { argument, suggestion: nearestSpelling(argument, known) };
  }
}

/** Whether the broker acts on an argument that a queue was declared with. */
export function takesEffect(argument: string, value: Json): boolean {
  const rule = QUEUE_ARGUMENTS.get(argument);
  return rule !== undefined && !(rule.isLenient && rule.check(fromJson(value), EMPTY_TABLE));
}

export function describeIgnored({ argument, suggestion }: IgnoredArgument): string {
  const advice = suggestion
    ? `the nearest known one is '${suggestion}'`
    : "its value is of the wrong type, or out of range";
  return `the argument '${argument}' has no effect; ${advice}`;
}

/** The same for `x-max-length`, `max_length` and `maxLength`. */
function bareName(name: string): string {
  return name.replaceAll(/^x[-_]|[-_]/gi, "").toLowerCase();
}
