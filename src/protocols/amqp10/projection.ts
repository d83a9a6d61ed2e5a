import { isUtf8 } from "node:buffer";
import { Block } from "../../bytes/block.ts";
import { getUint64, MalformedError } from "../../bytes/byte-reader.ts";
import { ByteWriter } from "../../bytes/byte-writer.ts";
import type { Content } from "../amqp091/content.ts";
import { Tag, writeValue as writeField } from "../amqp091/field-table.ts";
import { PERSISTENT_MODE, PropertyFlag } from "../amqp091/properties.ts";
import { queueIn } from "./addresses.ts";
import { Code, Cursor } from "./cursor.ts";
import { ENCODED_BODY_TYPE } from "./envelope.ts";
import { ProtocolError } from "./errors.ts";
import { isCompound, SAME_BYTES, toField, uuidText } from "./field-values.ts";
import { Section, Sections } from "./sections.ts";
import { entriesOf, textOf, type Value, valueAt } from "./values.ts";

/** All sections but the body. Their projection must fit one frame of AMQP 0-9-1. */
const MAX_METADATA_BYTES = 120 * 1024;

const KEPT_BYTES = 1024;

/** The fields of the properties section, by their place. */
// oxfmt-ignore
const Field = {
  messageId: 0, userId: 1, to: 2, subject: 3, replyTo: 4, correlationId: 5, contentType: 6, contentEncoding: 7,
  creationTime: 9, groupId: 10, count: 13,
} as const;
/** Annotations that the broker sets on each delivery, and which so mean nothing in a message that is sent on. */
const OWN_ANNOTATIONS = new Set(["x-exchange", "x-routing-key", "x-opt-deaths", "x-basic-type"]);
const NO_ANNOTATIONS = new Map<string, Value>();
const TAGS = new Uint8Array(256);
for (const [code, tag] of SAME_BYTES) TAGS[code] = tag.charCodeAt(0);

/**
 * Turns an encoded AMQP 1.0 message into what the broker holds: its properties and body as AMQP 0-9-1 sees them, which
 * is all that routing and queues read, and the envelope that gives the original back. The results lie in buffers that
 * the next message reuses.
 */
export class Projector {
  readonly sections = new Sections();
  /** The last message's route, if it has passed a broker that annotates it, as RabbitMQ does. */
  route: { readonly exchange: string; readonly routingKey: string } | undefined = undefined;
  readonly #properties = new ByteWriter();
  readonly #envelope = new ByteWriter();
  /** The last message's bytes before its body. If the next begins with the same bytes, it is not decoded again. */
  readonly #prefix = new ByteWriter();
  #lastLength = -1;
  readonly #items = new Cursor();
  readonly #field = new Cursor();
  /** The offset of each field of the properties section, or -1 for null. */
  readonly #fields = new Float64Array(Field.count);
  #flags = 0;
  #decodedBytes = 0;
  #to: string | undefined = undefined;
  #subject: string | undefined = undefined;
  #hasReadAddress = false;

  /** Sets all of `content` but its route. Throws `MalformedError`, or `ProtocolError` for a message past a limit. */
  project(content: Content, block: Block, start: number, end: number, readsAddress = false): void {
    const prefix = this.#prefix;
    const isAlike =
      end - start === this.#lastLength &&
      readsAddress === this.#hasReadAddress &&
      prefix.block.equals(0, block, start, prefix.length);
    if (isAlike) {
      content.body = block;
      content.bodyStart = start + prefix.length;
      content.bodyLength = end - content.bodyStart;
    } else {
      this.#projectAnew(content, block, start, end, readsAddress);
    }
    content.properties = this.#properties.block;
    content.propertiesStart = content.envelopeStart = 0;
    content.propertiesLength = this.#properties.length;
    content.envelope = this.#envelope.block;
    content.envelopeLength = this.#envelope.length;
  }

  /** The properties `to` and `subject`, after a `project` that `readsAddress`. */
  get address(): { to: string | undefined; subject: string | undefined } {
    return { to: this.#to, subject: this.#subject };
  }

  /** For the budget of whoever sent the messages. */
  takeDecodedBytes(): number {
    const bytes = this.#decodedBytes;
    this.#decodedBytes = 0;
    return bytes;
  }

  /** Lets go of the last message's bytes, and of buffers that a large message has grown. */
  release(): void {
    this.sections.scan(Block.EMPTY, 0, 0);
    this.#items.block = this.#field.block = Block.EMPTY;
    if (this.#envelope.block.length <= KEPT_BYTES) return;
    for (const writer of [this.#envelope, this.#properties, this.#prefix]) writer.release();
    this.#lastLength = -1;
  }

  #projectAnew(content: Content, block: Block, start: number, end: number, readsAddress: boolean): void {
    this.#lastLength = -1;
    const sections = this.sections.scan(block, start, end);
    const metadataBytes = sections.bodyStart - start + (end - sections.bodyEnd);
    this.#decodedBytes += metadataBytes + sections.bodyCount * 8;
    checkMetadataSize(metadataBytes);
    if (sections.has(Section.footer)) valueAt(sections.at(Section.footer));
    this.#findFields(block);
    this.#hasReadAddress = readsAddress;
    this.#to = readsAddress ? this.#textAt(Field.to) : undefined;
    this.#subject = readsAddress ? this.#textAt(Field.subject) : undefined;
    this.#writeProperties();
    checkMetadataSize(this.#properties.length);
    this.#writeEnvelope(content, block, end);
    if (sections.bodyCount !== 1 || sections.bodyKind !== Section.data || sections.bodyEnd !== end) return;
    this.#prefix.length = 0;
    this.#prefix.copy(block, start, sections.dataStart - start);
    this.#lastLength = end - start;
  }

  #writeEnvelope(content: Content, block: Block, end: number): void {
    const { sections } = this;
    const { bareStart, bodyEnd } = sections;
    const isData = sections.bodyKind === Section.data;
    const isSplit = isData && sections.bodyCount > 1;
    const bodyStart = isData && !isSplit ? sections.dataStart : sections.bodyStart;
    const annotations = sections.has(Section.annotations) ? sections.at(Section.annotations) : undefined;
    const annotationsLength = annotations ? annotations.position - annotations.head : 0;
    const envelope = this.#envelope;
    envelope.length = 0;
    envelope
      .uint32(annotationsLength)
      .uint32(bodyStart - bareStart)
      .uint8(isSplit ? 1 : 0);
    if (annotations) envelope.copy(block, annotations.head, annotationsLength);
    envelope.copy(block, bareStart, bodyStart - bareStart);
    content.body = block;
    content.bodyStart = bodyStart;
    content.bodyLength = bodyEnd - bodyStart;
    if (isSplit) this.#joinData(content);
    envelope.copy(block, bodyEnd, end - bodyEnd);
  }

  /** Makes one body of several data sections, and notes in the envelope each one's head and length. */
  #joinData(content: Content): void {
    const { body, bodyStart, bodyLength } = content;
    const joined = Block.allocate(bodyLength);
    let length = 0;
    this.#envelope.uint32(this.sections.bodyCount);
    for (const cursor = this.#items.over(body, bodyStart, bodyStart + bodyLength); cursor.position < cursor.end;) {
      const head = cursor.position;
      cursor.descriptor();
      cursor.next();
      this.#envelope
        .uint32(cursor.start - head)
        .copy(body, head, cursor.start - head)
        .uint32(cursor.length);
      body.copyTo(joined, length, cursor.start, cursor.length);
      length += cursor.length;
    }
    content.body = joined;
    content.bodyStart = 0;
    content.bodyLength = length;
  }

  #findFields(block: Block): void {
    const fields = this.#fields;
    const items = this.#items;
    items.left = 0;
    if (this.sections.has(Section.properties)) items.enter(this.sections.at(Section.properties));
    for (let index = 0; index < Field.count; index++) {
      const code = items.item();
      if (code >= Code.list8 || code === Code.described) throw new MalformedError("a property is not a simple value");
      fields[index] = code === Code.null ? -1 : items.head;
    }
    this.#field.over(block, 0, items.end);
  }

  #fieldAt(index: number): Cursor | undefined {
    const offset = this.#fields[index]!;
    if (offset < 0) return undefined;
    this.#field.position = offset;
    this.#field.next();
    return this.#field;
  }

  #textAt(index: number): string | undefined {
    const field = this.#fieldAt(index);
    return field?.isText ? field.text() : undefined;
  }

  #writeProperties(): void {
    const { sections } = this;
    const writer = this.#properties;
    const annotations = sections.has(Section.annotations) ? this.#readAnnotations() : NO_ANNOTATIONS;
    this.route = annotations.has("x-routing-key") ? routeIn(annotations) : undefined;
    writer.length = 0;
    writer.reserve(2);
    this.#flags = 0;
    this.#copyField(PropertyFlag.contentType, Field.contentType);
    this.#copyField(PropertyFlag.contentEncoding, Field.contentEncoding);
    this.#writeHeaders(annotations);

    const header = this.#items;
    header.left = 0;
    if (sections.has(Section.header)) header.enter(sections.at(Section.header));
    if (header.item() !== Code.null) this.#begin(PropertyFlag.deliveryMode).uint8(header.flag() ? PERSISTENT_MODE : 1);
    if (header.item() !== Code.null) this.#begin(PropertyFlag.priority).uint8(Math.min(header.unsigned(0), 255));
    header.item();
    const timeToLive = header.unsigned(-1);

    this.#writeId(PropertyFlag.correlationId, Field.correlationId);
    const replyTo = this.#textAt(Field.replyTo);
    if (replyTo !== undefined) this.#writeText(PropertyFlag.replyTo, queueIn(replyTo) ?? replyTo);
    if (timeToLive >= 0) this.#writeText(PropertyFlag.expiration, String(timeToLive));
    this.#writeId(PropertyFlag.messageId, Field.messageId);
    const time = this.#fieldAt(Field.creationTime);
    if (time?.code === Code.timestamp && time.block.view.getInt8(time.start) >= 0)
      this.#begin(PropertyFlag.timestamp).uint64(Math.floor(getUint64(time.block.view, time.start) / 1000));
    const type = sections.bodyKind > Section.data ? ENCODED_BODY_TYPE : textOf(annotations.get("x-basic-type"));
    if (type !== undefined) this.#writeText(PropertyFlag.type, type);
    // The broker checks the user id in the projection, so one that cannot be projected must be refused.
    const user = this.#fieldAt(Field.userId);
    if (user && user.length > 0 && !this.#copyField(PropertyFlag.userId, Field.userId))
      throw new ProtocolError("invalid-field", "user-id is not binary of at most 255 bytes");
    this.#copyField(PropertyFlag.appId, Field.groupId);
    writer.block.view.setUint16(0, this.#flags);
  }

  #readAnnotations(): Map<string, Value> {
    const cursor = this.sections.at(Section.annotations);
    this.#items.enter(cursor, Code.map8);
    return entriesOf(valueAt(cursor));
  }

  #writeHeaders(annotations: ReadonlyMap<string, Value>): void {
    const writer = this.#properties;
    const start = writer.reserve(4);
    for (const [name, value] of annotations) {
      if (name.startsWith("x-") && !OWN_ANNOTATIONS.has(name)) this.#writeHeader(name === "x-cc" ? "CC" : name, value);
    }
    if (this.sections.has(Section.applicationProperties)) this.#writeApplicationProperties();
    this.#writeLongId("x-message-id", Field.messageId);
    this.#writeLongId("x-correlation-id", Field.correlationId);
    if (writer.length === start + 4) writer.length = start;
    else this.#begin(PropertyFlag.headers).endLength(start);
  }

  #writeHeader(name: string, value: Value): void {
    const converted = Buffer.byteLength(name) < 256 && toField(value);
    if (converted) writeField(this.#properties.shortText(name), converted);
  }

  #writeApplicationProperties(): void {
    const writer = this.#properties;
    const items = this.#items.enter(this.sections.at(Section.applicationProperties), Code.map8);
    const { block } = items;
    while (items.left > 0) {
      const entry = writer.length;
      items.item();
      if (!items.isText) throw new MalformedError("the name of an application property is not a string");
      const isNamed = items.length < 256 && !isRoutingHeader(items);
      if (isNamed) writer.uint8(items.length).copy(block, items.start, items.length);
      items.item();
      if (!this.#writeSimpleValue(items) || !isNamed) writer.length = entry;
    }
  }

  #writeSimpleValue(item: Cursor): boolean {
    const writer = this.#properties;
    const tag = TAGS[item.code]!;
    if (tag !== 0) writer.uint8(tag).copy(item.block, item.start, item.length);
    else if (item.isText) writer.uint8(Tag.text).uint32(item.length).copy(item.block, item.start, item.length);
    else {
      const value = valueAt(item);
      const converted = isCompound(value) ? undefined : toField(value);
      if (!converted) return false;
      writeField(writer, converted);
    }
    return true;
  }

  #writeId(flag: number, index: number): void {
    const id = this.#fieldAt(index);
    if (!id || isLongId(id)) return;
    if (id.isText || id.isBinary) this.#copyField(flag, index);
    else if (id.code === Code.uuid) this.#writeText(flag, uuidText(id.bytes()));
    else if (id.code === Code.ulong) this.#writeText(flag, String(id.block.view.getBigUint64(id.start)));
    else if (id.code === Code.smallUlong || id.code === Code.ulong0) this.#writeText(flag, String(id.unsigned(0)));
  }

  #writeLongId(name: string, index: number): void {
    const id = this.#fieldAt(index);
    if (id && isLongId(id)) this.#writeHeader(name, valueAt(id));
  }

  /** Says whether the field was there, and fitted. */
  #copyField(flag: number, index: number): boolean {
    const field = this.#fieldAt(index);
    if (!field || field.length > 255 || !(field.isText || field.isBinary)) return false;
    this.#begin(flag).uint8(field.length).copy(field.block, field.start, field.length);
    return true;
  }

  #writeText(flag: number, text: string): void {
    if (text.length < 64 || Buffer.byteLength(text) < 256) this.#begin(flag).shortText(text);
  }

  #begin(flag: number): ByteWriter {
    this.#flags |= flag;
    return this.#properties;
  }
}

function routeIn(annotations: ReadonlyMap<string, Value>): Projector["route"] {
  const nameIn = (key: string): string => {
    const name = textOf(annotations.get(key)) ?? "";
    return Buffer.byteLength(name) < 256 ? name : "";
  };
  return { exchange: nameIn("x-exchange"), routingKey: nameIn("x-routing-key") };
}

/** An id that no short string can hold. */
function isLongId(id: Cursor): boolean {
  return id.length > 255 || (id.isBinary && !isUtf8(id.bytes()));
}

/** An application property named `CC` or `BCC` is the application's own, and routes nothing. */
function isRoutingHeader(name: Cursor): boolean {
  const CC = 0x43_43;
  const { length } = name;
  return (
    (length === 2 || length === 3) && name.block.view.getUint16(name.position - 2) === CC && /^B?CC$/.test(name.text())
  );
}

function checkMetadataSize(size: number): void {
  if (size <= MAX_METADATA_BYTES) return;
  const problem = `a message's properties and annotations take ${size} bytes, and the limit is ${MAX_METADATA_BYTES}`;
  throw new ProtocolError("link:message-size-exceeded", problem);
}
