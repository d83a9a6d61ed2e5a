/** A condition variable: tasks wait for a condition, which is checked at each `notify`. Closing ends every wait. */
export class Waiting {
  readonly #checks = new Set<() => void>();
  #isClosed = false;

  get isClosed(): boolean {
    return this.#isClosed;
  }

  /** Resolves to whether the condition came true by `deadline`, which is on the scale of `performance.now()`. */
  until(condition: () => boolean, deadline: number): Promise<boolean> {
    if (condition() || this.#isClosed) return Promise.resolve(condition());
    return new Promise((resolve) => {
      const finish = (): void => {
        clearTimeout(timer);
        this.#checks.delete(check);
        resolve(condition());
      };
      const check = (): void => {
        if (this.#isClosed || condition()) finish();
      };
      const timer = setTimeout(finish, Math.max(deadline - performance.now(), 0));
      this.#checks.add(check);
    });
  }

  /** Ends early on closing, or once `isOver`. */
  async pause(milliseconds: number, isOver = (): boolean => false): Promise<void> {
    await this.until(isOver, performance.now() + milliseconds);
  }

  observe(listener: () => void): void {
    this.#checks.add(listener);
  }

  notify(): void {
    for (const check of this.#checks) check();
  }

  close(): void {
    this.#isClosed = true;
    this.notify();
  }
}
