import { ByteReader, MalformedError } from "../bytes/byte-reader.ts";
import { ByteWriter } from "../bytes/byte-writer.ts";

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
/** The size of each type's value, by character code. These are RabbitMQ's letters, which are not the specification's. */
const SIZES = new Int8Array(256).fill(UNKNOWN);
for (const [tags, size] of Object.entries({ V: 0, tbB: 1, su: 2, Iif: 4, D: 5, lLdT: 8, SxAF: PREFIXED })) {
  for (const tag of tags) SIZES[tag.charCodeAt(0)] = size;
}
const ARRAY = "A".charCodeAt(0);
const TABLE = "F".charCodeAt(0);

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

/** Bytes that are not UTF-8 grow threefold when decoded, and the name must still fit when it is encoded again. */
function readFieldName(reader: ByteReader): string {
  const name = reader.shortText();
  return name.includes("\uFFFD") && Buffer.byteLength(name) > 255 ? name.replaceAll("\uFFFD", "?") : name;
}

function writeValue(writer: ByteWriter, { tag, data }: FieldValue): void {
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
