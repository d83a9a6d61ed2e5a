import { useEffect, useMemo, useRef } from "preact/hooks";
import uPlot from "uplot";
import type { FigureDetails, LengthsJson, MessageStatsJson } from "../../src/gateways/http/answers.ts";
import { compact, count, decimal } from "../format.ts";
import { align, describeGaps, extend, type Points, pointsOf } from "../series.ts";
import { useQuery } from "./links.tsx";
import { Section } from "./page.tsx";

const HEIGHT = 170;
/** Each is legible in both the light and the dark theme. */
const COLOURS = ["#2a9d84", "#5b8def", "#d9922e", "#d1609a"];
const SPANS: Record<string, string> = { "60": "Last minute", "600": "Last 10 minutes", "3600": "Last hour" };

type Lines = Record<string, FigureDetails | undefined>;

interface ChartProps {
  title: string;
  lines: Lines;
  isRate?: boolean;
  /** With this, the chart still has its points when the user comes back from another page. */
  keptAs?: string | undefined;
}

const kept = new Map<string, Map<string, Points>>();

/** The span of history that is chosen, and the time between its samples, in seconds. */
function useSpan(): { span: number; step: number } {
  const [{ span = "600" }] = useQuery();
  return { span: Object.hasOwn(SPANS, span) ? Number(span) : 600, step: span === "3600" ? 60 : 5 };
}

/** The query that asks for the span of history that is chosen. */
export function useHistory(): string {
  const { span, step } = useSpan();
  return ["lengths", "msg_rates"].map((chart) => `${chart}_age=${span}&${chart}_incr=${step}`).join("&");
}

export function SpanPicker() {
  const [, change] = useQuery();
  const { span } = useSpan();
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
  keptAs,
}: Pick<ChartProps, "keptAs"> & {
  lengths: LengthsJson;
  traffic: MessageStatsJson;
}) {
  return (
    <div class="columns">
      <Chart
        title="Messages per second"
        keptAs={keptAs}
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
        keptAs={keptAs}
        lines={{ Ready: lengths.messages_ready_details, Unacked: lengths.messages_unacknowledged_details }}
      />
    </div>
  );
}

export function Chart({ title, lines, isRate = false, keptAs }: ChartProps) {
  const element = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot | undefined>(undefined);
  const latest = useRef(lines);
  latest.current = lines;
  useEffect(() => {
    const chart = new uPlot(options(latest, isRate), undefined, element.current!);
    const sizer = new ResizeObserver(([entry]) => chart.setSize({ width: entry!.contentRect.width, height: HEIGHT }));
    sizer.observe(element.current!);
    plot.current = chart;
    return () => {
      sizer.disconnect();
      chart.destroy();
    };
  }, []);
  const { span, step } = useSpan();
  const place = JSON.stringify([keptAs, title, span]);
  const known = useMemo(() => kept.get(place) ?? new Map<string, Points>(), [place]);
  if (keptAs) kept.set(place, known);
  for (const [label, line = { rate: 0 }] of Object.entries(lines))
    known.set(label, extend(known.get(label) ?? new Map(), pointsOf(line, step * 1000, isRate), span * 1000));
  const points = [...known.values()];
  const data = align(points, step * 1000, span * 1000);
  useEffect(() => plot.current!.setData(data), [lines]);
  return (
    <Section title={title} actions={<small class="quiet">{describeGaps(data)}</small>}>
      <div class="card">
        <div class="chart" ref={element} />
      </div>
    </Section>
  );
}

function options(lines: { readonly current: Lines }, isRate: boolean): uPlot.Options {
  const axis = {
    stroke: "#7f8a93",
    font: "11px system-ui",
    ticks: { show: false },
    grid: { stroke: "#7f8a9326", width: 1 },
  };
  const time = (second: number): string => new Date(second * 1000).toLocaleTimeString("en-GB");
  const labels = Object.keys(lines.current);
  // The legend gives the value under the pointer, or else the present one.
  const value = (chart: uPlot, pointed: number | null, line: number, index: number | null): string => {
    const present = isRate ? lines.current[labels[line - 1]!]?.rate : chart.data[line]?.at(-1);
    return (isRate ? decimal : count)(index === null ? present : pointed);
  };
  return {
    width: 300,
    height: HEIGHT,
    cursor: { y: false, drag: { x: false } },
    scales: { y: { range: (_, __, most) => [0, Math.max(most * 1.1, isRate ? 1 : 4)] } },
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
