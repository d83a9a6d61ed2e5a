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
  type StatsGroup,
  type Subject,
} from "./observer.ts";

/** Those whose figures are sums over all nodes. */
const SHARED_SUBJECTS: readonly Subject[] = ["vhost", "queue", "exchange"];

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
    const observers = this.observers();
    const answered = new Set<string>();
    const answers = observers.map(async (observer, index) => {
      try {
        const observations = await observer.observe(subject, query);
        answered.add(observer.nodeName);
        return observations;
      } catch (error) {
        if (index === 0) throw error;
        this.#logger.debug({ node: observer.nodeName, error }, "a node did not report");
        return [];
      }
    });
    const all = ([] as Observation<Of>[]).concat(...(await Promise.all(answers)));
    if (!query.history || !SHARED_SUBJECTS.includes(subject)) return all;
    const lost = [...(observers[0]!.lastLinkedAt ?? [])].filter(([node]) => !answered.has(node));
    if (lost.length === 0) return all;
    const lostAt = Math.max(...lost.map(([, moment]) => moment));
    return all.map((each) => ({ ...each, measures: withoutPast(each.measures, subject, query.history!, lostAt) }));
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

/** A node that is lost takes its share of the past with it, so no sum is known up to `lostAt`. */
function withoutPast(
  measures: Measures,
  subject: Subject,
  history: NonNullable<Query["history"]>,
  lostAt: number,
): Measures {
  const result: Record<string, Measures[StatsGroup]> = { ...measures };
  for (const group of STATS_GROUPS) {
    const moments = history[group];
    // A queue's lengths are not shared: each is known to one node.
    if (!moments || !measures[group] || (subject === "queue" && group === "lengths")) continue;
    const cut = Object.entries(measures[group]).map(([name, measure]): [string, Measure] => [
      name,
      { ...measure, samples: measure.samples?.map((sample, index) => (moments[index]! > lostAt ? sample : null)) },
    ]);
    result[group] = Object.fromEntries(cut);
  }
  return result;
}

type Sample = number | null;

/** A past sum is known only if every node knows its share. */
export function sumMeasures(observations: readonly { readonly measures: Measures }[]): Measures {
  return joinMeasures(observations, (left, right) => (left === null || right === null ? null : left + right));
}

/** Like `sumMeasures`, for one queue. A past length comes from whichever node led it then. */
export function sumQueueMeasures(observations: readonly Observation<"queue">[]): Measures {
  return joinMeasures(observations, (left, right, group) => {
    if (left === null || right === null) return group === "lengths" ? (left ?? right) : null;
    return group === "lengths" ? Math.max(left, right) : left + right;
  });
}

function joinMeasures(
  observations: readonly { readonly measures: Measures }[],
  join: (left: Sample, right: Sample, group: StatsGroup) => Sample,
): Measures {
  if (observations.length === 1) return observations[0]!.measures;
  const sums: Record<string, Record<string, Measure>> = {};
  for (const { measures } of observations) {
    for (const group of STATS_GROUPS) {
      for (const [name, measure] of Object.entries(measures[group] ?? {})) {
        const byFigure = (sums[group] ??= {});
        const sum = byFigure[name];
        byFigure[name] = sum
          ? {
              value: sum.value + measure.value,
              rate: sum.rate + measure.rate,
              samples: measure.samples?.map((sample, index) => join(sample, sum.samples?.[index] ?? null, group)),
            }
          : measure;
      }
    }
  }
  return sums;
}

export function sumOf<Item>(items: readonly Item[], figure: (item: Item) => number): number {
  return items.reduce((sum, item) => sum + figure(item), 0);
}
