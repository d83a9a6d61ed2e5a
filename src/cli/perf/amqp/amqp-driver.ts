import { BlockPool } from "../../../bytes/block-pool.ts";
import { Block } from "../../../bytes/block.ts";
import { field } from "../../../protocols/amqp091/field-value.ts";
import type { Address } from "../address.ts";
import type { ConsumerLink, ConsumerListener, Driver, PublisherLink, PublisherListener } from "../driver.ts";
import type { Load } from "../load.ts";
import { Client, type ClientContext } from "./client.ts";
import { ConsumingClient } from "./consuming-client.ts";
import { PublishingClient, publishTemplate } from "./publishing-client.ts";
import { bindingsOf, exchangeName, queueName } from "./topology.ts";

const READ_BYTES = 256 * 1024;

/** Gives each publisher and consumer a connection of its own, and keeps one more for declaring and deleting. */
export class AmqpDriver implements Driver {
  readonly #consumerAddress: Address;
  readonly #load: Load;
  readonly #context: ClientContext;
  readonly #queues: string[];
  readonly #control: Client;
  readonly #links: Client[] = [];

  constructor(address: Address, load: Load, onFailure: (error: Error) => void, consumerAddress = address) {
    this.#consumerAddress = consumerAddress;
    this.#load = load;
    this.#queues = Array.from({ length: load.queues }, (_, queue) => queueName(load, queue));
    const readBlock = Block.allocate(READ_BYTES);
    this.#context = { address, timeoutSeconds: load.timeout, readBlock, pool: new BlockPool(), onFailure };
    this.#control = new Client(this.#context);
  }

  async prepare(): Promise<string> {
    const load = this.#load;
    const control = this.#control;
    await control.open();
    const type = new Map(load.queueType === "classic" ? [] : [["x-queue-type", field.text(load.queueType)]]);
    for (const queue of this.#queues) await control.request("queue.declare", { queue, durable: true, arguments: type });

    const exchange = exchangeName(load);
    // The exchange is auto-delete, so deleting its last queue removes it too.
    if (exchange) await control.request("exchange.declare", { exchange, type: load.exchange, autoDelete: true });
    for (const binding of bindingsOf(load)) await control.request("queue.bind", { exchange, ...binding });
    return control.broker;
  }

  async inspect(): Promise<{ messages: number; consumers: number }> {
    const totals = { messages: 0, consumers: 0 };
    for (const queue of this.#queues) {
      const { messageCount, consumerCount } = await this.#control.request("queue.declare", { queue, passive: true });
      totals.messages += messageCount;
      totals.consumers += consumerCount;
    }
    return totals;
  }

  async openPublisher(listener: PublisherListener): Promise<PublisherLink> {
    const client = await this.#open(new PublishingClient(this.#context, listener));
    if (this.#load.confirm !== undefined) await client.request("confirm.select");
    return {
      template: publishTemplate(this.#load, client.maxFrameBytes),
      write: (messages) => client.write(messages),
      close: () => client.close(),
    };
  }

  async openConsumer(queue: number, listener: ConsumerListener): Promise<ConsumerLink> {
    const { ack = 0, prefetch } = this.#load;
    const context = { ...this.#context, address: this.#consumerAddress };
    const client = await this.#open(new ConsumingClient(context, this.#queues[queue]!, ack, listener));
    if (prefetch !== undefined) await client.request("basic.qos", { prefetchCount: prefetch });
    return client;
  }

  async close(): Promise<void> {
    for (const link of this.#links) link.destroy();
    if (this.#load.delete) for (const queue of this.#queues) await this.#control.request("queue.delete", { queue });
    await this.#control.close();
  }

  async #open<Link extends Client>(link: Link): Promise<Link> {
    this.#links.push(link);
    await link.open();
    return link;
  }
}
