import type { Clock, Timer } from "../runtime/clock.ts";

/** Whether anybody still uses a queue. A queue that is abandoned stops being so if it is used before it is deleted. */
export class QueueUse {
  readonly #clock: Clock;
  readonly #onAbandoned: () => void;
  #expiresAfter = Infinity;
  #timer: Timer | undefined = undefined;
  #hasConsumers = false;
  #hasExpired = false;
  #isUnwanted = false;

  constructor(clock: Clock, onAbandoned: () => void) {
    this.#clock = clock;
    this.#onAbandoned = onAbandoned;
  }

  get isAbandoned(): boolean {
    return this.#hasExpired || this.#isUnwanted;
  }

  /** How long the queue may be unused, or `Infinity`. */
  setExpiry(milliseconds: number): void {
    if (milliseconds === this.#expiresAfter) return;
    this.#expiresAfter = milliseconds;
    this.touch();
  }

  /** Puts off the queue's expiry. */
  touch(): void {
    this.#timer?.cancel();
    this.#hasExpired = false;
    if (this.#expiresAfter === Infinity || this.#hasConsumers) return;
    this.#timer = this.#clock.after(this.#expiresAfter, () => {
      this.#hasExpired = true;
      this.#onAbandoned();
    });
  }

  /** Whoever declares a queue has been told that it exists, so what was decided before no longer holds. */
  declared(): void {
    this.#isUnwanted = false;
    this.touch();
  }

  setHasConsumers(hasConsumers: boolean): void {
    this.#hasConsumers = hasConsumers;
    this.declared();
  }

  /** The queue is to go, unless it is declared or consumed from first. */
  abandon(): void {
    this.#isUnwanted = true;
    this.#onAbandoned();
  }
}
