import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import type { JsonTable } from "../../src/gateways/http/answers.ts";
import { count } from "../format.ts";
import { Check, Choice, Field, type FormValues } from "./fields.tsx";

/** The fields for one setting, or for a few that belong together. */
export interface Control {
  readonly key: string;
  /** The part of a table that the fields can hold without changing it. */
  readonly take: (table: JsonTable) => JsonTable;
  readonly show: (taken: JsonTable) => ComponentChildren;
  /** Throws an error for the user if what they typed is wrong. */
  readonly read: (entries: FormValues) => JsonTable;
  /** Set if its number has a unit. */
  readonly describe?: (value: number) => string;
}

/** The size of each unit, from the smallest up. */
type Units = Readonly<Record<string, number>>;

const TIMES: Units = { ms: 1, seconds: 1000, minutes: 60_000, hours: 3_600_000, days: 86_400_000 };
const SIZES: Units = { bytes: 1, KiB: 2 ** 10, MiB: 2 ** 20, GiB: 2 ** 30 };
const AGES = { s: "seconds", m: "minutes", h: "hours", D: "days", M: "months", Y: "years" };
const TEN_YEARS = 3650 * TIMES.days!;

/** What the controls hold, with `prefix` before each key, and the rows of the form's `Pairs`. */
export function readControls(entries: FormValues, controls: readonly Control[], prefix = ""): JsonTable {
  const others = entries.table();
  const chosen = controls
    .flatMap(({ read }) => Object.entries(read(entries)))
    .map(([key, value]) => [prefix + key, value] as const);
  const repeated = chosen.find(([name]) => Object.hasOwn(others, name));
  if (repeated) throw new Error(`“${repeated[0]}” is set by a field, and again as a key and value. Remove one.`);
  return { ...Object.fromEntries(chosen), ...others };
}

/** A control for one key, which is left unset if `read` gives nothing. */
function single<Value>(
  key: string,
  fits: (value: unknown) => boolean,
  show: (value: Value | undefined) => ComponentChildren,
  read: (entries: FormValues) => Value | undefined,
): Control {
  const only = (value: unknown): JsonTable => (value === undefined ? {} : { [key]: value });
  return {
    key,
    take: (table) => only(fits(table[key]) ? table[key] : undefined),
    show: (taken) => show(taken[key] as Value | undefined),
    read: (entries) => only(read(entries)),
  };
}

export function textual(key: string, label: string, suggestions?: readonly string[]): Control {
  return single<string>(
    key,
    (value) => typeof value === "string" && value !== "",
    (value) => <Field label={label} name={key} initial={value} suggestions={suggestions} />,
    (entries) => entries.text(key) || undefined,
  );
}

export function flag(key: string, label: string): Control {
  return single<boolean>(
    key,
    (value) => value === true,
    (value) => <Check label={label} name={key} initial={value} />,
    (entries) => entries.has(key) || undefined,
  );
}

/** `labels` describes each value. */
export function oneOf(key: string, label: string, labels: Readonly<Record<string, string>>): Control {
  const options = ["", ...Object.keys(labels)];
  return single<string>(
    key,
    (value) => typeof value === "string" && Object.hasOwn(labels, value),
    (value) => (
      <Choice label={label} name={key} options={options} labels={{ "": "Not set", ...labels }} initial={value} />
    ),
    (entries) => entries.text(key) || undefined,
  );
}

interface Range {
  readonly least?: number;
  readonly most?: number;
}

export function whole(key: string, label: string, range: Range & { isRequired?: boolean } = {}): Control {
  return single<number>(
    key,
    (value) => isWithin(value, range),
    (value) => (
      <Field label={label} name={key} initial={value?.toString()} inputMode="numeric" required={range.isRequired} />
    ),
    (entries) => readNumber(label, entries.text(key), range),
  );
}

export const time = (key: string, label: string, least = 0): Control =>
  measure(key, label, TIMES, "seconds", { least, most: TEN_YEARS });
export const size = (key: string, label: string): Control => measure(key, label, SIZES, "MiB", {});

function measure(key: string, label: string, units: Units, usualUnit: string, range: Range): Control {
  const names = Object.keys(units);
  const unitOf = (value?: number): string =>
    value ? names.findLast((unit) => value % units[unit]! === 0)! : usualUnit;
  const describe = (value: number): string => {
    const amount = value / units[unitOf(value)]!;
    return `${count(amount)} ${amount === 1 ? unitOf(value).replace(/(?<!m)s$/, "") : unitOf(value)}`;
  };
  const control = single<number>(
    key,
    (value) => isWithin(value, range),
    (value) => (
      <Amount
        label={label}
        name={key}
        units={names}
        unit={unitOf(value)}
        value={value && value / units[unitOf(value)]!}
      />
    ),
    (entries) => {
      const [typed = "", unit = ""] = entries.all(key);
      return readNumber(label, typed, range, { scale: units[unit]!, smallest: names[0]!, describe });
    },
  );
  return { ...control, describe };
}

/** A stream's age is text: a number, and a letter for its unit. */
export function age(key: string, label: string): Control {
  return single<string>(
    key,
    (value) => typeof value === "string" && /^[1-9]\d{0,8}[smhDMY]$/.test(value),
    (value) => (
      <Amount
        label={label}
        name={key}
        units={Object.keys(AGES)}
        labels={AGES}
        unit={value?.at(-1) ?? "D"}
        value={value?.slice(0, -1)}
      />
    ),
    (entries) => {
      const [typed = "", unit] = entries.all(key);
      const number = readNumber(label, typed, { least: 1 });
      return number === undefined ? undefined : `${number}${unit}`;
    },
  );
}

function Amount({
  label,
  name,
  units,
  labels,
  unit,
  value,
}: {
  label: string;
  name: string;
  units: readonly string[];
  labels?: Readonly<Record<string, string>>;
  unit: string;
  value: number | string | undefined;
}) {
  return (
    <div class="amount">
      <Field label={label} name={name} initial={value?.toString()} inputMode="decimal" />
      <Choice label={`${label}: unit`} name={name} options={units} labels={labels} initial={unit} />
    </div>
  );
}

function isWithin(value: unknown, { least = 0, most = Number.MAX_SAFE_INTEGER }: Range): boolean {
  return typeof value === "number" && Number.isInteger(value) && value >= least && value <= most;
}

function readNumber(
  label: string,
  typed: string,
  { least = 0, most = Number.MAX_SAFE_INTEGER }: Range,
  { scale = 1, smallest = "", describe = (value: number) => count(value) } = {},
): number | undefined {
  const text = typed.trim();
  if (text === "") return undefined;
  const refuse = (problem: string): never => {
    throw new Error(`“${label}” ${problem}.`);
  };
  if (!/^-?\d*\.?\d+$/.test(text)) refuse(`must be a number, in digits alone, and not “${text}”`);
  // In binary, 1.1 seconds is a little over 1100 ms.
  const value = text.includes(".") ? Number((Number(text) * scale).toPrecision(15)) : Number(text) * scale;
  if (value < least) refuse(least === 0 ? "cannot be negative" : `must be at least ${describe(least)}`);
  if (value > most) refuse(`can be at most ${describe(most)}`);
  if (!Number.isInteger(value)) refuse(`must be a whole number${smallest && ` of ${smallest}`}`);
  return value;
}

const EXCHANGE = "dead-letter-exchange";
const ROUTING_KEY = "dead-letter-routing-key";
const TARGETS = { "": "Not set", queue: "A queue", exchange: "An exchange" };

/** To reach one queue, dead letters go to the default exchange, with the queue's name as their key. */
export const DEAD_LETTER_TARGET: Control = {
  key: EXCHANGE,
  take({ [EXCHANGE]: exchange, [ROUTING_KEY]: key }) {
    if (typeof exchange !== "string") return {};
    if (typeof key === "string" && key !== "") return { [EXCHANGE]: exchange, [ROUTING_KEY]: key };
    return exchange === "" ? {} : { [EXCHANGE]: exchange };
  },
  show: (taken) => <DeadLetterTarget exchange={taken[EXCHANGE] as string} routingKey={taken[ROUTING_KEY] as string} />,
  read(entries) {
    if (entries.text("dead-letter-target") === "") return {};
    const key = entries.text(ROUTING_KEY);
    return { [EXCHANGE]: entries.text(EXCHANGE), ...(key !== "" && { [ROUTING_KEY]: key }) };
  },
};

function DeadLetterTarget({ exchange, routingKey }: { exchange?: string; routingKey?: string }) {
  const initial = exchange === undefined ? "" : exchange === "" ? "queue" : "exchange";
  const [target, setTarget] = useState<string>(initial);
  const key = target === initial ? routingKey : undefined;
  return (
    <>
      <Choice
        label="Send dead letters to"
        name="dead-letter-target"
        options={Object.keys(TARGETS)}
        labels={TARGETS}
        initial={initial}
        onChoose={setTarget}
      />
      {target === "queue" && <Field label="Dead-letter queue" name={ROUTING_KEY} initial={key} required />}
      {target === "exchange" && (
        <>
          <Field label="Dead-letter exchange" name={EXCHANGE} initial={exchange} required />
          <Field label="Dead-letter routing key" name={ROUTING_KEY} initial={key} placeholder="Each message's own" />
        </>
      )}
    </>
  );
}
