import type { Block } from "../bytes/block.ts";
import type { ByteWriter } from "../bytes/byte-writer.ts";
import { Chunk } from "./chunk.ts";
import type { PageCache } from "./page-cache.ts";
import type { Segment } from "./segments.ts";

/** What an archive's index says of one of its chunks. */
export interface IndexEntry {
  readonly first: number;
  readonly count: number;
  readonly totalSize: number;
  readonly lastSequence: number;
  readonly lastDeadline: number;
  readonly offset: number;
  readonly length: number;
  readonly checksum: number;
}

/** The two values that never fall from one record of a stream to the next. */
export type SearchKey = "sequence" | "deadline";

/** Offsets in a stored `IndexEntry`. */
// oxfmt-ignore
const Entry = {
  first: 0, sequence: 8, deadline: 16, count: 24, totalSize: 28, offset: 32, length: 36, checksum: 40,
} as const;
export const INDEX_ENTRY_BYTES = 44;

const READ_AHEAD_CHUNKS = 3;

export function writeIndexEntry(writer: ByteWriter, entry: IndexEntry): void {
  const start = writer.reserve(Entry.count);
  writer.block.view.setFloat64(start + Entry.first, entry.first);
  writer.block.view.setFloat64(start + Entry.sequence, entry.lastSequence);
  writer.block.view.setFloat64(start + Entry.deadline, entry.lastDeadline);
  writer.uint32(entry.count).uint32(entry.totalSize).uint32(entry.offset).uint32(entry.length).uint32(entry.checksum);
}

/** A chunk in an archive. It is in no lane, and exists in memory only while somebody reads it. */
export class ArchivedChunk extends Chunk {
  readonly entry: IndexEntry;
  /** The chunks of its archive that are being read or are resident, by their first positions. */
  readonly #inUse: Map<number, ArchivedChunk>;

  constructor(label: string, segment: Segment, entry: IndexEntry, inUse: Map<number, ArchivedChunk>) {
    super(label, entry.first);
    this.entry = entry;
    this.#inUse = inUse;
    this.extent = { ...entry, segment };
    this.restore(entry.count, entry.count, entry.totalSize, Infinity);
  }

  /** Its archive may be removed at any moment, which a read that is under way must not take for damage. */
  override get isFreed(): boolean {
    return this.extent!.segment.pages.size === 0;
  }

  /** Returns nothing if it is in memory, and otherwise a promise that it has been loaded or found damaged. */
  load(cache: PageCache): Promise<void> | undefined {
    this.touch();
    if (this.isResident) return undefined;
    this.#inUse.set(this.first, this);
    return cache.forReplay.load(this);
  }

  override unloaded(): void {
    super.unloaded();
    this.#inUse.delete(this.first);
  }
}

/**
 * Consecutive live records of a stream that lie in one archive. It takes the place of their chunks in the lane, so that
 * memory and checkpoints have one item for each file. As a page it holds the archive's index, and no records.
 *
 * A span never changes. Before some of its records are settled it is cut in two, and one part is settled whole.
 */
export class Span extends Chunk {
  #inUse = new Map<number, ArchivedChunk>();

  /** A span of the positions from `first` up to `end`, with the search keys of the chunk that it begins in. */
  static like(source: Chunk, first: number, end: number, totalSize: number): Span {
    const span = new Span(source.label, first);
    span.restore(end - first, end - first, Math.round(totalSize), source.earliestDeadline);
    span.firstSequence = source.firstSequence;
    if (source instanceof Span) span.#inUse = source.#inUse;
    return span;
  }

  /** The two parts, whose sizes are estimates. */
  cutAt(position: number): Span[] {
    const sizeBefore = (this.totalSize * (position - this.first)) / this.count;
    return [
      Span.like(this, this.first, position, sizeBefore),
      Span.like(this, position, this.end, this.totalSize - sizeBefore),
    ];
  }

  // The next four methods read the index, so the span must be resident.

  /** The archive's chunks from the one that holds `position`. The first and last may reach beyond the span. */
  *chunksFrom(position: number): Generator<ArchivedChunk, void> {
    const { block, length } = this;
    for (let start = this.#search(Entry.first, position + 1) - INDEX_ENTRY_BYTES; start < length;) {
      const entry = readIndexEntry(block.view, start);
      if (entry.first >= this.end) return;
      yield this.#inUse.get(entry.first) ?? new ArchivedChunk(this.label, this.extent!.segment, entry, this.#inUse);
      start += INDEX_ENTRY_BYTES;
    }
  }

  chunkAt(position: number): ArchivedChunk {
    return this.chunksFrom(position).next().value!;
  }

  /** Begins to read the chunk that holds `position`, and the next few. */
  readAhead(position: number, cache: PageCache): void {
    let left = READ_AHEAD_CHUNKS;
    for (const chunk of this.chunksFrom(position)) {
      void chunk.load(cache);
      if (left-- === 0) return;
    }
  }

  /** Where the first chunk begins in which the key reaches `value`, or else the span's end. */
  positionOf(key: SearchKey, value: number): number {
    const start = this.#search(Entry[key], value);
    return start < this.length ? Math.min(this.end, this.block.view.getFloat64(start + Entry.first)) : this.end;
  }

  override loaded(block: Block, length: number): void {
    this.block = block;
    this.length = length;
    this.isResident = true;
  }

  /** Where the first entry begins whose field is at least `value`. */
  #search(field: number, value: number): number {
    let low = 0;
    for (let high = this.length / INDEX_ENTRY_BYTES; low < high;) {
      const middle = (low + high) >>> 1;
      if (this.block.view.getFloat64(middle * INDEX_ENTRY_BYTES + field) >= value) high = middle;
      else low = middle + 1;
    }
    return low * INDEX_ENTRY_BYTES;
  }
}

function readIndexEntry(view: DataView, start: number): IndexEntry {
  return {
    first: view.getFloat64(start + Entry.first),
    lastSequence: view.getFloat64(start + Entry.sequence),
    lastDeadline: view.getFloat64(start + Entry.deadline),
    count: view.getUint32(start + Entry.count),
    totalSize: view.getUint32(start + Entry.totalSize),
    offset: view.getUint32(start + Entry.offset),
    length: view.getUint32(start + Entry.length),
    checksum: view.getUint32(start + Entry.checksum),
  };
}
