import type { Clock, Timer } from "../runtime/clock.ts";

/** A queue confirms nothing during its hand-over, and each takes longer the more there are at once. */
export const HAND_OVERS_AT_ONCE = 16;
/** After this long a hand-over no longer counts towards the limit, even if its queue has no new leader yet. */
const SLOT_MILLISECONDS = 1500;

interface Reviewable {
  review(): void;
}

/**
 * Limits how many hand-overs (Raft's leadership transfers) a node runs at once. A node that stops or is drained may
 * have thousands of queues to give away.
 */
export class HandOvers {
  readonly #clock: Clock;
  readonly #underWay = new Map<Reviewable, Timer>();
  readonly #waiting = new Set<Reviewable>();

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  get isIdle(): boolean {
    return this.#underWay.size === 0 && this.#waiting.size === 0;
  }

  /** If there is no room, the leader is remembered, and its `review` is called when there is. */
  hasRoomFor(leader: Reviewable): boolean {
    if (this.#underWay.size < HAND_OVERS_AT_ONCE) return true;
    this.#waiting.add(leader);
    return false;
  }

  begin(leader: Reviewable): void {
    this.#underWay.get(leader)?.cancel();
    this.#underWay.set(
      leader,
      this.#clock.after(SLOT_MILLISECONDS, () => this.end(leader)),
    );
  }

  end(leader: Reviewable): void {
    this.#underWay.get(leader)?.cancel();
    if (this.#underWay.delete(leader) && this.#waiting.size > 0) this.#clock.soon(() => this.#admit());
  }

  #admit(): void {
    for (const leader of this.#waiting) {
      if (this.#underWay.size >= HAND_OVERS_AT_ONCE) return;
      this.#waiting.delete(leader);
      leader.review();
    }
  }
}
