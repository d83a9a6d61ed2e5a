import * as v from "valibot";
import { countField, oneOf } from "./fields.ts";

const MAX_PREFETCH = 65_535;
const DELAY_MESSAGE = "must be a number of seconds, at most a day";

/** What shovels and upstreams both set. */
export interface TransferSettings {
  readonly ackMode: "on-confirm" | "on-publish" | "no-ack";
  readonly prefetch: number;
  readonly reconnectSeconds: number;
}

export const TRANSFER_FIELDS = {
  "ack-mode": v.optional(oneOf("on-confirm", "on-publish", "no-ack"), "on-confirm"),
  "prefetch-count": v.optional(countField(), 1000),
  "reconnect-delay": v.optional(
    v.pipe(v.number(DELAY_MESSAGE), v.minValue(0, DELAY_MESSAGE), v.maxValue(86_400, DELAY_MESSAGE)),
    5,
  ),
};

/** A `prefetch` of 0 means no limit. */
export function transferOf(
  fields: v.InferOutput<v.ObjectSchema<typeof TRANSFER_FIELDS, undefined>>,
  prefetch = fields["prefetch-count"],
): TransferSettings {
  return {
    ackMode: fields["ack-mode"],
    prefetch: Math.min(prefetch || MAX_PREFETCH, MAX_PREFETCH),
    reconnectSeconds: fields["reconnect-delay"],
  };
}
