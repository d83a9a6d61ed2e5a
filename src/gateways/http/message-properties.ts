import * as v from "valibot";
import { exactTableSchema, shortText } from "../../management/definitions/schemas.ts";
import type { Content } from "../../protocols/amqp091/content.ts";
import { encodeTable } from "../../protocols/amqp091/field-table.ts";
import { tableFromJson, tableToExactJson } from "../../protocols/amqp091/field-value.ts";
import { MAX_PROPERTIES_BYTES } from "../../protocols/amqp091/frames.ts";
import { decodeProperties, encodeProperties } from "../../protocols/amqp091/properties.ts";
import type { MessageJson } from "./answers.ts";
import { badRequest } from "./errors.ts";

/** Command lines send numbers as text. */
export function wholeNumber(most: number): v.GenericSchema<number | string, number> {
  const number = v.union([v.number(), v.pipe(v.string(), v.digits())], "it must be a whole number");
  return v.pipe(number, v.transform(Number), v.integer(), v.minValue(0), v.maxValue(most));
}

const text = v.optional(shortText);

const knownProperties = v.strictObject({
  content_type: text,
  content_encoding: text,
  headers: v.optional(exactTableSchema),
  delivery_mode: v.optional(wholeNumber(255)),
  priority: v.optional(wholeNumber(255)),
  correlation_id: text,
  reply_to: text,
  expiration: text,
  message_id: text,
  timestamp: v.optional(wholeNumber(Number.MAX_SAFE_INTEGER)),
  type: text,
  user_id: text,
  app_id: text,
  cluster_id: text,
});

export const propertiesSchema = v.optional(knownProperties, {});

export function propertiesFromJson({ headers, ...rest }: v.InferOutput<typeof knownProperties>): Buffer {
  const camelCase = (name: string): string => name.replace(/_./, (joint) => joint[1]!.toUpperCase());
  const encoded = encodeProperties({
    ...Object.fromEntries(Object.entries(rest).map(([name, value]) => [camelCase(name), value])),
    headers: headers && encodeTable(tableFromJson(headers)),
  });
  if (encoded.length > MAX_PROPERTIES_BYTES)
    throw badRequest(`properties may take at most ${MAX_PROPERTIES_BYTES} bytes`);
  return encoded;
}

/** A message without properties gives an empty array, not an object, as in RabbitMQ, whose clients expect that. */
export function propertiesToJson(content: Content): MessageJson["properties"] {
  const entries = Object.entries(decodeProperties(content.propertyReader())).map(([name, value]) => [
    name.replace(/[A-Z]/, (capital) => `_${capital.toLowerCase()}`),
    name === "headers" ? tableToExactJson(content.readHeaders()) : value,
  ]);
  return (entries.length === 0 ? [] : Object.fromEntries(entries)) as MessageJson["properties"];
}
