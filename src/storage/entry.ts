import type { BlockPool } from "../bytes/block-pool.ts";
import type { Block } from "../bytes/block.ts";
import { ByteReader, MalformedError } from "../bytes/byte-reader.ts";
import { ByteWriter } from "../bytes/byte-writer.ts";
import { type Chunk, Record } from "./chunk.ts";

/**
 * A fact is one change to a log, such as "these records were enqueued", and an entry is a list of facts that are stored
 * and replicated together. These are the kinds of fact, as they are stored.
 */
export const Fact = {
  enqueued: 1,
  attached: 2,
  settled: 3,
  deliveryCountSet: 4,
  metadataSet: 5,
  summed: 6,
  truncated: 7,
} as const;

/** Every fact begins with its kind, a lane and a position in that lane. */
export function beginFact(writer: ByteWriter, kind: number, lane: number, position: number): ByteWriter {
  return writer.uint8(kind).uint16(lane).uint64(position);
}

/** An empty value removes the key. */
export function writeMetadata(writer: ByteWriter, key: string, value: string): void {
  beginFact(writer, Fact.metadataSet, 0, 0).longBytes(Buffer.from(key)).longBytes(Buffer.from(value));
}

/**
 * Gathers one log's facts into its next entry, usually for one turn. Adjacent new records merge into one fact, as do
 * adjacent settlements. The buffer is empty exactly when no entry is open.
 */
export class EntryWriter {
  readonly #writer: ByteWriter;
  readonly #onFirstFact: (writer: ByteWriter) => void;

  // The run of new records that is still to be copied into the entry. A caller writes a record's payload after
  // appending it, so the copy waits for the next fact or the end of the entry.
  #runChunk: Chunk | undefined = undefined;
  #runLane = 0;
  #runSlot = 0;

  #settledLane = 0;
  #settledFirst = 0;
  #settledCount = 0;
  #settledSize = 0;

  /** `onFirstFact` writes the entry's head. */
  constructor(pool: BlockPool, onFirstFact: (writer: ByteWriter) => void) {
    this.#writer = new ByteWriter(pool);
    this.#onFirstFact = onFirstFact;
  }

  /** The bytes gathered so far. */
  get length(): number {
    const chunk = this.#runChunk;
    return this.#writer.length + (chunk === undefined ? 0 : chunk.length - chunk.offsets[this.#runSlot]!);
  }

  /** Call this before each record is appended. */
  willAppend(lane: number, chunk: Chunk): void {
    if (chunk === this.#runChunk) return;
    this.#begin();
    this.#runChunk = chunk;
    this.#runLane = lane;
    this.#runSlot = chunk.count;
    chunk.isAwaitingEntry = true;
  }

  /** The record at `position` has a shared body. Its payload must have been written. */
  attached(lane: number, position: number, bodyId: number): void {
    this.#begin();
    beginFact(this.#writer, Fact.attached, lane, position).uint64(bodyId);
  }

  /** Call this while the records' chunks are still resident. */
  settled(lane: number, first: number, count: number, size: number): void {
    this.#begin();
    if (this.#settledCount === 0 || lane !== this.#settledLane || first !== this.#settledFirst + this.#settledCount) {
      this.#writeSettled();
      this.#settledLane = lane;
      this.#settledFirst = first;
    }
    this.#settledCount += count;
    this.#settledSize += size;
  }

  deliveryCountSet(lane: number, position: number, deliveryCount: number): void {
    this.#begin();
    beginFact(this.#writer, Fact.deliveryCountSet, lane, position).uint32(deliveryCount);
  }

  metadataSet(key: string, value: string): void {
    this.#begin();
    writeMetadata(this.#writer, key, value);
  }

  /** Returns the entry, if there were any facts. The caller must empty the writer. */
  finish(): ByteWriter | undefined {
    if (this.#writer.length === 0) return undefined;
    this.#writeRun();
    this.#writeSettled();
    return this.#writer;
  }

  #begin(): void {
    if (this.#writer.length === 0) this.#onFirstFact(this.#writer);
    else if (this.#runChunk !== undefined) this.#writeRun();
  }

  #writeRun(): void {
    const chunk = this.#runChunk;
    if (chunk === undefined) return;
    this.#runChunk = undefined;
    chunk.isAwaitingEntry = false;
    const start = chunk.offsets[this.#runSlot]!;
    const length = chunk.length - start;
    beginFact(this.#writer, Fact.enqueued, this.#runLane, chunk.first + this.#runSlot)
      .uint32(length)
      .copy(chunk.block, start, length);
  }

  #writeSettled(): void {
    if (this.#settledCount === 0) return;
    beginFact(this.#writer, Fact.settled, this.#settledLane, this.#settledFirst)
      .uint64(this.#settledCount)
      .uint64(this.#settledSize);
    this.#settledCount = 0;
    this.#settledSize = 0;
  }
}

export interface FactVisitor {
  /** One whole record, header included. */
  enqueued(lane: number, position: number, block: Block, start: number, length: number): void;
  attached(lane: number, position: number, bodyId: number): void;
  settled(lane: number, first: number, count: number, size: number): void;
  deliveryCountSet(lane: number, position: number, deliveryCount: number): void;
  metadataSet(key: string, value: string): void;
  /** A lane's totals, which a copy that catches up cannot work out from the records that it was sent. */
  summed(lane: number, nextPosition: number, liveSize: number, nextSequence: number): void;
  /** The records from this position on are dropped, and others will take their positions. */
  truncated(lane: number, position: number): void;
}

/** Throws `MalformedError` at the first fact that makes no sense. */
export function readFacts(reader: ByteReader, visitor: FactVisitor): void {
  while (reader.remaining > 0) {
    const kind = reader.uint8();
    const lane = reader.uint16();
    const position = reader.uint64();
    if (kind === Fact.enqueued) {
      const records = new ByteReader(reader.block, reader.skip(reader.uint32()), reader.position);
      for (let next = position; records.remaining > 0; next++) {
        const start = records.skip(Record.payload);
        const length = records.block.view.getUint32(start + Record.length, true);
        if (length < Record.payload) throw new MalformedError("a record is shorter than its header");
        records.skip(length - Record.payload);
        visitor.enqueued(lane, next, records.block, start, length);
      }
    } else if (kind === Fact.attached) visitor.attached(lane, position, reader.uint64());
    else if (kind === Fact.settled) visitor.settled(lane, position, reader.uint64(), reader.uint64());
    else if (kind === Fact.deliveryCountSet) visitor.deliveryCountSet(lane, position, reader.uint32());
    else if (kind === Fact.metadataSet)
      visitor.metadataSet(reader.longBytes().toString(), reader.longBytes().toString());
    else if (kind === Fact.summed) visitor.summed(lane, position, reader.uint64(), reader.uint64());
    else if (kind === Fact.truncated) visitor.truncated(lane, position);
    else throw new MalformedError(`unknown kind of fact ${kind}`);
  }
}
