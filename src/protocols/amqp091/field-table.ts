import { Block } from "../../bytes/block.ts";
import { ByteReader, MalformedError } from "../../bytes/byte-reader.ts";
import { ByteWriter } from "../../bytes/byte-writer.ts";

/** A value as it is on the wire: its type letter, and its bytes without any length prefix. */
export interface FieldValue {
  readonly tag: string;
  readonly data: Buffer;
}

export type FieldTable = ReadonlyMap<string, FieldValue>;

export const EMPTY_TABLE: FieldTable = new Map();
export const MAX_TABLE_DEPTH = 64;

const UNKNOWN = -2;
const PREFIXED = -1;
/** The size of each type's value, by the code of its letter. The letters are RabbitMQ's, not the specification's. */
const SIZES = new Int8Array(256).fill(UNKNOWN);
for (const [tags, size] of Object.entries({ V: 0, tbB: 1, su: 2, Iif: 4, D: 5, lLdT: 8, SxAF: PREFIXED })) {
  for (const tag of tags) SIZES[tag.charCodeAt(0)] = size;
}
const codeOf = (letter: string): number => letter.charCodeAt(0);
/** The type letters that the broker itself writes, as they are on the wire. */
export const Tag = {
  array: codeOf("A"),
  table: codeOf("F"),
  text: codeOf("S"),
  integer: codeOf("l"),
  timestamp: codeOf("T"),
};
const { array: ARRAY, table: TABLE } = Tag;

/** Passes over the value of type `tag`, checking all that is nested in it, and returns the offset of its data. */
export function skipValue(reader: ByteReader, tag: number, depth = 1): number {
  const size = SIZES[tag]!;
  if (size === UNKNOWN) throw new MalformedError(`unknown field type ${JSON.stringify(String.fromCharCode(tag))}`);
  const start = reader.skip(size === PREFIXED ? reader.uint32() : size);
  if (tag !== TABLE && tag !== ARRAY) return start;

  if (depth >= MAX_TABLE_DEPTH) throw new MalformedError(`tables nest deeper than the limit of ${MAX_TABLE_DEPTH}`);
  const nested = new ByteReader(reader.block, start, reader.position);
  while (nested.remaining > 0) {
    if (tag === TABLE) nested.skip(nested.uint8());
    skipValue(nested, nested.uint8(), depth + 1);
  }
  return start;
}

function readValue(reader: ByteReader): FieldValue {
  const tag = reader.uint8();
  const start = skipValue(reader, tag);
  return { tag: String.fromCharCode(tag), data: reader.block.bytes.subarray(start, reader.position) };
}

/**
 * An invalid UTF-8 byte decodes to U+FFFD, which takes three bytes. If the name would then be too long to encode again,
 * use `?` instead.
 */
function readFieldName(reader: ByteReader): string {
  const name = reader.shortText();
  return name.includes("\uFFFD") && Buffer.byteLength(name) > 255 ? name.replaceAll("\uFFFD", "?") : name;
}

export function writeValue(writer: ByteWriter, { tag, data }: FieldValue): void {
  const code = tag.charCodeAt(0);
  writer.uint8(code);
  if (SIZES[code] === PREFIXED) writer.uint32(data.length);
  writer.bytes(data);
}

/** The values are views of `entries`. Of repeated names, the first wins. */
export function decodeTable(entries: Buffer): FieldTable {
  if (entries.length === 0) return EMPTY_TABLE;
  const table = new Map<string, FieldValue>();
  for (const reader = ByteReader.of(entries); reader.remaining > 0;) {
    const name = readFieldName(reader);
    const value = readValue(reader);
    if (!table.has(name)) table.set(name, value);
  }
  return table;
}

export function encodeTable(table: Iterable<readonly [string, FieldValue]>): Buffer {
  const writer = new ByteWriter();
  for (const [name, value] of table) writeValue(writer.shortText(name), value);
  return writer.written();
}

/** Encodes a field name ahead of time, so that finding or writing it in a table needs no string conversion. */
export function fieldName(name: string): Block {
  return new Block(new ByteWriter().shortText(name).written());
}

/** Whether the entry that `entries` has reached has this name. */
export function isNamed({ block, position, remaining }: ByteReader, name: Block): boolean {
  return name.length <= remaining && name.equals(0, block, position, name.length);
}

export function skipEntry(entries: ByteReader): void {
  entries.skip(entries.uint8());
  skipValue(entries, entries.uint8());
}

/** The first value of this name, without decoding the others. The reader is left where it was. */
export function findValue({ block, position, end }: ByteReader, name: Block): FieldValue | undefined {
  for (const entries = new ByteReader(block, position, end); entries.remaining > 0; skipEntry(entries)) {
    if (!isNamed(entries, name)) continue;
    entries.skip(name.length);
    return readValue(entries);
  }
  return undefined;
}

/** Sets or (for `undefined`) removes the named entries, and keeps every other one byte for byte. */
export function editTable(entries: Buffer, changes: ReadonlyMap<string, FieldValue | undefined>): Buffer {
  const writer = new ByteWriter();
  for (const reader = ByteReader.of(entries); reader.remaining > 0;) {
    const start = reader.position;
    const name = reader.shortText();
    skipValue(reader, reader.uint8());
    if (!changes.has(name)) writer.copy(reader.block, start, reader.position - start);
  }
  for (const [name, value] of changes) if (value !== undefined) writeValue(writer.shortText(name), value);
  return writer.written();
}

export function decodeArray(items: Buffer): FieldValue[] {
  const values: FieldValue[] = [];
  for (const reader = ByteReader.of(items); reader.remaining > 0;) values.push(readValue(reader));
  return values;
}

export function encodeArray(values: Iterable<FieldValue>): Buffer {
  const writer = new ByteWriter();
  for (const value of values) writeValue(writer, value);
  return writer.written();
}
