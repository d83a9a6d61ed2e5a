import { ProtocolError } from "../../protocols/amqp10/errors.ts";
import { encodeFilter } from "../../protocols/amqp10/filters.ts";
import { type Entry, itemsOf, map, numberOf, textOf, typed, type Value } from "../../protocols/amqp10/values.ts";
import type { Reading, StreamStart } from "../../stream/reading.ts";
import { parseStart, START_FORMS } from "../../vhost/stream-start.ts";

const OFFSET = "rabbitmq:stream-offset-spec";
const VALUES = "rabbitmq:stream-filter";
const MATCH_UNFILTERED = "rabbitmq:stream-match-unfiltered";
const PROPERTIES = "amqp:properties-filter";
const APPLICATION_PROPERTIES = "amqp:application-properties-filter";
const SQL = "amqp:sql-filter";
const KNOWN = [OFFSET, VALUES, MATCH_UNFILTERED, PROPERTIES, APPLICATION_PROPERTIES, SQL];
const BY_CODE: Record<number, string> = { 0x120: SQL, 0x173: PROPERTIES, 0x174: APPLICATION_PROPERTIES };

/** Reads the filter set of a source that is a stream. `inForce` is that set without the filters that are unknown here. */
export function readStreamFilters(filterSet: Value | undefined, now: number): { reading: Reading; inForce: Value } {
  const set = typed(filterSet);
  const given = new Map<string, Value>();
  const inForce: Entry[] = [];
  for (const [key, filter] of set?.type === "map" ? set.value : []) {
    const each = typed(filter);
    const [descriptor, value] = each?.type === "described" ? [each.descriptor, each.value] : [key, filter];
    const names = [textOf(descriptor), BY_CODE[numberOf(descriptor) ?? 0], textOf(key)];
    const name = names.find((candidate) => KNOWN.includes(candidate!));
    if (name === undefined) continue;
    given.set(name, value);
    inForce.push([key, filter]);
  }
  // To pass over it would give the consumer messages that it has asked not to get.
  if (given.has(SQL)) throw new ProtocolError("not-implemented", "SQL filters are not supported: use property filters");
  const start = given.has(OFFSET) ? startOf(given.get(OFFSET)!, now) : "next";
  const filterValues = given.has(VALUES) ? itemsOf(given.get(VALUES)).map(textOf) : undefined;
  if (start === undefined) throw new ProtocolError("invalid-field", `${OFFSET} must be ${START_FORMS}`);
  if (filterValues?.includes(undefined))
    throw new ProtocolError("invalid-field", `${VALUES} must be a list of strings`);
  const hasPropertyFilter = given.has(PROPERTIES) || given.has(APPLICATION_PROPERTIES);
  const reading = {
    start,
    withoutOffsetHeader: true,
    filterValues: filterValues as string[] | undefined,
    matchesUnfiltered: given.get(MATCH_UNFILTERED) === true,
    propertyFilter: hasPropertyFilter
      ? encodeFilter(given.get(PROPERTIES), given.get(APPLICATION_PROPERTIES)).toString("base64")
      : undefined,
  };
  return { reading, inForce: map(inForce) };
}

function startOf(value: Value, now: number): StreamStart | undefined {
  const number = numberOf(value);
  if (number === undefined) return parseStart(textOf(value) ?? "", now);
  if (typed(value)!.type === "timestamp") return { time: number };
  return Number.isInteger(number) && number >= 0 ? { offset: number } : undefined;
}
