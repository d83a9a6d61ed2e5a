import type { BlockPool } from "../bytes/block-pool.ts";
import type { Block } from "../bytes/block.ts";

export interface Entry {
  readonly index: number;
  readonly term: number;
  readonly previousTerm: number;
  /** Valid while the entry is in its history. */
  readonly facts: Buffer;
}

interface KeptEntry extends Entry {
  readonly block: Block;
}

const OVERHEAD_BYTES = 200;

/** The memory that all histories of a node share. The oldest entries go first. */
export class HistoryBudget {
  readonly #maxBytes: number;
  readonly #pool: BlockPool;
  readonly #entries = new Map<KeptEntry, History>();
  #bytes = 0;

  constructor(maxBytes: number, pool: BlockPool) {
    this.#pool = pool;
    this.#maxBytes = maxBytes;
  }

  /** Copies the facts into pooled memory, because a buffer for each entry would keep the garbage collector busy. */
  add({ index, term, previousTerm, facts }: Entry, history: History): KeptEntry {
    // Room is made first, so that even an entry larger than the budget stays until the next one comes.
    if (this.#bytes > this.#maxBytes) {
      for (const [oldest, owner] of this.#entries) {
        owner.forgetUpTo(oldest.index);
        if (this.#bytes <= this.#maxBytes * 0.75) break;
      }
    }
    const block = this.#pool.take(facts.length);
    const entry = { index, term, previousTerm, block, facts: block.bytes.subarray(0, facts.copy(block.bytes)) };
    this.#entries.set(entry, history);
    this.#bytes += block.length + OVERHEAD_BYTES;
    return entry;
  }

  remove(entry: KeptEntry): void {
    this.#entries.delete(entry);
    this.#bytes -= entry.block.length + OVERHEAD_BYTES;
    this.#pool.give(entry.block);
  }
}

/** The latest entries of one log, for copies that are a little behind. One that needs an older entry gets a snapshot. */
export class History {
  readonly #budget: HistoryBudget;
  readonly #entries = new Map<number, KeptEntry>();
  #firstIndex = 0;

  constructor(budget: HistoryBudget) {
    this.#budget = budget;
  }

  get(index: number): Entry | undefined {
    return this.#entries.get(index);
  }

  /** The entry must follow the last one, unless the history is empty. */
  add(entry: Entry): void {
    const kept = this.#budget.add(entry, this);
    if (this.#entries.size === 0) this.#firstIndex = entry.index;
    this.#entries.set(entry.index, kept);
  }

  forgetUpTo(index: number): void {
    for (; this.#firstIndex <= index && this.#entries.size > 0; this.#firstIndex++) {
      this.#budget.remove(this.#entries.get(this.#firstIndex)!);
      this.#entries.delete(this.#firstIndex);
    }
  }
}
