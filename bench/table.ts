/**
 * What Leveret must reach: at least `times` RabbitMQ's figure, at most RabbitMQ's over `fraction`, or a fixed limit.
 */
export type FigureTarget = { times: number } | { fraction: number } | { atMost: number } | { atLeast: number };

export interface Figure {
  title: string;
  unit: "/s" | "s" | "ms" | "µs" | "MB" | "kB" | "×" | "%" | "kB/s" | "times";
  target?: FigureTarget;
}

/** A figure's value in each run. A broker that was left out has none. */
export interface Row {
  figure: Figure;
  leveret: number[];
  rabbitmq: number[];
}

export function median(values: number[]): number | undefined {
  if (values.length === 0) return undefined;
  const sorted = values.toSorted((left, right) => left - right);
  const middle = (sorted.length - 1) / 2;
  return (sorted[Math.floor(middle)]! + sorted[Math.ceil(middle)]!) / 2;
}

export function formatValue(value: number | undefined, unit: Figure["unit"]): string {
  if (value === undefined) return "";
  if (unit === "/s") return `${Math.round(value).toLocaleString("en-US")}/s`;
  return `${value.toFixed(unit === "MB" || unit === "times" ? 0 : 2)} ${unit}`;
}

/** A Markdown table whose columns also line up in a terminal. */
export function formatTable(rows: Row[], rabbitMqName: string): string {
  const head = ["Load", "Leveret", rabbitMqName, "Ratio", "Target", "Met"];
  const body = rows.map(cellsOf);
  const widths = head.map((_, column) => Math.max(...[head, ...body].map((cells) => cells[column]!.length)));
  const rule = widths.map((width, column) => (column === 0 ? "" : ":").padStart(width, "-"));
  const pad = (cell: string, column: number): string =>
    column === 0 ? cell.padEnd(widths[column]!) : cell.padStart(widths[column]!);
  return [head, rule, ...body].map((cells) => `| ${cells.map(pad).join(" | ")} |`).join("\n");
}

function cellsOf({ figure: { title, unit, target }, ...runs }: Row): string[] {
  const leveret = median(runs.leveret);
  const rabbitmq = median(runs.rabbitmq);
  const values = [title, formatValue(leveret, unit), formatValue(rabbitmq, unit)];
  const verdict = (isMet: boolean): string => (isMet ? "yes" : "NO");

  if (!target) return [...values, "", "", ""];
  if ("atMost" in target) {
    return [...values, "", `${target.atMost} ${unit}`, leveret === undefined ? "" : verdict(leveret <= target.atMost)];
  }
  if ("atLeast" in target) {
    return [
      ...values,
      "",
      `${target.atLeast} ${unit}`,
      leveret === undefined ? "" : verdict(leveret >= target.atLeast),
    ];
  }
  const wanted = "times" in target ? target.times : target.fraction;
  const show = (factor: number | string): string => ("times" in target ? `${factor}×` : `1/${factor}`);
  if (leveret === undefined || rabbitmq === undefined) return [...values, "", show(wanted), ""];
  const factor = "times" in target ? leveret / rabbitmq : rabbitmq / leveret;
  return [...values, show(factor.toFixed(1)), show(wanted), verdict(factor >= wanted)];
}
