import { Budget, SHARE } from "../runtime/budget.ts";
import { yieldTurn } from "../runtime/clock.ts";
import { Phase, Task, type Turn } from "../runtime/turn.ts";
import type { Feed } from "./feeds.ts";

/** A replay always has more to do, so it takes only this much of each turn, and others wait less for theirs. */
const TURN_ALLOWANCE = SHARE / 2;

/** Gives each of a stream's feeds its turn. One that waits for room, the disk or new messages costs nothing meanwhile. */
export class Dispatcher {
  readonly feeds = new Set<Feed>();
  /** In the order of their turns. */
  readonly #ready = new Set<Feed>();
  readonly #caughtUp = new Set<Feed>();
  readonly #loading = new Set<Feed>();

  readonly #turn: Turn;
  readonly #task: Task;
  readonly #committedBelow: () => number;

  constructor(turn: Turn, committedBelow: () => number) {
    this.#turn = turn;
    this.#committedBelow = committedBelow;
    this.#task = new Task(turn, Phase.dispatch, () => this.#dispatch());
  }

  remove(feed: Feed): void {
    for (const feeds of [this.feeds, this.#ready, this.#caughtUp]) feeds.delete(feed);
  }

  wake(feed: Feed): void {
    if (!this.feeds.has(feed) || this.#caughtUp.has(feed)) return;
    this.#ready.add(feed);
    this.#task.schedule();
  }

  /** More has been committed. */
  wakeCaughtUp(): void {
    if (this.#caughtUp.size === 0) return;
    for (const feed of this.#caughtUp) this.#ready.add(feed);
    this.#caughtUp.clear();
    this.#task.schedule();
  }

  /** Resolves when the feed has no room, or has been given all that is committed now. */
  async catchUp(feed: Feed): Promise<void> {
    const end = this.#committedBelow();
    while (this.feeds.has(feed)) {
      const outcome = feed.run(end, new Budget(TURN_ALLOWANCE));
      if (outcome === "caught-up" || outcome === "no-room") return;
      await (outcome === "budget" ? yieldTurn(this.#turn.clock) : outcome);
    }
  }

  #dispatch(): void {
    const budget = new Budget(TURN_ALLOWANCE);
    for (const feed of this.#ready) {
      if (budget.isSpent) return this.#task.schedule();
      this.#run(feed, budget);
    }
  }

  #run(feed: Feed, budget: Budget): void {
    this.#ready.delete(feed);
    const outcome = feed.run(this.#committedBelow(), budget);
    if (!this.feeds.has(feed)) return;
    if (outcome === "budget") this.wake(feed);
    else if (outcome === "caught-up") this.#caughtUp.add(feed);
    else if (outcome !== "no-room") this.#continueAfter(outcome, feed);
  }

  /** By the end of the turn the cache could have evicted what was loaded, so the feed goes on at once. */
  #continueAfter(loading: Promise<void>, feed: Feed): void {
    if (this.#loading.has(feed)) return;
    this.#loading.add(feed);
    void loading.then(() => {
      this.#loading.delete(feed);
      if (this.feeds.has(feed)) this.#run(feed, new Budget(TURN_ALLOWANCE));
    });
  }
}
