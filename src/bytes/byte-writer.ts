import type { BlockPool } from "./block-pool.ts";
import { Block } from "./block.ts";

/** Appends big-endian values to a block that grows as needed. */
export class ByteWriter {
  /** Replaced when the writer grows, so read it after `reserve`. */
  block = Block.EMPTY;
  length = 0;
  readonly #pool: BlockPool | undefined;

  constructor(pool?: BlockPool) {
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

  /** UTF-8 behind a one-byte length. */
  shortText(text: string): this {
    const start = this.reserve(1);
    const count = this.#text(text);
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
    this.#text(text);
    return this.endLength(start);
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

  /** Returns the number of bytes. Names are short and nearly always ASCII, where a loop beats two native calls. */
  #text(text: string): number {
    const start = this.reserve(text.length);
    const { view } = this.block;
    let allBits = 0;
    for (let index = 0; index < text.length; index++) {
      const code = text.charCodeAt(index);
      allBits |= code;
      view.setUint8(start + index, code);
    }
    if (allBits < 0x80) return text.length;
    this.reserve(Buffer.byteLength(text) - text.length);
    return this.block.bytes.write(text, start);
  }
}

/** Exact up to 2^53, and free of BigInt. */
export function setUint64(view: DataView, offset: number, value: number): void {
  view.setUint32(offset, value / 0x1_0000_0000);
  view.setUint32(offset + 4, value >>> 0);
}
