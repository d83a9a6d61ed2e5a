export interface Entry {
  readonly index: number;
  readonly term: number;
  readonly previousTerm: number;
  readonly facts: Buffer;
}

const OVERHEAD_BYTES = 200;

/** The memory that all histories of a node share. The oldest entries go first. */
export class HistoryBudget {
  readonly #maxBytes: number;
  readonly #entries = new Map<Entry, History>();
  #bytes = 0;

  constructor(maxBytes: number) {
    this.#maxBytes = maxBytes;
  }

  add(entry: Entry, history: History): void {
    // Room is made first, so that even an entry larger than the budget stays until the next one comes.
    if (this.#bytes > this.#maxBytes) {
      for (const [oldest, owner] of this.#entries) {
        owner.forgetUpTo(oldest.index);
        if (this.#bytes <= this.#maxBytes * 0.75) break;
      }
    }
    this.#entries.set(entry, history);
    this.#bytes += entry.facts.length + OVERHEAD_BYTES;
  }

  remove(entry: Entry): void {
    this.#entries.delete(entry);
    this.#bytes -= entry.facts.length + OVERHEAD_BYTES;
  }
}

/** The latest entries of one log, for copies that are a little behind. One that needs an older entry gets a snapshot. */
export class History {
  readonly #budget: HistoryBudget;
  readonly #entries = new Map<number, Entry>();
  #firstIndex = 0;

  constructor(budget: HistoryBudget) {
    this.#budget = budget;
  }

  get(index: number): Entry | undefined {
    return this.#entries.get(index);
  }

  /** The entry must follow the last one, unless the history is empty. */
  add(entry: Entry): void {
    this.#budget.add(entry, this);
    if (this.#entries.size === 0) this.#firstIndex = entry.index;
    this.#entries.set(entry.index, entry);
  }

  forgetUpTo(index: number): void {
    for (; this.#firstIndex <= index && this.#entries.size > 0; this.#firstIndex++) {
      this.#budget.remove(this.#entries.get(this.#firstIndex)!);
      this.#entries.delete(this.#firstIndex);
    }
  }
}
