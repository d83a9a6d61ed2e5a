import type { Block } from "../../bytes/block.ts";
import { ByteReader, MalformedError } from "../../bytes/byte-reader.ts";
import { ByteWriter } from "../../bytes/byte-writer.ts";
import { skipValue } from "./field-table.ts";

/** A message's properties in wire order. Each has one bit in the leading flags, from the highest down. */
const PROPERTY_TYPES = {
  contentType: "shortstr",
  contentEncoding: "shortstr",
  headers: "table",
  deliveryMode: "octet",
  priority: "octet",
  correlationId: "shortstr",
  replyTo: "shortstr",
  expiration: "shortstr",
  messageId: "shortstr",
  timestamp: "timestamp",
  type: "shortstr",
  userId: "shortstr",
  appId: "shortstr",
  clusterId: "shortstr",
} as const;

export type PropertyName = keyof typeof PROPERTY_TYPES;

/** `headers` is the encoded entries of a field table. */
export type Properties = {
  [Name in PropertyName]?:
    | { shortstr: string; table: Buffer; octet: number; timestamp: number }[(typeof PROPERTY_TYPES)[Name]]
    | undefined;
};

const NAMES = Object.keys(PROPERTY_TYPES) as PropertyName[];
const FIRST_FLAG = 0x8000;
const UNKNOWN_FLAGS = 0b11;

export const PropertyFlag = Object.fromEntries(NAMES.map((name, index) => [name, FIRST_FLAG >> index])) as Readonly<
  Record<PropertyName, number>
>;
const { headers: HEADERS, deliveryMode: DELIVERY_MODE, priority: PRIORITY, timestamp: TIMESTAMP } = PropertyFlag;

/** The properties by their names in the specification and the HTTP API, such as `message_id`. */
export const PROPERTIES_BY_FIELD: ReadonlyMap<string, PropertyName> = new Map(
  NAMES.map((name) => [name.replace(/[A-Z]/, (capital) => `_${capital.toLowerCase()}`), name]),
);

export const PERSISTENT_MODE = 2;

/**
 * What the broker needs to know of every message, found in the one pass that validates its properties. It is reused,
 * and describes the message that was last scanned.
 */
export class PropertySummary {
  flags = 0;
  isPersistent = false;
  priority = 0;
  /** Whether there is a `CC` or `BCC` header. */
  hasExtraKeys = false;

  /** Throws `MalformedError` unless the range holds exactly one valid set of properties. */
  scan(block: Block, start: number, end: number): void {
    const reader = new ByteReader(block, start, end);
    const flags = reader.uint16();
    if ((flags & UNKNOWN_FLAGS) !== 0) throw new MalformedError("unknown property flags are set");
    this.flags = flags;
    this.isPersistent = false;
    this.priority = 0;
    this.hasExtraKeys = false;
    for (let left = flags; left !== 0;) {
      const flag = highestOf(left);
      left ^= flag;
      if (flag === DELIVERY_MODE) this.isPersistent = reader.uint8() === PERSISTENT_MODE;
      else if (flag === PRIORITY) this.priority = reader.uint8();
      else if (flag === HEADERS) this.#scanHeaders(block, reader.skip(reader.uint32()), reader.position);
      else reader.skip(flag === TIMESTAMP ? 8 : reader.uint8());
    }
    if (reader.remaining > 0) throw new MalformedError(`${reader.remaining} bytes follow the last property`);
  }

  #scanHeaders(block: Block, start: number, end: number): void {
    // Each name with its length byte in front, as a number, so that no header name has to be decoded.
    const CC = 0x02_43_43;
    const BCC = 0x03_42_43_43;
    for (const reader = new ByteReader(block, start, end); reader.remaining > 0;) {
      const entry = reader.position;
      reader.skip(reader.uint8());
      const tag = reader.uint8();
      if (reader.position - entry >= 4) {
        const lengthAndName = block.view.getUint32(entry);
        if (lengthAndName === BCC || lengthAndName >>> 8 === CC) this.hasExtraKeys = true;
      }
      skipValue(reader, tag);
    }
  }
}

function highestOf(flags: number): number {
  return 1 << (31 - Math.clz32(flags));
}

function nameOf(flag: number): PropertyName {
  return NAMES[Math.clz32(flag) - 16]!;
}

function skipProperty(reader: ByteReader, flag: number): void {
  if (flag === DELIVERY_MODE || flag === PRIORITY) reader.skip(1);
  else if (flag === HEADERS) reader.skip(reader.uint32());
  else reader.skip(flag === TIMESTAMP ? 8 : reader.uint8());
}

/** Moves the reader to the value of the property with this flag, if there is one. */
export function seekProperty(reader: ByteReader, wanted: number): boolean {
  let left = reader.uint16();
  if ((left & wanted) === 0) return false;
  for (let flag = highestOf(left); flag !== wanted; flag = highestOf((left ^= flag))) skipProperty(reader, flag);
  return true;
}

/** Decodes one property, and only that one. `headers` comes as a view of the reader's block. */
export function readProperty<Name extends PropertyName>(reader: ByteReader, wanted: Name): Properties[Name] {
  return seekProperty(reader, PropertyFlag[wanted]) ? (readValue(reader, wanted) as Properties[Name]) : undefined;
}

function readValue(reader: ByteReader, name: PropertyName): Properties[PropertyName] {
  const type = PROPERTY_TYPES[name];
  if (type === "shortstr") return reader.shortText();
  if (type === "table") return reader.longBytes();
  return type === "octet" ? reader.uint8() : reader.uint64();
}

export function decodeProperties(reader: ByteReader): Properties {
  const properties: Record<string, unknown> = {};
  for (let left = reader.uint16() & ~UNKNOWN_FLAGS; left !== 0; left ^= highestOf(left)) {
    const name = nameOf(highestOf(left));
    properties[name] = readValue(reader, name);
  }
  return properties;
}

export function encodeProperties(properties: Properties): Buffer {
  return editProperties(ByteReader.of(Buffer.alloc(2)), properties, new ByteWriter()).written();
}

/** Appends the properties with those in `changes` set or (for `undefined`) removed, and the others byte for byte. */
export function editProperties(reader: ByteReader, changes: Properties, writer: ByteWriter): ByteWriter {
  const oldFlags = reader.uint16();
  let changedFlags = 0;
  for (const name in changes) changedFlags |= PropertyFlag[name as PropertyName] ?? 0;
  const flagsStart = writer.reserve(2);
  let flags = 0;
  for (let left = oldFlags | changedFlags; left !== 0;) {
    const flag = highestOf(left);
    left ^= flag;
    const start = reader.position;
    if ((oldFlags & flag) !== 0) skipProperty(reader, flag);
    const lengthBefore = writer.length;
    if ((changedFlags & flag) !== 0) writeValue(writer, flag, changes[nameOf(flag)]);
    else writer.copy(reader.block, start, reader.position - start);
    if (writer.length > lengthBefore) flags |= flag;
  }
  writer.block.view.setUint16(flagsStart, flags);
  return writer;
}

function writeValue(writer: ByteWriter, flag: number, value: Properties[PropertyName]): void {
  if (value === undefined) return;
  if (typeof value === "string") writer.shortText(value);
  else if (typeof value !== "number") writer.longBytes(value);
  else if (flag === TIMESTAMP) writer.uint64(value);
  else writer.uint8(value);
}
