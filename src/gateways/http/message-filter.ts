import * as v from "valibot";
import type { Condition, Filter } from "../../management/browsing/filter.ts";
import { exactTableSchema, parseBody, shortText } from "../../management/definitions/schemas.ts";
import { display, type ExactJsonTable, fromJson } from "../../protocols/amqp091/field-value.ts";
import { PROPERTIES_BY_FIELD } from "../../protocols/amqp091/properties.ts";
import { badRequest } from "./errors.ts";

const MAX_CONDITIONS = 32;
const PROPERTY_FIELDS = [...PROPERTIES_BY_FIELD.keys()].filter((name) => name !== "headers");

const bodyText = v.pipe(v.string(), v.nonEmpty("it may not be empty"), v.maxBytes(1000));
const conditionTable = v.optional(v.pipe(exactTableSchema, v.maxEntries(MAX_CONDITIONS)));
const conditionList = v.pipe(v.array(v.string()), v.maxLength(MAX_CONDITIONS));

// Unknown keys are refused, because ignoring a misspelt filter would choose every message.
export const filterSchema = v.strictObject({
  routing_key: v.optional(shortText),
  properties: conditionTable,
  headers: conditionTable,
  body: v.optional(bodyText),
});

const querySchema = v.object({
  routing_key: v.optional(shortText),
  property: conditionList,
  header: conditionList,
  body: v.optional(bodyText),
});

export const FILTER_PARAMETERS = {
  routing_key: "Only messages with exactly this key",
  message_id: "Only messages with this id. Every other property is a parameter too, such as `correlation_id`",
  property: "Only messages with this property: `name=value`, or `name` for any value. It can be repeated",
  header: "Only messages with this header: `name=value`, or `name` for any value. It can be repeated",
  body: "Only messages whose body contains this text. In JSON, the layout does not matter",
};

export function filterFromJson(json: v.InferOutput<typeof filterSchema> = {}): Filter {
  const conditions = (table: ExactJsonTable = {}): Condition<string>[] =>
    Object.entries(table).map(([name, value]) => [name, value === null ? null : display(fromJson(value))]);
  return {
    routingKey: json.routing_key,
    properties: withPropertyNames(conditions(json.properties)),
    headers: conditions(json.headers),
    body: json.body,
  };
}

export function filterFromQuery(query: URLSearchParams): Filter {
  const all = (name: string): string[] => query.getAll(name).filter(Boolean);
  const named = PROPERTY_FIELDS.flatMap((name) => all(name).map((value) => `${name}=${value}`));
  const lists = { property: [...named, ...all("property")], header: all("header") };
  const given = parseBody(querySchema, { ...filledFields(query), ...lists });
  return {
    routingKey: given.routing_key,
    properties: withPropertyNames(given.property.map(parseCondition)),
    headers: given.header.map(parseCondition),
    body: given.body,
  };
}

/** An HTML form also sends its blank fields, so they count as absent. Only the routing key can really be empty. */
export function filledFields(query: URLSearchParams): Record<string, string> {
  return Object.fromEntries([...query].filter(([name, value]) => value !== "" || name === "routing_key"));
}

function parseCondition(text: string): Condition<string> {
  const split = text.indexOf("=");
  return split < 0 ? [text, null] : [text.slice(0, split), text.slice(split + 1)];
}

function withPropertyNames(conditions: readonly Condition<string>[]): Filter["properties"] {
  return conditions.map(([field, value]) => {
    const name = PROPERTIES_BY_FIELD.get(field);
    if (name !== undefined && name !== "headers") return [name, value];
    throw badRequest(`'${field.slice(0, 100)}' is not a property: use one of ${PROPERTY_FIELDS.join(", ")}`);
  });
}
