import * as v from "valibot";
import { QUEUE_TYPE_NAMES } from "../../catalog/queue-types.ts";
import { MAX_TABLE_DEPTH } from "../../protocols/amqp091/field-table.ts";
import type { ExactJson, ExactJsonTable, Json } from "../../protocols/amqp091/field-value.ts";
import { BrokerError } from "../../runtime/broker-error.ts";

// The bodies of RabbitMQ's HTTP API. An entry of a definitions file is one of these, with its name added.

type JsonObject = { readonly [name: string]: Json };

/** Leaves room for the tables that a message's headers wrap around a value. */
const MAX_DEPTH = MAX_TABLE_DEPTH / 2;

export const shortText = v.pipe(v.string(), v.maxBytes(255, "it may have at most 255 bytes"));
export const nameSchema = v.pipe(shortText, v.nonEmpty("it may not be empty"));

function fitsTable(value: unknown, depth: number): boolean {
  if (typeof value !== "object" || value === null) return value !== undefined;
  if (Array.isArray(value)) return depth < MAX_DEPTH && value.every((item) => fitsTable(item, depth + 1));
  const fits = ([name, item]: [string, unknown]): boolean =>
    Buffer.byteLength(name) <= 255 && fitsTable(item, depth + 1);
  return depth < MAX_DEPTH && Object.entries(value).every(fits);
}

const exactJsonSchema = v.custom<ExactJson>(
  (value) => fitsTable(value, 0),
  `it must be JSON at most ${MAX_DEPTH} levels deep, with names of at most 255 bytes`,
);

/** Settings are stored as plain JSON, and none needs the last digits of a 64-bit integer. */
function rounded(json: ExactJson): Json {
  if (typeof json !== "object" || json === null) return typeof json === "bigint" ? Number(json) : json;
  if (Array.isArray(json)) return json.map(rounded);
  return Object.fromEntries(Object.entries(json).map(([name, value]) => [name, rounded(value)]));
}

export const jsonSchema = v.pipe(exactJsonSchema, v.transform(rounded));

/** Stops at the first wrong item. `v.array` alone would make a report of each, however many there are. */
export function listOf<Item extends v.GenericSchema>(item: Item): v.ArraySchema<Item, undefined> {
  return v.config(v.array(item), { abortEarly: true });
}

const pairsSchema = v.array(v.strictTuple([v.string(), v.unknown()]));

/** `rabbitmqctl` writes some tables as lists of pairs, and an empty one as an empty list. */
export const exactTableSchema: v.GenericSchema<unknown, ExactJsonTable> = v.pipe(
  v.unknown(),
  v.transform((value) => (v.is(pairsSchema, value) ? Object.fromEntries(value) : value)),
  exactJsonSchema,
  v.check((value) => value !== null && typeof value === "object" && !Array.isArray(value), "it must be an object"),
  v.transform((value) => value as ExactJsonTable),
);

const objectSchema: v.GenericSchema<unknown, JsonObject> = v.pipe(
  exactTableSchema,
  v.transform((table) => rounded(table) as JsonObject),
);

export const bindingArgumentsSchema = v.optional(exactTableSchema, () => ({}));
export const tableSchema = v.optional(objectSchema, () => ({}));

export const flagSchema = v.pipe(
  v.union([v.boolean(), v.picklist(["true", "false"])], "it must be true or false"),
  v.transform((value) => value === true || value === "true"),
);

const tagsSchema = v.pipe(
  // `v.array` would make a report of each wrong item, however many there are.
  v.custom<string | string[]>(
    (tags) => [tags].flat().every((tag) => typeof tag === "string"),
    "it must be a list of words",
  ),
  v.transform((tags) => (typeof tags === "string" ? tags.split(",") : tags).map((tag) => tag.trim()).filter(Boolean)),
);

/** A negative limit means none. */
export const limitSchema = v.pipe(v.number(), v.safeInteger());

const limit = v.optional(limitSchema);
export const vhostLimitsSchema = v.pipe(
  objectSchema,
  v.strictObject({ "max-connections": limit, "max-queues": limit }),
);
export const userLimitsSchema = v.pipe(
  objectSchema,
  v.strictObject({ "max-connections": limit, "max-channels": limit }),
);

const vhostMetadata = {
  description: v.nullish(v.string()),
  tags: v.nullish(tagsSchema),
  default_queue_type: v.nullish(
    v.pipe(
      v.string(),
      // `rabbitmqctl` can export the name of the type's Erlang module.
      v.transform((type) => type.replace(/^rabbit_(.+)_queue$/, "$1")),
      v.picklist([...QUEUE_TYPE_NAMES, "undefined"]),
    ),
  ),
  protected_from_deletion: v.nullish(flagSchema),
};

export const vhostSchema = v.object({
  ...vhostMetadata,
  metadata: v.nullish(v.object(vhostMetadata)),
  limits: v.optional(vhostLimitsSchema),
  tracing: v.optional(flagSchema),
});

export const userSchema = v.object({
  password: v.optional(v.string("it must be text")),
  password_hash: v.nullish(v.pipe(v.string("it must be text"), v.base64("it must be base64"))),
  hashing_algorithm: v.nullish(
    v.picklist(["rabbit_password_hashing_sha256", "rabbit_password_hashing_sha512", "rabbit_password_hashing_md5"]),
  ),
  tags: v.optional(tagsSchema),
  limits: v.optional(userLimitsSchema),
});

export const permissionSchema = v.object({ configure: v.string(), write: v.string(), read: v.string() });

export const topicPermissionSchema = v.object({ exchange: shortText, write: v.string(), read: v.string() });

export const policySchema = v.object({
  pattern: v.string(),
  definition: tableSchema,
  priority: v.optional(v.pipe(v.number(), v.safeInteger()), 0),
  "apply-to": v.optional(
    v.picklist(["all", "queues", "classic_queues", "quorum_queues", "streams", "exchanges"]),
    "all",
  ),
});

export type VhostBody = v.InferOutput<typeof vhostSchema>;
export type UserBody = v.InferOutput<typeof userSchema>;
export type PermissionBody = v.InferOutput<typeof permissionSchema>;
export type TopicPermissionBody = v.InferOutput<typeof topicPermissionSchema>;
export type PolicyBody = v.InferOutput<typeof policySchema>;
export type VhostLimits = v.InferOutput<typeof vhostLimitsSchema>;
export type UserLimits = v.InferOutput<typeof userLimitsSchema>;

/** Throws `BrokerError`, naming each field that is wrong. */
export function parseBody<Schema extends v.GenericSchema>(schema: Schema, json: unknown): v.InferOutput<Schema> {
  const result = v.safeParse(schema, json);
  if (result.success) return result.output;
  throw new BrokerError("precondition-failed", result.issues.map((issue) => shorten(describeIssue(issue))).join("; "));
}

/** For text that is quoted from the input, which can be of any length. A name of the greatest length is kept whole. */
export function shorten(text: string): string {
  return text.length > 400 ? `${text.slice(0, 400)}…` : text;
}

function describeIssue(issue: v.BaseIssue<unknown>): string {
  const path = v.getDotPath(issue);
  if (path === null) return issue.message;
  if (issue.expected === "never") return `'${path}' is not a known key`;
  return issue.input === undefined ? `'${path}' is missing` : `'${path}' is wrong: ${issue.message}`;
}
