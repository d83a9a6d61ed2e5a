import type { Content } from "../protocols/amqp091/content.ts";
import { fieldName } from "../protocols/amqp091/field-table.ts";
import { asInteger, asText } from "../protocols/amqp091/field-value.ts";

const MAX_TEXT_BYTES = 255;
const NUMBERS = { "x-basic-delivery-mode": "deliveryMode", "x-basic-priority": "priority" };
const TEXTS = { "x-basic-app-id": "appId", "x-basic-expiration": "expiration", "x-basic-type": "type" };
const NAMES = Object.keys({ ...NUMBERS, ...TEXTS }).map((name) => fieldName(name));

/** RabbitMQ 3 stores five properties of AMQP 0-9-1 in a stream as headers. This makes them properties again. */
export function restoreBasicProperties(message: Content): void {
  if (!NAMES.some((name) => message.readHeader(name))) return;
  const headers = message.readHeaders();
  const found = [
    ...Object.entries(NUMBERS).map(([name, property]) => ({ name, property, value: asInteger(headers.get(name)) })),
    ...Object.entries(TEXTS).map(([name, property]) => ({ name, property, value: asText(headers.get(name)) })),
  ].filter(({ value }) => fits(value));
  message.editHeaders(new Map(found.map(({ name }) => [name, undefined])));
  message.replaceProperties(Object.fromEntries(found.map(({ property, value }) => [property, value])));
}

function fits(value: number | string | undefined): boolean {
  if (typeof value === "string") return Buffer.byteLength(value) <= MAX_TEXT_BYTES;
  return value !== undefined && value >= 0 && value <= 0xff;
}
