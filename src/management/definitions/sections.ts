import * as v from "valibot";
import { reviewParameter } from "../../bridges/settings/parameters.ts";
import {
  type Definition,
  loadTable,
  newId,
  type PolicyDefinition,
  storeTable,
  survivesRestart,
} from "../../catalog/definitions.ts";
import { checkSameExchange, checkSameQueue, EXCHANGE_ARGUMENTS } from "../../catalog/equivalence.ts";
import { checkNodesKnow } from "../../catalog/node-versions.ts";
import { describeIgnored, ignoredArguments } from "../../catalog/ignored-arguments.ts";
import { MIRROR_KEYS } from "../../catalog/mirror-keys.ts";
import { choosePolicies, INERT_KEYS } from "../../catalog/policies.ts";
import { describePassingOver } from "../../catalog/policy-support.ts";
import { checkNewQueue, QUEUE_ARGUMENTS, requestedType, statedType } from "../../catalog/queue-arguments.ts";
import { nearestSpelling } from "../../catalog/spelling.ts";
import { field, tableFromJson } from "../../protocols/amqp091/field-value.ts";
import { EXCHANGE_TYPES, exchangeType } from "../../routing/exchange-types.ts";
import { BrokerError } from "../../runtime/broker-error.ts";
import { type Context, unclaimedKey } from "../../vhost/context.ts";
import { describeIgnoredPriorities } from "../../vhost/queue-settings.ts";
import type { SectionName } from "./document.ts";
import type { Draft } from "./draft.ts";
import * as from from "./from-json.ts";
import * as schemas from "./schemas.ts";

export interface Importing {
  readonly draft: Draft;
  readonly context: Context;
  /** Reports something in the entry that will have no effect. */
  readonly notice: (text: string) => void;
  /** Reports that the entry is left out, as RabbitMQ would leave it out. */
  readonly skip: (reason: string) => void;
}

export interface Section {
  /** What one entry is called. */
  readonly noun: string;
  /** Whether it can be imported into a single vhost. */
  readonly isInVhost: boolean;
  /** The definition that the entry asks for, or none if there is nothing to store. Throws `BrokerError` to refuse. */
  readonly plan: (entry: Readonly<Record<string, unknown>>, importing: Importing) => Definition | undefined;
}

/** At most this many unknown keys, arguments or affected queues are named in the notices of one entry. */
const MOST_NAMED = 20;

const RESERVED_NAME = "names that start with 'amq.' are reserved";

const { nameSchema: name, shortText, flagSchema: flag, tableSchema, parseBody, shorten } = schemas;
const permissionOwners = { user: name, vhost: name };
const lifetime = { durable: v.optional(flag, true), auto_delete: v.optional(flag, false), arguments: tableSchema };

function section<Entries extends v.ObjectEntries>(
  noun: string,
  entries: Entries,
  plan: (entry: v.InferOutput<v.ObjectSchema<Entries, undefined>>, importing: Importing) => Definition | undefined,
): Section {
  const schema = v.object(entries);
  const known = Object.keys(entries);
  return {
    noun,
    isInVhost: "vhost" in entries && !("user" in entries),
    plan(entry, importing) {
      noteUnknown("key", Object.keys(entry), known, importing);
      return plan(parseBody(schema, entry), importing);
    },
  };
}

/** The sections of a definitions file. Each comes after those that it can refer to. */
export const SECTIONS = {
  users: section("user", { name, ...schemas.userSchema.entries }, (entry, { draft, context }) =>
    from.userFromJson(entry.name, entry, draft.get("user", entry.name), context.settings.passwordRules),
  ),

  vhosts: section("vhost", { name, ...schemas.vhostSchema.entries }, (entry, { draft }) =>
    from.vhostFromJson(entry.name, entry, draft.get("vhost", entry.name)),
  ),

  permissions: section("permission", { ...permissionOwners, ...schemas.permissionSchema.entries }, (entry, { draft }) =>
    from.permissionFromJson(draft.require("vhost", entry.vhost).id, draft.require("user", entry.user).id, entry),
  ),

  topic_permissions: section(
    "topic permission",
    { ...permissionOwners, ...schemas.topicPermissionSchema.entries },
    (entry, { draft }) =>
      from.topicPermissionFromJson(draft.require("vhost", entry.vhost).id, draft.require("user", entry.user).id, entry),
  ),

  global_parameters: section("global parameter", { name, value: schemas.jsonSchema }, (entry, { notice }) => {
    if (!["cluster_name", "cluster_tags", "leveret-migrate"].includes(entry.name))
      notice("it is stored, and has no effect");
    return { kind: "parameter", vhostId: "", component: "", ...entry };
  }),

  parameters: section(
    "parameter",
    { vhost: name, component: name, name, value: schemas.jsonSchema },
    ({ vhost: vhostName, ...entry }, importing) => {
      const vhost = importing.draft.require("vhost", vhostName);
      if (entry.component === "vhost-limits") {
        return from.withVhostLimits(vhost, parseBody(schemas.vhostLimitsSchema, entry.value));
      }
      if (entry.component === "operator_policy") {
        const body = parseBody(schemas.policySchema, entry.value);
        return noteInertKeys(from.policyFromJson("operator-policy", vhost.id, entry.name, body), importing);
      }
      const review = reviewParameter(entry.component, entry.name, entry.value);
      if (review.notice) importing.notice(review.notice);
      noteUnknown("key", review.keys, review.knownKeys, importing);
      return { kind: "parameter", vhostId: vhost.id, ...entry };
    },
  ),

  policies: section("policy", { vhost: name, name, ...schemas.policySchema.entries }, (entry, importing) => {
    const vhost = importing.draft.require("vhost", entry.vhost);
    return noteInertKeys(from.policyFromJson("policy", vhost.id, entry.name, entry), importing);
  }),

  exchanges: section(
    "exchange",
    { vhost: name, name: shortText, type: name, internal: v.optional(flag, false), ...lifetime },
    (entry, importing) => {
      const { type, durable, auto_delete: autoDelete, internal } = entry;
      const vhost = importing.draft.require("vhost", entry.vhost);
      const request = { type, durable, autoDelete, internal, arguments: tableFromJson(entry.arguments) };
      const current = importing.draft.exchange(vhost, entry.name);
      if (current) {
        checkSameExchange(current, request, "the exchange that exists");
        return undefined;
      }

      if (entry.name.startsWith("amq.")) return leaveOut(RESERVED_NAME, importing);
      if (!EXCHANGE_TYPES.has(type)) {
        refuse(`exchanges of type '${type}' are not supported; the types are ${[...EXCHANGE_TYPES.keys()].join(", ")}`);
      }
      exchangeType(type).checkArguments?.(request.arguments);
      if ((request.arguments.get("alternate-exchange")?.tag ?? "S") !== "S")
        refuse("'alternate-exchange' must be text");
      noteUnknown("argument", request.arguments.keys(), EXCHANGE_ARGUMENTS, importing);
      const identity = { kind: "exchange", id: newId(), vhostId: vhost.id, name: entry.name } as const;
      return { ...identity, ...request, arguments: storeTable(request.arguments) };
    },
  ),

  queues: section("queue", { vhost: name, name, type: v.optional(name), ...lifetime }, (entry, importing) => {
    const { durable, auto_delete: autoDelete } = entry;
    const vhost = importing.draft.require("vhost", entry.vhost);
    const table = new Map(tableFromJson(entry.arguments));
    const request = { durable, autoDelete, exclusive: false, arguments: table };
    const defaultType = vhost.defaultQueueType ?? importing.context.settings.defaultQueueType;
    if (entry.type && !statedType(table) && entry.type !== requestedType(request, defaultType)) {
      table.set("x-queue-type", field.text(entry.type));
    }
    const wantedType = requestedType(request, defaultType);
    const current = importing.draft.get("queue", vhost.id, entry.name);
    if (current?.owner !== undefined) refuse("a connection holds an exclusive queue of this name");
    if (current) {
      checkSameQueue(current, request, wantedType, "the queue that exists");
      return undefined;
    }

    if (/^amq\.(?!gen-)/.test(entry.name)) return leaveOut(RESERVED_NAME, importing);
    const type = checkNewQueue(request, wantedType, "this queue");
    checkNodesKnow(type, importing.context.catalog);
    noteUnknown("argument", table.keys(), [...QUEUE_ARGUMENTS.keys()], importing);
    const knownPart = new Map([...table].filter(([argument]) => QUEUE_ARGUMENTS.has(argument)));
    for (const ignored of ignoredArguments(knownPart, [...knownPart.keys()]))
      importing.notice(describeIgnored(ignored));
    const unclaimedId = durable
      ? importing.context.unclaimedQueues.get(unclaimedKey(vhost.name, entry.name))
      : undefined;
    const identity = { kind: "queue", id: unclaimedId ?? newId(), vhostId: vhost.id, name: entry.name } as const;
    return { type, durable, autoDelete, arguments: storeTable(table), ...identity };
  }),

  bindings: section(
    "binding",
    {
      vhost: name,
      source: shortText,
      destination: name,
      destination_type: v.picklist(["queue", "exchange"]),
      routing_key: v.optional(shortText, ""),
      arguments: schemas.bindingArgumentsSchema,
    },
    (entry, importing) => {
      const { draft } = importing;
      const { destination_type: kind, routing_key: routingKey } = entry;
      const vhost = draft.require("vhost", entry.vhost);
      const source = draft.exchange(vhost, entry.source);
      if (!source) return leaveOut(`there is no exchange '${entry.source}'`, importing);
      const destination =
        kind === "queue" ? draft.get(kind, vhost.id, entry.destination) : draft.exchange(vhost, entry.destination);
      if (!destination || "exchangeId" in destination)
        return leaveOut(`there is no ${kind} '${entry.destination}'`, importing);
      if (source.name === "") {
        return kind === "queue" && routingKey === destination.name
          ? undefined
          : refuse("the default exchange takes no bindings");
      }
      if (destination.kind === "queue" && destination.owner !== undefined) refuse("its queue is exclusive");
      const table = tableFromJson(entry.arguments);
      exchangeType(source.type).checkBinding?.({ routingKey, arguments: table }, loadTable(source.arguments));
      if (Object.values(entry.arguments).includes("undefined"))
        importing.notice("'undefined' is taken as text; if the binding had no value there, to match any, write null");
      const ends = { vhostId: vhost.id, sourceId: source.id, destinationId: destination.id };
      const durable = survivesRestart(source) && survivesRestart(destination);
      return { kind: "binding", ...ends, routingKey, arguments: storeTable(table), durable };
    },
  ),
} satisfies Record<SectionName, Section>;

export function noteUnknown(
  what: string,
  words: Iterable<string>,
  known: readonly string[],
  { notice }: Pick<Importing, "notice">,
): void {
  const unknown = [...words].filter((word) => !known.includes(word));
  for (const word of unknown.slice(0, MOST_NAMED).map(shorten)) {
    notice(`the ${what} '${word}' has no effect; the nearest known one is '${nearestSpelling(word, known)}'`);
  }
  if (unknown.length > MOST_NAMED) notice(`${unknown.length - MOST_NAMED} more ${what}s have no effect`);
}

function noteInertKeys(policy: PolicyDefinition, { context, notice }: Importing): PolicyDefinition {
  const isCluster = context.cluster.placeQueue !== undefined;
  const isInert = (key: string): boolean => INERT_KEYS.includes(key) || (!isCluster && MIRROR_KEYS.includes(key));
  const inert = Object.keys(policy.definition).filter(isInert);
  const named = policy.definition["ha-params"];
  for (const node of isCluster && Array.isArray(named) ? (named as string[]) : [])
    if (!context.catalog.get("node", node)) notice(`ha-params names '${node}', which is not a node of this cluster`);
  if (inert.length > 0) notice(`stored, with no effect: ${inert.join(", ")}`);
  for (const sentence of describePassingOver(policy)) notice(sentence);
  if ("order-by" in policy.definition) noteIgnoredPriorities(policy, { context, notice });
  return policy;
}

function noteIgnoredPriorities(
  policy: PolicyDefinition,
  { context, notice }: Pick<Importing, "context" | "notice">,
): void {
  const sentences = context.catalog
    .all("queue")
    .filter(({ vhostId }) => vhostId === policy.vhostId)
    .flatMap(
      (queue) =>
        describeIgnoredPriorities(queue, choosePolicies([policy], context.patterns, queue.type, queue.name)) ?? [],
    );
  for (const sentence of sentences.slice(0, MOST_NAMED)) notice(sentence);
  if (sentences.length > MOST_NAMED) notice(`the same holds for ${sentences.length - MOST_NAMED} more queues`);
}

function leaveOut(reason: string, { skip }: Importing): undefined {
  skip(reason);
  return undefined;
}

function refuse(problem: string): never {
  throw new BrokerError("precondition-failed", problem);
}
