import type { Block } from "../bytes/block.ts";
import { ByteReader, MalformedError } from "../bytes/byte-reader.ts";
import { ByteWriter } from "../bytes/byte-writer.ts";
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

export const PropertyFlag = Object.fromEntries(NAMES.map((name, index) => [name, FIRST_FLAG >> index])) as Readonly<
  Record<PropertyName, number>
>;
const { headers: HEADERS, deliveryMode: DELIVERY_MODE, priority: PRIORITY, timestamp: TIMESTAMP } = PropertyFlag;

export const PERSISTENT_MODE = 2;

/** What the broker needs to know of every message, found in the one pass that validates its properties. */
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
    if ((flags & 0b11) !== 0) throw new MalformedError("unknown property flags are set");
    this.flags = flags;
    this.isPersistent = false;
    this.priority = 0;
    this.hasExtraKeys = false;
    for (let left = flags; left !== 0;) {
      const flag = 1 << (31 - Math.clz32(left));
      left ^= flag;
      if (flag === DELIVERY_MODE) this.isPersistent = reader.uint8() === PERSISTENT_MODE;
      else if (flag === PRIORITY) this.priority = reader.uint8();
      else if (flag === HEADERS) this.#scanHeaders(block, reader.skip(reader.uint32()), reader.position);
      else reader.skip(flag === TIMESTAMP ? 8 : reader.uint8());
    }
    if (reader.remaining > 0) throw new MalformedError(`${reader.remaining} bytes follow the last property`);
  }

  #scanHeaders(block: Block, start: number, end: number): void {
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

function skipProperty(reader: ByteReader, name: PropertyName): number {
  const type = PROPERTY_TYPES[name];
  if (type === "shortstr") return reader.skip(reader.uint8());
  if (type === "table") return reader.skip(reader.uint32());
  return reader.skip(type === "octet" ? 1 : 8);
}

/** Decodes one property, and only that one. `headers` comes as a view of the reader's block. */
export function readProperty<Name extends PropertyName>(reader: ByteReader, wanted: Name): Properties[Name] {
  const flags = reader.uint16();
  if ((flags & PropertyFlag[wanted]) === 0) return undefined;
  for (const name of NAMES) {
    if (name === wanted) break;
    if ((flags & PropertyFlag[name]) !== 0) skipProperty(reader, name);
  }
  return readValue(reader, wanted) as Properties[Name];
}

function readValue(reader: ByteReader, name: PropertyName): Properties[PropertyName] {
  const type = PROPERTY_TYPES[name];
  if (type === "shortstr") return reader.shortText();
  if (type === "table") return reader.longBytes();
  return type === "octet" ? reader.uint8() : reader.uint64();
}

export function decodeProperties(reader: ByteReader): Properties {
  const flags = reader.uint16();
  const present = NAMES.filter((name) => (flags & PropertyFlag[name]) !== 0);
  return Object.fromEntries(present.map((name) => [name, readValue(reader, name)]));
}

export function encodeProperties(properties: Properties): Buffer {
  return editProperties(ByteReader.of(Buffer.alloc(2)), properties);
}

/** Sets or (for `undefined`) removes the properties named in `changes`, and keeps the others byte for byte. */
export function editProperties(reader: ByteReader, changes: Properties): Buffer {
  const oldFlags = reader.uint16();
  const writer = new ByteWriter().uint16(0);
  let flags = 0;
  for (const name of NAMES) {
    const start = reader.position;
    if ((oldFlags & PropertyFlag[name]) !== 0) skipProperty(reader, name);
    const lengthBefore = writer.length;
    if (name in changes) writeValue(writer, name, changes[name]);
    else writer.copy(reader.block, start, reader.position - start);
    if (writer.length > lengthBefore) flags |= PropertyFlag[name];
  }
  writer.block.view.setUint16(0, flags);
  return writer.written();
}

function writeValue(writer: ByteWriter, name: PropertyName, value: Properties[PropertyName]): void {
  if (value === undefined) return;
  if (typeof value === "string") writer.shortText(value);
  else if (typeof value !== "number") writer.longBytes(value);
  else if (PROPERTY_TYPES[name] === "octet") writer.uint8(value);
  else writer.uint64(value);
}
