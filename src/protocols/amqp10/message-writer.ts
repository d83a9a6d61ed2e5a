import { ByteReader, MalformedError } from "../../bytes/byte-reader.ts";
import { ByteWriter } from "../../bytes/byte-writer.ts";
import type { Content } from "../amqp091/content.ts";
import { decodeTable, EMPTY_TABLE, fieldName, type FieldTable, skipEntry } from "../amqp091/field-table.ts";
import { asInteger, asText } from "../amqp091/field-value.ts";
import { decodeProperties, PERSISTENT_MODE, PropertyFlag } from "../amqp091/properties.ts";
import { encodeName, queueAddress } from "./addresses.ts";
import { annotationsOf } from "./annotations.ts";
import { composite } from "./composites.ts";
import { Code } from "./cursor.ts";
import { ANNOTATIONS_LENGTH, BARE_LENGTH, ENCODED_BODY_TYPE, ENVELOPE_HEAD_BYTES, IS_SPLIT } from "./envelope.ts";
import { fromField } from "./field-values.ts";
import { beginSection, Section, Sections } from "./sections.ts";
import { type Entry, map, type Value, writeValue } from "./values.ts";

const EXCHANGE = fieldName("x-exchange");
const ROUTING_KEY = fieldName("x-routing-key");
const DELIVERY_COUNT = fieldName("x-delivery-count");
const STREAM_OFFSET = fieldName("x-stream-offset");
const HEADER_ONLY = PropertyFlag.deliveryMode | PropertyFlag.priority | PropertyFlag.expiration;
const UUID = /^urn:uuid:[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/i;

/**
 * Encodes messages for an AMQP 1.0 peer. One that was published in AMQP 1.0 gets its bare message and footer back byte
 * for byte, and any other is converted.
 */
export class MessageWriter {
  /** The sections before the bare message, and the route and properties that they were made from. */
  readonly #head = new ByteWriter();
  readonly #madeFrom = new ByteWriter();
  #wasRedelivered = false;
  /** Where the head has the size and the count of its annotations, which end it. */
  #annotationsStart = 0;

  /** `offset` is the message's in a stream, or -1. */
  write(writer: ByteWriter, content: Content, isRedelivered: boolean, offset = -1): void {
    const { envelope, envelopeStart, envelopeLength } = content;
    const annotationsLength = envelopeLength > 0 ? envelope.view.getUint32(envelopeStart + ANNOTATIONS_LENGTH) : 0;
    if (annotationsLength > 0 || !this.#repeatsHead(content, isRedelivered))
      this.#makeHead(content, isRedelivered, annotationsLength > 0, offset >= 0);
    const annotationsStart = writer.length + this.#annotationsStart;
    writer.copy(this.#head.block, 0, this.#head.length);
    if (offset >= 0) annotateOffset(writer, annotationsStart, offset);
    if (envelopeLength === 0) return writeConverted(writer, content);

    const bareStart = envelopeStart + ENVELOPE_HEAD_BYTES + annotationsLength;
    let rest = bareStart + envelope.view.getUint32(envelopeStart + BARE_LENGTH);
    const end = envelopeStart + envelopeLength;
    writer.copy(envelope, bareStart, rest - bareStart);
    if (envelope.view.getUint8(envelopeStart + IS_SPLIT) === 0)
      writer.copy(content.body, content.bodyStart, content.bodyLength);
    else rest = writeSplitBody(writer, content, new ByteReader(envelope, rest, end));
    if (rest < end) writer.copy(envelope, rest, end - rest);
  }

  #repeatsHead(
    { route, routeStart, routeLength, properties, propertiesStart, propertiesLength }: Content,
    isRedelivered: boolean,
  ): boolean {
    const { block, length } = this.#madeFrom;
    return (
      isRedelivered === this.#wasRedelivered &&
      length === routeLength + propertiesLength &&
      block.equals(0, route, routeStart, routeLength) &&
      block.equals(routeLength, properties, propertiesStart, propertiesLength)
    );
  }

  #makeHead(content: Content, isRedelivered: boolean, wasAnnotated: boolean, isFromStream: boolean): void {
    const head = this.#head;
    const flags = content.properties.view.getUint16(content.propertiesStart);
    const hasHeaders = (flags & PropertyFlag.headers) !== 0 && hasAnnotationHeaders(content);
    head.length = this.#madeFrom.length = 0;
    writeHeader(head, content, isRedelivered, hasHeaders ? (asInteger(content.readHeader(DELIVERY_COUNT)) ?? 0) : 0);
    this.#annotationsStart = beginSection(head, Section.annotations).length + 1;
    const isTyped = (flags & PropertyFlag.type) !== 0 && content.envelopeLength === 0;
    if (wasAnnotated || hasHeaders || isTyped)
      return void writeValue(
        head,
        annotationsOf(content, hasHeaders ? content.readHeaders() : EMPTY_TABLE, isFromStream),
      );

    const { route, routeStart, routeLength, exchangeBytes } = content;
    const start = head.uint8(Code.map32).reserve(4);
    head.uint32(4).uint8(Code.symbol8).copy(EXCHANGE, 0, EXCHANGE.length);
    head.uint8(Code.string8).copy(route, routeStart, exchangeBytes);
    head.uint8(Code.symbol8).copy(ROUTING_KEY, 0, ROUTING_KEY.length);
    head
      .uint8(Code.string8)
      .copy(route, routeStart + exchangeBytes, routeLength - exchangeBytes)
      .endLength(start);
    this.#madeFrom
      .copy(route, routeStart, routeLength)
      .copy(content.properties, content.propertiesStart, content.propertiesLength);
    this.#wasRedelivered = isRedelivered;
  }
}

/** Adds an entry to the map that ends the writer, and whose size is at `start`. */
function annotateOffset(writer: ByteWriter, start: number, offset: number): void {
  writer.uint8(Code.symbol8).copy(STREAM_OFFSET, 0, STREAM_OFFSET.length);
  const { view } = writer.uint8(Code.long).uint64(offset).endLength(start).block;
  view.setUint32(start + 4, view.getUint32(start + 4) + 2);
}

/** Whether a header's name starts with `x-`, or may be `CC`. */
function hasAnnotationHeaders(content: Content): boolean {
  const [X_DASH, CC] = [0x78_2d, 0x43_43];
  for (const entries = content.headerReader(); entries.remaining > 2; skipEntry(entries)) {
    const start = entries.block.view.getUint16(entries.position + 1);
    if (start === X_DASH || start === CC) return true;
  }
  return false;
}

function writeHeader(writer: ByteWriter, content: Content, isRedelivered: boolean, deliveryCount: number): void {
  const priority = content.readProperty("priority");
  const timeToLive = Number(content.readProperty("expiration") ?? Infinity);
  const start = beginSection(writer, Section.header).uint8(Code.list8).reserve(1);
  writer.uint8(5).uint8(content.readProperty("deliveryMode") === PERSISTENT_MODE ? Code.true : Code.false);
  if (priority === undefined) writer.uint8(Code.null);
  else writer.uint8(Code.ubyte).uint8(priority);
  if (timeToLive < 2 ** 32) writer.uint8(Code.uint).uint32(timeToLive);
  else writer.uint8(Code.null);
  writer.uint8(isRedelivered ? Code.false : Code.true);
  if (deliveryCount > 0) writer.uint8(Code.uint).uint32(deliveryCount);
  else writer.uint8(Code.uint0);
  writer.block.view.setUint8(start, writer.length - start - 1);
}

/** Returns where the envelope goes on after the heads of the data sections. */
function writeSplitBody(writer: ByteWriter, content: Content, heads: ByteReader): number {
  const body = new ByteReader(content.body, content.bodyStart, content.bodyStart + content.bodyLength);
  for (let count = heads.uint32(); count > 0; count--)
    writer.bytes(heads.longBytes()).bytes(body.bytes(heads.uint32()));
  return heads.position;
}

function writeConverted(writer: ByteWriter, content: Content): void {
  const { body, bodyStart, bodyLength } = content;
  if ((content.properties.view.getUint16(content.propertiesStart) & ~HEADER_ONLY) !== 0)
    writeProperties(writer, content);
  if (!hasEncodedBody(content)) beginSection(writer, Section.data).uint8(Code.binary32).uint32(bodyLength);
  writer.copy(body, bodyStart, bodyLength);
}

function writeProperties(writer: ByteWriter, content: Content): void {
  const given = decodeProperties(content.propertyReader());
  const headers = given.headers ? decodeTable(given.headers) : EMPTY_TABLE;
  const { replyTo, userId, timestamp } = given;
  const request = headers.has("x-mqtt-publish-qos") ? requestFromMqtt(content, headers) : undefined;
  const properties = composite("properties", {
    messageId: idOf(given.messageId),
    userId: userId === undefined ? undefined : Buffer.from(userId),
    replyTo: replyTo === undefined || /^\/(queues|exchanges)\//.test(replyTo) ? replyTo : queueAddress(replyTo),
    correlationId: idOf(given.correlationId),
    contentType: given.contentType,
    contentEncoding: given.contentEncoding,
    creationTime: timestamp === undefined ? undefined : { type: "timestamp", value: BigInt(timestamp) * 1000n },
    groupId: given.appId,
    ...request,
  });
  writeValue(writer, properties);
  const simple: Entry[] = [];
  for (const [name, value] of headers)
    if (!name.startsWith("x-") && value.tag !== "A" && value.tag !== "F") simple.push([name, fromField(value)]);
  if (simple.length > 0) writeValue(beginSection(writer, Section.applicationProperties), map(simple));
}

/** As RabbitMQ converts MQTT's Response Topic and Correlation Data. */
function requestFromMqtt(content: Content, headers: FieldTable): { replyTo?: string; correlationId?: Value } {
  const key = asText(headers.get("x-reply-to-topic"));
  const exchange = asText(headers.get("x-first-death-exchange")) ?? content.readRoute().exchange;
  const id = idOf(content.readProperty("correlationId")) ?? headers.get("x-correlation-id")?.data;
  const bytes = typeof id === "string" ? Buffer.from(id) : id;
  return {
    ...(key !== undefined && { replyTo: `/exchanges/${encodeName(exchange)}/${encodeName(key)}` }),
    ...(bytes !== undefined && { correlationId: Buffer.isBuffer(bytes) ? { type: "binary", value: bytes } : bytes }),
  };
}

function idOf(text: string | undefined): Value | undefined {
  if (text === undefined || !UUID.test(text)) return text;
  return { type: "uuid", value: Buffer.from(text.slice("urn:uuid:".length).replaceAll("-", ""), "hex") };
}

/** Any publisher can claim the type, so the body counts as encoded only if it is body sections and nothing else. */
function hasEncodedBody(content: Content): boolean {
  if (content.readProperty("type") !== ENCODED_BODY_TYPE) return false;
  const { body, bodyStart, bodyLength } = content;
  try {
    const sections = new Sections().scan(body, bodyStart, bodyStart + bodyLength);
    return sections.bodyCount > 0 && sections.bodyEnd - sections.bodyStart === bodyLength;
  } catch (error) {
    if (error instanceof MalformedError) return false;
    throw error;
  }
}
