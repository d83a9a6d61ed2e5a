import { stringifyExactly } from "../../protocols/amqp091/exact-json.ts";
import { escapeControls } from "../../server/escaping.ts";
import type { Output } from "./invocation.ts";

/** `columns` are the API's names for the fields. */
export function table<Row>(rows: readonly Row[], columns: readonly (keyof Row & string)[]): Output {
  const heading = columns.map((column) => column.replace(/^messages_/, "").toUpperCase());
  return { json: rows, text: align([heading, ...rows.map((row) => columns.map((column) => cell(row[column])))]) };
}

/** One field on each line. */
export function record(fields: object): Output {
  return { json: fields, text: align(Object.entries(fields).map(([name, value]) => [name, cell(value)])) };
}

export function cell(value: unknown): string {
  if (value === undefined || value === null) return "-";
  if (Array.isArray(value) && value.every((item) => typeof item === "string")) return cell(value.join() || undefined);
  return escapeControls(typeof value === "string" && value !== "" ? value : stringifyExactly(value));
}

function align(lines: readonly string[][]): string {
  const widths = lines[0]!.map((_, index) => lines.reduce((widest, line) => Math.max(widest, line[index]!.length), 0));
  const pad = (text: string, index: number): string =>
    index === widths.length - 1 ? text : text.padEnd(widths[index]!);
  return lines.map((line) => `${line.map(pad).join("  ")}\n`).join("");
}
