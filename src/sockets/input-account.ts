import type { BlockPool, BlockSource } from "../bytes/block-pool.ts";
import type { Block } from "../bytes/block.ts";
import type { Borrower, InputBudget } from "./input-budget.ts";

/** A connection that holds no more than this is always read, so acks and small messages never wait for the budget. */
const ALLOWANCE_BYTES = 64 * 1024;

/**
 * One connection's part of the node's input budget. Blocks taken through it are charged to both, and `close` refunds
 * whatever it still holds.
 */
export class InputAccount implements Borrower, BlockSource {
  heldBytes = 0;
  receivedBytes = 0;
  /** The connection is not being read, for lack of room in the budget. */
  isWaiting = false;
  /** Must close the connection, with this reason. */
  onEvicted: ((reason: string) => void) | undefined = undefined;
  readonly budget: InputBudget;
  readonly #pool: BlockPool;
  readonly #resume: () => void;
  /** The part of `heldBytes` that is blocks from `reserve`. Each fits a whole body, so filling it takes no more. */
  #reservedBytes = 0;
  #isBackedUp = false;
  #isClosed = false;

  constructor(budget: InputBudget, pool: BlockPool, resume: () => void) {
    this.budget = budget;
    this.#pool = pool;
    this.#resume = resume;
  }

  get isBackedUp(): boolean {
    return this.#isBackedUp;
  }

  set isBackedUp(isBackedUp: boolean) {
    if (isBackedUp === this.#isBackedUp) return;
    this.#isBackedUp = isBackedUp;
    this.#wakeIfWaiting();
  }

  get mayReserve(): boolean {
    return this.budget.allows(this);
  }

  /** Whether the connection may read more. If not, it is resumed when it may. */
  mayRead(): boolean {
    // A reserved body arrives in frames that are buffered before being copied in, so allow as much again for them.
    const isWithinAllowance = this.heldBytes - this.#reservedBytes <= Math.max(ALLOWANCE_BYTES, this.#reservedBytes);
    const mayRead = isWithinAllowance || this.#isClosed || this.budget.allows(this);
    if (!mayRead) this.budget.enqueue(this);
    else if (this.isWaiting) this.budget.dequeue(this);
    this.isWaiting = !mayRead;
    return mayRead;
  }

  take(minimumLength: number): Block {
    const block = this.#pool.take(minimumLength);
    this.charge(block.length);
    return block;
  }

  give(block: Block): void {
    this.charge(-block.length);
    this.#pool.give(block);
  }

  /** Lends a block for a whole body, as `BlockPool.lend` does. */
  reserve(length: number): Block {
    const block = this.#pool.lend(length);
    this.#reservedBytes += block.whole!.length;
    this.charge(block.whole!.length);
    return block;
  }

  unreserve(block: Block): void {
    this.#reservedBytes -= block.whole!.length;
    this.charge(-block.whole!.length);
    this.#pool.endLoan(block);
  }

  /**
   * Counts memory that did not come from `take` or `reserve`, or refunds it if `bytes` is negative. When input moves to
   * another buffer, charge the new one before refunding the old, or the budget would see room that is not there.
   */
  charge(bytes: number): void {
    if (bytes === 0 || this.#isClosed) return;
    this.heldBytes += bytes;
    this.budget.charge(this, bytes);
    if (bytes < 0) this.#wakeIfWaiting();
  }

  wake(): void {
    if (this.mayRead()) this.#resume();
  }

  evict(): void {
    this.onEvicted?.("a message was left unfinished while other publishers waited for the memory that it holds");
  }

  close(): void {
    this.charge(-this.heldBytes);
    this.#isClosed = true;
    this.#wakeIfWaiting();
  }

  #wakeIfWaiting(): void {
    if (this.isWaiting) this.wake();
  }
}
