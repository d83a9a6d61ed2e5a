import type { MqttOptions } from "../options.ts";
import { weightOf } from "../routing-keys.ts";
import type { Operations, RetainedSummary, StoredMessage } from "./protocol.ts";
import type { Row, Table } from "./table.ts";
import { TopicTree } from "./topic-tree.ts";

export const RETAINED = "retained";
/** One `read` answers with about this much. */
const READ_BYTES = 2 ** 20;

type Value = StoredMessage & { readonly storedAt: number };
type Limits = Pick<MqttOptions, "maxRetainedMessages" | "maxRetainedBytes">;

/** A vhost's retained messages, on its store's leader. Only their topics are in memory. */
export class RetainedMessages {
  readonly #table: Table;
  readonly #limits: Limits;
  readonly #entries = new Map<string, RetainedSummary & { readonly row: Row }>();
  readonly #topics = new TopicTree();
  #count = 0;
  #bytes = 0;
  #nextExpiry = Infinity;

  constructor(table: Table, limits: Limits) {
    this.#table = table;
    this.#limits = limits;
  }

  loaded(value: unknown, row: Row): void {
    this.#index(value as Value, row);
  }

  /**
   * Says whether the limits allow it. A message that is no larger than the one it replaces always fits. One that does
   * not fit still outdates that one.
   */
  retain(message: StoredMessage, now: number): boolean {
    const { topic } = message;
    const previous = this.#entries.get(topic);
    const growth = sizeOf(message) - (previous?.bytes ?? 0);
    const isOneTooMany = !previous && this.#count + weightOf(topic) > this.#limits.maxRetainedMessages;
    const isTooLarge = growth > 0 && this.#bytes + growth > this.#limits.maxRetainedBytes;
    if (message.payload === "" || isOneTooMany || isTooLarge) {
      this.#delete(topic);
      return message.payload === "";
    }
    const value = { ...message, storedAt: now };
    this.#index(value, this.#table.put(RETAINED, "", value, previous?.row));
    return true;
  }

  match(filter: string, now: number): string[] {
    return this.#topics.match(filter).filter((topic) => (this.#entries.get(topic)!.expiresAt ?? Infinity) > now);
  }

  async read(topics: readonly string[]): Promise<Operations["read"][1]> {
    const messages: StoredMessage[] = [];
    let count = 0;
    for (let bytes = 0; count < topics.length && bytes < READ_BYTES;) {
      const entry = this.#entries.get(topics[count]!);
      const message = entry && ((await this.#table.read(entry.row)) as Value | undefined);
      // It was replaced while it was being read from disk.
      if (this.#entries.get(topics[count]!) !== entry) continue;
      if (message) messages.push(message);
      bytes += entry ? entry.bytes + entry.topic.length : 0;
      count++;
    }
    return { count, messages };
  }

  describe(topics: readonly string[]): RetainedSummary[] {
    const entries = topics.flatMap((topic) => this.#entries.get(topic) ?? []);
    return entries.map(({ row: _row, ...summary }) => summary);
  }

  dropExpired(now: number): void {
    if (now < this.#nextExpiry) return;
    this.#nextExpiry = Infinity;
    for (const { topic, expiresAt = Infinity } of this.#entries.values()) {
      if (expiresAt <= now) this.#delete(topic);
      else this.#nextExpiry = Math.min(this.#nextExpiry, expiresAt);
    }
  }

  #index(value: Value, row: Row): void {
    const { topic, qos, storedAt, expiresAt } = value;
    const bytes = sizeOf(value);
    this.#bytes += bytes - (this.#entries.get(topic)?.bytes ?? 0);
    if (!this.#entries.has(topic)) this.#count += weightOf(topic);
    this.#entries.set(topic, { topic, qos, bytes, storedAt, expiresAt, row });
    this.#topics.add(topic);
    this.#nextExpiry = Math.min(this.#nextExpiry, expiresAt ?? Infinity);
  }

  #delete(topic: string): void {
    const entry = this.#entries.get(topic);
    if (!entry) return;
    this.#table.remove(entry.row);
    this.#entries.delete(topic);
    this.#topics.delete(topic);
    this.#count -= weightOf(topic);
    this.#bytes -= entry.bytes;
  }
}

function sizeOf({ payload, properties }: StoredMessage): number {
  return Buffer.byteLength(payload, "base64") + Buffer.byteLength(properties, "base64");
}
