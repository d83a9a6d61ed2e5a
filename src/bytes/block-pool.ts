import { Block } from "./block.ts";

const SMALLEST_POWER = 8;
const LARGEST_POWER = 24;

export type BlockSource = Pick<BlockPool, "take" | "give">;

/**
 * Reuses blocks whose sizes are powers of two, so that a busy broker does not allocate and an idle client holds none. A
 * block is never handed out again while it has a loan, and the free ones stay within `maxFreeBytes`.
 */
export class BlockPool {
  readonly #free: Block[][] = Array.from({ length: LARGEST_POWER + 1 }, () => []);
  readonly #maxFreeBytes: number;
  #freeBytes = 0;

  /**
   * The default covers what storage frees at once. A lower limit saves no memory: the blocks that the pool turns away
   * linger as garbage while new ones are allocated.
   */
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
   * A block of exactly this length, with one loan. It returns to the pool when its last loan ends, without `give`.
   * Large bodies come from here, because every 64 MiB of new buffers makes V8 collect the whole heap.
   */
  lend(length: number): Block {
    const whole = this.take(length);
    const block = new Block(whole.bytes.subarray(0, length));
    block.whole = whole;
    block.loans = 1;
    block.isGivenBack = true;
    return block;
  }

  /** Takes back a block from `take`, which the caller must not use again. If it has loans, reuse waits for the last. */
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

  /**
   * Drops a free block of the size that takes the most room, so that sizes no longer in demand cannot fill the pool.
   */
  #discardOne(): void {
    const bytesOf = (blocks: Block[]): number => blocks.length * (blocks[0]?.length ?? 0);
    const fullest = this.#free.reduce((most, blocks) => (bytesOf(blocks) > bytesOf(most) ? blocks : most));
    this.#freeBytes -= fullest.pop()!.length;
  }
}

function powerToHold(length: number): number {
  return length <= 1 ? 0 : 32 - Math.clz32(length - 1);
}
