// What a frame's headers are in AMQP: properties, headers and queue arguments.
import type { ByteWriter } from "../../bytes/byte-writer.ts";
import { QUEUE_ARGUMENTS } from "../../catalog/queue-arguments.ts";
import { type FieldTable, type FieldValue, Tag } from "../../protocols/amqp091/field-table.ts";
import { fromJson } from "../../protocols/amqp091/field-value.ts";
import { PERSISTENT_MODE, PropertyFlag, type PropertyName } from "../../protocols/amqp091/properties.ts";
import { FrameError } from "../../protocols/stomp/errors.ts";
import { createHeaders, type TextHeaders } from "../../protocols/stomp/frame.ts";
import type { ReceivedHeaders } from "../../protocols/stomp/inference.ts";
import { rabbitmq } from "../../protocols/stomp/rabbitmq.ts";
import { MAX_NAME_BYTES } from "./destination.ts";

export type HeadersOf<Command extends string> = ReceivedHeaders<typeof rabbitmq, Command>;

type Kind = "text" | "table" | "mode" | "octet" | "timestamp";

const property = (name: PropertyName, header: string, kind: Kind = "text") => ({
  flag: PropertyFlag[name],
  header,
  kind,
});

/** AMQP's properties in wire order, each with the header that stands for it. The last, `cluster-id`, has none. */
export const PROPERTIES = [
  property("contentType", "content-type"),
  property("contentEncoding", "content-encoding"),
  property("headers", "", "table"),
  property("deliveryMode", "persistent", "mode"),
  property("priority", "priority", "octet"),
  property("correlationId", "correlation-id"),
  property("replyTo", "reply-to"),
  property("expiration", "expiration"),
  property("messageId", "amqp-message-id"),
  property("timestamp", "timestamp", "timestamp"),
  property("type", "type"),
  property("userId", "user-id"),
  property("appId", "app-id"),
];

const NOT_IN_TABLE = new Set(["destination", ...PROPERTIES.map(({ header }) => header)]);
const QUEUE_HEADERS = Object.keys(rabbitmq.commands.SUBSCRIBE.optional).filter((name) => QUEUE_ARGUMENTS.has(name));

/**
 * Fills `writer` with a SEND's encoded properties. `text` is the same headers as they travelled, and `replyTo` replaces
 * that header. Written by hand, because the general encoder is too slow to run for every message.
 */
export function writeProperties(
  writer: ByteWriter,
  headers: HeadersOf<"SEND">,
  text: TextHeaders,
  replyTo: string | undefined,
): void {
  let flags = 0;
  writer.length = 0;
  writer.uint16(0);
  for (const { flag, header, kind } of PROPERTIES) {
    const start = writer.length;
    if (kind === "text") {
      const value = flag === PropertyFlag.replyTo ? replyTo : text[header];
      if (value !== undefined) writer.shortText(checkShort("SEND", header, value));
    } else if (kind === "table") writeTable(writer, text);
    else if (kind === "mode" && headers.persistent) writer.uint8(PERSISTENT_MODE);
    else if (kind === "octet" && headers.priority !== undefined) writer.uint8(headers.priority);
    else if (kind === "timestamp" && headers.timestamp !== undefined) writer.uint64(headers.timestamp);
    if (writer.length > start) flags |= flag;
  }
  writer.block.view.setUint16(0, flags);
}

/** Writes nothing if the table would be empty. */
function writeTable(writer: ByteWriter, text: TextHeaders): void {
  const start = writer.reserve(4);
  for (const name in text) {
    if (NOT_IN_TABLE.has(name)) continue;
    writer.shortText(checkShort("SEND", name, name));
    writer.uint8(Tag.text).longText(text[name]!);
  }
  if (writer.length === start + 4) writer.length = start;
  else writer.endLength(start);
}

/** Returns `text`, if it fits one of AMQP's short strings. */
export function checkShort(command: string, header: string, text: string): string {
  if (text.length * 3 <= MAX_NAME_BYTES || Buffer.byteLength(text) <= MAX_NAME_BYTES) return text;
  throw new FrameError("invalid-header", `is longer than ${MAX_NAME_BYTES} bytes`, { command, header });
}

export function toQueueArguments(headers: HeadersOf<"SEND"> | HeadersOf<"SUBSCRIBE">): FieldTable {
  const table = new Map<string, FieldValue>();
  for (const name of QUEUE_HEADERS) {
    const value = headers[name] as string | number | boolean | undefined;
    if (value !== undefined) table.set(name, fromJson(value));
  }
  return table;
}

/**
 * STOMP 1.0's own examples put a space after the colon, so its clients do. This trims the headers that the protocol
 * defines. An application's headers stay as they are.
 */
export function withoutPadding(command: string, text: TextHeaders): TextHeaders {
  let trimmed: Record<string, string> | undefined;
  for (const name in text) {
    const value = text[name]!;
    if (!value.startsWith(" ") || !isProtocolHeader(command, name)) continue;
    (trimmed ??= Object.assign(createHeaders<string>(), text))[name] = value.trim();
  }
  return trimmed ?? text;
}

function isProtocolHeader(command: string, name: string): boolean {
  const { required = {}, optional = {} } =
    (rabbitmq.commands as Record<string, { required?: object; optional?: object }>)[command] ?? {};
  return name === "receipt" || Object.hasOwn(required, name) || Object.hasOwn(optional, name);
}
