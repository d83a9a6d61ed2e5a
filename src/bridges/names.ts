import { createHash } from "node:crypto";
import { field } from "../protocols/amqp091/field-value.ts";

/** Marks the queues and exchanges that a bridge makes for itself, which must never be federated in their turn. */
export const PURPOSE = ["x-internal-purpose", field.text("federation")] as const;
/** Leaves room for the ` A` or ` B` of a link's exchange. */
const MAX_NAME_BYTES = 253;

/** A few hexadecimal digits that stand for these values. */
export function digestOf(...values: unknown[]): string {
  return createHash("sha256").update(JSON.stringify(values)).digest("hex").slice(0, 12);
}

/** A name that is made of several can be too long for a queue. It is then cut, and ends in its digest. */
export function fitName(name: string): string {
  if (Buffer.byteLength(name) <= MAX_NAME_BYTES) return name;
  const suffix = ` ${digestOf(name)}`;
  const { read } = new TextEncoder().encodeInto(name, new Uint8Array(MAX_NAME_BYTES - suffix.length));
  return name.slice(0, read) + suffix;
}
