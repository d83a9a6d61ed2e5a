import type { BlockSource } from "../../bytes/block-pool.ts";
import type { Block } from "../../bytes/block.ts";
import { ByteWriter } from "../../bytes/byte-writer.ts";

/** A frame is stored behind its type and length. */
const HEAD_BYTES = 5;
/** In place of a type, for a frame that was taken out of turn. */
const TAKEN = 0;

/** Says whether it has dealt with the frame, whose bytes are valid only during the call. */
type Taker = (type: number, block: Block, start: number, end: number) => boolean;

/** The frames that a channel has set aside, in order. It holds no buffer when it is empty. */
export class DeferredFrames {
  readonly #writer: ByteWriter;
  #start = 0;

  constructor(pool: BlockSource) {
    this.#writer = new ByteWriter(pool);
  }

  get bytes(): number {
    return this.#writer.length - this.#start;
  }

  add(type: number, block: Block, start: number, end: number): void {
    this.#writer
      .uint8(type)
      .uint32(end - start)
      .copy(block, start, end - start);
  }

  /** Offers the frames from the first on, until one is refused. Their bytes stay valid until `compact`. */
  takeWhile(take: Taker): void {
    while (this.bytes > 0) {
      const end = this.#endOf(this.#start);
      if (!this.#offer(this.#start, end, take)) return;
      // Taking a frame can clear the list.
      this.#start = Math.min(end, this.#writer.length);
    }
  }

  /** Offers every frame, and keeps the ones that are refused. */
  takeAny(take: Taker): void {
    for (let position = this.#start; position < this.#writer.length; position = this.#endOf(position)) {
      if (this.#offer(position, this.#endOf(position), take)) this.#writer.block.view.setUint8(position, TAKEN);
    }
  }

  compact(): void {
    const writer = this.#writer;
    const { bytes } = this;
    if (this.#start < bytes) return;
    if (bytes === 0) writer.release();
    else writer.block.bytes.copyWithin(0, this.#start, writer.length);
    writer.length = bytes;
    this.#start = 0;
  }

  clear(): void {
    this.#writer.length = this.#start = 0;
  }

  #endOf(position: number): number {
    return position + HEAD_BYTES + this.#writer.block.view.getUint32(position + 1);
  }

  #offer(position: number, end: number, take: Taker): boolean {
    const { block } = this.#writer;
    const type = block.view.getUint8(position);
    return type === TAKEN || take(type, block, position + HEAD_BYTES, end);
  }
}
