import type { Block } from "../bytes/block.ts";
import { ByteWriter } from "../bytes/byte-writer.ts";
import { Page, type SharedBody } from "./page.ts";

/**
 * A record is one message as a lane stores it. These are the offsets of its fields: the record's length, the message's
 * size, sequence number and deadline, and then a payload that storage never reads.
 */
export const Record = { length: 0, size: 4, sequence: 8, deadline: 16, payload: 24 } as const;

/** In a stored chunk, a length with this bit set stands for that many records that were settled and left out. */
const GAP = 0x8000_0000;

/** A record is ready for delivery, out with a consumer or a job, or gone for good. The first two are called live. */
export const State = { waiting: 0, taken: 1, settled: 2 } as const;
type State = (typeof State)[keyof typeof State];
const { waiting: WAITING, settled: SETTLED } = State;

export const MAX_CHUNK_BYTES = 256 * 1024;

const NO_STATES = new Uint8Array(0);

/**
 * Consecutive records of one lane, packed in one block. A record's slot is its position minus `first`. The counts,
 * states and deadline bounds stay in memory when the block is evicted, so settling a record needs no disk read.
 */
export class Chunk extends Page {
  readonly isPooled = true;
  readonly label: string;
  /** The position in the lane of the record in slot 0. */
  readonly first: number;
  count = 0;
  waitingCount = 0;
  liveCount = 0;
  /** The sum of the sizes of all its messages, settled ones included. */
  totalSize = 0;
  /** The sequence number of the first record that was live in it. Only a stream's survives a restart. */
  firstSequence = 0;
  /** No live record has an earlier deadline. */
  earliestDeadline = Infinity;
  /** No waiting record has an earlier deadline. */
  nextExpiry = Infinity;
  /** Whether it takes no more records. */
  isSealed = false;
  /** The bytes of `block` in use. */
  length = 0;
  /** Each slot's offset in `block`, while resident. */
  offsets: number[] = [];
  /** Each slot's `State`. Slots past the array's end are waiting, so a backlog that nobody has read needs no array. */
  states: Uint8Array = NO_STATES;
  /** For each slot, how often the record was delivered and then returned. Slots past the array's end have 0. */
  deliveryCounts: number[] | undefined = undefined;
  /** By slot, the bodies that are stored outside their records. */
  bodies: Map<number, SharedBody> | undefined = undefined;
  /** No earlier slot is waiting. */
  #firstWaiting = 0;
  /** While it is in a snapshot: the states at that time, and how many of them were `settled`. */
  #snapshot: { readonly states: Uint8Array; readonly settledCount: number } | undefined = undefined;

  constructor(label: string, first: number) {
    super();
    this.label = label;
    this.first = first;
  }

  /** The position after its last record. */
  get end(): number {
    return this.first + this.count;
  }

  /** Adds a record, for which there must be room, and returns the offset at which its payload is to be written. */
  append(payloadLength: number, size: number, sequence: number, deadline: number): number {
    const view = this.block.view;
    const start = this.length;
    view.setUint32(start + Record.length, Record.payload + payloadLength, true);
    view.setUint32(start + Record.size, size, true);
    view.setFloat64(start + Record.sequence, sequence, true);
    view.setFloat64(start + Record.deadline, deadline, true);
    this.offsets.push(start);
    this.length = start + Record.payload + payloadLength;
    if (this.liveCount === 0) this.firstSequence = sequence;
    this.count++;
    this.waitingCount++;
    this.liveCount++;
    this.totalSize += size;
    this.wasUsed = true;
    if (deadline < this.nextExpiry) {
      this.nextExpiry = deadline;
      if (deadline < this.earliestDeadline) this.earliestDeadline = deadline;
    }
    return start + Record.payload;
  }

  payloadStart(slot: number): number {
    return this.offsets[slot]! + Record.payload;
  }

  size(slot: number): number {
    return this.block.view.getUint32(this.offsets[slot]! + Record.size, true);
  }

  sequence(slot: number): number {
    return this.block.view.getFloat64(this.offsets[slot]! + Record.sequence, true);
  }

  deadline(slot: number): number {
    return this.block.view.getFloat64(this.offsets[slot]! + Record.deadline, true);
  }

  deliveryCount(slot: number): number {
    return this.deliveryCounts?.[slot] ?? 0;
  }

  setDeliveryCount(slot: number, deliveryCount: number): void {
    const deliveryCounts = (this.deliveryCounts ??= []);
    while (deliveryCounts.length < slot) deliveryCounts.push(0);
    deliveryCounts[slot] = deliveryCount;
  }

  clearDeliveryCounts(): void {
    this.deliveryCounts = undefined;
  }

  state(slot: number): number {
    return slot < this.states.length ? this.states[slot]! : WAITING;
  }

  /** Whether it holds a record at this position of the lane that is not settled. */
  isLive(position: number): boolean {
    const slot = position - this.first;
    return slot >= 0 && slot < this.count && this.state(slot) !== SETTLED;
  }

  /** A settled record stays settled. */
  setStates(startSlot: number, endSlot: number, state: State): void {
    if (endSlot > this.states.length) {
      const grown = new Uint8Array(Math.max(this.count, this.states.length * 2));
      if (this.states.length > 0) grown.set(this.states);
      this.states = grown;
    }
    const states = this.states;
    let live = 0;
    let waiting = 0;
    for (let slot = startSlot; slot < endSlot; slot++) {
      const previous = states[slot];
      if (previous === SETTLED) continue;
      states[slot] = state;
      live++;
      if (previous === WAITING) waiting++;
    }
    this.waitingCount += (state === WAITING ? live : 0) - waiting;
    if (state === SETTLED) this.liveCount -= live;
    if (state === WAITING) this.#firstWaiting = Math.min(this.#firstWaiting, startSlot);
    else if (startSlot <= this.#firstWaiting) this.#firstWaiting = Math.max(this.#firstWaiting, endSlot);
  }

  /** Updates only the counts, which is quicker than `setStates`. The caller must drop the chunk next. */
  settleAll(): void {
    this.waitingCount = this.liveCount = 0;
  }

  /** Forgets the records from this slot on, which must all be settled. */
  truncate(slot: number): void {
    this.count = Math.min(this.count, slot);
    this.deliveryCounts?.splice(this.count);
  }

  /** Sets the earliest deadlines of the waiting records, and of the taken ones. */
  setDeadlines(waiting: number, taken: number): void {
    this.nextExpiry = waiting;
    this.earliestDeadline = Math.min(waiting, taken);
  }

  attach(slot: number, body: SharedBody): void {
    (this.bodies ??= new Map()).set(slot, body);
  }

  /** Restores the counts from a checkpoint. The records stay on disk until they are needed. */
  restore(count: number, liveCount: number, totalSize: number, earliestDeadline: number): void {
    this.count = count;
    this.waitingCount = this.liveCount = liveCount;
    this.totalSize = totalSize;
    this.setDeadlines(earliestDeadline, Infinity);
    this.seal();
  }

  /** Restores the states from a checkpoint. Records that were taken when it was written become waiting again. */
  restoreStates(states: Uint8Array): void {
    for (let slot = 0; slot < states.length; slot++) if (states[slot] === State.taken) states[slot] = WAITING;
    this.states = states;
  }

  /**
   * Appends another chunk's record, with its delivery count and shared body. A settled record becomes an empty, settled
   * one, and any other is waiting. Both chunks must be resident.
   */
  copyRecord(source: Chunk, slot: number): void {
    const own = this.count;
    if (source.state(slot) === SETTLED) {
      this.append(0, 0, 0, Infinity);
      return this.setStates(own, own + 1, SETTLED);
    }
    const length = source.recordLength(slot) - Record.payload;
    const offset = this.append(length, source.size(slot), source.sequence(slot), source.deadline(slot));
    source.block.copyTo(this.block, offset, source.payloadStart(slot), length);
    if (source.deliveryCount(slot) > 0) this.setDeliveryCount(own, source.deliveryCount(slot));
    const body = source.bodies?.get(slot);
    if (body) this.attach(own, body);
  }

  /** The record must not be settled. */
  recordLength(slot: number): number {
    return this.block.view.getUint32(this.offsets[slot]! + Record.length, true);
  }

  /** There must be a waiting record. */
  firstWaitingSlot(): number {
    const states = this.states;
    let slot = this.#firstWaiting;
    while (slot < states.length && states[slot] !== WAITING) slot++;
    this.#firstWaiting = slot;
    return slot;
  }

  /** Keeps the records that are live now readable until `leaveSnapshot`. Returns the present `states`. */
  enterSnapshot(): Uint8Array {
    const settledCount = this.count - this.liveCount;
    this.#snapshot = { states: settledCount === 0 ? NO_STATES : this.states.slice(), settledCount };
    this.isInSnapshot = true;
    return this.#snapshot.states;
  }

  leaveSnapshot(): void {
    this.#snapshot = undefined;
    this.isInSnapshot = false;
  }

  override get imageCount(): number {
    return this.#snapshot ? Math.max(1, this.count - this.#snapshot.settledCount) : this.liveCount;
  }

  /** The bytes to store. Settled records are left out, so that one old message does not keep its neighbours on disk. */
  image(): Buffer {
    if (this.liveCount === this.count) return this.block.bytes.subarray(0, this.length);
    const writer = new ByteWriter();
    const states = this.#snapshot?.states ?? this.states;
    let gap = 0;
    for (let slot = 0; slot < this.count; slot++) {
      if (states[slot] === SETTLED) {
        gap++;
        continue;
      }
      if (gap > 0) {
        const start = writer.reserve(4);
        writer.block.view.setUint32(start, GAP + gap, true);
        gap = 0;
      }
      writer.copy(this.block, this.offsets[slot]!, this.recordLength(slot));
    }
    return writer.written();
  }

  override loaded(block: Block, length: number): void {
    super.loaded(block, length);
    this.length = length;
    const offsets: number[] = [];
    for (let offset = 0; offset < length;) {
      const word = block.view.getUint32(offset, true);
      if (word < GAP) offsets.push(offset);
      else for (let gap = word - GAP; gap > 0; gap--) offsets.push(offset);
      offset += word < GAP ? word : 4;
    }
    this.offsets = offsets;
  }

  override unloaded(): void {
    super.unloaded();
    this.offsets = [];
  }

  override seal(): void {
    this.isSealed = true;
  }
}
