import { loadTable, type QueueDefinition, survivesRestart } from "../catalog/definitions.ts";
import { takesEffect } from "../catalog/ignored-arguments.ts";
import { parseAge } from "../catalog/max-age.ts";
import type { AppliedPolicies } from "../catalog/policies.ts";
import { QUEUE_TYPES, type QueueType } from "../catalog/queue-types.ts";
import { type Json, tableToJson } from "../protocols/amqp091/field-value.ts";
import { parseOrderBy } from "../protocols/amqp091/order-by.ts";
import type { Overflow, QueueSettings, RetrySettings } from "../queue/settings.ts";

const DEFAULT_CACHE_SIZE = 1_000_000;
const DEFAULT_RETRY_MILLISECONDS = 1000;
const DEFAULT_SEGMENT_BYTES = 500_000_000;

type SettingSource = "argument" | "policy" | "operator_policy";

export interface EffectiveSetting {
  readonly value: Json;
  readonly source: SettingSource;
  /** Where an argument and a policy both set the key, the one that lost. */
  readonly overrides?: SettingSource;
}

/**
 * Merges a queue's arguments with its policies, by the policies' keys, which lack the `x-`. Of two limits the lower
 * holds. For any other key an operator policy comes first, then the argument, then the policy. In a stream a
 * policy always beats the argument, as in RabbitMQ.
 */
export function effectiveSettings(
  queueArguments: Readonly<Record<string, Json>>,
  { settings, operatorPolicy }: AppliedPolicies,
  type: QueueType,
): Map<string, EffectiveSetting> {
  const merged = new Map<string, EffectiveSetting>();
  for (const [name, value] of Object.entries(queueArguments)) {
    if (takesEffect(name, value)) merged.set(name.slice(2), { value, source: "argument" });
  }
  for (const [key, value] of Object.entries(settings)) {
    const source = operatorPolicy?.definition[key] === value ? "operator_policy" : "policy";
    const argument = merged.get(key)?.value ?? undefined;
    const policyWins = typeof value === "number" ? asLimit(value) < asLimit(argument) : source === "operator_policy";
    if (argument === undefined) merged.set(key, { value, source });
    else if (policyWins || type === "stream") merged.set(key, { value, source, overrides: "argument" });
    else merged.set(key, { value: argument, source: "argument", overrides: source });
  }
  if (merged.has("order-by")) merged.delete("max-priority");
  return merged;
}

/** A declare cannot have both priorities and order by key, but a policy can bring them together. Then order wins. */
export function describeIgnoredPriorities(
  definition: QueueDefinition,
  { policy, settings }: AppliedPolicies,
): string | undefined {
  if (settings["order-by"] === undefined || !loadTable(definition.arguments).has("x-max-priority")) return undefined;
  return `x-max-priority of queue '${definition.name}' has no effect under policy '${policy!.name}', which has order-by`;
}

/** The effective settings in the form that a queue runs on, with defaults for those that nothing sets. */
export function resolveSettings(
  definition: QueueDefinition,
  policies: AppliedPolicies,
  defaultConsumerTimeout: number,
): QueueSettings {
  const effective = effectiveSettings(tableToJson(loadTable(definition.arguments)), policies, definition.type);
  const value = (key: string): Json | undefined => effective.get(key)?.value ?? undefined;
  const limit = (key: string): number => asLimit(value(key));
  const text = (key: string): string | undefined => value(key) as string | undefined;

  const consumerTimeout = limit("consumer-timeout") || Infinity;
  const retryType = text("delayed-retry-type") ?? "disabled";
  const max = finite(limit("delayed-retry-max"));
  const min = finite(limit("delayed-retry-min")) ?? DEFAULT_RETRY_MILLISECONDS;
  const [size, timeToLive] = [limit("cache-size"), limit("cache-ttl")];
  const window =
    Math.min(size, timeToLive) === Infinity ? undefined : { size: finite(size) ?? DEFAULT_CACHE_SIZE, timeToLive };
  const orderBy = parseOrderBy(String(text("order-by")));
  const { storesEveryMessage, alwaysCountsDeliveries, activeConsumer, priorities } = QUEUE_TYPES[definition.type];
  return {
    isDurable: survivesRestart(definition),
    storesEveryMessage,
    alwaysCountsDeliveries,
    activeConsumer,
    isAutoDelete: definition.autoDelete,
    minPriority: value("max-priority") === undefined ? priorities.lowest : 0,
    maxPriority: orderBy ? 0 : Number(value("max-priority") ?? priorities.highest),
    hasSingleActiveConsumer: value("single-active-consumer") === true,
    orderBy,
    messageTimeToLive: limit("message-ttl"),
    expiresAfter: limit("expires"),
    maxLength: limit("max-length"),
    maxLengthBytes: limit("max-length-bytes"),
    maxAge: parseAge(String(text("max-age"))) ?? Infinity,
    segmentBytes: finite(limit("stream-max-segment-size-bytes")) ?? DEFAULT_SEGMENT_BYTES,
    overflow: (text("overflow") ?? "drop-head") as Overflow,
    deliveryLimit: limit("delivery-limit"),
    consumerTimeout: consumerTimeout === Infinity ? defaultConsumerTimeout : consumerTimeout,
    deadLetterExchange: text("dead-letter-exchange"),
    deadLetterRoutingKey: text("dead-letter-routing-key"),
    isAtMostOnce: text("dead-letter-strategy") === "at-most-once",
    retry: retryType === "disabled" ? undefined : { type: retryType as RetrySettings["type"], min, max: max ?? min },
    deduplication: value("message-deduplication") === true ? (window ?? "queued") : undefined,
    belongsToExchange: definition.exchangeId !== undefined,
  };
}

/** A negative number, like no value at all, means that there is no limit. */
function asLimit(value: Json | undefined): number {
  return typeof value === "number" && value >= 0 ? value : Infinity;
}

function finite(limit: number): number | undefined {
  return limit === Infinity ? undefined : limit;
}

/** How a new queue's node is to be chosen, if its arguments or its policy say. */
export function locatorOf(definition: QueueDefinition, { settings }: AppliedPolicies): string | undefined {
  const stated = tableToJson(loadTable(definition.arguments));
  const keys = ["queue-leader-locator", "queue-master-locator"];
  const choices = [...keys.map((key) => stated[`x-${key}`]), ...keys.map((key) => settings[key])];
  return choices.find((choice) => typeof choice === "string");
}
