/** Up to this many bytes, a loop beats the fixed cost of making a view and calling into native code. */
const LOOP_COPY_BYTES = 128;

/**
 * A buffer with its views made once. Hot code passes a block and offsets around, because making a `subarray` or a
 * string costs more than the rest of a small message's journey.
 */
export class Block {
  static readonly EMPTY = Block.allocate(0);

  readonly bytes: Buffer;
  readonly view: DataView;
  readonly length: number;
  /** The CRC-32 of a large block that never changes again, if it is known. */
  checksum: number | undefined = undefined;
  /** A reference count of those who still read from it, such as pending writes. A pool reuses it only at 0. */
  loans = 0;
  /** Its owner is done with it, so it returns to the pool when its last loan ends. */
  isGivenBack = false;
  /** For a block from `BlockPool.lend`: the pooled block whose first bytes this one is a view of. */
  whole: Block | undefined = undefined;
  readonly #memory: ArrayBufferLike;
  readonly #memoryOffset: number;

  constructor(bytes: Buffer) {
    this.bytes = bytes;
    this.length = bytes.length;
    this.#memory = bytes.buffer;
    this.#memoryOffset = bytes.byteOffset;
    this.view = new DataView(this.#memory, this.#memoryOffset, this.length);
  }

  /** The block owns its memory, so keeping it pins nothing else. Its contents are not cleared. */
  static allocate(length: number): Block {
    return new Block(Buffer.allocUnsafeSlow(length));
  }

  copyTo(target: Block, targetStart: number, start: number, length: number): void {
    if (length < 8 || length > LOOP_COPY_BYTES) return this.#copyPlainly(target, targetStart, start, length);
    // Copy eight bytes at a time as floats, the widest reads without BigInt. The last read may overlap the one before.
    const from = this.view;
    const to = target.view;
    const last = length - 8;
    for (let index = 0; ; index += 8) {
      const offset = index < last ? index : last;
      const word = from.getFloat64(start + offset, true);
      // JavaScript may change the bits of a NaN, so bytes that read as one must be copied another way.
      if (word !== word) return this.#copyPlainly(target, targetStart, start, length);
      to.setFloat64(targetStart + offset, word, true);
      if (offset === last) return;
    }
  }

  equals(start: number, other: Block, otherStart: number, length: number): boolean {
    const mine = this.view;
    const theirs = other.view;
    let index = 0;
    for (; index + 4 <= length; index += 4) {
      if (mine.getInt32(start + index, true) !== theirs.getInt32(otherStart + index, true)) return false;
    }
    for (; index < length; index++) {
      if (mine.getUint8(start + index) !== theirs.getUint8(otherStart + index)) return false;
    }
    return true;
  }

  #copyPlainly(target: Block, targetStart: number, start: number, length: number): void {
    if (length >= 8) target.bytes.set(new Uint8Array(this.#memory, this.#memoryOffset + start, length), targetStart);
    else
      for (let index = 0; index < length; index++)
        target.view.setUint8(targetStart + index, this.view.getUint8(start + index));
  }
}
