import type { Content } from "../../protocols/amqp091/content.ts";
import { display } from "../../protocols/amqp091/field-value.ts";
import type { PropertyName } from "../../protocols/amqp091/properties.ts";

/** Values are compared as text, and `null` matches any. */
export type Condition<Name extends string> = readonly [name: Name, value: string | null];

/** A message must match all that is given. */
export interface Filter {
  readonly routingKey?: string | undefined;
  readonly properties?: readonly Condition<Exclude<PropertyName, "headers">>[] | undefined;
  readonly headers?: readonly Condition<string>[] | undefined;
  /** A text that the body contains. */
  readonly body?: string | undefined;
}

export function matchesAll({ routingKey, properties, headers, body }: Filter): boolean {
  return routingKey === undefined && body === undefined && !properties?.length && !headers?.length;
}

/** Checks all but the body, which may have to be read from disk first. */
export function matchesHead({ routingKey, properties = [], headers }: Filter, content: Content): boolean {
  if (routingKey !== undefined && content.readRoutingKey() !== routingKey) return false;
  for (const [name, text] of properties) {
    const value = content.readProperty(name);
    if (value === undefined || (text !== null && String(value) !== text)) return false;
  }
  if (!headers?.length) return true;
  const table = content.readHeaders();
  return headers.every(([name, text]) => table.has(name) && (text === null || display(table.get(name)!) === text));
}
