import { crc32 } from "@node-rs/crc32";
import type { BlockPool } from "../bytes/block-pool.ts";
import { ByteWriter } from "../bytes/byte-writer.ts";
import { type Clock, type Timer, yieldTurn } from "../runtime/clock.ts";
import { Archive, type ChunkImage } from "./archive.ts";
import type { Chunk } from "./chunk.ts";
import type { Disk } from "./disk.ts";
import type { Lane } from "./lane.ts";
import type { PageCache } from "./page-cache.ts";
import { liveRanges, type Range } from "./ranges.ts";
import type { Extent, Segments } from "./segments.ts";
import { Span } from "./span.ts";

const RETRY_MILLISECONDS = 1000;
/** This many chunks are worth archiving, however small they are. */
const MANY_CHUNKS = 64;

export interface ArchiverParts {
  readonly disk: Disk;
  readonly segments: Segments;
  readonly cache: PageCache;
  readonly pool: BlockPool;
  readonly clock: Clock;
  /** All its own sizes follow from these two. */
  readonly cacheBytes: number;
  readonly segmentBytes: number;
  /** Called after each round, with the error if that failed. */
  readonly finished: (error?: unknown) => void;
}

type Gathered = { -readonly [Name in keyof Omit<ChunkImage, "bytes" | "checksum">]: number } & { writer: ByteWriter };

/**
 * Moves the sealed chunks of streams into archives, and leaves spans in their place. A busy stream's chunks are moved
 * before the cache would evict them, so they are written once more after the journal, as a queue's are. Small chunks
 * are joined. Each copy of a stream archives by itself, and no entry records it: only a checkpoint names an archive.
 */
export class Archiver {
  /** A stream is written faster than it can be archived, so publishers should wait. */
  isBehind = false;
  readonly #parts: ArchiverParts;
  readonly #grown = new Set<Lane>();
  readonly #open = new WeakMap<Lane, Archive>();
  #running: Promise<void> | undefined = undefined;
  #retry: Timer | undefined = undefined;
  #isStarted = false;

  constructor(parts: ArchiverParts) {
    this.#parts = parts;
  }

  /** The lane has a new chunk. */
  review(lane: Lane): void {
    this.#grown.add(lane);
    if (this.#isStarted && this.#retry === undefined) this.#running ??= this.#run();
  }

  start(): void {
    this.#isStarted = true;
    this.#running ??= this.#run();
  }

  async stop(): Promise<void> {
    this.#isStarted = false;
    await this.#running;
    this.#retry?.cancel();
  }

  async #run(): Promise<void> {
    const { clock, cacheBytes, finished } = this.#parts;
    await yieldTurn(clock);
    for (const lane of this.#grown) {
      if (!this.#isStarted) break;
      this.#grown.delete(lane);
      const due = lane.chunks.filter((chunk) => chunk.isSealed && !chunk.isAwaitingEntry && !(chunk instanceof Span));
      const dueBytes = due.reduce((sum, { totalSize }) => sum + totalSize, 0);
      if (dueBytes < cacheBytes / 12 && due.length < MANY_CHUNKS) continue;
      this.isBehind = dueBytes > cacheBytes / 2;
      const error = await this.#archive(lane, due).catch((failure: unknown) => failure);
      this.isBehind = false;
      this.#grown.add(lane);
      if (error !== undefined) {
        this.#open.delete(lane);
        this.#retry = clock.after(RETRY_MILLISECONDS, () => {
          this.#retry = undefined;
          this.review(lane);
        });
      }
      finished(error);
      if (error !== undefined) break;
    }
    this.#running = undefined;
  }

  async #archive(lane: Lane, due: readonly Chunk[]): Promise<void> {
    const gathered: Gathered[] = [];
    const chunks = await this.#gather(lane, due, gathered);
    if (gathered.length === 0) return;
    const images = gathered.map(({ writer, ...entry }) => ({
      ...entry,
      bytes: writer.written(),
      checksum: crc32(writer.written()),
    }));
    const archive = this.#archiveFor(lane, images);
    archive.segment.isBeingWritten = true;
    try {
      const extent = await archive.append(images);
      for (const chunk of chunks) this.#replace(lane, chunk, extent);
      this.#keepIndex(archive);
      // After a failure a write may still be reading from the blocks, so they are left to the garbage collector.
      for (const { writer } of gathered) writer.release();
    } finally {
      archive.segment.isBeingWritten = false;
    }
  }

  /** Copies the records of as many chunks as make a round, and returns those chunks. */
  async #gather(lane: Lane, due: readonly Chunk[], gathered: Gathered[]): Promise<Chunk[]> {
    const { cache, cacheBytes } = this.#parts;
    const chunks: Chunk[] = [];
    let bytes = 0;
    for (const chunk of due) {
      const wasResident = chunk.isResident;
      const isWanted = (): boolean => this.#isStarted && lane.find(chunk.first) === chunk;
      for (let loading; isWanted() && (loading = lane.fetch(chunk, 0, false));) await loading;
      if (!isWanted()) continue;
      for (const range of liveRanges({ chunks: [chunk] })) this.#copy(chunk, range, gathered);
      chunks.push(chunk);
      if (!wasResident) cache.evictIfStored(chunk);
      bytes += chunk.totalSize;
      if (bytes >= cacheBytes / 6) break;
    }
    return chunks;
  }

  #copy(chunk: Chunk, [first, end]: Range, gathered: Gathered[]): void {
    const { pool, segmentBytes } = this.#parts;
    const lastSlot = end - chunk.first - 1;
    const start = chunk.offsets[first - chunk.first]!;
    const length = chunk.offsets[lastSlot]! + chunk.recordLength(lastSlot) - start;
    let last = gathered.at(-1);
    if (!last || last.first + last.count !== first || last.writer.length + length > chunkBytesOf(segmentBytes)) {
      last = { first, count: 0, totalSize: 0, lastSequence: 0, lastDeadline: 0, writer: new ByteWriter(pool) };
      gathered.push(last);
    }
    last.writer.copy(chunk.block, start, length);
    last.count += end - first;
    last.lastSequence = chunk.sequence(lastSlot);
    last.lastDeadline = chunk.deadline(lastSlot);
    for (let slot = first - chunk.first; slot <= lastSlot; slot++) last.totalSize += chunk.size(slot);
  }

  /** Retention frees whole files, so an archive ends at about an eighth of its stream, within limits. */
  #archiveFor(lane: Lane, images: readonly ChunkImage[]): Archive {
    const { disk, segments, segmentBytes } = this.#parts;
    const open = this.#open.get(lane);
    if (open?.takes(images)) return open;
    const bytes = Math.min(Math.max(lane.liveSize / 8, segmentBytes / 4), segmentBytes * 8);
    const capacity = Math.max(images.length, Math.ceil(bytes / chunkBytesOf(segmentBytes)));
    const archive = new Archive(disk, segments.createArchive(), bytes, capacity);
    this.#open.set(lane, archive);
    return archive;
  }

  /** Records may have been settled while they were written, or the chunk may have gone to another lane in a merge. */
  #replace(lane: Lane, chunk: Chunk, index: Extent): void {
    if (lane.find(chunk.first) !== chunk) return;
    const sizeOf = ([first, end]: Range): number => (chunk.totalSize * (end - first)) / chunk.count;
    const spans = liveRanges({ chunks: [chunk] }).map((range) => Span.like(chunk, ...range, sizeOf(range)));
    const { first, end, totalSize } = spans[0]!;
    const previous = lane.find(chunk.first - 1);
    if (previous?.extent?.segment !== index.segment || previous.end !== first)
      return lane.replace([chunk], spans, index);
    spans[0] = Span.like(previous, previous.first, end, previous.totalSize + totalSize);
    lane.replace([previous, chunk], spans, index);
  }

  /** The last span is replaced in each round. Readers that had to load its index each time might never catch it. */
  #keepIndex({ segment, index }: Archive): void {
    const span = [...segment.pages].at(-1);
    if (!span || span.isResident || span.extent!.length !== index.length) return;
    const block = this.#parts.pool.take(index.length);
    block.bytes.set(index);
    this.#parts.cache.admit(span, block, index.length);
  }
}

/** 256 KiB by default. */
function chunkBytesOf(segmentBytes: number): number {
  return Math.max(segmentBytes / 128, 1024);
}
