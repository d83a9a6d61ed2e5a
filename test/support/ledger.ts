import assert from "node:assert/strict";
import { atLength, type Client } from "./client.ts";

const IN_FLIGHT = 10;
/** Leaves the nodes some of the machine. */
const PAUSE_MILLISECONDS = 40;

const bodyFor = (id: number) => Buffer.alloc(id % 97 === 0 ? 100_000 : 10 + (id % 300), `${id};`);

/** Numbered messages through one queue, and what the clients know of each. */
export class Ledger {
  readonly queue: string;
  readonly confirmed = new Set<number>();
  /** In the order of their first deliveries. */
  readonly #seen = new Set<number>();
  readonly #faults: string[] = [];
  /** They were nacked, or their connection broke first, so they may be stored or not. */
  readonly #inDoubt = new Set<number>();
  #lastId = 0;
  #isPublishing = true;

  constructor(queue: string) {
    this.queue = queue;
  }

  /** Keeps publishing until `settle`, or until the connection breaks. */
  publishThrough(client: Client): void {
    const keepPublishing = async () => {
      while (this.#isPublishing) {
        const id = ++this.#lastId;
        const options = { persistent: true, messageId: `${id}` };
        const verdict = await client.publish("", this.queue, bodyFor(id), options).catch(() => undefined);
        (verdict === "ack" ? this.confirmed : this.#inDoubt).add(id);
        if (verdict === undefined) return;
        await new Promise((resolve) => setTimeout(resolve, Math.random() * 2 * PAUSE_MILLISECONDS));
      }
    };
    for (let count = 0; count < IN_FLIGHT; count++) void keepPublishing();
  }

  /** A message may come again only with its flag, and only if `mayRepeat`. */
  async consumeThrough(client: Client, mayRepeat = true): Promise<void> {
    const channel = await client.openChannel();
    let latest = 0;
    await channel.prefetch(100);
    await channel.consume(this.queue, (message) => {
      if (!message) return void this.#faults.push("the consumer was cancelled");
      const id = Number(message.properties.messageId);
      if (!message.content.equals(bodyFor(id))) this.#faults.push(`${id} is corrupt`);
      if (this.#seen.has(id) && !(mayRepeat && message.fields.redelivered)) this.#faults.push(`${id} came twice`);
      if (!this.#seen.has(id) && id < latest && !this.#inDoubt.has(id)) this.#faults.push(`${id} came after ${latest}`);
      latest = Math.max(latest, id);
      this.#seen.add(id);
      channel.ack(message);
    });
  }

  /** Waits for the confirm of a message that is yet to be published. */
  async untilFlowing(): Promise<void> {
    const lastId = this.#lastId;
    await atLength(() => assert(Math.max(...this.confirmed) > lastId, `${this.queue} confirms nothing`));
  }

  /** Stops publishing, and returns how many publishes were not confirmed, once each has its outcome. */
  async settle(): Promise<number> {
    this.#isPublishing = false;
    await atLength(() =>
      assert(this.confirmed.size + this.#inDoubt.size === this.#lastId, `${this.queue} owes a confirm`),
    );
    return this.#inDoubt.size;
  }

  /** All that was confirmed must reach a consumer, whole and in order. */
  async audit(): Promise<void> {
    const missing = () => [...this.confirmed].filter((id) => !this.#seen.has(id));
    await atLength(() => assert(missing().length === 0, `${this.queue} lost ${missing()}`));
    assert(this.#faults.length === 0, `in ${this.queue}, ${this.#faults}`);
  }
}
