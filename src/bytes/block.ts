/** Up to this many bytes, a loop beats the fixed cost of making a view and calling into native code. */
const LOOP_COPY_BYTES = 96;

/**
 * A buffer with its views made once. Hot code passes a block and offsets around, because making a `subarray` or a
 * string costs more than the rest of a small message's journey.
 */
export class Block {
  static readonly EMPTY = Block.allocate(0);

  readonly bytes: Buffer;
  readonly view: DataView;
  readonly length: number;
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
    if (length > LOOP_COPY_BYTES) {
      target.bytes.set(new Uint8Array(this.#memory, this.#memoryOffset + start, length), targetStart);
      return;
    }
    const from = this.view;
    const to = target.view;
    if (length < 4) {
      for (let index = 0; index < length; index++) to.setUint8(targetStart + index, from.getUint8(start + index));
      return;
    }
    // Integers, because a float may not keep the bits of a NaN. The last word overlaps the one before it.
    const last = length - 4;
    for (let index = 0; index < last; index += 4) {
      to.setInt32(targetStart + index, from.getInt32(start + index, true), true);
    }
    to.setInt32(targetStart + last, from.getInt32(start + last, true), true);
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
}
