import type { Timer } from "../../../src/runtime/clock.ts";
import { ProcessClock } from "./clock.ts";

/** The clock of a process that can also be frozen. Time goes on, and what falls due runs after `resume`, in order. */
export class PausableClock extends ProcessClock {
  isPaused = false;
  readonly #overdue: (() => void)[] = [];

  override after(milliseconds: number, action: () => void): Timer {
    let isCancelled = false;
    const timer = super.after(milliseconds, () => this.#run(() => isCancelled || action()));
    return {
      cancel() {
        isCancelled = true;
        timer.cancel();
      },
    };
  }

  override soon(action: () => void): void {
    super.soon(() => this.#run(action));
  }

  pause(): void {
    this.isPaused = true;
  }

  resume(): void {
    this.isPaused = false;
    for (const _ of this.#overdue) super.after(0, () => this.isPaused || this.#overdue.shift()?.());
  }

  #run(action: () => void): void {
    if (this.isPaused) this.#overdue.push(action);
    else action();
  }
}
