import type { ByteWriter } from "../bytes/byte-writer.ts";
import { BrokerError } from "../runtime/broker-error.ts";
import { type Chunk, Record, State } from "./chunk.ts";
import { beginFact, Fact } from "./entry.ts";
import type { Page, SharedBody } from "./page.ts";
import type { LogResources, QueueLog } from "./queue-log.ts";
import { ArchivedChunk, Span } from "./span.ts";

const READ_AHEAD_CHUNKS = 3;

/** One chunk as it was when the snapshot was taken. */
interface Part {
  readonly lane: number;
  readonly chunk: Chunk;
  readonly count: number;
  readonly states: Uint8Array;
  readonly deliveryCounts: readonly number[] | undefined;
  readonly bodies: ReadonlyMap<number, SharedBody> | undefined;
  /** No earlier slot is still to be read. */
  nextSlot: number;
  /** It was read from disk for the snapshot. */
  wasLoaded: boolean;
}

/**
 * The live records of a log at one moment. Taking it copies no record: their pages stay in the cache or on disk until
 * they have been read, even if the records are settled or the log is deleted. A log can have one snapshot at a time.
 */
export class LogSnapshot {
  readonly recordCount: number;
  /** The sum of the messages' sizes. */
  readonly size: number = 0;
  /** The records that were left out so far, because their stored bytes are damaged. */
  damagedCount = 0;
  readonly #resources: LogResources;
  /** Last first. */
  readonly #parts: Part[] = [];
  /** By lane. The records are numbered afresh, so that a copy has no gaps. */
  readonly #nextPositions = new Map<number, number>();

  constructor(log: QueueLog) {
    this.#resources = log.resources;
    this.recordCount = log.liveCount;
    for (const { id, chunks, liveSize } of log.lanes.values()) {
      this.size += liveSize;
      for (const chunk of chunks) {
        chunk.bodies?.forEach((body) => this.#resources.bodies.retain(body, false));
        this.#parts.push({
          lane: id,
          chunk,
          count: chunk.count,
          states: chunk.enterSnapshot(),
          deliveryCounts: chunk.deliveryCounts?.slice(),
          bodies: chunk.bodies && new Map(chunk.bodies),
          nextSlot: 0,
          wasLoaded: false,
        });
      }
    }
    this.#parts.reverse();
  }

  /**
   * Appends facts that put the next records into an empty log, until the writer has `maxBytes`. Resolves to whether all
   * have been read. Rejects if the records were replaced, as the uncommitted ones of a deposed leader can be.
   */
  async read(writer: ByteWriter, maxBytes: number): Promise<boolean> {
    for (let part; writer.length < maxBytes && (part = this.#parts.at(-1));) {
      const { chunk, count, states } = part;
      if (chunk.count < count) throw new BrokerError("unavailable", "a former leader has undone its last entries");
      while (part.nextSlot < count && states[part.nextSlot] === State.settled) part.nextSlot++;
      if (part.nextSlot === count) {
        this.#release(this.#parts.pop()!);
        continue;
      }
      if (chunk instanceof Span && (chunk.isResident || chunk.isDamaged)) {
        this.#expand(part, chunk);
        continue;
      }
      const body = part.bodies?.get(part.nextSlot);
      const absent: Page | undefined = !chunk.isResident ? chunk : body && !body.isResident ? body : undefined;
      if (absent?.isDamaged) {
        this.damagedCount++;
        part.nextSlot++;
      } else if (absent) {
        this.#readAhead();
        await this.#load(absent);
      } else {
        this.#writeRun(writer, part, body);
      }
    }
    return this.#parts.length === 0;
  }

  /** Lets go of what has not been read. */
  close(): void {
    for (const part of this.#parts.splice(0)) this.#release(part);
  }

  /** Puts the chunks of a span's archive first in line. The span stays behind them, so that its file is kept. */
  #expand(part: Part, span: Span): void {
    part.nextSlot = part.count;
    if (span.isDamaged) return void (this.damagedCount += span.count);
    for (const chunk of Array.from(span.chunksFrom(span.first)).reverse()) {
      const count = Math.min(chunk.end, span.end) - chunk.first;
      this.#parts.push({ ...part, chunk, count, nextSlot: Math.max(0, span.first - chunk.first), wasLoaded: false });
    }
  }

  #load(page: Page): Promise<void> | undefined {
    const { cache } = this.#resources;
    return page instanceof ArchivedChunk ? page.load(cache) : cache.load(page);
  }

  #writeRun(writer: ByteWriter, part: Part, body: SharedBody | undefined): void {
    const { lane, chunk, count, states, bodies, deliveryCounts, nextSlot: firstSlot } = part;
    let length = 0;
    do length += chunk.recordLength(part.nextSlot++);
    while (!bodies && part.nextSlot < count && states[part.nextSlot] !== State.settled);
    const position = this.#nextPositions.get(lane) ?? 0;
    this.#nextPositions.set(lane, position + part.nextSlot - firstSlot);

    // A shared body goes at the end of its record, which is then a run by itself.
    const total = length + (body?.block.length ?? 0);
    const start = beginFact(writer, Fact.enqueued, lane, position).uint32(total).length;
    writer.copy(chunk.block, chunk.offsets[firstSlot]!, length);
    if (body) writer.bytes(body.block.bytes).block.view.setUint32(start + Record.length, total, true);

    deliveryCounts?.slice(firstSlot, part.nextSlot).forEach((deliveryCount, index) => {
      if (deliveryCount > 0) beginFact(writer, Fact.deliveryCountSet, lane, position + index).uint32(deliveryCount);
    });
  }

  #readAhead(): void {
    for (const part of this.#parts.slice(-1 - READ_AHEAD_CHUNKS).reverse()) {
      if (part.chunk.isResident) continue;
      part.wasLoaded = true;
      void this.#load(part.chunk);
    }
  }

  #release({ chunk, bodies, wasLoaded }: Part): void {
    if (chunk instanceof ArchivedChunk) return;
    const { cache } = this.#resources;
    chunk.leaveSnapshot();
    if (chunk.isDropped) cache.drop(chunk);
    else if (wasLoaded) cache.evictIfStored(chunk);
    bodies?.forEach((body) => this.#resources.bodies.release(body, false));
  }
}
