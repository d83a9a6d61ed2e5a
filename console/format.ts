import type { MessageJson } from "../src/gateways/http/answers.ts";
import { parseExactly } from "./exact-json.ts";

const UNKNOWN = "–";
const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

type Figure = number | null | undefined;

export const count = (value: Figure): string => (typeof value === "number" ? WHOLE.format(value) : UNKNOWN);
export const compact = (value: number): string => COMPACT.format(value);
export const counted = (value: Figure, noun: string): string =>
  `${count(value)} ${value === 1 ? noun : `${noun.replace(/(?<![aeiou])y$/, "ie")}s`}`;
export const moment = (milliseconds: number): string => new Date(milliseconds).toLocaleString();
export const timeOfDay = (milliseconds: number): string => new Date(milliseconds).toLocaleTimeString();
export const exchangeLabel = (name: string): string => name || "(default)";
/** The default exchange's name is empty, which a path cannot hold, so paths call it `amq.default`. */
export const exchangePart = (name: string): string => name || "amq.default";
/** The broker's remarks come without a capital or a full stop. */
export const sentence = (remark: string): string => `${remark.charAt(0).toUpperCase()}${remark.slice(1)}.`;
export const asText = (value: unknown): string => (typeof value === "string" ? value : JSON.stringify(value));

export function rate(value: Figure): string {
  return value ? `${decimal(value)}/s` : UNKNOWN;
}

/** With as many decimals as it takes for a small figure not to read 0. */
export function decimal(value: Figure): string {
  if (!value || Math.abs(value) >= 10) return count(value);
  return value.toFixed(Math.abs(value) < 1 ? 2 : 1);
}

export function bytes(value: Figure): string {
  if (typeof value !== "number") return UNKNOWN;
  const power = Math.min(4, Math.floor(Math.log2(Math.max(value, 1)) / 10));
  const scaled = value / 1024 ** power;
  return `${scaled.toFixed(power > 0 && scaled < 10 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function duration(seconds: Figure): string {
  if (typeof seconds !== "number") return UNKNOWN;
  if (seconds < 120) return `${Math.floor(seconds)} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  return seconds < 172_800 ? `${Math.floor(seconds / 3600)} h` : `${Math.floor(seconds / 86_400)} days`;
}

export function pairs(table: object): string {
  return Object.entries(table)
    .map(([name, value]) => `${name}: ${asText(value)}`)
    .join(", ");
}

export function parseJson(text: string): unknown {
  try {
    return parseExactly(text);
  } catch {
    return undefined;
  }
}

/** Indents JSON by changing only white space. Parsing and printing would round long numbers and drop repeated keys. */
export function indentJson(text: string): string {
  if (typeof parseJson(text) !== "object") return text;
  let depth = 0;
  const newLine = (): string => `\n${"  ".repeat(Math.min(depth, 40))}`;
  return text.replaceAll(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") depth++;
    if (token === "}" || token === "]") depth--;
    if (token === "{" || token === "[" || token === ",") return token + newLine();
    if (token === "}" || token === "]") return newLine() + token;
    return token === ":" ? ": " : token.trim();
  });
}

export function payloadBytes(message: Pick<MessageJson, "payload" | "payload_encoding">): Uint8Array<ArrayBuffer> {
  if (message.payload_encoding === "string") return new TextEncoder().encode(message.payload);
  return Uint8Array.from(atob(message.payload), (character) => character.charCodeAt(0));
}

export function hexDump(content: Uint8Array): string {
  const hex = (value: number, width: number): string => value.toString(16).padStart(width, "0");
  return Array.from({ length: Math.ceil(content.length / 16) }, (_, index) => {
    const row = [...content.subarray(index * 16, (index + 1) * 16)];
    const codes = row.map((byte) => hex(byte, 2)).join(" ");
    return `${hex(index * 16, 6)}  ${codes.padEnd(47)}  ${String.fromCharCode(...row).replaceAll(/[^ -~]/g, ".")}`;
  }).join("\n");
}
