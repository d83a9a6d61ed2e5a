import { crc32 } from "@node-rs/crc32";
import { type Disk, withFile } from "./disk.ts";
import { encodeFileHeader, FILE_HEADER_BYTES, numberedName } from "./files.ts";
import type { Page } from "./page.ts";

/**
 * A file of stored pages, end to end. It is only appended to, and a checkpoint says where each page is.
 */
export class Segment {
  readonly number: number;
  /** The pages whose current extent is in this file. */
  readonly pages = new Set<Page>();
  size: number;
  /** It has the records of one stream, and its pages are spans. See `Archive`. */
  isArchive = false;
  /** An archive must stay while it is written, although no span may refer to it yet. */
  isBeingWritten = false;
  /** Damage to the archive's index has been reported, and the copy is read from now on. */
  isIndexDamaged = false;
  /** Whether a checkpoint on disk may point into the file. */
  #mayBeInCheckpoint = false;

  constructor(number: number, size: number) {
    this.number = number;
    this.size = size;
  }

  get name(): string {
    return numberedName("segment", this.number);
  }

  get isUnused(): boolean {
    return this.pages.size === 0 && !this.isBeingWritten;
  }

  get mayBeInCheckpoint(): boolean {
    return this.#mayBeInCheckpoint;
  }

  /** From here on, only a later checkpoint may remove the file. */
  markInCheckpoint(): void {
    this.#mayBeInCheckpoint = true;
  }

  /** An estimate of what would be left after rewriting the segment. */
  usefulBytes(): number {
    let total = 0;
    for (const { extent, imageCount } of this.pages) total += (extent!.length * imageCount) / extent!.count;
    return total;
  }
}

/** Where a segment holds one page. */
export interface Extent {
  readonly segment: Segment;
  readonly offset: number;
  /** Where the file has the same bytes again. Only an archive's index has a copy. */
  readonly copyOffset?: number | undefined;
  readonly length: number;
  readonly checksum: number;
  /** The page's `imageCount` when it was stored. */
  readonly count: number;
}

interface Write {
  readonly page: Page;
  readonly extent: Extent;
  readonly image: Buffer;
}

/**
 * The segment files of a node. Pages are appended to one of them at a time. A page is in a segment's `pages` exactly
 * while its extent points there.
 */
export class Segments {
  readonly #disk: Disk;
  readonly #segmentBytes: number;
  readonly #byNumber = new Map<number, Segment>();
  #nextNumber = 1;
  #active: Segment | undefined;
  #queued: Write[] = [];
  #flushing: Promise<void> | undefined;

  constructor(disk: Disk, segmentBytes: number) {
    this.#disk = disk;
    this.#segmentBytes = segmentBytes;
  }

  all(): Segment[] {
    return [...this.#byNumber.values()];
  }

  /** The segment of this number, which is registered if it is new. */
  get(number: number): Segment {
    let segment = this.#byNumber.get(number);
    if (!segment) this.#byNumber.set(number, (segment = new Segment(number, FILE_HEADER_BYTES)));
    this.#nextNumber = Math.max(this.#nextNumber, number + 1);
    return segment;
  }

  createArchive(): Segment {
    const segment = this.get(this.#nextNumber);
    segment.isArchive = true;
    return segment;
  }

  place(page: Page, extent: Extent): void {
    page.extent = extent;
    extent.segment.pages.add(page);
  }

  /** Gives up a page's stored copy. The bytes stay on disk until their whole segment is removed. */
  forget(page: Page): void {
    page.extent?.segment.pages.delete(page);
    page.extent = undefined;
  }

  /** Gives a resident page its extent at once. The bytes are there after the next `flush` succeeds. */
  store(page: Page): void {
    if (!this.#active || this.#active.size >= this.#segmentBytes) this.#active = this.get(this.#nextNumber);
    const segment = this.#active;
    const image = page.image();
    const extent = {
      segment,
      offset: segment.size,
      length: image.length,
      checksum: page.block.checksum ?? crc32(image),
      count: page.imageCount,
    };
    segment.size += image.length;
    page.pendingWrites++;
    this.place(page, extent);
    this.#queued.push({ page, extent, image });
  }

  /** Syncs all that was stored. If that fails, every unsynced page loses its extent and must be stored again. */
  flush(): Promise<void> {
    if (!this.#flushing && this.#queued.length > 0) this.#flushing = this.#writeQueued();
    return this.#flushing ?? Promise.resolve();
  }

  /** No more is appended to this segment. */
  retire(segment: Segment): void {
    if (segment === this.#active) this.#active = undefined;
  }

  async remove(segment: Segment): Promise<void> {
    await this.#disk.remove(segment.name);
    this.#byNumber.delete(segment.number);
  }

  /** Removes the segments that hold no page and that no checkpoint points into. The others wait for a checkpoint. */
  async removeUnreferenced(): Promise<void> {
    for (const segment of this.all()) {
      const isInUse = !segment.isUnused || this.#queued.some(({ extent }) => extent.segment === segment);
      if (isInUse || segment.mayBeInCheckpoint || segment === this.#active) continue;
      await this.remove(segment);
    }
  }

  async #writeQueued(): Promise<void> {
    try {
      while (this.#queued.length > 0) {
        const { segment } = this.#queued[0]!.extent;
        const writes = this.#queued.filter((write) => write.extent.segment === segment);
        await this.#write(segment, writes);
        for (const { page } of this.#queued.splice(0, writes.length)) page.pendingWrites--;
      }
    } catch (error) {
      // After a failed sync the kernel may have dropped the bytes, so this file is never trusted with more.
      this.#active = undefined;
      for (const { page, extent } of this.#queued.splice(0)) {
        page.pendingWrites--;
        if (page.extent === extent) this.forget(page);
      }
      throw error;
    } finally {
      this.#flushing = undefined;
    }
  }

  async #write(segment: Segment, writes: readonly Write[]): Promise<void> {
    const { offset } = writes[0]!.extent;
    const images = writes.map((write) => write.image);
    const isNew = offset === FILE_HEADER_BYTES;
    await withFile(this.#disk, segment.name, "write", async (file) => {
      await (isNew ? file.write([encodeFileHeader(segment.number), ...images], 0) : file.write(images, offset));
      await file.sync();
    });
    if (isNew) await this.#disk.syncFolder();
  }
}
