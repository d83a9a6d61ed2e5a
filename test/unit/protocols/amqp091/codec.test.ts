import fc from "fast-check";
import { expect, test } from "vitest";
import { AmqpError } from "../../../../src/protocols/amqp091/errors.ts";
import {
  decodeTable,
  editTable,
  encodeTable,
  fieldName,
  findValue,
} from "../../../../src/protocols/amqp091/field-table.ts";
import { tableFingerprint, tableToJson } from "../../../../src/protocols/amqp091/field-value.ts";
import { endOfFrame, FrameReader } from "../../../../src/protocols/amqp091/frame-reader.ts";
import { decodeMethod } from "../../../../src/protocols/amqp091/method-codec.ts";
import * as properties from "../../../../src/protocols/amqp091/properties.ts";
import { Block } from "../../../../src/bytes/block.ts";
import { ByteReader, MalformedError } from "../../../../src/bytes/byte-reader.ts";
import { ByteWriter } from "../../../../src/bytes/byte-writer.ts";
import * as any from "../../../support/arbitraries.ts";
import { frame, methodFrame, publishFrames } from "../../../support/raw-client.ts";

const check = <Values>(property: fc.IProperty<Values>, count = 300) => fc.assert(property, any.runs(count));
const payloadOf = (method) => methodFrame(0, method.name, method).subarray(7, -1);
const decode = (payload: Buffer) => decodeMethod(new Block(payload), 0, payload.length);

const anyChannel = fc.nat(0xffff);
const anyStream = fc
  .array(
    fc.oneof(
      fc.tuple(fc.constantFrom(1, 2, 3, 8), anyChannel, any.bytesOf(0, 200)).map((parts) => frame(...parts)),
      fc.tuple(anyChannel, any.bytesOf(0, 200)).map(([channel, body]) => publishFrames(channel, {}, body, {}, 128)),
    ),
    { minLength: 1 },
  )
  .map((frames) => Buffer.concat(frames));

/** Encodes again what the reader finds, as late as is allowed, and reuses each buffer as a socket would. */
function reread(pieces: Buffer[], { takesPublishes = false, stopsEvery = Infinity }) {
  const found: Buffer[] = [];
  const borrowed: (() => Buffer)[] = [];
  const handler = {
    frame(type, channel, block, start, end) {
      return borrowed.push(() => frame(type, channel, block.bytes.subarray(start, end))) % stopsEvery !== 0;
    },
    takePublishes(channel, block, start, end) {
      const next = [1, 2, 3].reduce((position, type) => endOfFrame(block.view, position, end, type, channel), start);
      if (next < 0 || !takesPublishes) return start;
      borrowed.push(() => Buffer.from(block.bytes.subarray(start, next)));
      return next;
    },
    release: () => void found.push(...borrowed.splice(0).map((encode) => encode())),
  };
  const reader = new FrameReader(handler, 4096);
  for (const piece of pieces) {
    const block = new Block(Buffer.from(piece));
    for (let position = 0; position < block.length;) position = reader.read(block, position, block.length);
    block.bytes.fill(0);
  }
  return Buffer.concat(found);
}

const anyReading = fc.record({ takesPublishes: fc.boolean(), stopsEvery: fc.constantFrom(1, 2, Infinity) });

/** Says whether `action` went through. It may fail only with the error that stands for bad input. */
function isAccepted(refusal, action: () => unknown) {
  try {
    action();
    return true;
  } catch (error) {
    if (error instanceof refusal) return false;
    throw error;
  }
}

test("frames read the same wherever the network splits them, with or without the shortcut for publishes", () => {
  check(
    fc.property(anyStream, any.anyCuts, anyReading, (stream, cuts, reading) => {
      expect(reread(any.splitAt(stream, cuts), reading).toString("hex")).toBe(stream.toString("hex"));
    }),
  );
});

test("a spoilt stream is refused, or gives only frames that are in it", () => {
  check(
    fc.property(anyStream, any.anyFlaws, any.anyCuts, anyReading, (stream, flaws, cuts, reading) => {
      const spoilt = any.spoil(stream, flaws);
      const wasAccepted = isAccepted(AmqpError, () => {
        const found = reread(any.splitAt(spoilt, cuts), reading);
        expect(found.equals(spoilt.subarray(0, found.length))).toBe(true);
      });
      expect(wasAccepted).toBe(isAccepted(AmqpError, () => reread([spoilt], {})));
    }),
  );
});

test("every method survives encoding", () => {
  check(
    fc.property(any.anyMethod, (method) => {
      expect(decode(payloadOf(method))).toEqual(method);
    }),
  );
});

test("a spoilt method is refused, or can be encoded again", () => {
  check(
    fc.property(any.anyMethod, any.anyFlaws, (method, flaws) => {
      isAccepted(AmqpError, () => {
        const decoded = decode(any.spoil(payloadOf(method), flaws));
        expect(decode(payloadOf(decoded)).name).toBe(decoded.name);
      });
    }),
    2000,
  );
});

test("a method that is cut short anywhere is refused", () => {
  check(
    fc.property(any.anyMethod.map(payloadOf), fc.nat(), (payload, cut) => {
      expect(() => decode(payload.subarray(0, cut % payload.length))).toThrow(AmqpError);
    }),
  );
});

test("a table survives encoding, and an edit changes only what it names", () => {
  check(
    fc.property(any.anyTable, any.anyTable, (table, changes) => {
      const encoded = encodeTable(table);
      const removals = new Map([...table.keys()].map((name) => [name, undefined]));
      expect(decodeTable(encoded)).toEqual(table);
      expect(decodeTable(editTable(encoded, changes))).toEqual(new Map([...table, ...changes]));
      expect(editTable(encoded, removals)).toHaveLength(0);
    }),
  );
});

test("a value can be found by its name, and only by that", () => {
  check(
    fc.property(any.anyTable, any.anyTable, (table, other) => {
      const entries = ByteReader.of(encodeTable(table));
      for (const name of [...table.keys(), ...other.keys()]) {
        expect(findValue(entries, fieldName(name))).toEqual(table.get(name));
      }
    }),
  );
});

test("text is written as UTF-8, and a short string that is too long writes nothing", () => {
  check(
    fc.property(fc.oneof(fc.string(), fc.string({ unit: "binary", maxLength: 60, size: "max" })), (text) => {
      const writer = new ByteWriter().shortText(text);
      expect(() => writer.shortText("é".repeat(128))).toThrow("at most 255 bytes, not 256");
      const reader = ByteReader.of(writer.longText(text).written());
      expect([reader.shortText(), reader.longBytes().toString(), reader.remaining]).toEqual([text, text, 0]);
    }),
  );
});

test("a field name that is not UTF-8 can be encoded again", () => {
  const entries = Buffer.concat([Buffer.of(255), Buffer.alloc(255, 0xff), Buffer.from("V")]);
  expect(encodeTable(decodeTable(entries))).toHaveLength(entries.length);
});

test("properties survive encoding and editing, and each can be read alone", () => {
  check(
    fc.property(any.anyProperties, any.anyProperties, (original, changes) => {
      const edited = properties
        .editProperties(ByteReader.of(properties.encodeProperties(original)), changes, new ByteWriter())
        .written();
      const expected = { ...original, ...changes };
      expect(properties.decodeProperties(ByteReader.of(edited))).toEqual(expected);
      for (const name of Object.keys(properties.PropertyFlag) as properties.PropertyName[]) {
        expect(properties.readProperty(ByteReader.of(edited), name)).toEqual(expected[name]);
      }
    }),
  );
});

test("spoilt properties are refused on arrival, or never trouble anything later", () => {
  check(
    fc.property(any.anyProperties.map(properties.encodeProperties), any.anyFlaws, (encoded, flaws) => {
      const spoilt = any.spoil(encoded, flaws);
      const summary = new properties.PropertySummary();
      if (!isAccepted(MalformedError, () => summary.scan(new Block(spoilt), 0, spoilt.length))) return;
      const {
        headers = Buffer.alloc(0),
        priority = 0,
        deliveryMode,
      } = properties.decodeProperties(ByteReader.of(spoilt));
      expect(summary).toMatchObject({ priority, isPersistent: deliveryMode === 2 });
      const table = decodeTable(headers);
      expect(Object.keys(tableToJson(table))).toHaveLength(table.size);
      expect(tableFingerprint(decodeTable(encodeTable(table)))).toBe(tableFingerprint(table));
    }),
    2000,
  );
});
