import { Block } from "./block.ts";

/** The bytes do not hold what their format says they should. */
export class MalformedError extends Error {
  override readonly name = "MalformedError";
}

/** Reads big-endian values from a range of a block, and throws `MalformedError` rather than pass its end. */
export class ByteReader {
  readonly block: Block;
  readonly end: number;
  position: number;

  constructor(block: Block, start = 0, end = block.length) {
    this.block = block;
    this.position = start;
    this.end = end;
  }

  static of(bytes: Buffer): ByteReader {
    return new ByteReader(new Block(bytes));
  }

  get remaining(): number {
    return this.end - this.position;
  }

  /** Passes over `count` bytes and returns their offset in `block`. */
  skip(count: number): number {
    const start = this.position;
    if (count > this.end - start) throw new MalformedError(`needs ${count} more bytes but has ${this.end - start}`);
    this.position = start + count;
    return start;
  }

  uint8(): number {
    return this.block.view.getUint8(this.skip(1));
  }

  uint16(): number {
    return this.block.view.getUint16(this.skip(2));
  }

  uint32(): number {
    return this.block.view.getUint32(this.skip(4));
  }

  uint64(): number {
    return getUint64(this.block.view, this.skip(8));
  }

  /** A view, not a copy. */
  bytes(count: number): Buffer {
    return this.block.bytes.subarray(this.skip(count), this.position);
  }

  shortText(): string {
    const start = this.skip(this.uint8());
    return start === this.position ? "" : this.block.bytes.toString("utf8", start, this.position);
  }

  longBytes(): Buffer {
    return this.bytes(this.uint32());
  }
}

/** Exact up to 2^53, and free of BigInt. */
export function getUint64(view: DataView, offset: number): number {
  const high = view.getUint32(offset);
  const low = view.getUint32(offset + 4);
  return high === 0 ? low : high * 0x1_0000_0000 + low;
}
