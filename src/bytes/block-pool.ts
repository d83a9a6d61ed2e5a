import { Block } from "./block.ts";

const SMALLEST_POWER = 8;
const LARGEST_POWER = 21;

/** Lends blocks whose sizes are powers of two, so that a busy broker does not allocate and an idle client holds none. */
export class BlockPool {
  readonly #free: Block[][] = Array.from({ length: LARGEST_POWER + 1 }, () => []);
  readonly #maxFreeBytes: number;
  #freeBytes = 0;

  /** Keeping less than storage frees in one go does not save memory: the rest lingers as garbage, beside new blocks. */
  constructor(maxFreeBytes = 48 * 2 ** 20) {
    this.#maxFreeBytes = maxFreeBytes;
  }

  take(minimumLength: number): Block {
    const power = Math.max(SMALLEST_POWER, powerToHold(minimumLength));
    if (power > LARGEST_POWER) return Block.allocate(minimumLength);
    const block = this.#free[power]!.pop();
    if (block === undefined) return Block.allocate(1 << power);
    this.#freeBytes -= block.length;
    return block;
  }

  /** Takes back a block that came from `take`. Nothing may read or write it afterwards. */
  give(block: Block): void {
    block.isGivenBack = block.loans > 0;
    if (block.isGivenBack || block.length === 0 || block.length > 1 << LARGEST_POWER) return;
    if (this.#freeBytes + block.length > this.#maxFreeBytes) return;
    this.#freeBytes += block.length;
    this.#free[powerToHold(block.length)]!.push(block);
  }

  endLoan(block: Block): void {
    if (--block.loans === 0 && block.isGivenBack) this.give(block);
  }

  clear(): void {
    for (const blocks of this.#free) blocks.length = 0;
    this.#freeBytes = 0;
  }
}

function powerToHold(length: number): number {
  return length <= 1 ? 0 : 32 - Math.clz32(length - 1);
}
