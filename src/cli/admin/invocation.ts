import type { Json } from "../../protocols/amqp091/field-value.ts";
import { parseExactly } from "../../protocols/amqp091/exact-json.ts";
import type { Api } from "./api.ts";
import { CommandFailure } from "./failure.ts";

type Switch =
  | "json"
  | "transient"
  | "autoDelete"
  | "internal"
  | "ifEmpty"
  | "ifUnused"
  | "toExchange"
  | "passwordless"
  | "newPassword"
  | "operator"
  | "upstreams"
  | "dryRun"
  | "forgetFormer"
  | "skipUnsupported"
  | "skipUnavailable"
  | "append"
  | "yes"
  | "ack"
  | "deliveries"
  | "raw";
type Text =
  | "passwordFile"
  | "vhost"
  | "type"
  | "tags"
  | "description"
  | "maxConnections"
  | "maxChannels"
  | "maxQueues"
  | "applyTo"
  | "to"
  | "toVhost"
  | "priority"
  | "exchange"
  | "contentType"
  | "state"
  | "from"
  | "routingKey"
  | "newRoutingKey"
  | "body"
  | "messageId"
  | "correlationId"
  | "queue"
  | "event"
  | "tracing"
  | "count";

export type Flags = {
  url: string;
  user: string;
  arg?: string[];
  unset?: string[];
  header?: string[];
  property?: string[];
  id?: string[];
} & Partial<Record<Switch, true>> &
  Partial<Record<Text, string>>;

/** What an action gets for one run of its command. */
export interface Invocation {
  readonly api: Api;
  readonly flags: Flags;
  /** The vhost given with `--vhost`, or else `/`. */
  readonly vhost: string;
}

/** What a command prints, with and without `--json`. A command that only changes something has none. */
export interface Output {
  readonly json: unknown;
  readonly text: string | Buffer;
  /** Set if the command did not do what it is for, though it has something to show. */
  readonly exitCode?: number | undefined;
}

export type Action = (invocation: Invocation, ...words: string[]) => Promise<Output | undefined>;

/** Parses `name=value` pairs. A value is read as JSON if it can be, and as text otherwise. */
export function parsePairs(pairs: readonly string[] = [], parse = parseValue): Record<string, Json> {
  return Object.fromEntries(
    pairs.map((pair) => {
      const [, name, value] = /^([^=]+)=(.*)$/s.exec(pair) ?? [];
      if (name === undefined || value === undefined) throw new CommandFailure(`write '${pair}' as name=value`);
      return [name, parse(value)];
    }),
  );
}

function parseValue(text: string): Json {
  try {
    const value = parseExactly(text) as Json | bigint;
    // A long id or a version such as 1.10 would not survive as a number.
    return typeof value === "bigint" || (typeof value === "number" && String(value) !== text) ? text : value;
  } catch {
    return text;
  }
}

/** The `name=value` pairs that the flags give for properties, with the API's names. */
export function givenProperties({ messageId, correlationId, contentType, property = [] }: Flags): string[] {
  const named = Object.entries({ message_id: messageId, correlation_id: correlationId, content_type: contentType });
  return [
    ...named.flatMap(([name, value]) => (value === undefined ? [] : `${name}=${value}`)),
    ...property.map((pair) => pair.replace(/^[^=]*/, (name) => name.replaceAll("-", "_"))),
  ];
}

export function parseInteger(flag: string, text: string): number {
  if (!/^-?\d{1,15}$/.test(text)) throw new CommandFailure(`${flag} must be a whole number`);
  return Number(text);
}
