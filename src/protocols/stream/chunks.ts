import { crc32 } from "node:zlib";
import type { Block } from "../../bytes/block.ts";
import { getUint64, MalformedError } from "../../bytes/byte-reader.ts";
import { ChunkField } from "./chunk-header.ts";
import { entryLength, isSubBatch, messageCountOf, SIMPLE_HEAD_BYTES, SUB_BATCH_HEAD_BYTES } from "./entries.ts";
import { judgeEntry } from "./items.ts";

/** Throws `MalformedError` unless the block is whole chunks of acceptable entries, in order, with offsets in the range. */
export function checkChunks(block: Block, from: number, to: number, maxMessageBytes: number): void {
  const { view } = block;
  for (let start = 0, next = from, end; start < block.length; start = end) {
    const entries = start + ChunkField.entries;
    end = entries > block.length ? Infinity : entries + view.getUint32(start + ChunkField.length);
    if (end > block.length) throw new MalformedError("a chunk is cut short");
    const offset = getUint64(view, start + ChunkField.firstOffset);
    const count = view.getUint32(start + ChunkField.messageCount);
    const problem =
      offset < next || offset + count > to
        ? "its offsets are out of order"
        : crc32(block.bytes.subarray(entries, end)) === view.getUint32(start + ChunkField.checksum)
          ? judgeEntries(view, entries, end, count, maxMessageBytes)
          : "its checksum is wrong";
    if (problem !== undefined) throw new MalformedError(`the chunk at offset ${offset} is refused: ${problem}`);
    next = offset + count;
  }
}

function judgeEntries(view: DataView, start: number, end: number, count: number, maxBytes: number): string | undefined {
  let left = count;
  for (let entry = start, entryEnd; entry < end; entry = entryEnd) {
    const headBytes = isSubBatch(view, entry) ? SUB_BATCH_HEAD_BYTES : SIMPLE_HEAD_BYTES;
    entryEnd = entry + headBytes > end ? Infinity : entry + entryLength(view, entry);
    if (entryEnd > end) return "an entry passes its end";
    const refusal = judgeEntry(view, entry, entryEnd, maxBytes);
    if (refusal !== undefined) return refusal;
    left -= messageCountOf(view, entry);
  }
  return left === 0 && count > 0 ? undefined : "it does not hold as many messages as it says";
}
