import type { BlockSource } from "./block-pool.ts";
import { Block } from "./block.ts";

/** Up to this length, a loop beats the fixed cost of calling into native code. */
const LOOP_TEXT_LENGTH = 64;

/** Appends big-endian values to a block that grows as needed. It owns that block until `detach` or `release`. */
export class ByteWriter {
  /** Replaced when the writer grows, so read it after `reserve`. */
  block = Block.EMPTY;
  length = 0;
  readonly #pool: BlockSource | undefined;

  constructor(pool?: BlockSource) {
    this.#pool = pool;
  }

  /** Adds `count` bytes for the caller to fill, and returns their offset in `block`. */
  reserve(count: number): number {
    const start = this.length;
    if (start + count > this.block.length) this.grow(start + count);
    this.length = start + count;
    return start;
  }

  grow(minimumCapacity: number): void {
    const previous = this.block;
    const capacity = Math.max(minimumCapacity, previous.length * 2, 128);
    this.block = this.#pool?.take(capacity) ?? new Block(Buffer.allocUnsafe(capacity));
    previous.copyTo(this.block, 0, 0, this.length);
    this.#pool?.give(previous);
  }

  uint8(value: number): this {
    const start = this.reserve(1);
    this.block.view.setUint8(start, value);
    return this;
  }

  uint16(value: number): this {
    const start = this.reserve(2);
    this.block.view.setUint16(start, value);
    return this;
  }

  uint32(value: number): this {
    const start = this.reserve(4);
    this.block.view.setUint32(start, value);
    return this;
  }

  uint64(value: number): this {
    const start = this.reserve(8);
    setUint64(this.block.view, start, value);
    return this;
  }

  bytes(source: Uint8Array): this {
    const start = this.reserve(source.length);
    this.block.bytes.set(source, start);
    return this;
  }

  copy(source: Block, sourceStart: number, count: number): this {
    const start = this.reserve(count);
    source.copyTo(this.block, start, sourceStart, count);
    return this;
  }

  /** UTF-8, without its length. */
  text(text: string): this {
    const start = this.reserve(text.length);
    const { view } = this.block;
    let index = 0;
    if (text.length <= LOOP_TEXT_LENGTH) {
      for (; index < text.length && text.charCodeAt(index) < 128; index++) {
        view.setUint8(start + index, text.charCodeAt(index));
      }
    }
    if (index === text.length) return this;
    this.reserve(Buffer.byteLength(text) - text.length);
    this.block.bytes.write(text, start);
    return this;
  }

  /** UTF-8 behind a one-byte length. */
  shortText(text: string): this {
    const start = this.reserve(1);
    const count = this.text(text).length - start - 1;
    if (count > 255) {
      this.length = start;
      throw new RangeError(`a short string holds at most 255 bytes, not ${count}`);
    }
    this.block.view.setUint8(start, count);
    return this;
  }

  /** UTF-8 behind a four-byte length. */
  longText(text: string): this {
    const start = this.reserve(4);
    return this.text(text).endLength(start);
  }

  /** Fills the four bytes reserved at `start` with the length of all that follows them. */
  endLength(start: number): this {
    this.block.view.setUint32(start, this.length - start - 4);
    return this;
  }

  /** Bytes behind a four-byte length. */
  longBytes(source: Uint8Array): this {
    return this.uint32(source.length).bytes(source);
  }

  /** A view of what has been written, valid until the writer is reused. */
  written(): Buffer {
    return this.block.bytes.subarray(0, this.length);
  }

  /** Empties the writer and hands its block to the caller. */
  detach(): Block {
    const block = this.block;
    this.block = Block.EMPTY;
    this.length = 0;
    return block;
  }

  /** Empties the writer and returns its block to the pool. */
  release(): void {
    const block = this.detach();
    this.#pool?.give(block);
  }
}

/** Exact up to 2^53, and free of BigInt. */
export function setUint64(view: DataView, offset: number, value: number): void {
  view.setUint32(offset, value / 0x1_0000_0000);
  view.setUint32(offset + 4, value >>> 0);
}
