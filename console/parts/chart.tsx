import { useEffect, useRef } from "preact/hooks";
import uPlot from "uplot";
import type { FigureDetails, LengthsJson, MessageStatsJson } from "../../src/gateways/http/answers.ts";
import { compact, count, rate } from "../format.ts";
import { useQuery } from "./links.tsx";
import { Section } from "./page.tsx";

const HEIGHT = 170;
/** Each is legible in both the light and the dark theme. */
const COLOURS = ["#2a9d84", "#5b8def", "#d9922e", "#d1609a"];
const SPANS: Record<string, string> = { "60": "Last minute", "600": "Last 10 minutes", "3600": "Last hour" };

/** The query that asks for the span of history that is chosen. */
export function useHistory(): string {
  const [{ span = "600" }] = useQuery();
  const step = span === "3600" ? 60 : 5;
  return ["lengths", "msg_rates"].map((chart) => `${chart}_age=${Number(span)}&${chart}_incr=${step}`).join("&");
}

export function SpanPicker() {
  const [{ span = "600" }, change] = useQuery();
  return (
    <select
      aria-label="Span of the charts"
      value={span}
      onInput={({ currentTarget }) => change({ span: currentTarget.value })}
    >
      {Object.entries(SPANS).map(([seconds, label]) => (
        <option value={seconds}>{label}</option>
      ))}
    </select>
  );
}

export function QueueCharts({
  lengths,
  traffic: { message_stats: stats },
}: {
  lengths: LengthsJson;
  traffic: MessageStatsJson;
}) {
  return (
    <div class="columns">
      <Chart
        title="Messages per second"
        isRate
        lines={{
          Published: stats?.publish_details,
          Delivered: stats?.deliver_get_details,
          Acked: stats?.ack_details,
          Redelivered: stats?.redeliver_details,
        }}
      />
      <Chart
        title="Backlog"
        lines={{ Ready: lengths.messages_ready_details, Unacked: lengths.messages_unacknowledged_details }}
      />
    </div>
  );
}

export function Chart({
  title,
  lines,
  isRate = false,
}: {
  title: string;
  lines: Record<string, FigureDetails | undefined>;
  isRate?: boolean;
}) {
  const element = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot | undefined>(undefined);
  useEffect(() => {
    const chart = new uPlot(options(Object.keys(lines), isRate), undefined, element.current!);
    const sizer = new ResizeObserver(([entry]) => chart.setSize({ width: entry!.contentRect.width, height: HEIGHT }));
    sizer.observe(element.current!);
    plot.current = chart;
    return () => {
      sizer.disconnect();
      chart.destroy();
    };
  }, []);
  const data = points(Object.values(lines), isRate);
  useEffect(() => plot.current!.setData(data), [lines]);
  return (
    <Section title={title} actions={data[0].length < 2 && <span class="quiet">Gathering samples…</span>}>
      <div class="card">
        <div class="chart" ref={element} />
      </div>
    </Section>
  );
}

function points(lines: readonly (FigureDetails | undefined)[], isRate: boolean): uPlot.AlignedData {
  const series = lines.map((line) => line?.samples?.toReversed() ?? []);
  const seconds = series[0]!.map(({ timestamp }) => timestamp / 1000);
  const values = series.map((samples) =>
    seconds.map((second, index) => {
      const [now, before] = [samples[index], samples[index - 1]];
      if (!isRate) return now?.sample ?? null;
      // Counters start from zero when a node restarts, which must not show as a negative rate.
      return now && before ? Math.max(0, now.sample - before.sample) / (second - before.timestamp / 1000) : null;
    }),
  );
  return [seconds, ...values];
}

function options(labels: readonly string[], isRate: boolean): uPlot.Options {
  const axis = {
    stroke: "#7f8a93",
    font: "11px system-ui",
    ticks: { show: false },
    grid: { stroke: "#7f8a9326", width: 1 },
  };
  const time = (second: number): string => new Date(second * 1000).toLocaleTimeString("en-GB");
  const value = (chart: uPlot, pointed: number | null, line: number): string =>
    (isRate ? rate : count)(pointed ?? chart.data[line]?.at(-1));
  return {
    width: 300,
    height: HEIGHT,
    cursor: { y: false, drag: { x: false } },
    scales: { y: { range: (_, __, most) => [0, Math.max(most * 1.1, 4)] } },
    axes: [
      { ...axis, size: 26, space: 90, values: (_, ticks) => ticks.map(time) },
      { ...axis, size: 44, values: (_, ticks) => ticks.map(compact) },
    ],
    series: [
      {},
      ...labels.map((label, index) => {
        const stroke = COLOURS[index]!;
        return {
          label,
          stroke,
          value,
          fill: index === 0 ? `${stroke}1c` : undefined,
          width: 1.5,
          // The third line, acks, is dashed: it mostly equals deliveries, and would hide their line.
          dash: index === 2 ? [4, 6] : undefined,
          points: { show: false },
        };
      }),
    ],
  };
}
