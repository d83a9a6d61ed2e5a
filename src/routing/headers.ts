import { AmqpError } from "../amqp/errors.ts";
import type { FieldTable } from "../amqp/field-table.ts";
import { asText, display, fingerprint, typeName } from "../amqp/field-value.ts";
import type { Envelope, Matcher, Rule } from "./matcher.ts";

const MODES = ["all", "any", "all-with-x", "any-with-x"];

interface Condition {
  readonly needsAll: boolean;
  /** Each header with the fingerprint it must have. A void value asks only that the header be there. */
  readonly wanted: readonly (readonly [name: string, fingerprint: string | undefined])[];
}

export function checkHeadersBinding(rule: Omit<Rule, "destinationName">): void {
  const mode = rule.arguments.get("x-match");
  if (mode === undefined || MODES.includes(asText(mode) ?? "")) return;
  const problem =
    mode.tag === "S"
      ? `value <<"${display(mode)}">>; expected all, any, all-with-x, or any-with-x`
      : `type ${typeName(mode)} (value ${display(mode)}); expected longstr`;
  throw new AmqpError("PRECONDITION_FAILED", `Invalid x-match field ${problem}`);
}

export class HeadersMatcher<Binding extends Rule> implements Matcher<Binding> {
  readonly #conditions = new Map<Binding, Condition>();

  add(binding: Binding): void {
    this.#conditions.set(binding, conditionOf(binding.arguments));
  }

  remove(binding: Binding): void {
    this.#conditions.delete(binding);
  }

  match(envelope: Envelope, into: Binding[]): void {
    const actual = new Map<string, string>();
    for (const [name, value] of envelope.headers()) actual.set(name, fingerprint(value));
    const holds = ([name, wanted]: Condition["wanted"][number]): boolean =>
      wanted === undefined ? actual.has(name) : actual.get(name) === wanted;
    for (const [binding, { needsAll, wanted }] of this.#conditions) {
      if (needsAll ? wanted.every(holds) : wanted.some(holds)) into.push(binding);
    }
  }
}

function conditionOf(table: FieldTable): Condition {
  const mode = asText(table.get("x-match")) ?? "all";
  const counts = (name: string): boolean => (mode.endsWith("-with-x") ? name !== "x-match" : !name.startsWith("x-"));
  return {
    needsAll: mode.startsWith("all"),
    wanted: [...table]
      .filter(([name]) => counts(name))
      .map(([name, value]) => [name, value.tag === "V" ? undefined : fingerprint(value)]),
  };
}
