import { badRequest } from "./errors.ts";
import { FULL_RETENTION, SAMPLE_MILLISECONDS } from "./observation/history.ts";
import { type Chart, CHARTS, type Measure, type Measures, type Query } from "./observation/observer.ts";
import type { Call } from "./route.ts";

type Moments = NonNullable<Query["history"]>;

export function historyParameters(...charts: Chart[]): Record<string, string> {
  return Object.fromEntries(
    charts.flatMap((chart) => [
      [`${chart}_age`, "Adds samples that go back this many seconds"],
      [`${chart}_incr`, "The seconds between those samples"],
    ]),
  );
}

/** The moments that a request wants samples for. They are cut to what is kept. */
export function wantedHistory({ query, clock }: Call): Moments {
  const moments: { [Of in Chart]?: number[] } = {};
  for (const chart of CHARTS.filter((each) => query.has(`${each}_age`))) {
    const age = Number(query.get(`${chart}_age`)) * 1000;
    const increment = Number(query.get(`${chart}_incr`) ?? 1) * 1000;
    if (!(age > 0 && increment > 0 && increment < Infinity)) {
      throw badRequest(`${chart}_age and ${chart}_incr must be positive numbers of seconds`);
    }
    const step = Math.ceil(increment / SAMPLE_MILLISECONDS) * SAMPLE_MILLISECONDS;
    // The newest round of samples may still be under way.
    const last = Math.floor((clock.now() - 500) / step) * step;
    const length = Math.floor(Math.min(age, FULL_RETENTION.coarse) / step) + 1;
    moments[chart] = Array.from({ length }, (_, index) => last - index * step);
  }
  return moments;
}

export function showChart(measures: Measures, chart: Chart, history?: Moments): Record<string, unknown> {
  return addChart({}, measures, chart, history);
}

export function showMeasures(measures: Measures, history?: Moments): Record<string, unknown> {
  const shown: Record<string, unknown> = {};
  for (const chart of CHARTS) if (chart !== "msg_rates") addChart(shown, measures, chart, history);
  shown.message_stats = measures.msg_rates && showChart(measures, "msg_rates", history);
  return shown;
}

/** Each figure comes with a `_details` beside it. */
function addChart(shown: Record<string, unknown>, measures: Measures, chart: Chart, history?: Moments): typeof shown {
  const group = measures[chart];
  for (const name in group) {
    shown[name] = group[name]!.value;
    shown[`${name}_details`] = details(group[name]!, history?.[chart]);
  }
  return shown;
}

function details({ rate, samples }: Measure, moments: readonly number[] | undefined): object {
  if (!samples?.length || !moments) return { rate: rounded(rate) };
  const seconds = (moments[0]! - moments[samples.length - 1]!) / 1000;
  return {
    rate: rounded(rate),
    samples: samples.map((sample, index) => ({ sample, timestamp: moments[index] })),
    avg: rounded(samples.reduce((sum, sample) => sum + sample) / samples.length),
    avg_rate: seconds > 0 ? rounded((samples[0]! - samples.at(-1)!) / seconds) : 0,
  };
}

function rounded(value: number): number {
  return Math.round(value * 100) / 100;
}
