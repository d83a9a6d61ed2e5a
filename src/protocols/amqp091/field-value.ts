import { isUtf8 } from "node:buffer";
import { stringifyExactly } from "./exact-json.ts";
import { decodeArray, decodeTable, encodeArray, encodeTable, type FieldTable, type FieldValue } from "./field-table.ts";

export type Json = null | boolean | number | string | readonly Json[] | { readonly [name: string]: Json };

/** Has a `bigint` for each integer that a number cannot hold. It takes `stringifyExactly` to write it. */
export type ExactJson = Json | bigint | readonly ExactJson[] | ExactJsonTable;
export type ExactJsonTable = { readonly [name: string]: ExactJson };

/** How RabbitMQ writes bytes in JSON. */
const BINARY_PREFIX = "Not UTF-8, base64 is: ";
const MAX_INTEGER = 2n ** 63n - 1n;

/** Makes values, with only the types that every client library reads alike. */
export const field = {
  void: { tag: "V", data: Buffer.alloc(0) } satisfies FieldValue,
  boolean: (value: boolean): FieldValue => ({ tag: "t", data: Buffer.of(value ? 1 : 0) }),
  integer: (value: number | bigint): FieldValue => eightBytes("l", (data) => data.writeBigInt64BE(BigInt(value))),
  double: (value: number): FieldValue => eightBytes("d", (data) => data.writeDoubleBE(value)),
  timestamp: (seconds: number): FieldValue => eightBytes("T", (data) => data.writeBigUInt64BE(BigInt(seconds))),
  text: (value: string): FieldValue => ({ tag: "S", data: Buffer.from(value) }),
  array: (values: Iterable<FieldValue>): FieldValue => ({ tag: "A", data: encodeArray(values) }),
  table: (table: Iterable<readonly [string, FieldValue]>): FieldValue => ({ tag: "F", data: encodeTable(table) }),
};

function eightBytes(tag: string, write: (data: Buffer) => void): FieldValue {
  const data = Buffer.allocUnsafe(8);
  write(data);
  return { tag, data };
}

function exactInteger({ tag, data }: FieldValue): bigint | undefined {
  if ("bsI".includes(tag)) return BigInt(data.readIntBE(0, data.length));
  if ("Bui".includes(tag)) return BigInt(data.readUIntBE(0, data.length));
  return tag === "l" || tag === "L" ? data.readBigInt64BE() : undefined;
}

/** An integer of any width. */
export function asInteger(value: FieldValue | undefined): number | undefined {
  const integer = value && exactInteger(value);
  return integer === undefined ? undefined : Number(integer);
}

export function asBoolean(value: FieldValue | undefined): boolean | undefined {
  return value?.tag === "t" ? value.data[0] !== 0 : undefined;
}

export function asText(value: FieldValue | undefined): string | undefined {
  return value?.tag === "S" ? value.data.toString() : undefined;
}

export function asArray(value: FieldValue | undefined): FieldValue[] | undefined {
  return value?.tag === "A" ? decodeArray(value.data) : undefined;
}

export function asTable(value: FieldValue | undefined): FieldTable | undefined {
  return value?.tag === "F" ? decodeTable(value.data) : undefined;
}

/** A text that is the same for equivalent values: integers compare across widths, and tables in any order. */
export function fingerprint(value: FieldValue): string {
  const { tag, data } = value;
  if (tag === "F") return tableFingerprint(decodeTable(data));
  if (tag === "A") return `[${decodeArray(data).map(fingerprint).join()}]`;
  if (tag === "t" || tag === "f" || tag === "d") return `~${JSON.stringify(toJson(value))}`;
  return exactInteger(value)?.toString() ?? `${tag}${data.length}:${data.toString("latin1")}`;
}

export function tableFingerprint(table: FieldTable): string {
  const entries = [...table].map(([name, value]) => `${JSON.stringify(name)}=${fingerprint(value)}`);
  return `{${entries.toSorted().join()}}`;
}

export function toJson(value: FieldValue): Json {
  const { tag, data } = value;
  switch (tag) {
    case "t":
      return data[0] !== 0;
    case "f":
      return data.readFloatBE();
    case "d":
      return data.readDoubleBE();
    case "D":
      return data.readUInt32BE(1) / 10 ** data[0]!;
    case "T":
      return Number(data.readBigUInt64BE());
    case "S":
    case "x":
      return isUtf8(data) ? data.toString() : BINARY_PREFIX + data.toString("base64");
    case "A":
      return decodeArray(data).map(toJson);
    case "F":
      return tableToJson(decodeTable(data));
    default:
      return asInteger(value) ?? null;
  }
}

export function tableToJson(table: FieldTable): { [name: string]: Json } {
  return Object.fromEntries([...table].map(([name, value]) => [name, toJson(value)]));
}

function toExactJson(value: FieldValue): ExactJson {
  if (value.tag === "A") return decodeArray(value.data).map(toExactJson);
  if (value.tag === "F") return tableToExactJson(decodeTable(value.data));
  const json = toJson(value);
  return typeof json === "number" && !Number.isSafeInteger(json) ? (exactInteger(value) ?? json) : json;
}

/** For headers and what is matched against them, where a long id must keep its last digits. */
export function tableToExactJson(table: FieldTable): ExactJsonTable {
  return Object.fromEntries([...table].map(([name, value]) => [name, toExactJson(value)]));
}

export function fromJson(json: ExactJson): FieldValue {
  if (json === null) return field.void;
  if (typeof json === "bigint") return field.integer(json);
  if (typeof json === "boolean") return field.boolean(json);
  if (typeof json === "string") return bytesFromJson(json) ?? field.text(json);
  // Java's `Long.MAX_VALUE`, a common way to say "no limit", is rounded up when its JSON is parsed.
  if (json === 2 ** 63) return eightBytes("l", (data) => data.writeBigInt64BE(MAX_INTEGER));
  if (typeof json === "number")
    return Number.isInteger(json) && Math.abs(json) < 2 ** 63 ? field.integer(json) : field.double(json);
  return isList(json) ? field.array(json.map(fromJson)) : field.table(tableFromJson(json));
}

function bytesFromJson(text: string): FieldValue | undefined {
  if (!text.startsWith(BINARY_PREFIX)) return undefined;
  const value = { tag: "x", data: Buffer.from(text.slice(BINARY_PREFIX.length), "base64") };
  return toJson(value) === text ? value : undefined;
}

export function tableFromJson(json: ExactJsonTable): FieldTable {
  return new Map(Object.entries(json).map(([name, value]) => [name, fromJson(value)]));
}

const isList: (json: ExactJson) => json is readonly ExactJson[] = Array.isArray;

// oxfmt-ignore
const TYPE_NAMES: Record<string, string> = {
  t: "bool", b: "byte", B: "unsignedbyte", s: "short", u: "unsignedshort", I: "signedint", i: "unsignedint",
  l: "long", L: "long", f: "float", d: "double", D: "decimal", T: "timestamp", S: "longstr", x: "binary",
  A: "array", F: "table", V: "void",
};

/** The type's name in RabbitMQ's error texts. */
export function typeName(value: FieldValue): string {
  return TYPE_NAMES[value.tag]!;
}

/** The value as text. */
export function display(value: FieldValue): string {
  const json = toExactJson(value);
  return typeof json === "string" || typeof json === "bigint" ? String(json) : stringifyExactly(json);
}
