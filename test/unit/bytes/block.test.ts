import { crc32 } from "node:zlib";
import fc from "fast-check";
import { expect, test } from "vitest";
import { Block } from "../../../src/bytes/block.ts";
import { continueChecksum } from "../../../src/bytes/checksum.ts";
import { bytesOf, runs } from "../../support/arbitraries.ts";

/** Read as floats, these are signalling and quiet NaNs, an infinity and a negative zero. */
const AWKWARD = ["010000000000f07f", "010000000000f8ff", "ffffffffffffffff", "000000000000f07f", "0000000000000080"];
const anyPiece = fc.oneof(bytesOf(0, 40), fc.constantFrom(...AWKWARD.map((hex) => Buffer.from(hex, "hex"))));

test("a copy has the same bits, whatever they are, and touches nothing around it", () => {
  fc.assert(
    fc.property(fc.array(anyPiece, { maxLength: 12 }), fc.nat(9), fc.nat(9), (pieces, start, targetStart) => {
      const bytes = Buffer.concat(pieces);
      const source = new Block(Buffer.concat([Buffer.alloc(start, 1), bytes, Buffer.alloc(9, 1)]));
      const target = new Block(Buffer.alloc(targetStart + bytes.length + 9, 2));
      source.copyTo(target, targetStart, start, bytes.length);
      const expected = Buffer.concat([Buffer.alloc(targetStart, 2), bytes, Buffer.alloc(9, 2)]);
      expect(target.bytes.toString("hex")).toBe(expected.toString("hex"));
      expect(source.equals(start, target, targetStart, bytes.length)).toBe(true);
      expect(source.equals(start, target, targetStart, bytes.length + 1)).toBe(false);
    }),
    runs(3000),
  );
});

test("a block that knows its checksum continues another as if it had been read", () => {
  fc.assert(
    fc.property(bytesOf(1, 3000), fc.integer({ min: 0, max: 0xffff_ffff }), (bytes, seed) => {
      const block = Object.assign(new Block(bytes), { checksum: crc32(bytes) });
      expect(continueChecksum(block, seed)).toBe(crc32(bytes, seed));
    }),
    runs(200),
  );
});
