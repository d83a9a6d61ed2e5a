import { Phase, Task, type Turn } from "../runtime/turn.ts";
import type { Commit } from "../storage/commit.ts";

/** The publishes with tags from `first` to `last` are all stored, or all refused. */
export type ConfirmListener = (first: number, last: number, isStored: boolean) => void;

/** Consecutive publishes that share a commit. */
interface Group {
  readonly commit: Commit;
  lastTag: number;
}

/** Numbers a session's publishes from 1, and reports their outcomes in that order. */
export class Confirms {
  readonly #listener: ConfirmListener;
  readonly #task: Task;
  readonly #schedule = (): void => this.#task.schedule();
  #groups: Group[] = [];
  #open: Group | undefined = undefined;
  #lastTag = 0;
  #reportedTag = 0;
  #isClosed = false;

  constructor(turn: Turn, listener: ConfirmListener) {
    this.#listener = listener;
    this.#task = new Task(turn, Phase.confirm, () => this.flush());
  }

  get unconfirmedCount(): number {
    return this.#lastTag - this.#reportedTag;
  }

  /** Returns the tag of the last of the `count` publishes. */
  add(commit: Commit, count = 1): number {
    const tag = (this.#lastTag += count);
    if (this.#open?.commit === commit) {
      this.#open.lastTag = tag;
    } else {
      this.#open = { commit, lastTag: tag };
      this.#groups.push(this.#open);
      commit.whenFinished(this.#schedule);
    }
    return tag;
  }

  /** Reports what is known so far. */
  flush(): void {
    const groups = this.#groups;
    let index = 0;
    for (; index < groups.length && !groups[index]!.commit.isPending && !this.#isClosed; index++) {
      const { commit, lastTag } = groups[index]!;
      const next = index + 1 < groups.length ? groups[index + 1]!.commit : undefined;
      if (next !== undefined && !next.isPending && next.succeeded === commit.succeeded) continue;
      const first = this.#reportedTag + 1;
      this.#reportedTag = lastTag;
      this.#listener(first, lastTag, commit.succeeded);
    }
    if (index === groups.length) this.#open = undefined;
    if (index > 0) this.#groups = groups.slice(index);
  }

  close(): void {
    this.flush();
    this.#isClosed = true;
  }
}
