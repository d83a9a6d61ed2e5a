import { type History, MINUTE, SAMPLE_MILLISECONDS } from "./history.ts";

/** A counter that has risen by less than this in the last few seconds gives no useful rate. */
const FEW_EVENTS = 3;
/** If it has risen by no more than this in the last minute, its traffic is slow. If by more, the traffic has stopped. */
const SLOW_EVENTS = 30;

/** How the figures of one object have moved lately. Each method takes a figure's place in `History`, and its value now. */
export class Trend {
  readonly #history: History;
  readonly #thing: object;
  readonly #now: number;
  /** The last sample but one, and the earliest sample of the last minute. */
  readonly #recentAt: number;
  readonly #earlierAt: number;
  readonly #recent: readonly number[] | undefined;
  readonly #earlier: readonly number[] | undefined;

  /** `firstAt` and `lastAt` are the moments of the first and the latest round of samples. */
  constructor(history: History, thing: object, firstAt: number, lastAt: number, now: number) {
    this.#history = history;
    this.#thing = thing;
    this.#now = now;
    this.#recentAt = lastAt - SAMPLE_MILLISECONDS;
    this.#earlierAt = Math.max(firstAt, lastAt + SAMPLE_MILLISECONDS - MINUTE);
    this.#recent = history.valuesAt(thing, this.#recentAt);
    this.#earlier = history.valuesAt(thing, this.#earlierAt);
  }

  /** The change per second over five to ten seconds, or 0 if either value is unknown. */
  rate(index: number, value: number): number {
    return this.#perSecond(value - (this.#recent?.[index] ?? 0), this.#recentAt) || 0;
  }

  /** Like `rate`, but slow traffic is averaged over a minute, or it would read 0 between two messages. */
  eventRate(index: number, value: number): number {
    const inMinute = value - (this.#earlier?.[index] ?? 0);
    const isSlow = value - (this.#recent?.[index] ?? 0) < FEW_EVENTS && inMinute <= SLOW_EVENTS;
    return isSlow ? this.#perSecond(inMinute, this.#earlierAt) : this.rate(index, value);
  }

  /** The change over the last minute, or over as much of it as is known. */
  growth(index: number, value: number): number {
    for (let moment = this.#earlierAt; moment <= this.#now; moment += SAMPLE_MILLISECONDS) {
      const earlier = this.#history.valuesAt(this.#thing, moment)?.[index] ?? 0;
      if (!Number.isNaN(earlier)) return value - earlier;
    }
    return 0;
  }

  #perSecond(change: number, since: number): number {
    return (change * 1000) / Math.max(this.#now - since, SAMPLE_MILLISECONDS);
  }
}
