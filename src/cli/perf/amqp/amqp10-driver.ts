import { Block } from "../../../bytes/block.ts";
import { ByteWriter } from "../../../bytes/byte-writer.ts";
import { clientBuffers } from "../../../protocols/amqp091-client/connection.ts";
import { Amqp10Client } from "../../../protocols/amqp10-client/connection.ts";
import { Receiver, Sender } from "../../../protocols/amqp10-client/links.ts";
import { encodeName, queueAddress } from "../../../protocols/amqp10/addresses.ts";
import { composite } from "../../../protocols/amqp10/composites.ts";
import { Section, Sections } from "../../../protocols/amqp10/sections.ts";
import { described, mapOf, writeValue } from "../../../protocols/amqp10/values.ts";
import type { Address } from "../address.ts";
import type { ConsumerLink, ConsumerListener, Driver, PublisherLink, PublisherListener } from "../driver.ts";
import { type Load, PerfError, routeDigits } from "../load.ts";
import { ROUTE_SLOT, type Template, UNIQUE_SLOT } from "../message-batch.ts";
import { socketFailure } from "../socket.ts";
import { AmqpDriver } from "./amqp-driver.ts";
import { publishRoute, queueName } from "./topology.ts";

/** For a consumer without a prefetch limit. */
const DEFAULT_CREDIT = 200_000;

/** Publishes and consumes in AMQP 1.0. It declares and counts in AMQP 0-9-1, which RabbitMQ serves on the same port. */
export class Amqp10Driver implements Driver {
  readonly #address: Address;
  readonly #consumerAddress: Address;
  readonly #load: Load;
  readonly #onFailure: (error: Error) => void;
  readonly #control: AmqpDriver;
  readonly #buffers = clientBuffers();
  readonly #clients: Amqp10Client[] = [];

  constructor(address: Address, load: Load, onFailure: (error: Error) => void, consumerAddress = address) {
    if (load.queueType === "stream" && load.publishers === 0)
      throw new PerfError("--amqp10 reads only a stream's new messages, so it needs a publisher");
    this.#address = address;
    this.#consumerAddress = consumerAddress;
    this.#load = load;
    this.#onFailure = onFailure;
    this.#control = new AmqpDriver(address, load, onFailure);
  }

  prepare(): Promise<string> {
    return this.#control.prepare();
  }

  inspect(): ReturnType<Driver["inspect"]> {
    return this.#control.inspect();
  }

  async openPublisher(listener: PublisherListener): Promise<PublisherLink> {
    const load = this.#load;
    const client = await this.#connect(this.#address);
    const to = targetOf(load);
    const isFixed = load.bindings === 1 && load.exchange !== "topic";
    const template = templateOf(load, isFixed ? undefined : to);
    const size = template.bytes.length;
    let batch: Block | undefined;
    let position = 0;
    let onSent = (): void => {};
    const sendMore = (): void => {
      if (!batch) return;
      for (; position < batch.length && sender.credit > 0 && !client.output.isBlocked; position += size)
        sender.send(batch, position, position + size);
      if (position < batch.length || client.output.isBlocked) return;
      batch = undefined;
      client.flush(() => listener.written());
      onSent();
    };
    const sender = new Sender(client, load.confirm === undefined, {
      settled: (first, last, refusal) => listener.settled(last - first + 1, refusal === undefined),
      wake: sendMore,
    });
    await sender.attach(isFixed ? to.replace(ROUTE_SLOT, routeDigits(0)) : undefined);
    return {
      template,
      write(messages) {
        [batch, position] = [new Block(messages), 0];
        sendMore();
      },
      async close() {
        if (batch) await new Promise<void>((resolve) => (onSent = resolve));
        await client.close();
      },
    };
  }

  async openConsumer(queue: number, listener: ConsumerListener): Promise<ConsumerLink> {
    const { ack: ackEvery = 0, prefetch } = this.#load;
    const window = prefetch || DEFAULT_CREDIT;
    const client = await this.#connect(this.#consumerAddress);
    const sections = new Sections();
    let lastId = 0;
    let unacked = 0;
    let freed = 0;
    let isStopping = false;
    const ack = (): void => {
      receiver.accept((lastId - unacked + 1) >>> 0, lastId);
      freed += unacked;
      unacked = 0;
    };
    const receiver = new Receiver(client, {
      message(id, block, start, end) {
        const { dataStart, bodyEnd } = sections.scan(block, start, end);
        listener.message(block.view, dataStart, bodyEnd, bodyEnd - dataStart);
        lastId = id;
        if (ackEvery === 0) freed++;
        else if (++unacked === ackEvery) ack();
      },
      caughtUp() {
        if (freed >= Math.min(window / 4, window - ackEvery) && freed > 0 && !isStopping) {
          receiver.setCredit(window - unacked);
          freed = 0;
        }
        listener.caughtUp();
      },
    });
    await receiver.attach(queueAddress(queueName(this.#load, queue)), ackEvery === 0);
    return {
      start: async () => receiver.setCredit(window),
      async close() {
        isStopping = true;
        await receiver.stop();
        if (unacked > 0) ack();
        await client.close();
      },
    };
  }

  close(): Promise<void> {
    for (const client of this.#clients) client.destroy();
    return this.#control.close();
  }

  async #connect(address: Address): Promise<Amqp10Client> {
    const onFailure = (error: Error): void => this.#onFailure(socketFailure(address, error));
    const options = { name: "leveret perf", timeoutSeconds: this.#load.timeout, buffers: this.#buffers, onFailure };
    const client = new Amqp10Client({ ...address, heartbeatSeconds: 0 }, options);
    this.#clients.push(client);
    await client.connect();
    return client;
  }
}

/** With its slots left as they are. */
function targetOf(load: Load): string {
  const { exchange, routingKey } = publishRoute(load);
  const key = encodeName(routingKey)
    .replace(encodeName(ROUTE_SLOT), ROUTE_SLOT)
    .replace(encodeName(UNIQUE_SLOT), UNIQUE_SLOT);
  return exchange === "" ? `/queues/${key}` : `/exchanges/${encodeName(exchange)}${key && `/${key}`}`;
}

export function templateOf(load: Load, to: string | undefined): Template {
  const writer = writeValue(new ByteWriter(), composite("header", { durable: load.persistent }));
  if (load.properties) {
    const creationTime = { type: "timestamp", value: BigInt(Date.now()) } as const;
    writeValue(
      writer,
      composite("properties", {
        to,
        messageId: `message-${UNIQUE_SLOT}`,
        contentType: "application/octet-stream",
        creationTime,
      }),
    );
    writeValue(
      writer,
      described(Section.applicationProperties, mapOf({ trace: `trace-${UNIQUE_SLOT}`, order: `order-${UNIQUE_SLOT}` })),
    );
  } else if (to !== undefined) {
    writeValue(writer, composite("properties", { to }));
  }
  writeValue(writer, described(Section.data, { type: "binary", value: Buffer.alloc(load.size, "leveret ") }));
  return { bytes: writer.written(), bodyStart: writer.length - load.size };
}
