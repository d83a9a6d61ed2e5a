export const SAMPLE_MILLISECONDS = 5000;
export const MINUTE = 60_000;

/** In milliseconds: for `fine`, every sample is kept, and for `coarse`, one a minute. */
export interface Retention {
  readonly fine: number;
  readonly coarse: number;
}

export const FULL_RETENTION: Retention = { fine: 10 * MINUTE, coarse: 60 * MINUTE };
export const BRIEF_RETENTION: Retention = { fine: MINUTE, coarse: 0 };

interface Sample {
  readonly at: number;
  readonly values: readonly number[];
}

const BEFORE_ALL: Sample = { at: -Infinity, values: [] };

/**
 * Past figures of queues, connections and the like, each kept while its object lives. An object's samples are in order
 * of time, and one is added only when a value has changed, so an idle object costs almost nothing.
 */
export class History {
  readonly #samples = new WeakMap<object, Sample[]>();

  record(thing: object, at: number, values: readonly number[], { fine, coarse }: Retention): void {
    const samples = this.#samples.get(thing) ?? [BEFORE_ALL];
    const last = samples.at(-1)!.values;
    if (values.every((value, index) => Object.is(value, last[index] ?? 0))) return;
    // An array that has grown has room to spare, which a copy has not.
    samples.push({ at, values: values.slice() });
    // A sample gives the values from its time until the next sample. Keep it while that span reaches into the fine
    // period, or covers a whole minute's mark in the coarse one.
    const isNeeded = (sample: Sample, index: number): boolean => {
      const until = samples[index + 1]?.at ?? Infinity;
      return until > at - fine || (until > at - coarse && Math.ceil(sample.at / MINUTE) * MINUTE < until);
    };
    this.#samples.set(thing, samples.filter(isNeeded).slice());
  }

  /** A missing value is 0, and one that was not known is `NaN`. Returns nothing for a moment that has been forgotten. */
  valuesAt(thing: object, moment: number): readonly number[] | undefined {
    const samples = this.#samples.get(thing);
    return samples ? samples.findLast((sample) => sample.at <= moment)?.values : [];
  }
}
