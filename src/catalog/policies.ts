import { fromJson, type Json, tableFromJson } from "../protocols/amqp091/field-value.ts";
import { BrokerError } from "../runtime/broker-error.ts";
import type { PolicyDefinition } from "./definitions.ts";
import { checkMirroring, MIRROR_KEYS } from "./mirror-keys.ts";
import { checkPattern, type Patterns } from "./pattern.ts";
import { firstSupported, scopesOf } from "./policy-support.ts";
import { QUEUE_ARGUMENTS } from "./queue-arguments.ts";
import type { QueueType } from "./queue-types.ts";
import { nearestSpelling } from "./spelling.ts";

type Settings = PolicyDefinition["definition"];

/** Keys that mean the same as the queue argument with `x-` in front. */
// oxfmt-ignore
const ARGUMENT_KEYS = [
  "expires", "message-ttl", "dead-letter-exchange", "dead-letter-routing-key", "dead-letter-strategy", "max-length",
  "max-length-bytes", "max-in-memory-length", "max-in-memory-bytes", "overflow", "queue-mode", "queue-version",
  "queue-master-locator", "queue-leader-locator", "delivery-limit", "consumer-timeout", "delayed-retry-type",
  "delayed-retry-min", "delayed-retry-max", "order-by", "max-age", "stream-max-segment-size-bytes",
  "stream-filter-size-bytes", "initial-cluster-size",
];

/** Keys that are accepted and ignored, because RabbitMQ's exports contain them. */
export const INERT_KEYS = ["consumer-disconnected-timeout", "ha-sync-batch-size", "target-group-size"];

// oxfmt-ignore
const OPERATOR_KEYS = [
  "expires", "message-ttl", "max-length", "max-length-bytes", "max-in-memory-length", "max-in-memory-bytes",
  "delivery-limit", "overflow", "queue-version", "target-group-size", "ha-mode", "ha-params", "ha-sync-mode",
  "delayed-retry-type", "delayed-retry-min", "delayed-retry-max",
];

const FEDERATION_KEYS = ["federation-upstream", "federation-upstream-set", "federation-upstream-pattern"];

const POLICY_KEYS = [...ARGUMENT_KEYS, "alternate-exchange", ...FEDERATION_KEYS, ...MIRROR_KEYS, ...INERT_KEYS];

/** Throws `BrokerError` naming what is wrong with a policy. */
export function checkPolicy({
  kind,
  pattern,
  definition,
}: Pick<PolicyDefinition, "kind" | "pattern" | "definition">): void {
  const refuse = (problem: string): never => {
    throw new BrokerError("precondition-failed", problem);
  };
  checkPattern(pattern);
  const known = kind === "policy" ? POLICY_KEYS : OPERATOR_KEYS;
  if (Object.keys(definition).length === 0) refuse("no policy provided");
  // A dead-letter routing key needs an exchange, but the queue's arguments may supply it. Check as if they did.
  const context = tableFromJson({ "x-dead-letter-exchange": "" });
  for (const [key, value] of Object.entries(definition)) {
    if (!known.includes(key))
      refuse(`'${key}' is not a ${kind} setting; the nearest is '${nearestSpelling(key, known)}'`);
    const argument = key === "alternate-exchange" ? "x-dead-letter-exchange" : `x-${key}`;
    // RabbitMQ takes a timeout of 0, which here means none.
    const problem =
      [...INERT_KEYS, ...MIRROR_KEYS, ...FEDERATION_KEYS].includes(key) || (key === "consumer-timeout" && value === 0)
        ? undefined
        : QUEUE_ARGUMENTS.get(argument)!.check(fromJson(value), context);
    if (problem) refuse(`${JSON.stringify(value)} is not a valid ${key}: ${problem}`);
  }
  const problem = checkMirroring(definition) ?? checkFederation(definition);
  if (problem) refuse(problem);
}

function checkFederation(definition: Settings): string | undefined {
  const [key, second] = FEDERATION_KEYS.filter((each) => each in definition);
  if (key === undefined) return undefined;
  if (second !== undefined) return `a policy cannot have both ${key} and ${second}`;
  const value = definition[key];
  if (typeof value !== "string") return `${key} must be text`;
  if (key === "federation-upstream-pattern") checkPattern(value);
  return undefined;
}

export interface AppliedPolicies {
  readonly policy: PolicyDefinition | undefined;
  readonly operatorPolicy: PolicyDefinition | undefined;
  /** Both merged. Where both set a limit, the lower one holds. */
  readonly settings: Settings;
  /** The matching policies that outrank the chosen ones, but were skipped for a key that the queue's type lacks. */
  readonly passedOver: readonly PolicyDefinition[];
}

export const NO_POLICIES: AppliedPolicies = {
  policy: undefined,
  operatorPolicy: undefined,
  settings: {},
  passedOver: [],
};

/** Of each kind of policy, only one applies: that of the highest priority which matches and is not passed over. */
export function choosePolicies(
  policies: Iterable<PolicyDefinition>,
  patterns: Patterns,
  subject: QueueType | "exchange",
  name: string,
): AppliedPolicies {
  const scopes = scopesOf(subject);
  const matching = [...policies]
    .filter(({ applyTo, pattern }) => scopes.includes(applyTo) && patterns.get(pattern)(name))
    .sort((left, right) => right.priority - left.priority || (left.name < right.name ? -1 : 1));
  if (matching.length === 0) return NO_POLICIES;

  const passedOver: PolicyDefinition[] = [];
  const choose = (kind: PolicyDefinition["kind"]): PolicyDefinition | undefined => {
    const candidates = matching.filter((each) => each.kind === kind);
    const chosen = subject === "exchange" ? candidates[0] : firstSupported(candidates, subject);
    passedOver.push(...(chosen ? candidates.slice(0, candidates.indexOf(chosen)) : candidates));
    return chosen;
  };
  const policy = choose("policy");
  const operatorPolicy = subject === "exchange" ? undefined : choose("operator-policy");
  const settings: Record<string, Json> = { ...policy?.definition };
  for (const [key, imposed] of Object.entries(operatorPolicy?.definition ?? {})) {
    const own = settings[key];
    const ownIsLower =
      typeof own === "number" && typeof imposed === "number" && own >= 0 && (own < imposed || imposed < 0);
    if (!ownIsLower) settings[key] = imposed;
  }
  return { policy, operatorPolicy, settings, passedOver };
}
