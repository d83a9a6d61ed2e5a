import fc from "fast-check";
import { expect, test } from "vitest";
import { Block } from "../../../../src/bytes/block.ts";
import { MalformedError } from "../../../../src/bytes/byte-reader.ts";
import { ByteWriter } from "../../../../src/bytes/byte-writer.ts";
import { StreamError } from "../../../../src/protocols/stream/commands.ts";
import { loadUnpacker, unpack } from "../../../../src/protocols/stream/compression.ts";
import { FieldReader } from "../../../../src/protocols/stream/fields.ts";
import { FrameReader } from "../../../../src/protocols/stream/frame-reader.ts";
import { Items } from "../../../../src/protocols/stream/items.ts";
import { readRequest } from "../../../../src/protocols/stream/requests.ts";
import { PACKED_ENTRIES, PLAIN_ENTRIES } from "../../../support/packed-entries.ts";
import { entryOf, frameOf, publishOf, subBatchOf } from "../../../support/streams.ts";

const RUNS = { seed: 25, numRuns: 1000 };
/** Mostly small, so that lengths and counts are often within the frame. */
const bytes = fc.array(fc.oneof(fc.constant(0), fc.constant(0), fc.nat(3), fc.nat(255)), { size: "medium" });
const edits = fc.array(fc.tuple(fc.nat(), fc.nat(255)), { minLength: 1, maxLength: 3 });

function damage(original: Buffer, changes: [number, number][]): Buffer {
  const copy = Buffer.from(original);
  for (const [at, byte] of changes) copy[at % copy.length] = byte;
  return copy;
}

/** What the action throws, unless that is one of the codec's own errors. */
function strayErrorOf(action: () => unknown): unknown {
  try {
    action();
  } catch (error) {
    if (!(error instanceof MalformedError || error instanceof StreamError)) return error;
  }
  return undefined;
}

test("frames are the same wherever reads end, and however often one is put off", () => {
  const frames = fc.array(fc.tuple(fc.nat(30), bytes), { maxLength: 5 });
  const property = fc.property(frames, fc.infiniteStream(fc.nat(40)), (sent, random) => {
    const block = new Block(
      Buffer.concat(sent.map(([key, body]) => frameOf(key, (out) => out.bytes(Buffer.from(body))))),
    );
    const taken: unknown[] = [];
    const take = (key: number, _version: number, from: Block, start: number, end: number) =>
      random.next().value % 3 !== 1 && taken.push([key, [...from.bytes.subarray(start, end)]]) > 0;
    const reader = new FrameReader({ isPaused: false, take }, 1000);
    for (let at = 0; at < block.length;)
      at = reader.read(block, at, Math.min(block.length, at + 1 + random.next().value));
    expect(taken).toEqual(sent);
  });
  fc.assert(property, { ...RUNS, numRuns: 300 });
});

test("any bytes are a request or a clear error", () => {
  const read = (key: number, body: number[]) => readRequest(key, 1, new FieldReader(new Block(Buffer.from(body))));
  const keys = fc.oneof(fc.nat(31), fc.constantFrom(0x8014, 0x801a));
  fc.assert(
    fc.property(keys, bytes, (key, body) => {
      expect(strayErrorOf(() => read(key, body))).toBeUndefined();
    }),
    RUNS,
  );
});

test("the items of a damaged publish are taken, refused or called malformed, and never lie outside it", () => {
  const entries = [entryOf("a"), subBatchOf(0, 2, 26, Buffer.concat([entryOf("b"), entryOf("c")])), entryOf("")];
  const sound = publishOf(0, 1, [...entries, subBatchOf(1, 3, 100, Buffer.alloc(5))]).subarray(9);
  const property = fc.property(edits, fc.boolean(), (changes, hasFilterValues) => {
    const block = new Block(damage(sound, changes));
    const items = new Items(1000);
    const ids = new ByteWriter();
    let refused = 0;
    items.begin(4, block.length, block.view.getUint32(0), hasFilterValues);
    const stray = strayErrorOf(() => {
      do {
        items.readRun(block, ids);
        expect(items.end).toBeLessThanOrEqual(block.length);
        expect(items.messageCount).toBeGreaterThanOrEqual(items.count);
      } while (items.refusal !== undefined && ++refused);
      expect(ids.length / 8 + refused).toBe(block.view.getUint32(0));
    });
    expect(stray).toBeUndefined();
  });
  fc.assert(property, RUNS);
});

test.for([1, 2, 3, 4])("compression %i unpacks what its own tool packs, and never past the limit", async (number) => {
  const { length } = PLAIN_ENTRIES;
  await loadUnpacker(number);
  expect(unpack(number, PACKED_ENTRIES[number], length)).toEqual(PLAIN_ENTRIES);
  expect(() => unpack(number, PACKED_ENTRIES[number], length - 1)).toThrow(/569 bytes/);
  const lengthOf = (data: Buffer) => {
    try {
      return unpack(number, data, length).length;
    } catch {
      return 0;
    }
  };
  fc.assert(
    fc.property(edits, (changes) => lengthOf(damage(PACKED_ENTRIES[number], changes)) <= length),
    RUNS,
  );
  expect(unpack(number, PACKED_ENTRIES[number], length)).toEqual(PLAIN_ENTRIES);
});

test("a Snappy literal whose length would be negative as a signed number is refused", () => {
  expect(() => unpack(2, Buffer.from("000b00000000000001fcfaffffff00", "hex"), 100)).toThrow(/more than 100 bytes/);
});
