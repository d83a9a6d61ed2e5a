import { parseAge } from "../catalog/max-age.ts";
import type { FieldTable, FieldValue } from "../protocols/amqp091/field-table.ts";
import { asArray, asBoolean, asInteger, asText, typeName } from "../protocols/amqp091/field-value.ts";
import { BrokerError } from "../runtime/broker-error.ts";
import type { Reading, StreamStart } from "../stream/reading.ts";

export const START_FORMS = "first, last, next, an offset, a time, or an age such as 1h";

/** Reads the starts that all protocols spell as text: the three words, and an age. Returns nothing for any other text. */
export function parseStart(text: string, now: number): StreamStart | undefined {
  if (text === "first" || text === "last" || text === "next") return text;
  const age = parseAge(text);
  return age === undefined ? undefined : { time: now - age };
}

/** What the arguments of a consumer of AMQP 0-9-1 ask of a stream. Throws `BrokerError` if one is of the wrong type. */
export function readingOf(table: FieldTable, resource: string, now: number): Reading {
  const offset = table.get("x-stream-offset");
  const filter = table.get("x-stream-filter");
  const matchesUnfiltered = table.get("x-stream-match-unfiltered");
  const start = offset ? startOf(offset, now) : "next";
  const filterValues = filter && (asArray(filter) ?? [filter]).map(asText);
  if (start === undefined) throw invalidArgument("x-stream-offset", resource, `expected ${START_FORMS}`);
  if (filterValues?.includes(undefined))
    throw invalidArgument("x-stream-filter", resource, "expected text, or an array of it");
  if (matchesUnfiltered && matchesUnfiltered.tag !== "t")
    throw invalidArgument("x-stream-match-unfiltered", resource, `expected bool, got ${typeName(matchesUnfiltered)}`);
  return { start, filterValues: filterValues as string[] | undefined, matchesUnfiltered: asBoolean(matchesUnfiltered) };
}

function startOf(value: FieldValue, now: number): StreamStart | undefined {
  if (value.tag === "T") return { time: Number(value.data.readBigUInt64BE()) * 1000 };
  const offset = asInteger(value);
  if (offset === undefined) return parseStart(asText(value) ?? "", now);
  return offset >= 0 ? { offset } : undefined;
}

export function invalidArgument(name: string, resource: string, problem: string): BrokerError {
  return new BrokerError("precondition-failed", `invalid arg '${name}' for ${resource}: "${problem}"`);
}
