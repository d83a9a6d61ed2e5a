/** The outcome of making a batch of facts safe. All messages of the batch share one, so none needs a promise. */
export class Commit {
  static readonly DONE = new Commit().finish(true);
  static readonly FAILED = new Commit().finish(false);

  isPending = true;
  succeeded = false;
  /** Set if too much is waiting ahead of this commit. A publisher should hold back until that one finishes. */
  obstacle: Commit | undefined = undefined;
  #listeners: (() => void)[] = [];

  /** Succeeds if both do. Makes a new commit only if two different ones are pending. */
  static both(first: Commit, second: Commit): Commit {
    if (first === second || second.succeeded) return first;
    if (first.succeeded) return second;
    if (!first.isPending || !second.isPending) return Commit.FAILED;
    const both = new Commit();
    both.obstacle = first.obstacle ?? second.obstacle;
    first.whenFinished(() => second.whenFinished(() => both.finish(first.succeeded && second.succeeded)));
    return both;
  }

  /** Calls `listener` when the outcome is known, which may be at once. */
  whenFinished(listener: () => void): void {
    if (this.isPending) this.#listeners.push(listener);
    else listener();
  }

  outcome(): Promise<boolean> {
    return new Promise((resolve) => this.whenFinished(() => resolve(this.succeeded)));
  }

  finish(succeeded: boolean): this {
    if (!this.isPending) return this;
    this.isPending = false;
    this.obstacle = undefined;
    this.succeeded = succeeded;
    for (const listener of this.#listeners.splice(0)) listener();
    return this;
  }
}
