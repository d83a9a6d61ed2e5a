import amqplib from "amqplib";
import { vi } from "vitest";

/** Declares a queue in the way, and the place, that this run of the tests is about. */
export type DeclareQueue = (channel, name: string, options) => Promise<{ queue: string }>;

/** Retries until `check` stops throwing. The timeout only bounds a failure. */
export const eventually = <Result>(check: () => Result) => vi.waitFor(check, { timeout: 10_000, interval: 5 });

/** The same, for what has to wait for leases, elections and processes. */
export const atLength = <Result>(check: () => Result) => vi.waitFor(check, { timeout: 40_000, interval: 25 });

export const text = (message) => message.content.toString();

/** One amqplib connection with a confirm channel, and short words for what tests do all the time. */
export class Client {
  readonly connection;
  readonly channel;
  /** Messages that came back to `channel` as unroutable. */
  readonly returned = [];
  readonly #declareQueue: DeclareQueue;
  #isOpen = true;

  static async connect(amqpUrl: string, declareQueue: DeclareQueue) {
    const connection = await amqplib.connect(amqpUrl, { noDelay: true });
    return new Client(connection, await connection.createConfirmChannel(), declareQueue);
  }

  private constructor(connection, channel, declareQueue: DeclareQueue) {
    this.connection = connection;
    this.channel = channel;
    this.#declareQueue = declareQueue;
    // Errors also reject the operation that caused them, which is where a test sees them.
    connection.on("error", () => {}).on("close", () => (this.#isOpen = false));
    channel.on("error", () => {}).on("return", (message) => this.returned.push(message));
  }

  /** A further channel, without confirms. */
  async openChannel() {
    const channel = await this.connection.createChannel();
    return channel.on("error", () => {});
  }

  /** Declares a durable queue, unless `options` say otherwise, and returns its name. */
  async declare(name: string, queueArguments = {}, options = {}) {
    return (await this.#declareQueue(this.channel, name, { ...options, arguments: queueArguments })).queue;
  }

  /** Declares a queue and binds it. */
  async declareBound(name: string, exchange: string, key = "", bindingArguments = {}) {
    await this.channel.bindQueue(await this.declare(name), exchange, key, bindingArguments);
  }

  /** Publishes, and resolves with the broker's verdict. */
  publish(exchange: string, key: string, body: string | Buffer, options = {}) {
    return new Promise<"ack" | "nack">((resolve, reject) => {
      this.channel.publish(exchange, key, Buffer.from(body), options, (error) => {
        if (error && error.message !== "message nacked") reject(error);
        else resolve(error ? "nack" : "ack");
      });
    });
  }

  /** Pipelines the bodies straight to a queue, and resolves with the verdicts. */
  send(queue: string, bodies: (string | Buffer)[], options = {}) {
    return Promise.all(bodies.map((body) => this.publish("", queue, body, options)));
  }

  /** Waits for a message and gets it, unacknowledged. */
  take(queue: string, channel = this.channel) {
    return eventually(async () => {
      const message = await channel.get(queue);
      if (!message) throw new Error(`queue '${queue}' is empty`);
      return message;
    });
  }

  /** Waits for a message and rejects it for good. */
  async rejectNext(queue: string) {
    this.channel.reject(await this.take(queue), false);
  }

  /** Waits until at least `minimum` messages are ready, then empties the queue and returns the bodies. */
  async drain(queue: string, minimum = 0) {
    await this.#waitForCount(queue, (count) => count >= minimum);
    const bodies: string[] = [];
    for (let message; (message = await this.channel.get(queue, { noAck: true }));) bodies.push(text(message));
    return bodies;
  }

  /** How many messages are ready. */
  async count(queue: string): Promise<number> {
    return (await this.channel.checkQueue(queue)).messageCount;
  }

  untilCount(queue: string, wanted: number) {
    return this.#waitForCount(queue, (count) => count === wanted);
  }

  #waitForCount(queue: string, isEnough: (count: number) => boolean) {
    return eventually(async () => {
      const count = await this.count(queue);
      if (!isEnough(count)) throw new Error(`queue '${queue}' has ${count} messages ready`);
    });
  }

  async hasQueue(name: string) {
    return this.#exists((channel) => channel.checkQueue(name));
  }

  async hasExchange(name: string) {
    return this.#exists((channel) => channel.checkExchange(name));
  }

  async #exists(check) {
    const channel = await this.openChannel();
    try {
      await check(channel);
    } catch (error) {
      if (error.code === 404) return false;
      throw error;
    }
    await channel.close();
    return true;
  }

  async consume(queue: string, options = {}, channel = this.channel) {
    const consumer = {
      tag: "",
      messages: [],
      isCancelled: false,
      /** Waits for `count` deliveries, lets any surplus arrive too, and returns all bodies so far. */
      async received(count: number): Promise<string[]> {
        await eventually(() => {
          if (consumer.messages.length < count) throw new Error(`only received [${consumer.messages.map(text)}]`);
        });
        // The first round trip passes through the queue; the second follows whatever the queue had sent by then.
        await channel.checkQueue(queue);
        await channel.checkQueue(queue);
        return consumer.messages.map(text);
      },
    };
    const deliver = (message) => (message ? consumer.messages.push(message) : (consumer.isCancelled = true));
    consumer.tag = (await channel.consume(queue, deliver, options)).consumerTag;
    return consumer;
  }

  /**
   * Runs `action` on a new channel and tells how the broker refused it: "channel 404 (50/10) NOT_FOUND - ...", with the
   * failing class and method, or "connection 530 NOT_ALLOWED - ...". If it did not, the answer is "accepted".
   */
  async refusal(action: (channel) => unknown) {
    const channel = await this.openChannel();
    let outcome = "accepted";
    const replyText = (error) => /with message "(.*)"$/s.exec(error.message)?.[1];
    const onConnectionError = (error) => (outcome = `connection ${error.code} ${replyText(error)}`);
    this.connection.once("error", onConnectionError);
    channel.once("error", (error) => {
      outcome = `channel ${error.code} (${error.classId}/${error.methodId}) ${replyText(error)}`;
    });
    try {
      await action(channel);
      // Publishes and acks have no reply, so their refusal shows on the next round trip.
      await channel.checkExchange("amq.direct");
      await channel.close();
    } catch (error) {
      if (outcome === "accepted") throw error;
    } finally {
      this.connection.off("error", onConnectionError);
    }
    return outcome;
  }

  async close() {
    if (this.#isOpen) await this.connection.close();
  }
}

/** Queue arguments that send dead letters straight to the named queue. */
export const deadLettersTo = (queue: string) => ({ "x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue });

/** A message's `x-death` in brief, newest first, such as "work rejected 2". */
export const deaths = (message) =>
  message.properties.headers["x-death"].map(({ queue, reason, count }) => `${queue} ${reason} ${count}`);

/** Bodies that show their order. */
export const numbers = (count: number, first = 0) => Array.from({ length: count }, (_, index) => `${first + index}`);
