import { tableToJson } from "../amqp/field-value.ts";
import { loadTable, type QueueDefinition, survivesRestart } from "../catalog/definitions.ts";
import type { AppliedPolicies } from "../catalog/policies.ts";
import type { Overflow, QueueSettings, RetrySettings } from "../queue/settings.ts";

const DEFAULT_CACHE_SIZE = 1_000_000;
const DEFAULT_RETRY_MILLISECONDS = 1000;

/** Merges a queue's arguments with its policies. Of two limits the lower holds, and otherwise the argument does. */
export function resolveSettings(
  definition: QueueDefinition,
  policies: AppliedPolicies,
  defaultConsumerTimeout: number,
): QueueSettings {
  const stated = tableToJson(loadTable(definition.arguments));
  const limit = (key: string): number => {
    const values = [stated[`x-${key}`], policies.settings[key]];
    return Math.min(...values.map((value) => (typeof value === "number" && value >= 0 ? value : Infinity)));
  };
  const text = (key: string): string | undefined =>
    (policies.operatorPolicy?.definition[key] ?? stated[`x-${key}`] ?? policies.settings[key]) as string | undefined;

  const consumerTimeout = limit("consumer-timeout");
  const retryType = text("delayed-retry-type") ?? "disabled";
  const max = finite(limit("delayed-retry-max"));
  const min = finite(limit("delayed-retry-min")) ?? DEFAULT_RETRY_MILLISECONDS;
  const [size, timeToLive] = [limit("cache-size"), limit("cache-ttl")];
  const window =
    Math.min(size, timeToLive) === Infinity ? undefined : { size: finite(size) ?? DEFAULT_CACHE_SIZE, timeToLive };
  return {
    isDurable: survivesRestart(definition),
    isQuorum: definition.type === "quorum",
    isAutoDelete: definition.autoDelete,
    maxPriority: Number(stated["x-max-priority"] ?? 0),
    hasSingleActiveConsumer: stated["x-single-active-consumer"] === true,
    messageTimeToLive: limit("message-ttl"),
    expiresAfter: limit("expires"),
    maxLength: limit("max-length"),
    maxLengthBytes: limit("max-length-bytes"),
    overflow: (text("overflow") ?? "drop-head") as Overflow,
    deliveryLimit: limit("delivery-limit"),
    consumerTimeout: consumerTimeout === Infinity ? defaultConsumerTimeout : consumerTimeout,
    deadLetterExchange: text("dead-letter-exchange"),
    deadLetterRoutingKey: text("dead-letter-routing-key"),
    isAtMostOnce: text("dead-letter-strategy") === "at-most-once",
    retry: retryType === "disabled" ? undefined : { type: retryType as RetrySettings["type"], min, max: max ?? min },
    deduplication: stated["x-message-deduplication"] === true ? (window ?? "queued") : undefined,
    isDelayQueue: definition.exchangeId !== undefined,
  };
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
