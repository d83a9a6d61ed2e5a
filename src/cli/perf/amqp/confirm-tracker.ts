/**
 * Counts each publish once, although a broker may confirm out of order and then again as part of a range. `#ahead`
 * holds the settled tags above `#floor`, and never `#floor + 1`.
 */
export class ConfirmTracker {
  /** Every tag up to this one is settled. */
  #floor = 0;
  readonly #ahead = new Set<number>();

  /** Returns how many publishes this settles that were not settled before. */
  settle(tag: number, isMultiple: boolean): number {
    const ahead = this.#ahead;
    if (tag <= this.#floor || (!isMultiple && ahead.size > 0 && ahead.has(tag))) return 0;
    if (!isMultiple && tag > this.#floor + 1) {
      ahead.add(tag);
      return 1;
    }

    let count = tag - this.#floor;
    if (ahead.size > 0) {
      for (let covered = this.#floor + 1; covered <= tag; covered++) if (ahead.delete(covered)) count--;
    }
    this.#floor = tag;
    while (ahead.size > 0 && ahead.delete(this.#floor + 1)) this.#floor++;
    return count;
  }
}
