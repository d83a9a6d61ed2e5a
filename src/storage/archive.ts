import { crc32 } from "@node-rs/crc32";
import { ByteWriter } from "../bytes/byte-writer.ts";
import { type Disk, withFile } from "./disk.ts";
import { encodeFileHeader, FILE_HEADER_BYTES } from "./files.ts";
import type { Extent, Segment } from "./segments.ts";
import { INDEX_ENTRY_BYTES, type IndexEntry, writeIndexEntry } from "./span.ts";

/** Consecutive records that are to be one chunk of an archive. */
export interface ChunkImage extends Omit<IndexEntry, "offset" | "length"> {
  readonly bytes: Buffer;
}

/**
 * An archive that is still being written. An archive is a segment with the records of one stream alone: a header, room
 * for an index, and chunks in order of position. Index and chunks only grow, so what a checkpoint names stays as it is.
 * Without the index no chunk can be found, so there is room for a copy of it after the chunks that were written first.
 */
export class Archive {
  readonly segment: Segment;
  readonly #disk: Disk;
  readonly #maxBytes: number;
  readonly #capacity: number;
  readonly #index = new ByteWriter();
  /** The position after its last record. */
  #end = 0;
  #copyOffset = 0;
  /** The length of the file, which may lack the last of the room for the copy. */
  #writtenBytes = 0;

  /** It is full at about `maxBytes`, or with `capacity` chunks, which is what its index has room for. */
  constructor(disk: Disk, segment: Segment, maxBytes: number, capacity: number) {
    this.#maxBytes = maxBytes;
    this.#disk = disk;
    this.segment = segment;
    this.#capacity = capacity;
    segment.size = FILE_HEADER_BYTES + capacity * INDEX_ENTRY_BYTES;
  }

  get index(): Buffer {
    return this.#index.written();
  }

  /** One that no span refers to is about to be removed, and takes no more. */
  takes(images: readonly ChunkImage[]): boolean {
    const hasRoom = this.#index.length / INDEX_ENTRY_BYTES + images.length <= this.#capacity;
    return (
      hasRoom && this.segment.size < this.#maxBytes && images[0]!.first >= this.#end && this.segment.pages.size > 0
    );
  }

  /** Resolves to where the index is, once all is durable. After a failure the archive must not be written again. */
  async append(images: readonly ChunkImage[]): Promise<Extent> {
    const { segment } = this;
    const [indexStart, dataStart] = [this.#index.length, segment.size];
    for (const image of images) {
      writeIndexEntry(this.#index, { ...image, offset: segment.size, length: image.bytes.length });
      segment.size += image.bytes.length;
      this.#end = image.first + image.count;
    }
    const dataEnd = segment.size;
    if (indexStart === 0) {
      this.#copyOffset = dataEnd;
      segment.size += this.#capacity * INDEX_ENTRY_BYTES;
    }
    const { index } = this;
    const copyOffset = this.#copyOffset;
    const entries = index.subarray(indexStart);
    const chunks = images.map(({ bytes }) => bytes);
    await withFile(this.#disk, segment.name, "write", async (file) => {
      if ((await file.size()) < this.#writtenBytes) throw new Error(`${segment.name} has been removed or cut short`);
      const head =
        indexStart === 0
          ? file.write([encodeFileHeader(segment.number), index], 0)
          : file.write([entries], FILE_HEADER_BYTES + indexStart);
      await Promise.all([head, file.write(chunks, dataStart), file.write([entries], copyOffset + indexStart)]);
      await file.sync();
    });
    if (indexStart === 0) await this.#disk.syncFolder();
    this.#writtenBytes = Math.max(dataEnd, copyOffset + index.length);
    return { segment, offset: FILE_HEADER_BYTES, copyOffset, length: index.length, checksum: crc32(index), count: 1 };
  }
}
