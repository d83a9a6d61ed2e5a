import type { Content } from "../amqp091/content.ts";
import type { FieldTable, FieldValue } from "../amqp091/field-table.ts";
import { asArray, asInteger, asTable, asText } from "../amqp091/field-value.ts";
import { Cursor } from "./cursor.ts";
import { ANNOTATIONS_LENGTH, BARE_LENGTH, ENVELOPE_HEAD_BYTES } from "./envelope.ts";
import { fromField } from "./field-values.ts";
import { Section } from "./sections.ts";
import {
  array,
  entriesOf,
  type Entry,
  map,
  mapOf,
  readValue,
  symbol,
  textOf,
  typed,
  uint,
  ulong,
  type Value,
} from "./values.ts";

/** Headers that the broker changes on a message's way, so that their present values replace the publisher's. */
const BROKER_HEADERS = /^x-((first|last)-death-|delay$|delivery-count$|stream-offset$|shovelled|received-from$)/;

/**
 * The message annotations of a delivery: the publisher's, the headers that start with `x-`, and the route. With
 * `dropsOffset` they lack the offset that the message may have had in another stream.
 */
export function annotationsOf(content: Content, headers: FieldTable, dropsOffset = false): Value {
  const { annotations, names } = content.envelopeLength > 0 ? readEnvelope(content) : { annotations: [], names: [] };
  const published = new Set([...names, ...annotations.map(([key]) => textOf(key))]);
  const added = new Map<string | undefined, Value>();
  for (const [name, value] of headers) {
    if (name === "x-death") added.set("x-opt-deaths", deathsOf(value));
    else if (name === "CC") added.set("x-cc", fromField(value));
    else if (BROKER_HEADERS.test(name) || (name.startsWith("x-") && !published.has(name)))
      added.set(name, fromField(value));
  }
  const type = content.readProperty("type");
  if (type !== undefined && content.envelopeLength === 0) added.set("x-basic-type", type);
  const { exchange, routingKey } = content.readRoute();
  added.set("x-exchange", exchange).set("x-routing-key", routingKey);
  // A dead letter that is given a new routing key loses its further keys.
  const kept = annotations.filter(([key]) => !added.has(textOf(key)) && textOf(key) !== "x-cc");
  const entries = [...kept, ...[...added].map(([name, value]): Entry => [symbol(name!), value])];
  return map(dropsOffset ? entries.filter(([key]) => textOf(key) !== "x-stream-offset") : entries);
}

/** The annotations that were published, and the names of the headers that came from the bare message. */
function readEnvelope({ envelope, envelopeStart }: Content): { annotations: readonly Entry[]; names: string[] } {
  const start = envelopeStart + ENVELOPE_HEAD_BYTES;
  const bareStart = start + envelope.view.getUint32(envelopeStart + ANNOTATIONS_LENGTH);
  const cursor = new Cursor().over(envelope, start, bareStart + envelope.view.getUint32(envelopeStart + BARE_LENGTH));
  const published = start < bareStart ? typed(readValue(cursor)) : undefined;
  let names = ["x-message-id", "x-correlation-id"];
  while (cursor.position < cursor.end) {
    const section = cursor.descriptor();
    if (section === Section.properties) cursor.next();
    else if (section === Section.applicationProperties) names = [...names, ...entriesOf(readValue(cursor)).keys()];
    else break;
  }
  return { annotations: published?.type === "map" ? published.value : [], names };
}

function deathsOf(header: FieldValue): Value {
  const deaths = (asArray(header) ?? []).flatMap((item) => asTable(item) ?? []);
  return array(
    deaths.map((death) => {
      const time = death.get("time");
      const lastTime = death.get("last-time") ?? time;
      const timeToLive = Number(asText(death.get("original-expiration")));
      const fields = {
        queue: asText(death.get("queue")),
        reason: symbol(asText(death.get("reason")) ?? ""),
        count: ulong(Math.max(0, asInteger(death.get("count")) ?? 1)),
        "first-time": time && fromField(time),
        "last-time": lastTime && fromField(lastTime),
        exchange: asText(death.get("exchange")),
        "routing-keys": array((asArray(death.get("routing-keys")) ?? []).flatMap((key) => asText(key) ?? [])),
        ttl: timeToLive >= 0 && timeToLive < 2 ** 32 ? uint(timeToLive) : undefined,
      };
      return mapOf(fields, symbol);
    }),
  );
}
