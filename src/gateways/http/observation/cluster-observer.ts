import type { Clock } from "../../../runtime/clock.ts";
import type { Logger } from "../../../runtime/logger.ts";
import { mapInSlices } from "../slices.ts";
import {
  type Measure,
  type Measures,
  type Observation,
  type Observer,
  type Query,
  STATS_GROUPS,
  type Subject,
} from "./observer.ts";

/** Asks the observers of all nodes and joins their answers. It keeps nothing from one call to the next. */
export class ClusterObserver {
  /** This node's comes first. */
  readonly observers: () => readonly Observer[];
  readonly #clock: Clock;
  readonly #logger: Logger;

  constructor(observers: () => readonly Observer[], clock: Clock, logger: Logger) {
    this.observers = observers;
    this.#clock = clock;
    this.#logger = logger;
  }

  /** A remote node that does not answer is left out. A failure of this node rejects. */
  async observe<Of extends Subject>(subject: Of, query: Query = {}): Promise<Observation<Of>[]> {
    const answers = this.observers().map((observer, index) =>
      observer.observe(subject, query).catch((error: unknown) => {
        if (index === 0) throw error;
        this.#logger.debug({ node: observer.nodeName, error }, "a node did not report");
        return [];
      }),
    );
    return ([] as Observation<Of>[]).concat(...(await Promise.all(answers)));
  }

  /** Every node reports its own figures for a queue, exchange or vhost. Returns a lookup of all the reports on one. */
  async observeByName<Of extends Subject>(
    subject: Of,
    query: Query,
  ): Promise<(vhost: string, name: string) => Observation<Of>[]> {
    const byVhost = new Map<string, Map<string, Observation<Of>[]>>();
    await mapInSlices(this.#clock, await this.observe(subject, query), (observation) => {
      const byName = byVhost.get(observation.vhost) ?? new Map<string, Observation<Of>[]>();
      byVhost.set(
        observation.vhost,
        byName.set(observation.name, byName.get(observation.name)?.concat(observation) ?? [observation]),
      );
    });
    return (vhost, name) => byVhost.get(vhost)?.get(name) ?? [];
  }
}

export function sumMeasures(observations: readonly { readonly measures: Measures }[]): Measures {
  if (observations.length === 1) return observations[0]!.measures;
  const sums: Record<string, Record<string, Measure>> = {};
  for (const { measures } of observations) {
    for (const group of STATS_GROUPS) {
      for (const [name, measure] of Object.entries(measures[group] ?? {})) {
        const byFigure = (sums[group] ??= {});
        const sum = byFigure[name] ?? { value: 0, rate: 0 };
        const samples = measure.samples
          ?.slice(0, sum.samples?.length)
          .map((sample, index) => sample + (sum.samples?.[index] ?? 0));
        byFigure[name] = { value: sum.value + measure.value, rate: sum.rate + measure.rate, samples };
      }
    }
  }
  return sums;
}

export function sumOf<Item>(items: readonly Item[], figure: (item: Item) => number): number {
  return items.reduce((sum, item) => sum + figure(item), 0);
}
