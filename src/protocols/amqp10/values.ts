import { MalformedError } from "../../bytes/byte-reader.ts";
import { ByteWriter } from "../../bytes/byte-writer.ts";
import { Code, Cursor, MAX_DEPTH, tooDeep, WIDE } from "./cursor.ts";

type NumberType = "ubyte" | "ushort" | "uint" | "byte" | "short" | "int" | "float" | "double" | "char";

/** The types that JavaScript has no value for. */
export type Typed =
  | { readonly type: NumberType; readonly value: number }
  | { readonly type: "ulong" | "long" | "timestamp"; readonly value: bigint }
  | { readonly type: "uuid" | "decimal32" | "decimal64" | "decimal128" | "binary"; readonly value: Buffer }
  | { readonly type: "symbol"; readonly value: string }
  | { readonly type: "list" | "array"; readonly value: readonly Value[] }
  | { readonly type: "map"; readonly value: readonly Entry[] }
  | { readonly type: "described"; readonly descriptor: Value; readonly value: Value };

export type Value = null | boolean | string | Typed;
export type Entry = readonly [Value, Value];

/** Items such as null take no bytes in an array, so its size does not limit how many it claims to have. */
const MAX_EMPTY_ITEMS = 64;

export const symbol = (value: string): Value => ({ type: "symbol", value });
export const uint = (value: number): Value => ({ type: "uint", value });
export const ulong = (value: number): Value => ({ type: "ulong", value: BigInt(value) });
export const list = (value: readonly Value[]): Value => ({ type: "list", value });
export const array = (value: readonly Value[]): Value => ({ type: "array", value });
export const map = (value: readonly Entry[]): Value => ({ type: "map", value });

export function described(descriptor: number, value: Value): Value {
  return { type: "described", descriptor: ulong(descriptor), value };
}

/** A map with strings as keys, or with what `keyOf` makes of them. */
export function mapOf(record: Record<string, Value | undefined>, keyOf = (name: string): Value => name): Value {
  return map(Object.entries(record).flatMap(([name, value]) => (value === undefined ? [] : [[keyOf(name), value]])));
}

export function typed(value: Value | undefined): Typed | undefined {
  return typeof value === "object" && value !== null ? value : undefined;
}

/** A string or a symbol. */
export function textOf(value: Value | undefined): string | undefined {
  const each = typed(value);
  return typeof value === "string" ? value : each?.type === "symbol" ? each.value : undefined;
}

export function numberOf(value: Value | undefined): number | undefined {
  const inner = typed(value)?.value;
  return typeof inner === "number" || typeof inner === "bigint" ? Number(inner) : undefined;
}

/** A field that can hold several values is an array of them, or just one. */
export function itemsOf(value: Value | undefined): readonly Value[] {
  const each = typed(value);
  if (each?.type === "array" || each?.type === "list") return each.value;
  return value === undefined || value === null ? [] : [value];
}

/** The entries of a map that have text as their key. Anything else has none. */
export function entriesOf(value: Value | undefined): Map<string, Value> {
  const each = typed(value);
  const entries = each?.type === "map" ? each.value : [];
  return new Map(entries.flatMap(([key, item]) => (textOf(key) === undefined ? [] : [[textOf(key)!, item]])));
}

export function readValue(cursor: Cursor, depth = 0): Value {
  cursor.next();
  return valueAt(cursor, depth);
}

/** Decodes the value that the cursor has just stepped over. The result shares no bytes with it. */
export function valueAt(cursor: Cursor, depth = 0): Value {
  const { code, start } = cursor;
  const { view } = cursor.block;
  // oxfmt-ignore
  switch (code) {
    case Code.null: return null;
    case Code.true: case Code.false: case Code.boolean: return cursor.flag();
    case Code.ubyte: return { type: "ubyte", value: cursor.unsigned(0) };
    case Code.ushort: return { type: "ushort", value: cursor.unsigned(0) };
    case Code.uint0: case Code.smallUint: case Code.uint: return uint(cursor.unsigned(0));
    case Code.ulong0: case Code.smallUlong: return ulong(cursor.unsigned(0));
    case Code.ulong: return { type: "ulong", value: view.getBigUint64(start) };
    case Code.byte: return { type: "byte", value: view.getInt8(start) };
    case Code.short: return { type: "short", value: view.getInt16(start) };
    case Code.smallInt: return { type: "int", value: view.getInt8(start) };
    case Code.int: return { type: "int", value: view.getInt32(start) };
    case Code.smallLong: return { type: "long", value: BigInt(view.getInt8(start)) };
    case Code.long: return { type: "long", value: view.getBigInt64(start) };
    case Code.timestamp: return { type: "timestamp", value: view.getBigInt64(start) };
    case Code.float: return { type: "float", value: view.getFloat32(start) };
    case Code.double: return { type: "double", value: view.getFloat64(start) };
    case Code.char: return { type: "char", value: view.getUint32(start) };
    case Code.uuid: return { type: "uuid", value: Buffer.from(cursor.bytes()) };
    case Code.decimal32: return { type: "decimal32", value: Buffer.from(cursor.bytes()) };
    case Code.decimal64: return { type: "decimal64", value: Buffer.from(cursor.bytes()) };
    case Code.decimal128: return { type: "decimal128", value: Buffer.from(cursor.bytes()) };
    case Code.binary8: case Code.binary32: return { type: "binary", value: Buffer.from(cursor.bytes()) };
    case Code.string8: case Code.string32: return cursor.text();
    case Code.symbol8: case Code.symbol32: return symbol(cursor.text());
    default: return compoundAt(cursor, depth + 1);
  }
}

function compoundAt(outer: Cursor, depth: number): Value {
  if (depth > MAX_DEPTH) throw tooDeep();
  const cursor = new Cursor().over(outer.block, outer.start, outer.position);
  const kind = outer.code & ~WIDE;
  if (kind === Code.described)
    return { type: "described", descriptor: readValue(cursor, depth), value: readValue(cursor, depth) };
  if (kind === Code.array8) return array(readArrayItems(cursor, cursor.size(outer.code), depth));
  const { left } = cursor.enter(outer, kind === Code.map8 ? kind : Code.list8);
  if (kind !== Code.map8) return list(Array.from({ length: left }, () => readValue(cursor, depth)));
  return map(Array.from({ length: left / 2 }, () => [readValue(cursor, depth), readValue(cursor, depth)]));
}

function readArrayItems(cursor: Cursor, count: number, depth: number): Value[] {
  if (count > Math.max(MAX_EMPTY_ITEMS, cursor.end - cursor.position))
    throw new MalformedError("an array has more items than bytes");
  if (count === 0) return [];
  let code = cursor.byte();
  const descriptor = code === Code.described ? readValue(cursor, depth) : undefined;
  if (descriptor !== undefined) code = cursor.byte();
  // Each item stands for a copy of the descriptor, so a large one would multiply the cost of whatever reads them.
  if (descriptor !== undefined && (cursor.length > 255 || cursor.code >= Code.list8 || cursor.code === Code.described))
    throw new MalformedError("an array's descriptor is not a number or a short name");
  return Array.from({ length: count }, () => {
    cursor.stepAs(code);
    const value = valueAt(cursor, depth);
    return descriptor === undefined ? value : { type: "described", descriptor, value };
  });
}

export function encodeValue(value: Value): Buffer {
  return writeValue(new ByteWriter(), value).written();
}

export function writeValue(writer: ByteWriter, value: Value): ByteWriter {
  if (typeof value === "boolean") return writer.uint8(value ? Code.true : Code.false);
  const each = typed(value);
  if (each?.type === "described") return writeValue(writeValue(writer.uint8(0), each.descriptor), each.value);
  if (each?.type === "list" && each.value.length === 0) return writer.uint8(Code.list0);
  if ((each?.type === "uint" || each?.type === "ulong") && each.value < 256)
    return writer.uint8(each.type === "uint" ? Code.smallUint : Code.smallUlong).uint8(Number(each.value));
  const code = wideCodeOf(value);
  // RabbitMQ's JavaScript stream client reads a user's id only in this form.
  if (each?.type === "binary" && each.value.length < 256)
    return writer.uint8(Code.binary8).uint8(each.value.length).bytes(each.value);
  const text = textOf(value);
  // A character of a string takes three bytes at most.
  if (text !== undefined && (text.length * 3 < 256 || Buffer.byteLength(text) < 256))
    return writer.uint8(code & ~WIDE).shortText(text);
  return writeData(writer.uint8(code), value);
}

const WIDE_CODES = {
  ...Code,
  binary: Code.binary32,
  symbol: Code.symbol32,
  list: Code.list32,
  map: Code.map32,
  array: Code.array32,
};

/** The code that fits every value of this one's type. */
function wideCodeOf(value: Value): number {
  if (value === null) return Code.null;
  if (typeof value !== "object") return typeof value === "string" ? Code.string32 : Code.boolean;
  return WIDE_CODES[value.type];
}

/** Writes what follows the value's wide code. */
function writeData(writer: ByteWriter, value: Value): ByteWriter {
  if (value === null) return writer;
  if (typeof value !== "object") return typeof value === "string" ? writer.longText(value) : writer.uint8(+value);
  const start = writer.length;
  // oxfmt-ignore
  switch (value.type) {
    case "ubyte": case "byte": return writer.uint8(value.value);
    case "ushort": case "short": return writer.uint16(value.value);
    case "uint": case "int": case "char": return writer.uint32(value.value);
    case "float": writer.uint32(0).block.view.setFloat32(start, value.value); return writer;
    case "double": writer.uint64(0).block.view.setFloat64(start, value.value); return writer;
    case "ulong": case "long": case "timestamp": writer.uint64(0).block.view.setBigUint64(start, value.value); return writer;
    case "uuid": case "decimal32": case "decimal64": case "decimal128": return writer.bytes(value.value);
    case "binary": return writer.longBytes(value.value);
    case "symbol": return writer.longText(value.value);
    case "described": return writeData(writer, value.value);
    case "list": return writeItems(writer, value.value, writeValue);
    case "map": return writeEntries(writer, value.value);
    case "array": return writeItems(writer, value.value, writeArrayItem);
  }
}

function writeItems(writer: ByteWriter, items: readonly Value[], write: typeof writeArrayItem): ByteWriter {
  const start = writer.reserve(4);
  writer.uint32(items.length);
  items.forEach((item, index) => write(writer, item, index));
  if (items.length === 0 && write === writeArrayItem) writer.uint8(Code.string32);
  return writer.endLength(start);
}

function writeEntries(writer: ByteWriter, entries: readonly Entry[]): ByteWriter {
  const start = writer.reserve(4);
  writer.uint32(entries.length * 2);
  for (const entry of entries) writeValue(writeValue(writer, entry[0]), entry[1]);
  return writer.endLength(start);
}

/** The first item's type is that of all. */
function writeArrayItem(writer: ByteWriter, item: Value, index: number): ByteWriter {
  const each = typed(item);
  if (index > 0) return writeData(writer, item);
  if (each?.type !== "described") return writeData(writer.uint8(wideCodeOf(item)), item);
  return writeArrayItem(writeValue(writer.uint8(Code.described), each.descriptor), each.value, 0);
}
