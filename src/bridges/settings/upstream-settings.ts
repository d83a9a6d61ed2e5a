import * as v from "valibot";
import { redactUri } from "../../protocols/amqp091-client/uri.ts";
import {
  countField,
  type EndSettings,
  flagField,
  isRecord,
  nameField,
  oneOf,
  parseFields,
  refuse,
  urisField,
} from "./fields.ts";
import { TRANSFER_FIELDS, transferOf, type TransferSettings } from "./transfer-settings.ts";

export interface UpstreamSettings extends TransferSettings {
  readonly source: EndSettings;
  /** The names on the upstream, if they differ from the downstream's. */
  readonly exchange: string | undefined;
  readonly queue: string | undefined;
  readonly consumerTag: string | undefined;
  readonly trustsUserId: boolean;
  readonly maxHops: number;
  /** For the queue that an exchange link makes on the upstream. */
  readonly expires: number | undefined;
  readonly messageTtl: number | undefined;
  readonly queueType: "classic" | "quorum";
  readonly cleansUp: boolean;
}

const FIELDS = {
  uri: urisField,
  exchange: v.optional(nameField),
  queue: v.optional(nameField),
  "consumer-tag": v.optional(nameField),
  ...TRANSFER_FIELDS,
  "trust-user-id": v.optional(flagField, false),
  "max-hops": v.optional(countField(32_767), 1),
  expires: v.optional(countField()),
  "message-ttl": v.optional(countField()),
  "queue-type": v.optional(oneOf("classic", "quorum"), "classic"),
  "resource-cleanup-mode": v.optional(oneOf("default", "never"), "default"),
  // A link always sends its bindings in batches, on a channel of their own, which is what these two ask for.
  "bind-nowait": v.optional(flagField),
  "channel-use-mode": v.optional(oneOf("multiple", "single")),
};

export const UPSTREAM_KEYS = Object.keys(FIELDS);

/** Reads the value of a `federation-upstream` parameter in `vhost`. Throws `BrokerError` if it is wrong. */
export function readUpstream(value: unknown, vhost: string): UpstreamSettings {
  const fields = parseFields(FIELDS, value);
  return {
    source: { uris: fields.uri, defaultVhost: vhost, isLocal: false },
    exchange: fields.exchange,
    queue: fields.queue,
    consumerTag: fields["consumer-tag"],
    ...transferOf(fields),
    trustsUserId: fields["trust-user-id"],
    maxHops: fields["max-hops"],
    expires: fields.expires,
    messageTtl: fields["message-ttl"],
    queueType: fields["queue-type"],
    cleansUp: fields["resource-cleanup-mode"] === "default",
  };
}

/** Without passwords. An earlier version stored parameters without checking them, so this takes any value. */
export function summariseUpstream(value: unknown): { uris: string[]; cleansUp: boolean } {
  const { uri, "resource-cleanup-mode": mode } = Object(value) as Record<string, unknown>;
  return { uris: [uri].flat().map((each) => redactUri(String(each))), cleansUp: mode !== "never" };
}

/** Each member names an upstream, and its other keys override that upstream's. */
export type SetMember = Readonly<Record<string, unknown>> & { readonly upstream: string };

/** Reads the value of a `federation-upstream-set` parameter. Throws `BrokerError` if it is wrong. */
export function readUpstreamSet(value: unknown): SetMember[] {
  if (!Array.isArray(value) || !value.every(isRecord)) refuse("the value must be a list of objects");
  for (const member of value) parseFields({ ...FIELDS, uri: v.optional(urisField), upstream: nameField }, member);
  return value as SetMember[];
}
