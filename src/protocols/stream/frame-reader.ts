import type { BlockSource } from "../../bytes/block-pool.ts";
import type { Block } from "../../bytes/block.ts";
import { MalformedError } from "../../bytes/byte-reader.ts";
import { type Framing, PartialFrame } from "../../bytes/partial-frame.ts";
import { Code, StreamError } from "./commands.ts";

const SIZE_BYTES = 4;
const HEAD_BYTES = 8;

export interface FrameSink {
  /** While this is set, no frame is offered. */
  readonly isPaused: boolean;
  /** The range holds the frame's fields during the call. Returns false to be offered it again by the next `read`. */
  take(key: number, version: number, block: Block, start: number, end: number): boolean;
}

/** Cuts a byte stream into frames, in place. Only a frame that straddles two reads is copied. */
export class FrameReader implements Framing {
  readonly headBytes = SIZE_BYTES;
  /** The limit on the size that a frame states. */
  maxFrameBytes: number;
  readonly #sink: FrameSink;
  readonly #partial: PartialFrame;

  constructor(sink: FrameSink, maxFrameBytes: number, pool?: BlockSource) {
    this.#sink = sink;
    this.maxFrameBytes = maxFrameBytes;
    this.#partial = new PartialFrame(this, pool);
  }

  /** Returns how far it read. Throws `StreamError` as soon as a frame is known to be too large. */
  read(block: Block, start: number, end: number): number {
    let position = start;
    while (position < end && !this.#sink.isPaused) {
      const isCut = this.#partial.writer.length > 0 || end - position < SIZE_BYTES;
      const length = isCut ? Infinity : this.measure(block.view, position);
      let next = position + length;
      if (next > end) next = this.#gather(block, position, end);
      else if (!this.#offer(block, position, length)) next = position;
      if (next === position) break;
      position = next;
    }
    return position;
  }

  measure(view: DataView, start: number): number {
    const size = view.getUint32(start);
    if (size > this.maxFrameBytes)
      throw new StreamError(Code.frameTooLarge, `a frame of ${size} bytes is over the limit of ${this.maxFrameBytes}`);
    if (size < HEAD_BYTES - SIZE_BYTES) throw new MalformedError("a frame has no room for its key and version");
    return SIZE_BYTES + size;
  }

  /** Drops the unfinished frame. Do not call this from `take`. */
  release(): void {
    this.#partial.writer.release();
  }

  /** Adds to the straddling frame, and returns where it stopped: at `start` if the sink has put the frame off. */
  #gather(block: Block, start: number, end: number): number {
    const { writer } = this.#partial;
    const position = this.#partial.fill(block, start, end);
    if (!this.#partial.isWhole) return position;
    if (this.#offer(writer.block, 0, writer.length)) {
      writer.release();
      return position;
    }
    writer.length -= position - start;
    return start;
  }

  #offer(block: Block, start: number, length: number): boolean {
    const key = block.view.getUint16(start + SIZE_BYTES);
    const version = block.view.getUint16(start + SIZE_BYTES + 2);
    return this.#sink.take(key, version, block, start + HEAD_BYTES, start + length);
  }
}
