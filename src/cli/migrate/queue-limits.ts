import type { Definitions, ListedQueue, Settings } from "./survey.ts";

/** The keys by which a queue drops messages. Each is a policy key, and an argument with `x-` in front. */
const LIMIT_KEYS = ["message-ttl", "expires", "max-length", "max-length-bytes", "delivery-limit"] as const;
/** The keys that say what becomes of those messages. */
const OUTCOME_KEYS = ["overflow", "dead-letter-exchange", "dead-letter-routing-key"] as const;

/** All that decides whether a queue keeps a message. `Infinity` means no limit. */
export type Limits = Record<(typeof LIMIT_KEYS)[number], number> &
  Record<(typeof OUTCOME_KEYS)[number], string | undefined>;

/** Of two numbers the lower holds, and of two words the argument. */
export function limitsOf(queueArguments: Settings, ...policies: Settings[]): Limits {
  const valuesOf = (key: string): unknown[] => [queueArguments[`x-${key}`], ...policies.map((policy) => policy[key])];
  const isLimit = (value: unknown): boolean => (typeof value === "number" || typeof value === "bigint") && value >= 0;
  return Object.fromEntries([
    ...LIMIT_KEYS.map((key) => [key, Math.min(...valuesOf(key).filter(isLimit).map(Number))]),
    ...OUTCOME_KEYS.map((key) => [key, valuesOf(key).find((value) => typeof value === "string")]),
  ]) as Limits;
}

/** The limits of a queue on the broker that listed it. */
export function currentLimits(queue: ListedQueue, definitions: Definitions): Limits {
  const builtIn = hasDefaultLimit(queue, definitions) ? { "delivery-limit": queue.defaultLimit } : {};
  return limitsOf(queue.arguments, ...policiesOf(queue, definitions), builtIn);
}

export function hasDefaultLimit(queue: ListedQueue, definitions: Definitions): boolean {
  const isSet = policiesOf(queue, definitions).some((policy) => "delivery-limit" in policy);
  return queue.defaultLimit !== undefined && !isSet && !("x-delivery-limit" in queue.arguments);
}

function policiesOf(queue: ListedQueue, { policies, parameters }: Definitions): Settings[] {
  const effective = queue.effective_policy_definition;
  if (effective && Object.keys(effective).length > 0) return [effective];
  const operatorPolicy = parameters.find(
    ({ component, vhost, name }) =>
      component === "operator_policy" && vhost === queue.vhost && name === queue.operator_policy,
  );
  const policy = policies.find(({ vhost, name }) => vhost === queue.vhost && name === queue.policy);
  return [operatorPolicy?.value?.definition ?? {}, policy?.definition ?? {}];
}

/** The changes from `before` to `after` by which a message could be lost, as in `message-ttl 5000 in place of none`. */
export function riskyChanges(before: Limits, after: Limits): string[] {
  const hasLength = Math.min(after["max-length"], after["max-length-bytes"]) < Infinity;
  const dropsOldest = ({ overflow = "drop-head" }: Limits): boolean => overflow === "drop-head";
  const keys = [
    ...LIMIT_KEYS.filter((key) => after[key] < before[key]),
    ...OUTCOME_KEYS.filter((key) =>
      key === "overflow"
        ? hasLength && dropsOldest(after) && !dropsOldest(before)
        : before["dead-letter-exchange"] !== undefined && after[key] !== before[key],
    ),
  ];
  return keys.map((key) => describeChange(key, before, after));
}

/** The limits that are higher in `after`. */
export function raisedLimits(before: Limits, after: Limits): string[] {
  return LIMIT_KEYS.filter((key) => after[key] > before[key]).map((key) => describeChange(key, before, after));
}

function describeChange(key: keyof Limits, before: Limits, after: Limits): string {
  const show = (value: number | string | undefined): string =>
    value === undefined || value === Infinity ? "none" : JSON.stringify(value);
  return `${key} ${show(after[key])} in place of ${show(before[key])}`;
}

/** Whether messages are lost if nobody consumes them in time. */
export function isPerishable(limits: Limits): boolean {
  return Math.min(limits["message-ttl"], limits.expires) < Infinity;
}
