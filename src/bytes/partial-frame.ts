import type { BlockSource } from "./block-pool.ts";
import type { Block } from "./block.ts";
import { ByteWriter } from "./byte-writer.ts";

/** A protocol whose frames begin with a head of a fixed size, which tells the size of the whole. */
export interface Framing {
  readonly headBytes: number;
  /** The size of the frame whose head is at `start`. Throws if that head is not allowed. */
  measure(view: DataView, start: number): number;
}

/** The copy of a frame that has arrived in more than one read. It holds no buffer between such frames. */
export class PartialFrame {
  readonly writer: ByteWriter;
  /** As the last `fill` left it. */
  isWhole = false;
  readonly #framing: Framing;

  constructor(framing: Framing, pool?: BlockSource) {
    this.writer = new ByteWriter(pool);
    this.#framing = framing;
  }

  /** Takes as many of these bytes as the frame lacks, and returns where it stopped. */
  fill(block: Block, start: number, end: number): number {
    const { headBytes } = this.#framing;
    const afterHead = this.#fillTo(headBytes, block, start, end);
    const frameBytes = this.writer.length < headBytes ? headBytes : this.#framing.measure(this.writer.block.view, 0);
    const position = this.#fillTo(frameBytes, block, afterHead, end);
    this.isWhole = this.writer.length === frameBytes;
    return position;
  }

  #fillTo(length: number, block: Block, start: number, end: number): number {
    const count = Math.max(0, Math.min(length - this.writer.length, end - start));
    this.writer.copy(block, start, count);
    return start + count;
  }
}
