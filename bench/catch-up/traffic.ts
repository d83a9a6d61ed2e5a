import { type Channel, type ConfirmChannel, type ConsumeMessage } from "amqplib";
import { RawClient } from "../../test/support/raw-client.ts";
import { ARGUMENTS, confirmed, openChannel, type QueueType } from "../failover.ts";
import { until } from "./test-cluster.ts";

const UNCONFIRMED_BYTES = 8e6;
const DECLARERS = 20;

interface Node {
  readonly amqpUrl: string;
}

/** Numbered messages through some queues, with a ledger of those that are confirmed and not yet received. */
export class Traffic {
  readonly queues: readonly string[];
  /** The longest that a message has waited for its confirm, in milliseconds. Reset it to begin a measurement. */
  longestWait = 0;
  readonly #type: QueueType;
  readonly #size: number;
  readonly #confirmed: number[] = [];
  readonly #received = new Set<number>();
  #count = 0;

  constructor(type: QueueType, name: string, queueCount: number, size: number) {
    this.queues = Array.from({ length: queueCount }, (_, index) => `${type}.${name}.${index}`);
    this.#type = type;
    this.#size = size;
  }

  /** The nodes share the lead of the queues. */
  async declare(...leaders: Node[]): Promise<this> {
    const undeclared = [...this.queues];
    const work = async (_: unknown, index: number): Promise<void> => {
      const channel = await openChannel(leaders[index % leaders.length]!);
      for (let queue; (queue = undeclared.pop());)
        await channel.assertQueue(queue, { arguments: ARGUMENTS[this.#type] });
    };
    await Promise.all(Array.from({ length: Math.min(DECLARERS, undeclared.length) }, work));
    return this;
  }

  /** Publishes about so much, to the queues in turn. Rejects on a nack. */
  async publish(node: Node, bytes: number, unconfirmed = Math.ceil(UNCONFIRMED_BYTES / this.#size)): Promise<void> {
    const channel = await openChannel(node);
    let left = Math.ceil(bytes / this.#size);
    const work = async (): Promise<void> => {
      while (left-- > 0) await this.#send(channel);
    };
    await Promise.all(Array.from({ length: unconfirmed }, work));
  }

  async transact({ amqpUrl }: Node, bytes: number): Promise<void> {
    const client = await RawClient.open(amqpUrl);
    await client.call(1, "tx.select");
    const ids = Array.from({ length: Math.ceil(bytes / this.#size) }, () => this.#count++);
    for (const id of ids) client.publish(1, { routingKey: this.#queueOf(id) }, this.#bodyOf(id), { deliveryMode: 2 });
    const startedAt = performance.now();
    await client.call(1, "tx.commit");
    for (const id of ids) this.#confirm(id, startedAt);
  }

  /**
   * Publishes at a steady rate, and takes a message from a queue for each that it adds, so that the backlog stays as it
   * is. Returns a function that ends this, and rejects if there was a nack.
   */
  async flow(node: Node, bytesPerSecond: number): Promise<() => Promise<void>> {
    const [publisher, consumer] = [await openChannel(node), await openChannel(node)];
    const held = new Map(this.queues.map((queue) => [queue, [] as ConsumeMessage[]]));
    await this.#consume(consumer, this.queues.length > 1 ? 1 : 100, (message, queue) => held.get(queue)!.push(message));
    const pending = new Set<Promise<void>>();
    const startedAt = performance.now();
    let failure: unknown;
    let sentBytes = 0;
    const sendOne = (): void => {
      const sending = this.#send(publisher)
        .then((queue) => {
          const message = held.get(queue)!.shift();
          if (message) consumer.ack(message);
        })
        .catch((error: unknown) => void (failure ??= error))
        .finally(() => pending.delete(sending));
      pending.add(sending);
    };
    const timer = setInterval(() => {
      const dueBytes = ((performance.now() - startedAt) / 1000) * bytesPerSecond;
      for (; sentBytes < dueBytes; sentBytes += this.#size)
        if (pending.size * this.#size < UNCONFIRMED_BYTES) sendOne();
    }, 5).unref();
    return async () => {
      clearInterval(timer);
      await Promise.all(pending);
      await consumer.close();
      if (failure) throw new Error("a publish was not confirmed", { cause: failure });
    };
  }

  /** Empties the queues, and rejects unless every confirmed message has arrived whole. */
  async drain(node: Node): Promise<void> {
    const channel = await openChannel(node);
    const prefetch = Math.ceil(UNCONFIRMED_BYTES / this.#size / this.queues.length) + 1;
    await this.#consume(channel, prefetch, (message) => channel.ack(message));
    await until("the confirmed messages", () => this.#confirmed.every((id) => this.#received.has(id)));
    await channel.close();
  }

  async #consume(
    channel: Channel,
    prefetch: number,
    take: (message: ConsumeMessage, queue: string) => void,
  ): Promise<void> {
    await channel.prefetch(prefetch);
    for (const queue of this.queues) {
      await channel.consume(queue, (message) => {
        const id = message!.content.readUInt32BE();
        if (queue !== this.#queueOf(id) || !message!.content.equals(this.#bodyOf(id)))
          throw new Error(`message ${id} of ${queue} is corrupt`);
        this.#received.add(id);
        take(message!, queue);
      });
    }
  }

  /** Resolves with the queue's name, once the message is confirmed. */
  async #send(channel: ConfirmChannel): Promise<string> {
    const id = this.#count++;
    const startedAt = performance.now();
    await confirmed(channel, this.#queueOf(id), this.#bodyOf(id));
    this.#confirm(id, startedAt);
    return this.#queueOf(id);
  }

  #confirm(id: number, startedAt: number): void {
    this.#confirmed.push(id);
    this.longestWait = Math.max(this.longestWait, performance.now() - startedAt);
  }

  #queueOf(id: number): string {
    return this.queues[id % this.queues.length]!;
  }

  #bodyOf(id: number): Buffer {
    const body = Buffer.allocUnsafe(this.#size).fill(id % 251);
    body.writeUInt32BE(id);
    return body;
  }
}
