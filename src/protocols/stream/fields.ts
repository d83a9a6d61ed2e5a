import { isUtf8 } from "node:buffer";
import { ByteReader, MalformedError } from "../../bytes/byte-reader.ts";
import type { ByteWriter } from "../../bytes/byte-writer.ts";

/** The length of a text that is null. Lengths are signed. */
export const NULL_TEXT = 0xffff;
export const MAX_TEXT_BYTES = 0x7fff;

export type Properties = ReadonlyMap<string, string>;

/** Where a subscription begins. A time is in milliseconds. */
export type OffsetSpec = "first" | "last" | "next" | { readonly offset: number } | { readonly time: number };

/** By their number on the wire. */
const OFFSET_TYPES = [undefined, "first", "last", "next", "offset", "time"] as const;

/** Reads the protocol's types, and throws `MalformedError`. What is null is read as empty. */
export class FieldReader extends ByteReader {
  text(): string {
    const length = this.uint16();
    if (length === NULL_TEXT) return "";
    const bytes = this.bytes(length);
    if (length > MAX_TEXT_BYTES || !isUtf8(bytes)) throw new MalformedError("a string is not UTF-8, or is too long");
    return bytes.toString();
  }

  /** A copy. */
  binary(): Buffer {
    return Buffer.from(this.bytes(Math.max(0, this.uint32() | 0)));
  }

  bigUint64(): bigint {
    return this.block.view.getBigUint64(this.skip(8));
  }

  bigInt64(): bigint {
    return this.block.view.getBigInt64(this.skip(8));
  }

  /** Each item must take at least one byte, so that a false count fails at the end of the frame. */
  list<Item>(readItem: () => Item): Item[] {
    const items: Item[] = [];
    for (let left = this.uint32() | 0; left > 0; left--) items.push(readItem());
    return items;
  }

  texts(): string[] {
    return this.list(() => this.text());
  }

  /** Clients leave out an empty map at the end of a frame. */
  properties(): Properties {
    return new Map(this.remaining === 0 ? [] : this.list(() => [this.text(), this.text()] as const));
  }

  /** Returns nothing for the type 0, which stands for no choice. */
  offsetSpec(): OffsetSpec | undefined {
    const number = this.uint16();
    if (number >= OFFSET_TYPES.length) throw new MalformedError(`unknown offset type ${number}`);
    const type = OFFSET_TYPES[number];
    if (type === "offset") return { offset: Math.min(this.uint64(), Number.MAX_SAFE_INTEGER) };
    return type === "time" ? { time: Number(this.bigInt64()) } : type;
  }
}

/** Returns the frame's start, for `ByteWriter.endLength`. */
export function beginFrame(writer: ByteWriter, key: number, version = 1): number {
  const start = writer.reserve(4);
  writer.uint16(key).uint16(version);
  return start;
}

export type Fields = (writer: ByteWriter) => unknown;

export function writeFrame(writer: ByteWriter, key: number, writeFields?: Fields): void {
  const start = beginFrame(writer, key);
  writeFields?.(writer);
  writer.endLength(start);
}

export function writeText(writer: ByteWriter, text: string): ByteWriter {
  return writer.uint16(Buffer.byteLength(text)).text(text);
}

export function writeBigInt(writer: ByteWriter, value: bigint): ByteWriter {
  const start = writer.reserve(8);
  writer.block.view.setBigInt64(start, value);
  return writer;
}

export function writeList<Item>(
  writer: ByteWriter,
  items: readonly Item[],
  writeItem: (writer: ByteWriter, item: Item) => unknown,
): ByteWriter {
  writer.uint32(items.length);
  for (const item of items) writeItem(writer, item);
  return writer;
}

export function writeProperties(writer: ByteWriter, properties: Readonly<Record<string, string>>): ByteWriter {
  return writeList(writer, Object.entries(properties), (_, [key, value]) => writeText(writeText(writer, key), value));
}

export function writeOffsetSpec(writer: ByteWriter, spec: OffsetSpec): ByteWriter {
  if (typeof spec === "string") return writer.uint16(OFFSET_TYPES.indexOf(spec));
  const [type, value] = "offset" in spec ? (["offset", spec.offset] as const) : (["time", spec.time] as const);
  return writeBigInt(writer.uint16(OFFSET_TYPES.indexOf(type)), BigInt(value));
}
