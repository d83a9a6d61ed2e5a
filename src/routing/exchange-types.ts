import { AmqpError } from "../amqp/errors.ts";
import type { FieldTable } from "../amqp/field-table.ts";
import { checkHashBinding, checkHashExchange, ConsistentHashMatcher } from "./consistent-hash.ts";
import { DirectMatcher } from "./direct.ts";
import { FanoutMatcher } from "./fanout.ts";
import { checkHeadersBinding, HeadersMatcher } from "./headers.ts";
import type { Matcher, Rule } from "./matcher.ts";
import { TopicMatcher } from "./topic.ts";

/** The checks throw `AmqpError`. */
export interface ExchangeType {
  createMatcher<Binding extends Rule>(exchangeArguments: FieldTable): Matcher<Binding>;
  checkArguments?(exchangeArguments: FieldTable): void;
  checkBinding?(rule: Omit<Rule, "destinationName">): void;
}

export const EXCHANGE_TYPES: ReadonlyMap<string, ExchangeType> = new Map<string, ExchangeType>([
  ["direct", { createMatcher: () => new DirectMatcher() }],
  ["fanout", { createMatcher: () => new FanoutMatcher() }],
  ["topic", { createMatcher: () => new TopicMatcher() }],
  ["headers", { createMatcher: () => new HeadersMatcher(), checkBinding: checkHeadersBinding }],
  [
    "x-consistent-hash",
    {
      createMatcher: (table) => new ConsistentHashMatcher(table),
      checkArguments: checkHashExchange,
      checkBinding: checkHashBinding,
    },
  ],
]);

export function exchangeType(name: string): ExchangeType {
  const type = EXCHANGE_TYPES.get(name);
  if (!type) throw new AmqpError("COMMAND_INVALID", `unknown exchange type '${name}'`);
  return type;
}
