import type { Block } from "../../../bytes/block.ts";
import { getUint64 } from "../../../bytes/byte-reader.ts";
import { ByteWriter } from "../../../bytes/byte-writer.ts";
import type { ImportPartJson } from "../../../gateways/http/answers.ts";
import { ChunkField } from "../../../protocols/stream/chunk-header.ts";
import { ChunkType, readTracking, type Tracked } from "../../../protocols/stream/tracking-entries.ts";

const PART_BYTES = 2 * 2 ** 20;
const PART_NAMES = 10_000;

export type Protocol = "stream" | "amqp";

/** The protocol by which a copy was begun. The two cut a stream into different chunks, so a copy keeps to its own. */
export function protocolIn(mark: string): Protocol | undefined {
  return (mark.split(" ")[0] || undefined) as Protocol | undefined;
}

/**
 * Gathers a stream's chunks into the parts that Leveret imports. A part's mark describes the last chunk of messages so
 * far. Reading goes on from that chunk, which shows whether the stream is still the same one.
 */
export class Parts {
  /** The offset after the last chunk that was gathered. */
  next: number;
  /** Unset until a chunk has come, if an earlier part has left a mark. */
  isSameStream: boolean | undefined;
  /** How many offsets RabbitMQ's retention removed before they could be read. */
  missed = 0;
  readonly #protocol: Protocol;
  readonly #chunks = new ByteWriter();
  readonly #tracked: Tracked = { offsets: new Map(), sequences: new Map() };
  #from: number;
  #mark: string;
  #count = 0;

  constructor(protocol: Protocol, { next, mark }: { next: number; mark: string }) {
    this.#protocol = protocol;
    this.next = this.#from = next;
    this.#mark = mark;
    this.isSameStream = mark === "" || undefined;
  }

  /** Where to read from. */
  get start(): "first" | { offset: number } {
    return this.#mark === "" ? "first" : { offset: this.#markOffset };
  }

  get isFull(): boolean {
    return this.#chunks.length >= PART_BYTES || this.#tracked.offsets.size + this.#tracked.sequences.size >= PART_NAMES;
  }

  /** The block is one chunk, and is not kept. */
  add(chunk: Block): void {
    const { view } = chunk;
    const offset = getUint64(view, ChunkField.firstOffset);
    const count = view.getUint32(ChunkField.messageCount);
    const mark = `${this.#protocol} ${offset} ${getUint64(view, ChunkField.time)} ${view.getUint32(ChunkField.checksum)}`;
    const isRemoved = this.isSameStream === undefined && offset > this.#markOffset;
    this.isSameStream ??= isRemoved || mark === this.#mark;
    if (!this.isSameStream || offset < this.next) return;

    // AMQP does not deliver the chunks of stored offsets, so there a gap is no sign of a loss.
    if (isRemoved || (this.#protocol === "stream" && this.next > 0)) this.missed += offset - this.next;
    this.next = offset + count;
    readTracking(chunk, this.#tracked);
    if (view.getUint8(ChunkField.type) !== ChunkType.messages) return;
    this.#chunks.copy(chunk, 0, ChunkField.entries + view.getUint32(ChunkField.length));
    this.#count += count;
    this.#mark = mark;
  }

  /** All that has been gathered since the last call, and the number of its messages. */
  cut(): { part: ImportPartJson; count: number } {
    const { offsets, sequences } = this.#tracked;
    const part = {
      from: this.#from,
      to: this.next,
      mark: this.#mark,
      chunks: this.#chunks.written().toString("base64"),
      offsets: [...offsets],
      sequences: [...sequences],
    };
    const count = this.#count;
    this.#from = this.next;
    this.#count = 0;
    this.#chunks.release();
    offsets.clear();
    sequences.clear();
    return { part, count };
  }

  get #markOffset(): number {
    return Number(this.#mark.split(" ")[1]);
  }
}
