import type { Load } from "./load.ts";
import type { Progress, Rates, Result } from "./run.ts";

const FAULT_WORDS: Record<keyof Result["faults"], string> = {
  missing: "missing",
  duplicated: "duplicated",
  outOfOrder: "out of order",
  damaged: "damaged",
  nacked: "refused by the broker",
  unconfirmed: "never confirmed",
};

const whole = (value: number): string => Math.round(value).toLocaleString("en-US");
const milliseconds = (value: number): string => `${value.toFixed(2)} ms`;

function activities(load: Load): (keyof Rates)[] {
  const isActive = {
    published: load.publishers > 0,
    confirmed: load.publishers > 0 && load.confirm !== undefined,
    consumed: load.consumers > 0,
  };
  return (["published", "confirmed", "consumed"] as const).filter((name) => isActive[name]);
}

export function formatProgress(load: Load, { seconds, rates, latency }: Progress): string {
  const columns = activities(load).map((name) => `${name} ${whole(rates[name]).padStart(9)}/s`);
  if (latency) columns.push(`latency p50 ${milliseconds(latency.p50)}, p99 ${milliseconds(latency.p99)}`);
  return [`${String(seconds).padStart(4)} s`, ...columns].join("   ");
}

export function formatResult({ ok, broker, load, seconds, rates, counts, latency }: Result): string {
  const rows = [
    ["broker", broker],
    ["measured", `${seconds.toFixed(2)} s`],
    ...activities(load).map((name) => [name, `${whole(rates[name])}/s (${whole(counts[name])} in all)`]),
  ];
  if (latency) {
    const { p50, p95, p99, p999, max } = latency;
    const points = Object.entries({ p50, p95, p99, "p99.9": p999, max });
    rows.push(["latency", points.map(([name, value]) => `${name} ${milliseconds(value)}`).join(", ")]);
  }
  if (ok) rows.push(["check", load.consumers > 0 ? "order and count are right" : "no fault found"]);
  return rows.map(([name, text]) => `${name!.padEnd(11)}${text}`).join("\n");
}

export function formatFaults({ faults, timedOut, load }: Result): string {
  const names = Object.keys(FAULT_WORDS) as (keyof typeof FAULT_WORDS)[];
  const found = names.filter((name) => faults[name] > 0).map((name) => `${whole(faults[name])} ${FAULT_WORDS[name]}`);
  if (timedOut) found.push(`the broker did nothing for ${load.timeout} s`);
  return `the check failed: ${found.join(", ")}`;
}
