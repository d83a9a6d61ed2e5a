import { Block } from "./block.ts";

const SMALLEST_POWER = 8;
const LARGEST_POWER = 24;

export type BlockSource = Pick<BlockPool, "take" | "give">;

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

  /**
   * A block of exactly this length, with one loan. It comes back by itself when its last loan ends. Large bodies come
   * from here, because every 64 MiB of new buffers costs a full collection of the heap.
   */
  lend(length: number): Block {
    const whole = this.take(length);
    const block = new Block(whole.bytes.subarray(0, length));
    block.whole = whole;
    block.loans = 1;
    block.isGivenBack = true;
    return block;
  }

  /** Takes back a block that came from `take`. Nothing may read or write it afterwards. */
  give(block: Block): void {
    block.isGivenBack = block.loans > 0;
    if (block.isGivenBack || block.length === 0 || block.length > 1 << LARGEST_POWER) return;
    this.#freeBytes += block.length;
    this.#free[powerToHold(block.length)]!.push(block);
    while (this.#freeBytes > this.#maxFreeBytes) this.#discardOne();
  }

  endLoan(block: Block): void {
    if (--block.loans === 0 && block.isGivenBack) this.give(block.whole ?? block);
  }

  clear(): void {
    for (const blocks of this.#free) blocks.length = 0;
    this.#freeBytes = 0;
  }

  /** Lets go of a block of the size that takes the most room, so that an earlier load cannot crowd out a later one. */
  #discardOne(): void {
    const bytesOf = (blocks: Block[]): number => blocks.length * (blocks[0]?.length ?? 0);
    const fullest = this.#free.reduce((most, blocks) => (bytesOf(blocks) > bytesOf(most) ? blocks : most));
    this.#freeBytes -= fullest.pop()!.length;
  }
}

function powerToHold(length: number): number {
  return length <= 1 ? 0 : 32 - Math.clz32(length - 1);
}
