import fc from "fast-check";
import { encodeArray, encodeTable, type FieldValue } from "../../src/protocols/amqp091/field-table.ts";
import { type MethodName, METHODS } from "../../src/protocols/amqp091/methods.ts";

/** The same cases on every run, unless FUZZ_SEED chooses others. FUZZ_FACTOR multiplies their number. */
export const runs = (count: number) => ({
  seed: Number(process.env.FUZZ_SEED ?? 1),
  numRuns: count * Number(process.env.FUZZ_FACTOR ?? 1),
});

export const bytesOf = (minLength: number, maxLength = minLength) =>
  fc.uint8Array({ minLength, maxLength, size: "max" }).map((bytes) => Buffer.from(bytes));

export const anyName = fc.string({ unit: "binary", maxLength: 20 });

const FIXED_SIZES = { V: 0, t: 1, b: 1, B: 1, s: 2, u: 2, I: 4, i: 4, f: 4, D: 5, l: 8, L: 8, d: 8, T: 8 };
const valueOf = (tag: string, data: fc.Arbitrary<Buffer>) => data.map((bytes): FieldValue => ({ tag, data: bytes }));

export const { anyValue, anyTable } = fc.letrec<{ anyValue: FieldValue; anyTable: Map<string, FieldValue> }>((tie) => ({
  anyValue: fc.oneof(
    { maxDepth: 3 },
    fc.oneof(...Object.entries(FIXED_SIZES).map(([tag, size]) => valueOf(tag, bytesOf(size)))),
    fc.oneof(valueOf("S", bytesOf(0, 20)), valueOf("x", bytesOf(0, 20))),
    valueOf("A", fc.array(tie("anyValue"), { maxLength: 3 }).map(encodeArray)),
    valueOf("F", tie("anyTable").map(encodeTable)),
  ),
  anyTable: fc.array(fc.tuple(anyName, tie("anyValue")), { maxLength: 3 }).map((entries) => new Map(entries)),
}));

const TEXTS = ["contentType", "contentEncoding", "correlationId", "replyTo", "expiration", "messageId", "type"];

export const anyProperties = fc.record(
  {
    ...Object.fromEntries([...TEXTS, "userId", "appId", "clusterId"].map((name) => [name, anyName])),
    headers: anyTable.map(encodeTable),
    deliveryMode: fc.nat(3),
    priority: fc.nat(255),
    timestamp: fc.maxSafeNat(),
  },
  { requiredKeys: [], noNullPrototype: true },
);

const ARGUMENTS = {
  bit: fc.boolean(),
  octet: fc.nat(0xff),
  short: fc.nat(0xffff),
  long: fc.integer({ min: 0, max: 0xffff_ffff }),
  longlong: fc.maxSafeNat(),
  shortstr: anyName,
  longstr: bytesOf(0, 40),
  table: anyTable,
};

/** `overrides` are by argument name or by argument type. */
export function methodOf(name: MethodName, overrides = {}) {
  const layout = Object.entries(METHODS[name][2]);
  const values = layout.map(([key, type]) => [key, overrides[key] ?? overrides[type] ?? ARGUMENTS[type]]);
  return fc.record({ name: fc.constant(name), ...Object.fromEntries(values) }, { noNullPrototype: true });
}

export const anyMethod = fc.oneof(...Object.keys(METHODS).map((name) => methodOf(name as MethodName)));

export const anyCuts = fc.array(fc.nat(), { maxLength: 12 });

export function splitAt(bytes: Buffer, cuts: number[]) {
  const offsets = [0, ...cuts.map((cut) => cut % (bytes.length + 1)), bytes.length].sort((left, right) => left - right);
  return offsets.slice(1).map((end, index) => bytes.subarray(offsets[index], end));
}

export const anyFlaws = fc.array(fc.tuple(fc.nat(), fc.oneof(fc.nat(255), fc.constantFrom(0, 1, 0xce, 0xff))), {
  maxLength: 3,
});

/** A copy with some bytes overwritten. */
export function spoil(bytes: Buffer, flaws: [offset: number, value: number][]) {
  const copy = Buffer.from(bytes);
  for (const [offset, value] of flaws) copy[offset % copy.length] = value;
  return copy;
}
