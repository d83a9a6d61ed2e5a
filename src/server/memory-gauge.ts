/** What the process holds at one moment. */
export interface MemoryReading {
  /** As the operating system counts it. */
  readonly resident: number;
  /** JavaScript's objects and buffers. */
  readonly managed: number;
  /** The part of `managed` that is clients' input. */
  readonly input: number;
}

/**
 * Says how much memory counts towards the alarm. That is the resident memory, less two parts which blocking publishers
 * would never bring down: their own input, and memory that was freed but that the allocator keeps for reuse.
 */
export class MemoryGauge {
  /** What Node, the code and the libraries took at the first reading. */
  #baseline: number | undefined;
  /** The most managed memory that the allocator may still be holding. */
  #allocated = 0;

  measure({ resident, managed, input }: MemoryReading): number {
    this.#baseline ??= Math.max(0, resident - managed);
    this.#allocated = Math.max(managed, Math.min(this.#allocated, resident - this.#baseline));
    const native = Math.max(this.#baseline, resident - this.#allocated);
    return Math.min(resident, native + managed - input);
  }
}
