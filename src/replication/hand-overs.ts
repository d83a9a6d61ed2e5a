import type { Clock, Timer } from "../runtime/clock.ts";

/** Few enough that none runs out of time behind the others, on either node or in etcd. */
export const HAND_OVERS_AT_ONCE = 50;
/** A hand-over gives up its place after this long, even if its queue has no new leader yet. */
const TURN_MILLISECONDS = 1500;

interface Reviewable {
  review(): void;
}

/** Paces the hand-overs of one node, which may have to give away thousands of queues at once. */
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

  /** A leader that is turned away is reviewed when there is room. */
  hasRoomFor(leader: Reviewable): boolean {
    if (this.#underWay.size < HAND_OVERS_AT_ONCE) return true;
    this.#waiting.add(leader);
    return false;
  }

  begin(leader: Reviewable): void {
    this.#underWay.get(leader)?.cancel();
    this.#underWay.set(
      leader,
      this.#clock.after(TURN_MILLISECONDS, () => this.end(leader)),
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
