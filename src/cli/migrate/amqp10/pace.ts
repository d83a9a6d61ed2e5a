const FREE_FAILURES = 3;
const FIRST_PAUSE_MILLISECONDS = 1000;
const LEAST_COUNT = 10;

/**
 * How much of a queue to preview, and when. RabbitMQ counts each read as a delivery, and a message that ends up staying
 * there needs its deliveries for its consumers. So previews that were of no use become small and rare.
 */
export class PreviewPace {
  #count = Infinity;
  #failures = 0;
  #resumesAt = 0;

  get count(): number {
    return this.#count;
  }

  isPaused(now: number): boolean {
    return now < this.#resumesAt;
  }

  /** Takes how many messages of the last preview could be moved. */
  record(usable: number, now: number): void {
    this.#count = Math.max(LEAST_COUNT, 2 * usable);
    this.#failures = usable > 0 ? 0 : this.#failures + 1;
    const excess = this.#failures - FREE_FAILURES;
    this.#resumesAt = excess < 0 ? 0 : now + FIRST_PAUSE_MILLISECONDS * 4 ** excess;
  }
}
