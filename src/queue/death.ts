import type { FieldTable, FieldValue } from "../amqp/field-table.ts";
import { asArray, asInteger, asTable, asText, field } from "../amqp/field-value.ts";
import type { Message } from "./message.ts";
import type { DeathReason } from "./settings.ts";

export interface Death {
  readonly queue: string;
  readonly reason: DeathReason;
  readonly time: number;
  readonly exchange: string;
  readonly routingKey: string | undefined;
}

/** Turns a message into its dead letter: a new route, no expiration, and this death at the front of `x-death`. */
export function recordDeath(message: Message, death: Death): void {
  const headers = message.readHeaders();
  const { exchange, routingKey } = message.readRoute();
  const expiration = message.readProperty("expiration");
  const history = mergeRepeats(asArray(headers.get("x-death")) ?? []);
  const isSame = (entry: FieldValue): boolean => {
    const table = asTable(entry);
    return asText(table?.get("queue")) === death.queue && asText(table?.get("reason")) === death.reason;
  };

  const earlier = asTable(history.find(isSame));
  const keys = [routingKey, ...(headers.has("CC") ? message.copyKeys() : [])];
  const entry = new Map<string, FieldValue>(
    earlier ?? [
      ["count", field.void],
      ["reason", field.text(death.reason)],
      ["queue", field.text(death.queue)],
      ["time", field.timestamp(Math.floor(death.time / 1000))],
      ["exchange", field.text(exchange)],
      ["routing-keys", field.array(keys.map(field.text))],
    ],
  );
  entry.set("count", sumOfCounts(earlier ? [earlier] : [], 1));
  if (!earlier && expiration !== undefined) entry.set("original-expiration", field.text(expiration));

  const changes = new Map<string, FieldValue | undefined>();
  changes.set("x-death", field.array([field.table(entry), ...history.filter((each) => !isSame(each))]));
  for (const which of headers.has("x-first-death-reason") ? ["last"] : ["first", "last"]) {
    changes.set(`x-${which}-death-exchange`, field.text(exchange));
    changes.set(`x-${which}-death-queue`, field.text(death.queue));
    changes.set(`x-${which}-death-reason`, field.text(death.reason));
  }
  if (death.routingKey !== undefined) {
    changes.set("CC", undefined);
    message.blindKeys = undefined;
  }
  message.editHeaders(changes);
  if (expiration !== undefined) message.editProperties({ expiration: undefined });
  message.setRoute(death.exchange, death.routingKey ?? routingKey);
}

/** Old brokers wrote an entry for each death, with no count. There is to be one for each queue and reason. */
function mergeRepeats(history: FieldValue[]): FieldValue[] {
  if (history.length === 0) return history;
  const groups = new Map<unknown, FieldValue[]>();
  for (const entry of history) {
    const table = asTable(entry);
    const key = table ? JSON.stringify([asText(table.get("queue")), asText(table.get("reason"))]) : entry;
    if (!groups.get(key)?.push(entry)) groups.set(key, [entry]);
  }
  return Array.from(groups.values(), (entries) => {
    const tables = entries.flatMap((entry) => asTable(entry) ?? []);
    const [first] = tables;
    if (!first || (tables.length === 1 && first.has("count"))) return entries[0]!;
    return field.table(new Map(first).set("count", sumOfCounts(tables, 0)));
  });
}

/** A publisher can put any number there. */
function sumOfCounts(entries: readonly FieldTable[], extra: number): FieldValue {
  const sum = entries.reduce((total, entry) => total + Math.max(0, asInteger(entry.get("count")) ?? 1), extra);
  return field.integer(Math.min(sum, Number.MAX_SAFE_INTEGER));
}

/** The queues that a dead letter has died in since it was last rejected. Sending it to one again would never end. */
export function queuesInCycle(headers: FieldTable): string[] {
  const queues: string[] = [];
  for (const entry of asArray(headers.get("x-death")) ?? []) {
    const table = asTable(entry);
    if (!table || asText(table.get("reason")) === "rejected") break;
    queues.push(asText(table.get("queue")) ?? "");
  }
  return queues;
}
