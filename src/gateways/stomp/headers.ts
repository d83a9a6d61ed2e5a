// Between a frame's headers and AMQP's properties and queue arguments.
import { decodeTable, type FieldTable, type FieldValue } from "../../amqp/field-table.ts";
import { display, field, fingerprint } from "../../amqp/field-value.ts";
import { decodeProperties, encodeProperties, PERSISTENT_MODE, type Properties } from "../../amqp/properties.ts";
import { ByteWriter } from "../../bytes/byte-writer.ts";
import { QUEUE_ARGUMENTS } from "../../catalog/queue-arguments.ts";
import type { Message } from "../../queue/message.ts";
import { FrameError } from "../../stomp/errors.ts";
import type { TextHeaders } from "../../stomp/frame.ts";
import type { ReceivedHeaders } from "../../stomp/inference.ts";
import { rabbitmq } from "../../stomp/rabbitmq.ts";
import { formatDestination, formatReplyTo, MAX_NAME_BYTES } from "./destination.ts";

export type HeadersOf<Command extends string> = ReceivedHeaders<typeof rabbitmq, Command>;

const TEXT_PROPERTIES = new Map([
  ["content-type", "contentType"],
  ["content-encoding", "contentEncoding"],
  ["correlation-id", "correlationId"],
  ["reply-to", "replyTo"],
  ["expiration", "expiration"],
  ["amqp-message-id", "messageId"],
  ["type", "type"],
  ["user-id", "userId"],
  ["app-id", "appId"],
] as const);
const READ_APART = new Set(["destination", "persistent", "priority", "timestamp"]);
/** The broker vouches for these, so a publisher's headers of the same names are left out. */
const VOUCHED = new Set([
  "subscription",
  "destination",
  "message-id",
  "ack",
  "redelivered",
  "content-length",
  "user-id",
]);
const QUEUE_HEADERS = Object.keys(rabbitmq.commands.SUBSCRIBE.optional).filter((name) => QUEUE_ARGUMENTS.has(name));
const LONG_STRING = "S".charCodeAt(0);

/** `text` is the same headers as they travelled. `replyQueue` stands in for a `reply-to` that names a temporary queue. */
export function toProperties(headers: HeadersOf<"SEND">, text: TextHeaders, replyQueue: string | undefined): Buffer {
  const properties: Properties = {
    deliveryMode: headers.persistent ? PERSISTENT_MODE : undefined,
    priority: headers.priority,
    timestamp: headers.timestamp,
  };
  const table = new ByteWriter();
  for (const name in text) {
    const value = text[name]!;
    const property = TEXT_PROPERTIES.get(name as never);
    if (property !== undefined) properties[property] = checkShort("SEND", name, value);
    else if (!READ_APART.has(name)) {
      table
        .shortText(checkShort("SEND", name, name))
        .uint8(LONG_STRING)
        .longBytes(Buffer.from(value));
    }
  }
  if (table.length > 0) properties.headers = table.written();
  if (replyQueue !== undefined) properties.replyTo = replyQueue;
  return encodeProperties(properties);
}

/** Returns `text`, if it fits one of AMQP's short strings. */
export function checkShort(command: string, header: string, text: string): string {
  if (text.length * 3 <= MAX_NAME_BYTES || Buffer.byteLength(text) <= MAX_NAME_BYTES) return text;
  throw new FrameError("invalid-header", `is longer than ${MAX_NAME_BYTES} bytes`, { command, header });
}

/** The headers of a MESSAGE that come from its route and properties. The first of two with one name counts. */
export function toHeaders(message: Message, add: (name: string, value: string) => void): void {
  const { exchange, routingKey } = message.readRoute();
  const properties = decodeProperties(message.propertyReader());
  add("destination", formatDestination(exchange, routingKey));
  if (properties.deliveryMode === PERSISTENT_MODE) add("persistent", "true");
  if (properties.priority !== undefined) add("priority", String(properties.priority));
  if (properties.timestamp !== undefined) add("timestamp", String(properties.timestamp));
  for (const [name, property] of TEXT_PROPERTIES) {
    const value = properties[property];
    if (value !== undefined) add(name, property === "replyTo" ? formatReplyTo(value) : value);
  }
  if (properties.headers === undefined) return;
  for (const [name, value] of decodeTable(properties.headers)) {
    if (VOUCHED.has(name) || "AFV".includes(value.tag)) continue;
    // A 64-bit integer's fingerprint is all of its digits, which a number would round.
    add(name, value.tag === "l" || value.tag === "L" ? fingerprint(value) : display(value));
  }
}

export function toQueueArguments(headers: HeadersOf<"SEND"> | HeadersOf<"SUBSCRIBE">): FieldTable {
  const table = new Map<string, FieldValue>();
  for (const name of QUEUE_HEADERS) {
    const value = headers[name] as string | number | undefined;
    if (value !== undefined) table.set(name, typeof value === "number" ? field.integer(value) : field.text(value));
  }
  return table;
}
