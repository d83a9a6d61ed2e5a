import { crc32 } from "@node-rs/crc32";
import type { Block } from "../../bytes/block.ts";
import { setUint64 } from "../../bytes/byte-writer.ts";

/** Offsets in the header of a chunk, which is a run of entries with consecutive offsets. */
// oxfmt-ignore
export const ChunkField = {
  magic: 0, type: 1, entryCount: 2, messageCount: 4, time: 8, epoch: 16, firstOffset: 24, checksum: 32, length: 36,
  trailerLength: 40, filterLength: 44, entries: 48,
} as const;
export const MAX_CHUNK_ENTRIES = 0xffff;

const MAGIC_AND_VERSION = 0x50;

export interface ChunkHeader {
  readonly entryCount: number;
  readonly messageCount: number;
  readonly time: number;
  readonly firstOffset: number;
}

/** Fills in the header of the chunk that takes the block's first `length` bytes. */
export function finishChunk({ bytes, view }: Block, length: number, header: ChunkHeader): void {
  bytes.fill(0, 0, ChunkField.entries);
  view.setUint8(ChunkField.magic, MAGIC_AND_VERSION);
  view.setUint16(ChunkField.entryCount, header.entryCount);
  view.setUint32(ChunkField.messageCount, header.messageCount);
  setUint64(view, ChunkField.time, header.time);
  setUint64(view, ChunkField.epoch, 1);
  setUint64(view, ChunkField.firstOffset, header.firstOffset);
  view.setUint32(ChunkField.checksum, crc32(bytes.subarray(ChunkField.entries, length)));
  view.setUint32(ChunkField.length, length - ChunkField.entries);
}
