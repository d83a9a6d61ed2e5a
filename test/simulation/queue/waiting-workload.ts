import assert from "node:assert/strict";
import { encodeTable } from "../../../src/protocols/amqp091/field-table.ts";
import { tableFromJson } from "../../../src/protocols/amqp091/field-value.ts";
import type { Client } from "../../../src/session/client.ts";
import type { Session } from "../../../src/session/session.ts";
import type { Clock } from "../../../src/runtime/clock.ts";
import { sleep } from "../world/clock.ts";
import type { Random } from "../world/random.ts";
import { bodyOf, declareQueue, messageFor, openSession } from "../world/user.ts";

const LONGEST_WAIT_MILLISECONDS = 1500;
const RETRY_MILLISECONDS = 300;
const KEY_COUNT = 40;
const QUEUES = {
  arrived: {},
  retried: { "x-delayed-retry-type": "all", "x-delayed-retry-min": RETRY_MILLISECONDS },
  unique: { "x-message-deduplication": true },
};
type QueueName = keyof typeof QUEUES;

/** What lasts from one life of the node to the next. Nothing is acked before the end, so all that was confirmed is owed. */
export const createLedger = () => ({
  lastId: 0,
  owed: { arrived: new Set<number>(), retried: new Set<number>(), unique: new Set<number>() },
  dueAt: new Map<number, number>(),
});
export type Ledger = ReturnType<typeof createLedger>;

/** Random work with a delayed exchange, a queue that retries and one that deduplicates, during one life of a node. */
export class WaitingWorkload {
  readonly #client: Client;
  readonly #clock: Clock;
  readonly #random: Random;
  readonly #ledger: Ledger;
  readonly #session: Session;
  readonly #unconfirmed: [QueueName, number][] = [];
  /** A crash may undo a requeue, so these hold for one life only. */
  readonly #retryAt = new Map<number, number>();

  constructor(client: Client, clock: Clock, random: Random, ledger: Ledger) {
    this.#client = client;
    this.#clock = clock;
    this.#random = random;
    this.#ledger = ledger;
    this.#session = openSession(client);
    this.#session.selectConfirms((first, last, isStored) => {
      if (isStored) for (const [queue, id] of this.#unconfirmed.slice(first - 1, last)) ledger.owed[queue].add(id);
    });
  }

  async declare(): Promise<void> {
    const { topology } = this.#client;
    for (const [name, queueArguments] of Object.entries(QUEUES)) await declareQueue(this.#client, name, queueArguments);
    const flags = { durable: true, autoDelete: false, internal: false };
    const table = tableFromJson({ "x-delayed-type": "fanout" });
    await topology.declareExchange("later", { type: "x-delayed-message", ...flags, arguments: table });
    const binding = { source: "later", destination: "arrived", routingKey: "", arguments: new Map() };
    await topology.bind({ ...binding, destinationKind: "queue" });
  }

  async step(): Promise<void> {
    const random = this.#random;
    const queue = random.pick<QueueName>(["arrived", "retried", "unique"]);
    for (let count = random.between(1, 5); count > 0; count--) {
      if (queue === "unique" || random.chance(0.5)) this.#publish(queue);
      else await this.#take(queue, false);
    }
  }

  /** On a sound disk: everything confirmed is there, and only a delayed message may be there twice. */
  async drain(): Promise<void> {
    await sleep(this.#clock, LONGEST_WAIT_MILLISECONDS * 2);
    for (const queue of Object.keys(QUEUES) as QueueName[]) {
      const found: number[] = [];
      for (let id; (id = await this.#take(queue, true)) !== undefined;) found.push(id);
      for (const id of this.#ledger.owed[queue]) assert(found.includes(id), `message ${id} in ${queue} was lost`);
      if (queue !== "arrived") assert.equal(new Set(found).size, found.length, `${queue} holds a message twice`);
    }
  }

  #publish(queue: QueueName): void {
    const id = queue === "unique" ? this.#random.between(1, KEY_COUNT) : ++this.#ledger.lastId;
    const delay = this.#random.between(1, LONGEST_WAIT_MILLISECONDS);
    const headers = encodeTable(tableFromJson({ "x-delay": delay, "x-deduplication-header": id }));
    const message = messageFor(queue, Buffer.from(`${id}`.padEnd(100)), { deliveryMode: 2, headers });
    if (queue === "arrived") {
      message.setRoute("later", "");
      this.#ledger.dueAt.set(id, this.#clock.now() + delay);
    }
    this.#unconfirmed.push([queue, id]);
    this.#session.publish(message, true);
  }

  /** Takes a message for good, or else to requeue it. */
  async #take(queue: QueueName, isForGood: boolean): Promise<number | undefined> {
    let taken: { tag: number; id: number } | undefined;
    await this.#session.get(queue, isForGood, (tag, message) => (taken = { tag, id: Number(`${bodyOf(message)}`) }));
    if (!taken) return undefined;
    const now = this.#clock.now();
    const dueAt = queue === "unique" ? 0 : (this.#ledger.dueAt.get(taken.id) ?? this.#retryAt.get(taken.id) ?? 0);
    assert(now >= dueAt, `message ${taken.id} in ${queue} came ${dueAt - now} ms early`);
    if (isForGood) return taken.id;
    this.#retryAt.set(taken.id, now + RETRY_MILLISECONDS);
    this.#session.settle(taken.tag, false, "return");
    return taken.id;
  }
}
