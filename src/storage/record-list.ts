import { Chunk, MAX_CHUNK_BYTES, Record, State } from "./chunk.ts";
import type { PageCache } from "./page-cache.ts";
import type { Extent } from "./segments.ts";
import { Span } from "./span.ts";

/**
 * Records in order of position, packed in chunks that move between memory and disk. It knows nothing of deliveries.
 *
 * A record never changes, and its position is its own for as long as it exists. The chunks are in order and do not
 * overlap, but there are gaps where some have been dropped. Only the last one can take more records.
 */
export class RecordList {
  readonly chunks: Chunk[] = [];
  nextPosition = 0;
  protected readonly label: string;
  protected readonly cache: PageCache;
  /** The capacity for the next chunk: a guess from the last one's length, so that a busy queue need not grow each. */
  #expectedBytes = 0;

  /** `label` names the queue in reports of damage. */
  constructor(label: string, cache: PageCache) {
    this.label = label;
    this.cache = cache;
  }

  get tail(): Chunk | undefined {
    return this.chunks.length > 0 ? this.chunks[this.chunks.length - 1] : undefined;
  }

  /** Adds a record to `tail`, and returns the offset in its block at which the caller must now write the payload. */
  append(payloadLength: number, size: number, sequence: number, deadline: number): number {
    const length = Record.payload + payloadLength;
    let chunk = this.tail;
    if (chunk === undefined || chunk.isSealed || chunk.length + length > chunk.block.length) {
      chunk = this.#makeRoom(chunk, length);
    }
    if (chunk.extent !== undefined) this.cache.markDirty(chunk);
    this.willAppend(chunk, size, length);
    this.nextPosition++;
    return chunk.append(payloadLength, size, sequence, deadline);
  }

  /** The chunk that holds `position`, or else the next one. */
  findFrom(position: number): Chunk | undefined {
    return this.chunks[this.indexFrom(position)];
  }

  /** The chunk that holds `position`, unless it has been dropped. */
  find(position: number): Chunk | undefined {
    const chunk = this.findFrom(position);
    return chunk && chunk.first <= position ? chunk : undefined;
  }

  /** Returns nothing if the chunk is in memory, and otherwise a promise that it has been loaded or found damaged. */
  load(chunk: Chunk): Promise<void> | undefined {
    chunk.touch();
    return chunk.isResident ? undefined : this.cache.load(chunk);
  }

  /** Makes the next record appear at another position, when those in between are lost or gone. */
  skipTo(position: number): void {
    if (this.tail) this.cache.seal(this.tail);
    this.nextPosition = position;
  }

  /** Frees those of a range of chunks, by index, that pass the test. */
  dropChunks(startIndex: number, endIndex: number, isObsolete: (chunk: Chunk) => boolean): void {
    let kept = startIndex;
    for (let index = startIndex; index < endIndex; index++) {
      const chunk = this.chunks[index]!;
      if (!isObsolete(chunk)) {
        this.chunks[kept++] = chunk;
        continue;
      }
      if (!chunk.isSealed) this.#expectedBytes = Math.min(chunk.length, MAX_CHUNK_BYTES);
      this.cache.drop(chunk);
    }
    if (kept < endIndex) this.chunks.splice(kept, endIndex - kept);
  }

  /** Puts spans of an archive in the place of neighbouring chunks that have the same live records. */
  replace(chunks: readonly Chunk[], spans: readonly Span[], index: Extent): void {
    for (const span of spans) this.cache.place(span, index);
    this.chunks.splice(this.indexFrom(chunks[0]!.first), chunks.length, ...spans);
    for (const chunk of chunks) this.cache.drop(chunk);
  }

  /** The span must be resident. */
  readAhead(span: Span, position: number): void {
    span.readAhead(position, this.cache);
  }

  /** Makes sure that no span has records both before `position` and from it on. */
  protected cutSpanAt(position: number): void {
    const span = this.find(position);
    if (span instanceof Span && span.first < position) this.replace([span], span.cutAt(position), span.extent!);
  }

  protected chunkBegun(): void {}

  /** Called before each record is added to the chunk. */
  protected willAppend(_chunk: Chunk, _size: number, _length: number): void {}

  /** The index of the first chunk that ends after `position`. */
  protected indexFrom(position: number): number {
    const chunks = this.chunks;
    let low = 0;
    let high = chunks.length;
    // Nearly every search is for the oldest chunk.
    if (high > 0 && position < chunks[0]!.first + chunks[0]!.count) return 0;
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (position < chunks[middle]!.first + chunks[middle]!.count) high = middle;
      else low = middle + 1;
    }
    return low;
  }

  /** A new chunk with some records of a resident one, unless they are all settled. */
  protected copyOf(source: Chunk, startSlot: number, endSlot: number): Chunk[] {
    let length = 0;
    let isLive = false;
    for (let slot = startSlot; slot < endSlot; slot++) {
      const isSettled = source.state(slot) === State.settled;
      length += isSettled ? Record.payload : source.recordLength(slot);
      isLive ||= !isSettled;
    }
    if (!isLive) return [];
    const chunk = new Chunk(this.label, source.first + startSlot);
    this.cache.allocate(chunk, length);
    for (let slot = startSlot; slot < endSlot; slot++) chunk.copyRecord(source, slot);
    this.cache.seal(chunk);
    return [chunk];
  }

  #makeRoom(tail: Chunk | undefined, length: number): Chunk {
    if (tail !== undefined && !tail.isSealed && tail.length + length <= MAX_CHUNK_BYTES) {
      this.cache.grow(tail, tail.length, tail.length + length);
      return tail;
    }
    if (tail !== undefined) {
      this.#expectedBytes = tail.isSealed ? 0 : MAX_CHUNK_BYTES;
      this.cache.seal(tail);
    }
    const chunk = new Chunk(this.label, this.nextPosition);
    this.cache.allocate(chunk, Math.max(length, this.#expectedBytes));
    this.chunks.push(chunk);
    this.chunkBegun();
    return chunk;
  }
}
