import type { PolicyDefinition } from "./definitions.ts";
import { EXTRA_CLASSIC_KEYS, QUEUE_TYPE_NAMES, QUEUE_TYPES, type QueueType } from "./queue-types.ts";

// In RabbitMQ, a queue passes over a whole policy if its type lacks one of the policy's keys, and takes the next one
// that matches. Definitions rely on this, so Leveret does the same, even for keys that it could honour.

type Version = "3.10" | "4";

/** What classic queues lack in only one version of RabbitMQ. */
const UNSUPPORTED_CLASSIC_KEYS: Record<Version, readonly string[]> = {
  "3.10": ["queue-leader-locator"],
  "4": ["max-in-memory-length", "max-in-memory-bytes", "target-group-size"],
};

function unsupportedKeys({ applyTo, definition }: PolicyDefinition, type: QueueType, version: Version): string[] {
  const lacked = [
    ...QUEUE_TYPES[type].unsupportedPolicyKeys,
    ...(type === "classic" ? UNSUPPORTED_CLASSIC_KEYS[version] : []),
  ];
  const allowed = applyTo === "classic_queues" ? EXTRA_CLASSIC_KEYS : [];
  return Object.keys(definition).filter((key) => lacked.includes(key) && !allowed.includes(key));
}

/**
 * Ranks a policy by the messages that a queue can lose under it: 0 if they are dead-lettered, 2 if they are dropped or
 * the queue expires, and otherwise 1.
 */
function riskOfLoss(policy: PolicyDefinition | undefined): number {
  const settings = policy?.definition ?? {};
  if ("expires" in settings) return 2;
  if ("dead-letter-exchange" in settings) return 0;
  const hasLengthLimit = "max-length" in settings || "max-length-bytes" in settings;
  const dropsOldest = hasLengthLimit && (settings.overflow ?? "drop-head") === "drop-head";
  return dropsOldest || "message-ttl" in settings ? 2 : 1;
}

/**
 * The first policy whose keys the queue's type supports. RabbitMQ 3.10 and 4 can choose differently: this takes 4's
 * choice, unless 3.10's has less risk of losing messages.
 */
export function firstSupported(policies: readonly PolicyDefinition[], type: QueueType): PolicyDefinition | undefined {
  const choiceOf = (version: Version): PolicyDefinition | undefined =>
    policies.find((policy) => unsupportedKeys(policy, type, version).length === 0);
  const [older, newer] = [choiceOf("3.10"), choiceOf("4")];
  return riskOfLoss(older) < riskOfLoss(newer) ? older : newer;
}

export function scopesOf(subject: QueueType | "exchange"): string[] {
  if (subject === "exchange") return ["all", "exchanges"];
  return ["all", "queues", subject === "stream" ? "streams" : `${subject}_queues`];
}

/** Warnings for the operator: one for each type of queue that the policy applies to, but that would skip it. */
export function describePassingOver(policy: PolicyDefinition): string[] {
  return QUEUE_TYPE_NAMES.flatMap((type) => {
    const [older, newer] = [unsupportedKeys(policy, type, "3.10"), unsupportedKeys(policy, type, "4")];
    const keys = [...new Set([...older, ...newer])];
    if (keys.length === 0 || !scopesOf(type).includes(policy.applyTo)) return [];
    // Nobody expects a policy for queues to govern streams.
    if (type === "stream" && policy.applyTo !== "streams" && !("max-age" in policy.definition)) return [];
    const verb = older.length > 0 && newer.length > 0 ? "pass" : "may pass";
    const isExtra = keys.every((key) => EXTRA_CLASSIC_KEYS.includes(key));
    const advice = isExtra ? "; a policy with apply-to classic_queues can give them that" : "";
    return `${type} queues ${verb} over this policy, because it has ${keys.join(" and ")}${advice}`;
  });
}
