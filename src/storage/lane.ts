import { type Chunk, State } from "./chunk.ts";
import type { EntryWriter } from "./entry.ts";
import type { PageCache } from "./page-cache.ts";
import type { SharedBody } from "./page.ts";
import { RecordList } from "./record-list.ts";
import type { SharedBodies } from "./shared-bodies.ts";
import type { ArchivedChunk, Span } from "./span.ts";

const READ_AHEAD_CHUNKS = 2;

/**
 * A rank is a class of records that the queue defines, such as one priority or the delayed messages. A log has two
 * lanes for each rank, one transient and one durable.
 */
export function laneIdOf(rank: number, isDurable: boolean): number {
  return rank * 2 + (isDurable ? 1 : 0);
}

/** The lane of a stream. Its older records move to archives, and spans take the place of their chunks. */
export const STREAM_LANE = laneIdOf(262, true);

/** What all lanes of a node share. */
export interface LaneResources {
  readonly cache: PageCache;
  readonly bodies: SharedBodies;
  /** Unset in a store that is only read. */
  readonly archiver?: { review(lane: Lane): void };
}

/** Where a durable lane reports its changes. */
export interface LaneRecorder {
  /** The lane is about to get its first unwritten record. */
  expectRecords(lane: Lane): void;
  appended(length: number): void;
  /** Consumers have acked these records, which are in an entry. */
  acknowledgedWritten(lane: number, first: number, count: number, size: number): void;
  /** Consumers have acked these records, written or not, and none was settled before. */
  acknowledged(lane: number, first: number, count: number): void;
  /** The entry for any other fact. Call it before the change is made to the lane. */
  entry(): EntryWriter;
}

/** Hears of changes in the middle of a lane's work, so it must not change the lane. The ranges may include settled records. */
export interface LaneObserver {
  released(lane: Lane, first: number, count: number): void;
  removed(lane: Lane, first: number, count: number): void;
}

/**
 * A list of records and their delivery state. Each record is waiting, taken (out with a consumer) or settled.
 *
 * A settled record stays settled, and a chunk is dropped with its last live record. The counts are always the sums of
 * the chunks' own. Being taken is not stored, so after a restart all that is not settled is waiting.
 */
export class Lane extends RecordList {
  readonly id: number;
  readonly rank: number;
  /** Whether it is the durable lane of its rank. A replicated log also stores the other, which sets `isDurable`. */
  readonly isAlwaysDurable: boolean;
  isDurable: boolean;
  /** Whether other nodes have copies of the lane. If so it may not use shared bodies, which only this node has. */
  isReplicated = false;
  /** Records before this position may have been delivered already, so they are flagged as redelivered. */
  takenBelow = 0;
  waitingCount = 0;
  waitingSize = 0;
  /** Waiting or taken. */
  liveCount = 0;
  liveSize = 0;
  observer: LaneObserver | undefined = undefined;
  readonly #resources: LaneResources;
  /** Where changes are recorded. Unset in a transient lane, and while a log is being recovered. */
  #recorder: LaneRecorder | undefined = undefined;
  /** The records from this position on are in no entry yet. Their chunks and bodies stay resident until they are. */
  #unwrittenFrom = Infinity;
  #head: Chunk | undefined = undefined;
  /** No chunk that begins before this position has a waiting record. */
  #headFloor = 0;

  constructor(id: number, label: string, resources: LaneResources) {
    super(label, resources.cache);
    this.id = id;
    this.rank = id >> 1;
    this.isDurable = this.isAlwaysDurable = id % 2 === 1;
    this.#resources = resources;
  }

  /**
   * Sets where a durable lane records its changes. A transient lane is durable while its log is replicated, and stays
   * so afterwards if it still has records.
   */
  recordIn(recorder: LaneRecorder | undefined, isReplicated: boolean): void {
    this.isReplicated = isReplicated;
    if (isReplicated) this.makeDurable();
    else if (!this.isAlwaysDurable && this.liveCount === 0) this.isDurable = false;
    this.#recorder = this.isDurable ? recorder : undefined;
  }

  /** For the recorder, which is about to write them: returns the position of the first unwritten record. */
  takeUnwritten(): number {
    const from = this.#unwrittenFrom;
    this.#unwrittenFrom = Infinity;
    return from;
  }

  /** All unwritten records have been acked. The chunk that they share with older ones may then leave memory again. */
  unpin(): void {
    const chunk = this.find(this.#unwrittenFrom);
    if (chunk !== undefined) chunk.isAwaitingEntry = false;
  }

  /** Gives a record that is new, or is being read back, its shared body. */
  attach(chunk: Chunk, slot: number, body: SharedBody): void {
    chunk.attach(slot, body);
    this.#resources.bodies.retain(body, this.isDurable);
  }

  /** The chunk with the first waiting record. It may not be resident. */
  head(): Chunk | undefined {
    if (this.waitingCount === 0) return undefined;
    const head = this.#head;
    return head !== undefined && head.waitingCount > 0 ? head : this.#findHead();
  }

  /**
   * Makes a record readable, and its shared body too if `needsBody`. Returns nothing if it already is. Otherwise the
   * caller must await the promise and look again, because a damaged record is settled instead of being loaded.
   */
  fetch(chunk: Chunk, slot: number, needsBody: boolean): Promise<void> | undefined {
    if (!chunk.isResident && chunk.isDamaged) return this.#discardChunk(chunk);
    const loading = this.load(chunk);
    if (loading !== undefined) return loading;
    const body = needsBody ? chunk.bodies?.get(slot) : undefined;
    if (body === undefined) return undefined;
    body.touch();
    if (body.isResident) return undefined;
    body.label = this.label;
    if (!body.isDamaged) return this.cache.load(body);
    this.settleRecord(chunk, slot);
    return Promise.resolve();
  }

  /** Like `fetch`, for a chunk of the archive that a span of this lane refers to. */
  fetchArchived(span: Span, chunk: ArchivedChunk): Promise<void> | undefined {
    if (!chunk.isDamaged) return chunk.load(this.cache);
    const first = Math.max(chunk.first, span.first);
    const count = Math.min(chunk.end, span.end) - first;
    this.settle(first, count, Math.round((chunk.totalSize * count) / chunk.count));
    return Promise.resolve();
  }

  /** Takes a run of waiting records for a consumer. `size` is the sum of their sizes. */
  take(chunk: Chunk, slot: number, count = 1, size = chunk.size(slot)): void {
    this.reserve(chunk, slot, count, size);
    this.takenBelow = Math.max(this.takenBelow, chunk.first + slot + count);
  }

  /** Like `take`, for records that no consumer sees. It leaves `takenBelow` alone, so none is flagged redelivered. */
  reserve(chunk: Chunk, slot: number, count = 1, size = chunk.size(slot)): void {
    chunk.setStates(slot, slot + count, State.taken);
    this.waitingCount -= count;
    this.waitingSize -= size;
  }

  /**
   * Makes taken records waiting again, in their old places. `size` is the sum of their sizes. Returns a time before
   * which none of them expires.
   */
  release(first: number, count: number, size: number): number {
    const end = first + count;
    let deadline = Infinity;
    for (let index = this.indexFrom(first); index < this.chunks.length; index++) {
      const chunk = this.chunks[index]!;
      if (chunk.first >= end) break;
      const waitingBefore = chunk.waitingCount;
      chunk.setStates(Math.max(0, first - chunk.first), Math.min(chunk.count, end - chunk.first), State.waiting);
      this.waitingCount += chunk.waitingCount - waitingBefore;
      chunk.setDeadlines(chunk.earliestDeadline, Infinity);
      deadline = Math.min(deadline, chunk.nextExpiry);
      if (chunk.first < this.#headFloor) {
        this.#headFloor = chunk.first;
        this.#head = undefined;
      }
    }
    if (this.waitingCount > 0) this.waitingSize += size;
    this.observer?.released(this, first, count);
    return deadline;
  }

  /** Removes a range of records for good. `size` is the sum of the sizes of those not settled before. */
  settle(first: number, count: number, size: number): void {
    this.#recorder?.entry().settled(this.id, first, count, size);
    this.#remove(first, count, size);
  }

  /** Like `settle`, for taken records that a consumer has acked. Those that are unwritten will never be written. */
  acknowledge(first: number, count: number, size: number): void {
    const recorder = this.#recorder;
    if (recorder === undefined) return this.#remove(first, count, size);
    const writtenCount = Math.min(count, this.#unwrittenFrom - first);
    if (writtenCount > 0) {
      const writtenSize = size - this.#sizeOf(first + writtenCount, first + count);
      recorder.acknowledgedWritten(this.id, first, writtenCount, writtenSize);
    }
    const { liveCount } = this;
    this.#remove(first, count, size);
    if (liveCount - this.liveCount === count) recorder.acknowledged(this.id, first, count);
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

  setDeliveryCount(position: number, deliveryCount: number): void {
    const chunk = this.find(position);
    if (!chunk) return;
    this.#recorder?.entry().deliveryCountSet(this.id, position, deliveryCount);
    chunk.setDeliveryCount(position - chunk.first, deliveryCount);
  }

  /** Makes a transient lane durable. The records that it already holds reach the disk with the next checkpoint. */
  makeDurable(): void {
    if (this.isDurable) return;
    this.isDurable = true;
    for (const chunk of this.chunks) chunk.bodies?.forEach((body) => this.#resources.bodies.makeDurable(body));
  }

  /** After a crash or a change of leader: makes every live record waiting, and flags all as redelivered. */
  reset(): void {
    for (const chunk of this.chunks)
      if (chunk.waitingCount < chunk.liveCount) this.release(chunk.first, chunk.count, 0);
    this.waitingSize = this.liveSize;
    this.takenBelow = this.nextPosition;
  }

  /** For a log that is read back: sets the total size, while no record is taken. */
  restoreSize(liveSize = this.liveSize): void {
    this.waitingSize = this.liveSize = liveSize;
  }

  /** For a log that is read back from a checkpoint. Its chunks follow, in order. */
  restore(nextPosition: number, takenBelow: number, liveSize: number): void {
    this.nextPosition = nextPosition;
    this.takenBelow = takenBelow;
    this.restoreSize(liveSize);
  }

  restoreChunk(chunk: Chunk): void {
    this.chunks.push(chunk);
    this.waitingCount = this.liveCount += chunk.liveCount;
  }

  // The next three methods serve a copy that catches up with its leader. They run while the lane records no changes,
  // and leave its sizes for the leader's summary to correct.

  /** Drops the records from this position on, so that others can take their positions. */
  truncate(position: number): void {
    if (position >= this.nextPosition) return;
    this.settle(position, this.nextPosition - position, 0);
    const { tail } = this;
    tail?.truncate(position - tail.first);
    this.skipTo(position);
    this.#headFloor = 0;
  }

  /**
   * Splits chunks so that none spans the positions from `first` up to `end`, which must all be settled. Returns a
   * promise if it must wait for the disk: call it again after that.
   */
  splitAround(first: number, end: number): Promise<void> | undefined {
    if (this.id === STREAM_LANE) this.#remove(first, end - first, 0);
    for (let chunk; (chunk = this.findFrom(first)) && chunk.first < end;) {
      if (chunk.waitingCount < chunk.liveCount) this.reset();
      const loading = this.fetch(chunk, 0, false);
      if (loading) return loading;
      const parts = [this.copyOf(chunk, 0, first - chunk.first), this.copyOf(chunk, end - chunk.first, chunk.count)];
      // If damage to the journal lost a settlement, records in the range may still be live. They are dropped.
      const lostCount = parts.flat().reduce((count, part) => count - part.liveCount, chunk.liveCount);
      this.liveCount -= lostCount;
      this.waitingCount -= lostCount;
      this.chunks.splice(this.indexFrom(first), 1, ...parts.flat());
      this.cache.drop(chunk);
      this.#head = undefined;
    }
    return undefined;
  }

  /** Takes over all chunks of another lane. None may span a position that a chunk of this one does. */
  absorb(other: Lane): void {
    if (other.liveCount === 0) return;
    for (const { tail } of [this, other]) if (tail) this.cache.seal(tail);
    for (const chunk of other.chunks.splice(0)) this.chunks.push(chunk);
    this.chunks.sort((left, right) => left.first - right.first);
    this.nextPosition = Math.max(this.nextPosition, other.nextPosition);
    this.waitingCount += other.waitingCount;
    this.liveCount += other.liveCount;
    other.waitingCount = other.liveCount = 0;
    this.#head = undefined;
    this.#headFloor = 0;
  }

  /** Frees every record and writes no fact about it, for a log that is being deleted. */
  clear(): void {
    this.#recorder = undefined;
    this.settle(0, this.nextPosition, this.liveSize);
  }

  protected override chunkBegun(): void {
    if (this.id === STREAM_LANE) this.#resources.archiver?.review(this);
  }

  protected override willAppend(chunk: Chunk, size: number, length: number): void {
    const recorder = this.#recorder;
    if (recorder !== undefined) {
      if (this.#unwrittenFrom === Infinity) {
        this.#unwrittenFrom = this.nextPosition;
        recorder.expectRecords(this);
      }
      chunk.isAwaitingEntry = true;
      recorder.appended(length);
    }
    this.waitingCount++;
    this.liveCount++;
    this.waitingSize += size;
    this.liveSize += size;
  }

  #remove(first: number, count: number, size: number): void {
    const end = first + count;
    if (this.id === STREAM_LANE) for (const position of [first, end]) this.cutSpanAt(position);
    const startIndex = this.indexFrom(first);
    let index = startIndex;
    for (; index < this.chunks.length && this.chunks[index]!.first < end; index++) {
      const chunk = this.chunks[index]!;
      this.#settleSlots(chunk, Math.max(0, first - chunk.first), Math.min(chunk.count, end - chunk.first));
    }
    this.#dropEmptyChunks(startIndex, index);
    this.#shrink(size);
  }

  /** The sum of the sizes of a range of live, resident records. */
  #sizeOf(first: number, end: number): number {
    let size = 0;
    for (let position = first; position < end; position++) {
      const chunk = this.find(position);
      if (chunk?.isLive(position)) size += chunk.size(position - chunk.first);
    }
    return size;
  }

  #findHead(): Chunk {
    let index = this.indexFrom(this.#headFloor);
    while (this.chunks[index]!.waitingCount === 0) index++;
    const head = this.chunks[index]!;
    this.#head = head;
    this.#headFloor = head.first;
    for (let ahead = index + 1; ahead <= index + READ_AHEAD_CHUNKS && ahead < this.chunks.length; ahead++) {
      const chunk = this.chunks[ahead]!;
      if (!chunk.isResident && chunk.waitingCount > 0) void this.cache.load(chunk);
    }
    return head;
  }

  /** Settles the waiting records of a damaged chunk. Their sizes were in the lost bytes, so they are estimated. */
  #discardChunk(chunk: Chunk): Promise<void> {
    const size = Math.round((chunk.totalSize * chunk.waitingCount) / chunk.count);
    const index = this.indexFrom(chunk.first);
    if (!chunk.isDropped) this.#settleWaiting(index, index + 1, Math.min(size, this.waitingSize));
    return Promise.resolve();
  }

  #settleWaiting(startIndex: number, endIndex: number, size: number): void {
    let unrecordedSize = size;
    const settleRun = (chunk: Chunk, startSlot: number, endSlot: number): void => {
      this.#recorder?.entry().settled(this.id, chunk.first + startSlot, endSlot - startSlot, unrecordedSize);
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
    if (endSlot - startSlot === chunk.count) chunk.settleAll();
    else chunk.setStates(startSlot, endSlot, State.settled);
    this.waitingCount -= waitingCount - chunk.waitingCount;
    this.liveCount -= liveCount - chunk.liveCount;
    this.observer?.removed(this, chunk.first + startSlot, endSlot - startSlot);
    if (chunk.bodies === undefined) return;
    for (let slot = startSlot; slot < endSlot; slot++) {
      const body = chunk.bodies.get(slot);
      if (body && chunk.bodies.delete(slot)) this.#resources.bodies.release(body, this.isDurable);
    }
  }

  #dropEmptyChunks(startIndex: number, endIndex: number): void {
    this.dropChunks(startIndex, endIndex, isEmpty);
    if (this.#head?.liveCount === 0) this.#head = undefined;
  }

  /** Subtracts settled bytes. After damage the sizes are estimates, so they are reset whenever the lane is empty. */
  #shrink(size: number): void {
    this.liveSize = this.liveCount === 0 ? 0 : Math.max(0, this.liveSize - size);
    if (this.waitingCount === 0) this.waitingSize = 0;
  }
}

function isEmpty(chunk: Chunk): boolean {
  return chunk.liveCount === 0;
}
