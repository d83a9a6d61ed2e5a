import fc from "fast-check";
import { expect, test } from "vitest";
import { BlockPool } from "../../../../src/bytes/block-pool.ts";
import { Block } from "../../../../src/bytes/block.ts";
import { ByteWriter } from "../../../../src/bytes/byte-writer.ts";
import { FrameReader, writeFrame } from "../../../../src/cluster/links/frames.ts";

const anyFrame = fc.tuple(fc.string({ unit: "grapheme" }), fc.uint8Array({ maxLength: 600, size: "max" }));
const anyReadSizes = fc.array(fc.oneof(fc.integer({ min: 1, max: 9 }), fc.integer({ min: 1, max: 2000 })), {
  minLength: 1,
});

test("frames read the same wherever the network splits them", () => {
  const property = fc.property(
    fc.array(fc.oneof(anyFrame, fc.constant(["", new Uint8Array()] as const))),
    anyReadSizes,
    (frames, sizes) => {
      const writer = new ByteWriter();
      for (const [header, payload] of frames) writeFrame(writer, header, payload);
      const read: unknown[] = [];
      const reader = new FrameReader(new BlockPool(), 4096, (header, payload) =>
        read.push([header, new Uint8Array(payload)]),
      );
      const reused = Block.allocate(2000);
      for (let start = 0, index = 0; start < writer.length; index++) {
        const count = writer.written().copy(reused.bytes.fill(0xff), 0, start, start + sizes[index % sizes.length]);
        reader.read(reused, 0, count);
        start += count;
      }
      expect(read).toEqual(frames);
    },
  );
  fc.assert(property, { seed: 1, numRuns: 300 });
});

test("a payload that lies whole in the read buffer is not copied", () => {
  const writer = new ByteWriter();
  writeFrame(writer, "{}", Buffer.from("payload"));
  new FrameReader(new BlockPool(), 100, (_header, payload) => payload.fill("x")).read(writer.block, 0, writer.length);
  expect(writer.written().toString()).toMatch(/\{\}xxxxxxx$/);
});
