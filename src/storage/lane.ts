import { Chunk, MAX_CHUNK_BYTES, Record, State } from "./chunk.ts";
import type { EntryWriter } from "./entry.ts";
import type { PageCache } from "./page-cache.ts";
import type { SharedBody } from "./page.ts";
import type { SharedBodies } from "./shared-bodies.ts";

const READ_AHEAD_CHUNKS = 2;

/**
 * A first-in, first-out list of records, each known by its position. A record is waiting, taken (out with a consumer)
 * or settled. Being taken is not recorded, so after a restart all that is not settled is waiting.
 */
export class Lane {
  readonly id: number;
  isDurable: boolean;
  /** Other nodes have copies of the lane, and they know nothing of this node's shared bodies. */
  isReplicated = false;
  /** In order of position. A chunk goes when its last record is settled. */
  readonly chunks: Chunk[] = [];
  /** Where changes are recorded. Unset in a transient lane, and while a log is being recovered. */
  entry: EntryWriter | undefined = undefined;
  nextPosition = 0;
  /** Records before this position may have been taken before. */
  takenBelow = 0;
  waitingCount = 0;
  waitingSize = 0;
  liveCount = 0;
  liveSize = 0;

  readonly #label: string;
  readonly #cache: PageCache;
  readonly #bodies: SharedBodies;
  #head: Chunk | undefined = undefined;
  /** No chunk that begins before this position has a waiting record. */
  #headFloor = 0;
  /** The last chunk's length, as a guess at the next one's. */
  #expectedBytes = 0;

  constructor(id: number, isDurable: boolean, label: string, cache: PageCache, bodies: SharedBodies) {
    this.id = id;
    this.isDurable = isDurable;
    this.#label = label;
    this.#cache = cache;
    this.#bodies = bodies;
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
    if (chunk.extent !== undefined) this.#cache.soil(chunk);
    this.entry?.willAppend(this.id, chunk);
    this.nextPosition++;
    this.waitingCount++;
    this.liveCount++;
    this.waitingSize += size;
    this.liveSize += size;
    return chunk.append(payloadLength, size, sequence, deadline);
  }

  /** Gives a record its shared body. The payload must have been written. */
  attach(chunk: Chunk, slot: number, body: SharedBody): void {
    (chunk.bodies ??= new Map()).set(slot, body);
    this.#bodies.retain(body, this.isDurable);
    this.entry?.attached(this.id, chunk.first + slot, body.id);
  }

  /** The chunk with the first waiting record. It may not be resident. */
  head(): Chunk | undefined {
    if (this.waitingCount === 0) return undefined;
    const head = this.#head;
    return head !== undefined && head.waitingCount > 0 ? head : this.#findHead();
  }

  /** The chunk that holds `position`, or else the next one. */
  findFrom(position: number): Chunk | undefined {
    return this.chunks[this.#indexFrom(position)];
  }

  /** The chunk that holds `position`, unless all of it is settled. */
  find(position: number): Chunk | undefined {
    const chunk = this.findFrom(position);
    return chunk && chunk.first <= position ? chunk : undefined;
  }

  /**
   * Returns nothing if the record can be read, its shared body too if `needsBody`. Otherwise it returns a promise of
   * progress, after which the caller must look again: a damaged record is settled instead of being loaded.
   */
  fetch(chunk: Chunk, slot: number, needsBody: boolean): Promise<void> | undefined {
    chunk.wasUsed = true;
    if (!chunk.isResident) return chunk.isDamaged ? this.#discardChunk(chunk) : this.#cache.load(chunk);
    const body = needsBody ? chunk.bodies?.get(slot) : undefined;
    if (body === undefined) return undefined;
    body.wasUsed = true;
    if (body.isResident) return undefined;
    body.label = this.#label;
    if (!body.isDamaged) return this.#cache.load(body);
    this.settleRecord(chunk, slot);
    return Promise.resolve();
  }

  /** Marks a run of waiting records as taken. `size` is the sum of their sizes. */
  take(chunk: Chunk, slot: number, count = 1, size = chunk.size(slot)): void {
    chunk.setStates(slot, slot + count, State.taken);
    this.waitingCount -= count;
    this.waitingSize -= size;
    this.takenBelow = Math.max(this.takenBelow, chunk.first + slot + count);
  }

  /** Puts taken records back in their old places. `size` is the sum of their sizes. Returns the soonest they may expire. */
  release(first: number, count: number, size: number): number {
    const end = first + count;
    let deadline = Infinity;
    for (let index = this.#indexFrom(first); index < this.chunks.length; index++) {
      const chunk = this.chunks[index]!;
      if (chunk.first >= end) break;
      const waitingBefore = chunk.waitingCount;
      chunk.setStates(Math.max(0, first - chunk.first), Math.min(chunk.count, end - chunk.first), State.waiting);
      this.waitingCount += chunk.waitingCount - waitingBefore;
      chunk.nextExpiry = chunk.earliestDeadline;
      deadline = Math.min(deadline, chunk.nextExpiry);
      if (chunk.first < this.#headFloor) {
        this.#headFloor = chunk.first;
        this.#head = undefined;
      }
    }
    if (this.waitingCount > 0) this.waitingSize += size;
    return deadline;
  }

  /** Removes a range of records for good. `size` is the sum of the sizes of those not settled before. */
  settle(first: number, count: number, size: number): void {
    this.entry?.settled(this.id, first, count, size);
    const end = first + count;
    const startIndex = this.#indexFrom(first);
    let index = startIndex;
    for (; index < this.chunks.length && this.chunks[index]!.first < end; index++) {
      const chunk = this.chunks[index]!;
      this.#settleSlots(chunk, Math.max(0, first - chunk.first), Math.min(chunk.count, end - chunk.first));
    }
    this.#dropEmptyChunks(startIndex, index);
    this.#shrink(size);
  }

  /** Settles one resident record, whether it is waiting or taken. */
  settleRecord(chunk: Chunk, slot: number): void {
    const size = chunk.size(slot);
    if (chunk.state(slot) === State.waiting) this.waitingSize -= size;
    this.settle(chunk.first + slot, 1, size);
  }

  /** Settles every waiting record, without reading any, and returns their number. */
  purge(): number {
    const count = this.waitingCount;
    this.#settleWaiting(0, this.chunks.length, this.waitingSize);
    return count;
  }

  setMark(position: number, mark: number): void {
    const chunk = this.find(position);
    if (!chunk) return;
    chunk.setMark(position - chunk.first, mark);
    this.entry?.marked(this.id, position, mark);
  }

  /** What it holds already is stored by the next checkpoint. */
  makeDurable(): void {
    if (this.isDurable) return;
    this.isDurable = true;
    for (const chunk of this.chunks) chunk.bodies?.forEach((body) => body.durableReferences++);
  }

  /** Every record is waiting again, and may have been delivered before. */
  reset(): void {
    for (const chunk of this.chunks)
      if (chunk.waitingCount < chunk.liveCount) this.release(chunk.first, chunk.count, 0);
    this.waitingSize = this.liveSize;
    this.takenBelow = this.nextPosition;
  }

  /** Makes the next record appear at a later position, when those before it were lost. */
  skipTo(position: number): void {
    if (this.tail) this.#cache.seal(this.tail);
    this.nextPosition = position;
  }

  // The next three are for a copy that catches up. They record nothing, and leave the lane's sizes to its leader.

  /** Drops the records from this position on, so that others can take their positions. */
  truncate(position: number): void {
    if (position >= this.nextPosition) return;
    this.settle(position, this.nextPosition - position, 0);
    const { tail } = this;
    if (tail) {
      tail.count = Math.min(tail.count, position - tail.first);
      tail.marks?.splice(tail.count);
    }
    this.skipTo(position);
    this.#headFloor = 0;
  }

  /**
   * Splits chunks so that none spans the positions from `first` up to `end`, which must all be settled. Returns a
   * promise if it must wait for the disk: call it again after that.
   */
  splitAround(first: number, end: number): Promise<void> | undefined {
    for (let chunk; (chunk = this.findFrom(first)) && chunk.first < end;) {
      if (chunk.waitingCount < chunk.liveCount) this.reset();
      const loading = this.fetch(chunk, 0, false);
      if (loading) return loading;
      const parts = [this.#copyOf(chunk, 0, first - chunk.first), this.#copyOf(chunk, end - chunk.first, chunk.count)];
      // After damage to the journal, the positions may be live after all. Those records give way.
      const lostCount = parts.flat().reduce((count, part) => count - part.liveCount, chunk.liveCount);
      this.liveCount -= lostCount;
      this.waitingCount -= lostCount;
      this.chunks.splice(this.#indexFrom(first), 1, ...parts.flat());
      this.#cache.drop(chunk);
      this.#head = undefined;
    }
    return undefined;
  }

  /** Takes over all chunks of another lane. None may span a position that a chunk of this one does. */
  absorb(other: Lane): void {
    if (other.liveCount === 0) return;
    for (const { tail } of [this, other]) if (tail) this.#cache.seal(tail);
    for (const chunk of other.chunks.splice(0)) this.chunks.push(chunk);
    this.chunks.sort((left, right) => left.first - right.first);
    this.nextPosition = Math.max(this.nextPosition, other.nextPosition);
    this.waitingCount += other.waitingCount;
    this.liveCount += other.liveCount;
    other.waitingCount = other.liveCount = 0;
    this.#head = undefined;
    this.#headFloor = 0;
  }

  /** Frees every record without recording it, when the whole log goes. */
  clear(): void {
    this.entry = undefined;
    this.settle(0, this.nextPosition, this.liveSize);
  }

  #makeRoom(tail: Chunk | undefined, length: number): Chunk {
    if (tail !== undefined && !tail.isSealed && tail.length + length <= MAX_CHUNK_BYTES) {
      this.#cache.grow(tail, tail.length, tail.length + length);
      return tail;
    }
    if (tail !== undefined) {
      this.#expectedBytes = tail.isSealed ? 0 : MAX_CHUNK_BYTES;
      this.#cache.seal(tail);
    }
    const chunk = new Chunk(this.#label, this.nextPosition);
    this.#cache.allocate(chunk, Math.max(length, this.#expectedBytes));
    this.chunks.push(chunk);
    return chunk;
  }

  /** A new chunk with some records of a resident one, unless they are all settled. */
  #copyOf(source: Chunk, startSlot: number, endSlot: number): Chunk[] {
    let length = 0;
    let isLive = false;
    for (let slot = startSlot; slot < endSlot; slot++) {
      const isSettled = source.state(slot) === State.settled;
      length += isSettled ? Record.payload : source.recordLength(slot);
      isLive ||= !isSettled;
    }
    if (!isLive) return [];
    const chunk = new Chunk(this.#label, source.first + startSlot);
    this.#cache.allocate(chunk, length);
    for (let slot = startSlot; slot < endSlot; slot++) chunk.copyRecord(source, slot);
    this.#cache.seal(chunk);
    return [chunk];
  }

  #findHead(): Chunk {
    let index = this.#indexFrom(this.#headFloor);
    while (this.chunks[index]!.waitingCount === 0) index++;
    const head = this.chunks[index]!;
    this.#head = head;
    this.#headFloor = head.first;
    for (let ahead = index + 1; ahead <= index + READ_AHEAD_CHUNKS && ahead < this.chunks.length; ahead++) {
      const chunk = this.chunks[ahead]!;
      if (!chunk.isResident && chunk.waitingCount > 0) void this.#cache.load(chunk);
    }
    return head;
  }

  /** The index of the first chunk that ends after `position`. */
  #indexFrom(position: number): number {
    const chunks = this.chunks;
    let low = 0;
    let high = chunks.length;
    // Nearly every settlement is for the oldest chunk.
    if (high > 0 && position < chunks[0]!.first + chunks[0]!.count) return 0;
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (position < chunks[middle]!.first + chunks[middle]!.count) high = middle;
      else low = middle + 1;
    }
    return low;
  }

  /** The sizes went with the chunk's bytes, so they are estimated. */
  #discardChunk(chunk: Chunk): Promise<void> {
    const size = Math.round((chunk.totalSize * chunk.waitingCount) / chunk.count);
    const index = this.#indexFrom(chunk.first);
    if (!chunk.isDropped) this.#settleWaiting(index, index + 1, Math.min(size, this.waitingSize));
    return Promise.resolve();
  }

  #settleWaiting(startIndex: number, endIndex: number, size: number): void {
    let unrecordedSize = size;
    const settleRun = (chunk: Chunk, startSlot: number, endSlot: number): void => {
      this.entry?.settled(this.id, chunk.first + startSlot, endSlot - startSlot, unrecordedSize);
      unrecordedSize = 0;
      this.#settleSlots(chunk, startSlot, endSlot);
    };
    for (const chunk of this.chunks.slice(startIndex, endIndex)) {
      if (chunk.waitingCount === chunk.liveCount) settleRun(chunk, 0, chunk.count);
      while (chunk.waitingCount > 0) {
        const startSlot = chunk.firstWaitingSlot();
        let endSlot = startSlot + 1;
        while (endSlot < chunk.count && chunk.state(endSlot) !== State.taken) endSlot++;
        settleRun(chunk, startSlot, endSlot);
      }
    }
    this.#dropEmptyChunks(startIndex, endIndex);
    this.waitingSize -= size;
    this.#shrink(size);
  }

  #settleSlots(chunk: Chunk, startSlot: number, endSlot: number): void {
    const { waitingCount, liveCount } = chunk;
    if (endSlot - startSlot === chunk.count) {
      chunk.waitingCount = 0;
      chunk.liveCount = 0;
    } else {
      chunk.setStates(startSlot, endSlot, State.settled);
    }
    this.waitingCount -= waitingCount - chunk.waitingCount;
    this.liveCount -= liveCount - chunk.liveCount;
    if (chunk.bodies === undefined) return;
    for (let slot = startSlot; slot < endSlot; slot++) {
      const body = chunk.bodies.get(slot);
      if (body && chunk.bodies.delete(slot)) this.#bodies.release(body, this.isDurable);
    }
  }

  #dropEmptyChunks(startIndex: number, endIndex: number): void {
    let kept = startIndex;
    for (let index = startIndex; index < endIndex; index++) {
      const chunk = this.chunks[index]!;
      if (chunk.liveCount > 0) {
        this.chunks[kept++] = chunk;
        continue;
      }
      if (!chunk.isSealed) this.#expectedBytes = Math.min(chunk.length, MAX_CHUNK_BYTES);
      if (chunk === this.#head) this.#head = undefined;
      this.#cache.drop(chunk);
    }
    if (kept < endIndex) this.chunks.splice(kept, endIndex - kept);
  }

  /** After damage the sizes are estimates, and an empty lane makes them exact again. */
  #shrink(size: number): void {
    this.liveSize = this.liveCount === 0 ? 0 : Math.max(0, this.liveSize - size);
    if (this.waitingCount === 0) this.waitingSize = 0;
  }
}
