import { Fragment } from "preact";
import type { JsonTable } from "../../src/gateways/http/answers.ts";
import { asText, exchangeLabel } from "../format.ts";
import { type FormValues, Pairs } from "./fields.tsx";
import {
  age,
  type Control,
  DEAD_LETTER_TARGET,
  flag,
  oneOf,
  readControls,
  size,
  textual,
  time,
  whole,
} from "./setting-controls.tsx";

/** What the settings are for: the arguments of a queue of this type, or a policy of this kind. */
export type SettingsUse = "classic" | "quorum" | "stream" | "policy" | "operator-policy";

const ARGUMENT: readonly SettingsUse[] = ["classic", "quorum"];
const OR_POLICY: readonly SettingsUse[] = [...ARGUMENT, "policy"];
const OR_OPERATOR: readonly SettingsUse[] = [...OR_POLICY, "operator-policy"];

/** By the keys of policies. An argument's name has `x-` in front. */
const GROUPS: Readonly<Record<string, readonly (readonly [readonly SettingsUse[], Control])[]>> = {
  "Dead letters": [
    [OR_POLICY, DEAD_LETTER_TARGET],
    [
      OR_POLICY,
      oneOf("dead-letter-strategy", "If one cannot be passed on", {
        "at-least-once": "Hold it",
        "at-most-once": "Drop it",
      }),
    ],
  ],
  Expiry: [
    [OR_OPERATOR, time("message-ttl", "Messages expire after")],
    [OR_OPERATOR, time("expires", "Delete the queue if unused for", 1)],
  ],
  Limits: [
    [OR_OPERATOR, whole("max-length", "Most messages")],
    [[...OR_OPERATOR, "stream"], size("max-length-bytes", "Greatest size")],
    [
      OR_OPERATOR,
      oneOf("overflow", "When it is full", {
        "drop-head": "Drop the oldest",
        "reject-publish": "Refuse new messages",
        "reject-publish-dlx": "Refuse and dead-letter them",
      }),
    ],
  ],
  Retries: [
    [OR_OPERATOR, whole("delivery-limit", "Most requeues")],
    [
      OR_OPERATOR,
      oneOf("delayed-retry-type", "Wait before a retry", {
        all: "After any requeue",
        returned: "After a nack",
        failed: "After a reject or a lost consumer",
        disabled: "Never",
      }),
    ],
    [OR_OPERATOR, time("delayed-retry-min", "First wait")],
    [OR_OPERATOR, time("delayed-retry-max", "Longest wait")],
  ],
  Delivery: [
    [OR_POLICY, time("consumer-timeout", "Time allowed for an ack", 1)],
    [ARGUMENT, whole("max-priority", "Highest priority", { most: 255 })],
    [OR_POLICY, textual("order-by", "Keep in order by", ["routing-key", "header:", "property:correlation-id"])],
    [ARGUMENT, flag("single-active-consumer", "One consumer at a time")],
  ],
  Duplicates: [
    [ARGUMENT, whole("cache-size", "Most keys remembered", { least: 1, most: 100_000_000 })],
    [ARGUMENT, time("cache-ttl", "Remember each key for", 1)],
    [ARGUMENT, flag("message-deduplication", "Drop duplicates")],
  ],
  Retention: [
    [["stream", "policy"], age("max-age", "Keep a stream's messages for")],
    [["stream", "policy"], size("stream-max-segment-size-bytes", "Segment size")],
  ],
  Copies: [
    [["quorum"], whole("quorum-initial-group-size", "Number of copies", { least: 1 })],
    [
      ["policy", "operator-policy"],
      oneOf("ha-mode", "Mirror classic queues on", { all: "All nodes", exactly: "A number of nodes" }),
    ],
    [["policy", "operator-policy"], whole("ha-params", "Number of nodes", { least: 1 })],
  ],
  Exchanges: [[["policy"], textual("alternate-exchange", "Send unrouted messages to exchange")]],
};

const prefixFor = (use: SettingsUse): string => (use.endsWith("policy") ? "" : "x-");

function groupsFor(use: SettingsUse): { title: string; controls: Control[] }[] {
  return Object.entries(GROUPS)
    .map(([title, rows]) => ({ title, controls: rows.flatMap(([uses, each]) => (uses.includes(use) ? each : [])) }))
    .filter(({ controls }) => controls.length > 0);
}

/** A queue's arguments, or a policy's definition. What no field can hold is shown as keys and values. */
export function QueueSettings({ use, initial = {} }: { use: SettingsUse; initial?: JsonTable | undefined }) {
  const prefix = prefixFor(use);
  const given = Object.entries(initial);
  const byKey = Object.fromEntries(
    given.flatMap(([name, value]) => (name.startsWith(prefix) ? [[name.slice(prefix.length), value]] : [])),
  );
  const takenBy = (controls: Control[]): string[] =>
    controls.flatMap(({ take }) => Object.keys(take(byKey))).map((key) => prefix + key);
  const groups = groupsFor(use);
  const taken = groups.flatMap(({ controls }) => takenBy(controls));
  const others = given.filter(([name]) => !taken.includes(name));
  return (
    <div class="settings">
      {groups.map(({ title, controls }) => (
        <details key={title} open={takenBy(controls).length > 0}>
          <summary>{title}</summary>
          <div class="grid">
            {controls.map(({ key, take, show }) => (
              <Fragment key={key}>{show(take(byKey))}</Fragment>
            ))}
          </div>
        </details>
      ))}
      <details key="others" open={others.length > 0}>
        <summary>Others</summary>
        <Pairs
          key={others.map(([name]) => name).join()}
          label={prefix ? "Arguments" : "Settings"}
          initial={Object.fromEntries(others)}
        />
      </details>
    </div>
  );
}

/** What the form's `QueueSettings` holds. Throws an error for the user if some of it is wrong. */
export function readQueueSettings(entries: FormValues, use: SettingsUse): JsonTable {
  return readControls(
    entries,
    groupsFor(use).flatMap(({ controls }) => controls),
    prefixFor(use),
  );
}

/** The value of a policy's key, with its unit if it has one. */
export function describeSetting(key: string, value: unknown): string {
  const [, control] =
    Object.values(GROUPS)
      .flat()
      .find(([, each]) => each.key === key) ?? [];
  if (control?.describe && key in control.take({ [key]: value })) return control.describe(value as number);
  return control === DEAD_LETTER_TARGET ? exchangeLabel(asText(value)) : asText(value);
}
