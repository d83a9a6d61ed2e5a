import type { ClientChannel, Consumer } from "../../../protocols/amqp091-client/channel.ts";
import { clientBuffers, ClientConnection } from "../../../protocols/amqp091-client/connection.ts";
import { field } from "../../../protocols/amqp091/field-value.ts";
import type { Address } from "../address.ts";
import type { ConsumerLink, ConsumerListener, Driver, PublisherLink, PublisherListener } from "../driver.ts";
import type { Load } from "../load.ts";
import { socketFailure } from "../socket.ts";
import { publishTemplate } from "./publish-template.ts";
import { bindingsOf, exchangeName, queueName } from "./topology.ts";

/** Enough of a body to hold its stamp. */
const KEPT_BODY_BYTES = 64;
const STREAM_ACK = 100;
const STREAM_PREFETCH = 1000;

/** Gives each publisher and consumer a connection of its own, and keeps one more for declaring and deleting. */
export class AmqpDriver implements Driver {
  readonly #address: Address;
  readonly #consumerAddress: Address;
  readonly #load: Load;
  readonly #onFailure: (error: Error) => void;
  readonly #buffers = clientBuffers();
  readonly #queues: string[];
  /** The first is the control channel's. */
  readonly #connections: ClientConnection[] = [];
  #control: ClientChannel | undefined;

  constructor(address: Address, load: Load, onFailure: (error: Error) => void, consumerAddress = address) {
    this.#address = address;
    this.#consumerAddress = consumerAddress;
    this.#load = load;
    this.#onFailure = onFailure;
    this.#queues = Array.from({ length: load.queues }, (_, queue) => queueName(load, queue));
  }

  async prepare(): Promise<string> {
    const load = this.#load;
    const { connection, channel: control } = await this.#open(this.#address);
    this.#control = control;
    const type = new Map(load.queueType === "classic" ? [] : [["x-queue-type", field.text(load.queueType)]]);
    for (const queue of this.#queues) await control.request("queue.declare", { queue, durable: true, arguments: type });

    const exchange = exchangeName(load);
    // The exchange is auto-delete, so deleting its last queue removes it too.
    if (exchange) await control.request("exchange.declare", { exchange, type: load.exchange, autoDelete: true });
    for (const binding of bindingsOf(load)) await control.request("queue.bind", { exchange, ...binding });
    return connection.broker;
  }

  async inspect(): Promise<{ messages: number; consumers: number }> {
    const totals = { messages: 0, consumers: 0 };
    for (const queue of this.#queues) {
      const { messageCount, consumerCount } = await this.#control!.request("queue.declare", { queue, passive: true });
      totals.messages += messageCount;
      totals.consumers += consumerCount;
    }
    return totals;
  }

  async openPublisher(listener: PublisherListener): Promise<PublisherLink> {
    const { connection, channel } = await this.#open(this.#address);
    if (this.#load.confirm !== undefined) {
      await channel.selectConfirms({
        settled: (first, last, isAccepted) => listener.settled(last - first + 1, isAccepted),
      });
    }
    const onWritten = (): void => listener.written();
    return {
      template: publishTemplate(this.#load, connection.maxFrameBytes),
      write: (messages) => connection.writeFrames(messages, onWritten),
      close: () => connection.close(),
    };
  }

  async openConsumer(queue: number, listener: ConsumerListener): Promise<ConsumerLink> {
    const { queueType, publishers } = this.#load;
    const isStream = queueType === "stream";
    // A stream takes no consumer without acks and a prefetch limit.
    const { ack: ackEvery = isStream ? STREAM_ACK : 0 } = this.#load;
    const { prefetch = isStream ? Math.min(Math.max(STREAM_PREFETCH, ackEvery), 65_535) : undefined } = this.#load;
    const table = new Map(isStream && publishers === 0 ? [["x-stream-offset", field.text("first")]] : []);
    const { connection, channel } = await this.#open(this.#consumerAddress);
    if (prefetch !== undefined) await channel.request("basic.qos", { prefetchCount: prefetch });
    let lastTag = 0;
    let unacked = 0;
    const ack = (): void => {
      channel.ack(lastTag, unacked > 1);
      unacked = 0;
    };
    const consumer: Consumer = {
      keptBodyBytes: KEPT_BODY_BYTES,
      deliver({ tag, body, bodyStart, bodyLength, bodySize }) {
        listener.message(body.view, bodyStart, bodyStart + bodyLength, bodySize);
        lastTag = tag;
        if (ackEvery > 0 && ++unacked === ackEvery) ack();
      },
      caughtUp: () => listener.caughtUp(),
      cancelled() {
        throw new Error("the broker cancelled a consumer; was its queue deleted?");
      },
    };
    return {
      start: () =>
        channel.consume(
          { queue: this.#queues[queue]!, consumerTag: "perf", noAck: ackEvery === 0, arguments: table },
          consumer,
        ),
      async close() {
        await channel.cancel();
        if (unacked > 0) ack();
        await connection.close();
      },
    };
  }

  async close(): Promise<void> {
    const [control, ...links] = this.#connections;
    for (const link of links) link.destroy();
    try {
      if (this.#load.delete) for (const queue of this.#queues) await this.#control?.request("queue.delete", { queue });
      await control?.close();
    } finally {
      control?.destroy();
    }
  }

  async #open(address: Address): Promise<{ connection: ClientConnection; channel: ClientChannel }> {
    const onFailure = (error: Error): void => this.#onFailure(socketFailure(address, error));
    // No heartbeats: the run's own timeout notices a dead broker.
    const connection = new ClientConnection(
      { ...address, heartbeatSeconds: 0 },
      { name: "leveret perf", timeoutSeconds: this.#load.timeout, buffers: this.#buffers, onFailure },
    );
    this.#connections.push(connection);
    const channel = await (await connection.open()).openChannel();
    channel.onFailure = onFailure;
    return { connection, channel };
  }
}
