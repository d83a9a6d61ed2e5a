import { isDeepStrictEqual } from "node:util";
import { type ExchangeDefinition, loadTable, type QueueDefinition } from "../../catalog/definitions.ts";
import { isSameDeclaration } from "../../catalog/equivalence.ts";
import { MIRROR_KEYS } from "../../catalog/mirror-keys.ts";
import { type AppliedPolicies, INERT_KEYS } from "../../catalog/policies.ts";
import { type Json, tableToJson } from "../../protocols/amqp091/field-value.ts";
import type { QueueSettings } from "../../queue/settings.ts";
import { effectiveSettings } from "../../vhost/queue-settings.ts";
import { type Inspection, mayPushOut } from "./inspection.ts";
import { MAX_FORMER_DECLARATIONS, type QueueChange } from "./redefinition.ts";

const LOCATOR_KEYS = ["queue-leader-locator", "queue-master-locator"];
const SIZE_KEYS = ["quorum-initial-group-size", "quorum-target-group-size"];
const STORAGE_KEYS = ["queue-mode", "queue-version", "max-in-memory-length", "max-in-memory-bytes"];
/** No message fares differently for these. */
const HARMLESS_KEYS = new Set([...MIRROR_KEYS, ...INERT_KEYS, ...LOCATOR_KEYS, ...STORAGE_KEYS]);

/** A queue before or after a change. */
export interface QueueState {
  readonly definition: QueueDefinition;
  readonly policies: AppliedPolicies;
  readonly settings: QueueSettings;
}

export interface Losses {
  /** How many of the messages that are there now the change costs the queue. */
  readonly dropped: number;
  /** A change that has any of these must be confirmed. */
  readonly warnings: readonly string[];
}

export interface Consequences extends Losses {
  readonly notes: readonly string[];
}

/** An effective setting that changes. A side on which nothing sets it is undefined. */
export interface SettingChange {
  readonly key: string;
  readonly before: Json | undefined;
  readonly after: Json | undefined;
}

/** What the operator must know of a change. */
export function consequencesOf(
  change: QueueChange,
  before: QueueState,
  after: QueueState,
  inspection: Inspection,
  isInCluster: boolean,
): Consequences {
  const { messages } = inspection;
  const { dropped, warnings } = lossesOf(before.settings, after.settings, inspection);
  const notes = [
    ...describeArguments(change, before, after),
    ...(messages > 0 ? describeBacklog(change, before.settings, after.settings) : []),
    ...(isInCluster ? describeCopies(change, before, after) : []),
    forgetsOldest(before.definition, after.definition) &&
      `only the last ${MAX_FORMER_DECLARATIONS} former declarations are kept, so the oldest is no longer accepted`,
  ];
  return { dropped, warnings: texts([...warnings, describeNewPolicies(before, after)]), notes: texts(notes) };
}

/** If not, `lossesOf` finds none, whatever the queue holds. */
export function mayLose(before: QueueSettings, after: QueueSettings): boolean {
  return (
    mayPushOut(before, after) ||
    after.maxAge < before.maxAge ||
    after.expiresAfter < before.expiresAfter ||
    (after.isAtMostOnce && !before.isAtMostOnce)
  );
}

export function lossesOf(before: QueueSettings, after: QueueSettings, inspection: Inspection): Losses {
  const { messages, consumers, heldDeadLetters, overLimit } = inspection;
  const { expiresAfter, deadLetterExchange, isAtMostOnce } = after;
  const expiring = expiresAfter < before.expiresAfter && consumers === 0 ? messages : 0;
  const letters = isAtMostOnce && !before.isAtMostOnce ? heldDeadLetters : 0;
  const verb = deadLetterExchange === undefined ? "drops" : "dead-letters";
  const warnings = [
    overLimit > 0 && `the new limit ${verb} ${counted(overLimit, "message")}`,
    letters > 0 && `at-most-once drops ${counted(letters, "held dead letter")}`,
    expiring > 0 &&
      `the queue has no consumer: unless it is used within ${expiresAfter} ms, it expires and drops ${counted(expiring, "message")}`,
  ];
  return { dropped: Math.max(overLimit, expiring) + letters, warnings: texts(warnings) };
}

/** What other policies change for a queue or exchange, given its arguments. */
export function changedSettings(
  definition: QueueDefinition | ExchangeDefinition,
  before: AppliedPolicies,
  after: AppliedPolicies,
): SettingChange[] {
  const isQueue = definition.kind === "queue";
  const stated = tableToJson(loadTable(definition.arguments));
  // Of all the arguments that a policy can stand in for, an exchange's alone has no `x-`.
  const table = isQueue ? stated : { "x-alternate-exchange": stated["alternate-exchange"] ?? null };
  const type = isQueue ? definition.type : "classic";
  const [old, next] = [effectiveSettings(table, before, type), effectiveSettings(table, after, type)];
  const valueIn = (settings: typeof old, key: string): Json | undefined => settings.get(key)?.value ?? undefined;
  return [...new Set([...old.keys(), ...next.keys()])]
    .filter((key) => key.startsWith("federation-") || isQueue !== (key === "alternate-exchange"))
    .map((key) => ({ key, before: valueIn(old, key), after: valueIn(next, key) }))
    .filter((change) => !isDeepStrictEqual(change.before, change.after));
}

/** A policy can apply to one type only, and a quorum queue passes over all of a policy that asks for mirrors. */
function describeNewPolicies(before: QueueState, after: QueueState): string | false {
  const show = (value: Json | undefined): string => (value === undefined ? "none" : JSON.stringify(value));
  const differences = changedSettings(after.definition, before.policies, after.policies)
    .filter(({ key }) => !HARMLESS_KEYS.has(key))
    .map((change) => `${change.key} from ${show(change.before)} to ${show(change.after)}`);
  const { type } = after.definition;
  return (
    differences.length > 0 &&
    `a ${type} queue gets other policies, which changes ${differences.join(", and ")}: ` +
      `to keep the settings, first set a policy that applies to ${type}_queues`
  );
}

function describeArguments(change: QueueChange, before: QueueState, after: QueueState): (string | false)[] {
  const stated = argumentsOf(after);
  const effective = effectiveSettings(stated, after.policies, after.definition.type);
  const removed = Object.keys(argumentsOf(before)).filter((name) => !(name in stated) && !(name in change.arguments));
  return [
    ...removed.map((name) => `${name} is removed, because a ${after.definition.type} queue does not take it`),
    ...Object.keys(change.arguments).map((name) => {
      const { source = "argument", value } = effective.get(name.slice(2)) ?? {};
      const policy = source === "policy" ? after.policies.policy : after.policies.operatorPolicy;
      return source !== "argument" && `policy '${policy!.name}' keeps ${name.slice(2)} at ${JSON.stringify(value)}`;
    }),
  ];
}

function describeBacklog(change: QueueChange, before: QueueSettings, after: QueueSettings): (string | false)[] {
  return [
    before.messageTimeToLive !== after.messageTimeToLive &&
      "the new time to live is for new messages: those in the queue expire when they would have",
    "x-max-priority" in change.arguments &&
      "the new priorities are for new messages: those in the queue keep their order",
  ];
}

function describeCopies(change: QueueChange, before: QueueState, after: QueueState): (string | false)[] {
  const sets = (keys: readonly string[]): boolean => keys.some((key) => `x-${key}` in change.arguments);
  const [wasQuorum, isQuorum] = [before, after].map(({ definition }) => definition.type === "quorum");
  return [
    sets(LOCATOR_KEYS) && "a locator only places a new queue: `leveret cluster move-leader` moves this one",
    wasQuorum! &&
      isQuorum! &&
      sets(SIZE_KEYS) &&
      "a group size removes no member, and adds none once members have been chosen by hand: see `leveret cluster --help`",
    wasQuorum! &&
      !isQuorum &&
      after.policies.settings["ha-mode"] === undefined &&
      "no policy mirrors the queue, so it keeps only its leader's copy",
  ];
}

function forgetsOldest(before: QueueDefinition, after: QueueDefinition): boolean {
  const oldest = before.formerly?.at(-1);
  return !!oldest && !!after.formerly && ![after, ...after.formerly].some((kept) => isSameDeclaration(kept, oldest));
}

function argumentsOf({ definition }: QueueState): Record<string, Json> {
  return tableToJson(loadTable(definition.arguments));
}

function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

function texts(candidates: readonly (string | false)[]): string[] {
  return candidates.filter((text) => text !== false);
}
