import type { FigureDetails, FigureNames, FiguresJson, MessageStatsJson } from "./answers.ts";
import { badRequest } from "./errors.ts";
import { FULL_RETENTION, SAMPLE_MILLISECONDS } from "./observation/history.ts";
import { type Measure, type Measures, type Query, STATS_GROUPS, type StatsGroup } from "./observation/observer.ts";
import type { ApiCall } from "./route.ts";

type SampleTimes = NonNullable<Query["history"]>;

export function historyParameters(...groups: StatsGroup[]): Record<string, string> {
  return Object.fromEntries(
    groups.flatMap((group) => [
      [`${group}_age`, "Adds samples that go back this many seconds"],
      [`${group}_incr`, "The seconds between those samples"],
    ]),
  );
}

/** The times for which a request wants past samples, newest first, and no further back than history is kept. */
export function wantedHistory({ query, clock }: ApiCall): SampleTimes {
  const moments: { [Of in StatsGroup]?: number[] } = {};
  for (const group of STATS_GROUPS.filter((each) => query.has(`${each}_age`))) {
    const age = Number(query.get(`${group}_age`)) * 1000;
    const increment = Number(query.get(`${group}_incr`) ?? 1) * 1000;
    if (!(age > 0 && increment > 0 && increment < Infinity)) {
      throw badRequest(`${group}_age and ${group}_incr must be positive numbers of seconds`);
    }
    const step = Math.ceil(increment / SAMPLE_MILLISECONDS) * SAMPLE_MILLISECONDS;
    // Sampling takes a moment, so a sample time in the last half second may not be recorded yet, and is skipped.
    const last = Math.floor((clock.now() - 500) / step) * step;
    const length = Math.floor(Math.min(age, FULL_RETENTION.coarse) / step) + 1;
    moments[group] = Array.from({ length }, (_, index) => last - index * step);
  }
  return moments;
}

export function showGroup<Group extends StatsGroup>(
  measures: Measures,
  group: Group,
  history?: SampleTimes,
): FiguresJson<FigureNames[Group]> {
  return addGroup({}, measures, group, history) as FiguresJson<FigureNames[Group]>;
}

export function showMeasures(
  measures: Measures,
  history?: SampleTimes,
): FiguresJson<FigureNames[Exclude<StatsGroup, "msg_rates">]> & MessageStatsJson {
  const shown: Record<string, unknown> = {};
  for (const group of STATS_GROUPS) if (group !== "msg_rates") addGroup(shown, measures, group, history);
  shown.message_stats = measures.msg_rates && showGroup(measures, "msg_rates", history);
  return shown;
}

/** Each figure comes with a `_details` beside it. */
function addGroup(
  shown: Record<string, unknown>,
  measures: Measures,
  group: StatsGroup,
  history?: SampleTimes,
): typeof shown {
  const byFigure = measures[group];
  for (const name in byFigure) {
    shown[name] = byFigure[name]!.value;
    shown[`${name}_details`] = details(byFigure[name]!, history?.[group]);
  }
  return shown;
}

function details({ rate, samples: past }: Measure, moments: readonly number[] | undefined): FigureDetails {
  if (!past || !moments) return { rate: rounded(rate) };
  const samples = past.flatMap((sample, index) => (sample === null ? [] : { sample, timestamp: moments[index]! }));
  const [newest, oldest] = [samples[0], samples.at(-1)];
  if (!newest || !oldest) return { rate: rounded(rate), samples };
  const seconds = (newest.timestamp - oldest.timestamp) / 1000;
  return {
    rate: rounded(rate),
    samples,
    avg: rounded(samples.reduce((sum, { sample }) => sum + sample, 0) / samples.length),
    avg_rate: seconds > 0 ? rounded((newest.sample - oldest.sample) / seconds) : 0,
  };
}

function rounded(value: number): number {
  return Math.round(value * 100) / 100;
}
