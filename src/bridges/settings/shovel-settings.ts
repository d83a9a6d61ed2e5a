import * as v from "valibot";
import { parseAmqpUri } from "../../protocols/amqp091-client/uri.ts";
import { encodeTable, type FieldTable } from "../../protocols/amqp091/field-table.ts";
import { type Json, tableFromJson } from "../../protocols/amqp091/field-value.ts";
import type { Properties } from "../../protocols/amqp091/properties.ts";
import type { Overrides } from "../../protocols/amqp10/overrides.ts";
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
import { readOverrides } from "./overrides.ts";
import { TRANSFER_FIELDS, transferOf, type TransferSettings } from "./transfer-settings.ts";

export interface ShovelEnd extends EndSettings {
  readonly protocol: string;
  readonly queue: string | undefined;
  readonly queueArguments: FieldTable;
  /** The queue is never declared. */
  readonly isPredeclared: boolean;
  readonly exchange: string | undefined;
  readonly routingKey: string | undefined;
}

export interface ShovelSettings extends TransferSettings {
  readonly source: ShovelEnd;
  readonly destination: ShovelEnd;
  readonly consumerTag: string;
  readonly consumerArguments: FieldTable;
  readonly deleteAfter: number | "never" | "queue-length";
  readonly deleteAfterSeconds: number | undefined;
  /** They replace the message's own. */
  readonly properties: Properties;
  /** The same, for an AMQP 1.0 destination. */
  readonly overrides: Overrides | undefined;
  /** Speed matters more than that a message which the destination refuses keeps its place. */
  readonly mayReorder: boolean;
  readonly addsForwardHeaders: boolean;
  readonly addsTimestampHeader: boolean;
}

const A_WEEK_IN_SECONDS = 7 * 86_400;
const optionalName = v.optional(nameField);
const flag = v.optional(flagField, false);
/** RabbitMQ exports an empty object as an empty list. */
const objectField = v.pipe(
  v.optional(v.unknown(), {}),
  v.check((value) => isRecord(value) || (Array.isArray(value) && value.length === 0), "must be an object"),
  v.transform((value) => ({ ...(value as Record<string, Json>) })),
);
const protocolField = v.optional(oneOf("amqp091", "amqp10", "local"), "amqp091");

const FIELDS = {
  "src-uri": urisField,
  "src-protocol": protocolField,
  "src-address": optionalName,
  "src-queue": optionalName,
  "src-queue-args": objectField,
  "src-predeclared": flag,
  "src-exchange": optionalName,
  "src-exchange-key": optionalName,
  "src-consumer-name": v.optional(nameField, ""),
  "src-consumer-args": objectField,
  "src-prefetch-count": v.optional(countField()),
  "src-delete-after": v.optional(
    v.union([oneOf("never", "queue-length"), countField()], "must be never, queue-length or a count"),
    "never",
  ),
  "src-delete-after-duration": v.optional(countField(A_WEEK_IN_SECONDS)),
  "dest-uri": urisField,
  "dest-protocol": protocolField,
  "dest-address": optionalName,
  "dest-queue": optionalName,
  "dest-queue-args": objectField,
  "dest-predeclared": flag,
  "dest-exchange": optionalName,
  "dest-exchange-key": optionalName,
  "dest-may-reorder": flag,
  "dest-publish-properties": objectField,
  "dest-properties": objectField,
  "dest-application-properties": objectField,
  "dest-message-annotations": objectField,
  "dest-add-forward-headers": flag,
  "dest-add-timestamp-header": flag,
  ...TRANSFER_FIELDS,
};

const OLD_SPELLINGS = {
  "delete-after": "src-delete-after",
  "publish-properties": "dest-publish-properties",
  "add-forward-headers": "dest-add-forward-headers",
  "add-timestamp-header": "dest-add-timestamp-header",
};

export const SHOVEL_KEYS = [...Object.keys(FIELDS), ...Object.keys(OLD_SPELLINGS)];

// oxfmt-ignore
const TEXT_PROPERTIES = [
  "content_type", "content_encoding", "correlation_id", "reply_to", "expiration", "message_id", "type", "user_id",
  "app_id", "cluster_id",
];
const PROPERTY_FIELDS: v.ObjectEntries = {
  ...Object.fromEntries(TEXT_PROPERTIES.map((name) => [name, optionalName])),
  delivery_mode: v.optional(countField(2)),
  priority: v.optional(countField(255)),
  timestamp: v.optional(countField()),
  headers: v.optional(
    v.pipe(
      objectField,
      v.transform((json) => encodeTable(tableFromJson(json))),
    ),
  ),
};

/** Reads the value of a `shovel` parameter. Throws `BrokerError` if it is wrong. */
export function readShovel(value: unknown): ShovelSettings {
  const fields = parseFields(FIELDS, isRecord(value) ? withNewSpellings(value) : value);
  const endOf = (side: "src" | "dest"): ShovelEnd => ({
    uris: fields[`${side}-uri`],
    defaultVhost: "/",
    isLocal: fields[`${side}-protocol`] === "local",
    protocol: fields[`${side}-protocol`],
    queue: fields[fields[`${side}-protocol`] === "amqp10" ? (`${side}-address` as const) : (`${side}-queue` as const)],
    queueArguments: tableFromJson(fields[`${side}-queue-args`]),
    isPredeclared: fields[`${side}-predeclared`],
    exchange: fields[`${side}-exchange`],
    routingKey: fields[`${side}-exchange-key`],
  });
  const [source, destination] = [endOf("src"), endOf("dest")];
  const deleteAfter = fields["src-delete-after"];
  checkAddress("src", source, fields["src-address"], fields["src-queue"]);
  checkAddress("dest", destination, fields["dest-address"], fields["dest-queue"]);
  if (source.protocol === "amqp10" && deleteAfter === "queue-length")
    refuse("AMQP 1.0 cannot tell a source's 'queue-length'");
  if ((source.queue === undefined) === (source.exchange === undefined)) {
    refuse("give either 'src-queue' or 'src-exchange'");
  }
  if (destination.queue !== undefined && destination.exchange !== undefined) {
    refuse("give 'dest-queue' or 'dest-exchange', but not both");
  }
  if (source.queue === "" || destination.queue === "") refuse("a queue's name must not be empty");
  if (fields["ack-mode"] === "no-ack" && typeof deleteAfter === "number") {
    refuse("'src-delete-after' cannot be a count under no-ack");
  }
  return {
    source,
    destination,
    ...transferOf(fields, fields["src-prefetch-count"]),
    reconnectSeconds: fields["reconnect-delay"] || Infinity,
    consumerTag: fields["src-consumer-name"],
    consumerArguments: tableFromJson(fields["src-consumer-args"]),
    deleteAfter,
    deleteAfterSeconds: fields["src-delete-after-duration"],
    properties: readProperties(fields["dest-publish-properties"]),
    overrides: destination.protocol === "amqp10" ? readOverrides(fields) : undefined,
    mayReorder: fields["dest-may-reorder"] || fields["ack-mode"] !== "on-confirm",
    addsForwardHeaders: fields["dest-add-forward-headers"],
    addsTimestampHeader: fields["dest-add-timestamp-header"],
  };
}

function checkAddress(side: string, end: ShovelEnd, address: string | undefined, queue: string | undefined): void {
  if (end.protocol !== "amqp10")
    return address === undefined ? undefined : refuse(`'${side}-address' needs the '${side}-protocol' amqp10`);
  if (address === undefined || (queue ?? end.exchange) !== undefined)
    refuse(`an AMQP 1.0 end needs '${side}-address', and no queue or exchange`);
  if (end.uris.some((uri) => parseAmqpUri(uri).host === ""))
    refuse(`the '${side}-uri' of an AMQP 1.0 end needs a host`);
}

function withNewSpellings(value: Record<string, unknown>): Record<string, unknown> {
  const renamed = Object.entries(OLD_SPELLINGS).flatMap(([old, key]) => (old in value ? [[key, value[old]]] : []));
  return { ...Object.fromEntries(renamed), ...value };
}

function readProperties(json: Record<string, Json>): Properties {
  const unknown = Object.keys(json).find((name) => !Object.hasOwn(PROPERTY_FIELDS, name));
  if (unknown !== undefined) refuse(`'dest-publish-properties' has '${unknown.slice(0, 100)}', which is no property`);
  const camelCase = (name: string): string => name.replace(/_(.)/, (_, letter: string) => letter.toUpperCase());
  const values = Object.entries(parseFields(PROPERTY_FIELDS, json));
  return Object.fromEntries(values.map(([name, value]) => [camelCase(name), value]));
}
