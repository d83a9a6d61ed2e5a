import { Block } from "../../bytes/block.ts";
import { ByteReader } from "../../bytes/byte-reader.ts";
import { ByteWriter } from "../../bytes/byte-writer.ts";
import { skipValue, Tag } from "../../protocols/amqp091/field-table.ts";
import { display } from "../../protocols/amqp091/field-value.ts";
import { PERSISTENT_MODE, PropertyFlag } from "../../protocols/amqp091/properties.ts";
import { canWriteHeader, escape } from "../../protocols/stomp/escaping.ts";
import { BACKSLASH, COLON, LF, type Version } from "../../protocols/stomp/frame.ts";
import type { Message } from "../../queue/message.ts";
import { formatDestination, formatReplyTo } from "./destination.ts";
import { PROPERTIES } from "./headers.ts";

const blockOf = (text: string): Block => new Block(Buffer.from(text));

/** Subscribers trust these to come from the broker, so a publisher's headers of the same names are left out. */
// oxfmt-ignore
const BROKER_HEADERS = [
  "subscription", "destination", "message-id", "ack", "redelivered", "content-length", "user-id",
].map(blockOf);
const NAMED_PROPERTIES = PROPERTIES.map(({ flag, header, kind }) => ({ flag, header, kind, name: blockOf(header) }));
const FIRST_DELIVERY = blockOf("redelivered:false\ncontent-length:");
const REDELIVERY = blockOf("redelivered:true\ncontent-length:");

/**
 * A MESSAGE frame up to the value of its `content-length`. It is kept for as long as route and properties repeat, and
 * otherwise made by copying bytes. Only text that needs an escape or a check becomes a string on the way.
 */
export class MessageHead {
  readonly writer = new ByteWriter();
  readonly #version: Version;
  readonly #topicExchange: string;
  readonly #routeStart: number;
  #propertiesStart = 0;
  /** What the head was made from. */
  readonly #route = new ByteWriter();
  readonly #properties = new ByteWriter();
  #wasRedelivered = false;

  constructor(version: Version, subscriptionId: string | undefined, topicExchange: string) {
    this.#topicExchange = topicExchange;
    this.#version = version;
    this.writer.text("MESSAGE\n");
    if (subscriptionId !== undefined) this.#add("subscription", subscriptionId);
    this.#routeStart = this.writer.length;
  }

  update(message: Message): void {
    const isSameRoute = holds(this.#route, message.route, message.routeStart, message.routeLength);
    if (!isSameRoute) this.#writeRoute(message);
    const { properties, propertiesStart, propertiesLength, isRedelivered } = message;
    const isSame = isSameRoute && isRedelivered === this.#wasRedelivered;
    if (isSame && holds(this.#properties, properties, propertiesStart, propertiesLength)) return;

    this.#wasRedelivered = isRedelivered;
    this.#properties.length = 0;
    this.#properties.copy(properties, propertiesStart, propertiesLength);
    this.writer.length = this.#propertiesStart;
    this.#writeProperties(message.propertyReader());
    const last = isRedelivered ? REDELIVERY : FIRST_DELIVERY;
    this.writer.copy(last, 0, last.length);
  }

  #writeRoute(message: Message): void {
    this.#route.length = 0;
    this.#route.copy(message.route, message.routeStart, message.routeLength);
    const { exchange, routingKey } = message.readRoute();
    const destination = formatDestination(exchange, routingKey, this.#topicExchange);
    this.writer.length = this.#routeStart;
    if (!this.#add("destination", destination)) {
      this.#add("destination", destination.replaceAll(/[\0\n\r]/g, encodeURIComponent));
    }
    this.#propertiesStart = this.writer.length;
  }

  /** Properties come before headers, because the first of two with one name counts. */
  #writeProperties(reader: ByteReader): void {
    const { block } = reader;
    const flags = reader.uint16();
    let table: ByteReader | undefined;
    for (const { flag, header, kind, name } of NAMED_PROPERTIES) {
      if ((flags & flag) === 0) continue;
      if (flag === PropertyFlag.replyTo) this.#add(header, formatReplyTo(reader.shortText()));
      else if (kind === "text") this.#copy(name, 0, name.length, block, reader.skip(reader.uint8()), reader.position);
      else if (kind === "table") table = new ByteReader(block, reader.skip(reader.uint32()), reader.position);
      else if (kind !== "mode") this.#addPlain(name, String(kind === "octet" ? reader.uint8() : reader.uint64()));
      else if (reader.uint8() === PERSISTENT_MODE) this.#addPlain(name, "true");
    }
    if (table !== undefined) while (table.remaining > 0) this.#writeHeader(table);
  }

  #writeHeader(table: ByteReader): void {
    const { block } = table;
    const nameStart = table.skip(table.uint8());
    const nameEnd = table.position;
    const type = table.uint8();
    const start = skipValue(table, type);
    for (const name of BROKER_HEADERS) {
      if (name.length === nameEnd - nameStart && name.equals(0, block, nameStart, name.length)) return;
    }
    if (type === Tag.text) return this.#copy(block, nameStart, nameEnd, block, start, table.position);
    const value = { tag: String.fromCharCode(type), data: block.bytes.subarray(start, table.position) };
    if ("AFV".includes(value.tag)) return;
    this.#add(block.bytes.toString("utf8", nameStart, nameEnd), display(value));
  }

  #copy(name: Block, nameStart: number, nameEnd: number, value: Block, start: number, end: number): void {
    if (nameEnd > nameStart && isPlain(name, nameStart, nameEnd) && isPlain(value, start, end)) {
      this.writer.copy(name, nameStart, nameEnd - nameStart).uint8(COLON);
      this.writer.copy(value, start, end - start).uint8(LF);
    } else {
      this.#add(name.bytes.toString("utf8", nameStart, nameEnd), value.bytes.toString("utf8", start, end));
    }
  }

  #addPlain(name: Block, value: string): void {
    this.writer.copy(name, 0, name.length).uint8(COLON).text(value).uint8(LF);
  }

  /** Returns false for a header that the version cannot express. It is left out, so that the message still arrives. */
  #add(name: string, value: string): boolean {
    const version = this.#version;
    if (!canWriteHeader(version, name, value)) return false;
    this.writer.text(`${escape(name, version)}:${escape(value, version)}\n`);
    return true;
  }
}

function holds(kept: ByteWriter, block: Block, start: number, length: number): boolean {
  return kept.length === length && kept.block.equals(0, block, start, length);
}

/** Printable ASCII that no version escapes. */
function isPlain({ view }: Block, start: number, end: number): boolean {
  for (let at = start; at < end; at++) {
    const byte = view.getUint8(at);
    if (byte < 32 || byte > 126 || byte === COLON || byte === BACKSLASH) return false;
  }
  return true;
}
