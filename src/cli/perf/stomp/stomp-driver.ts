import { FrameWriter } from "../../../protocols/stomp/frame-writer.ts";
import type { TextHeaders } from "../../../protocols/stomp/frame.ts";
import type { Address } from "../address.ts";
import { publishRoute, queueName } from "../amqp/topology.ts";
import type { ConsumerLink, ConsumerListener, Driver, PublisherLink, PublisherListener } from "../driver.ts";
import { type Load, PerfError } from "../load.ts";
import { type Template, UNIQUE_SLOT } from "../message-batch.ts";
import { Client, type ClientContext, type ClientListener, SEND_RECEIPT } from "./client.ts";

/** The NUL and the line feed after a body. */
const FRAME_END_BYTES = 2;

/** STOMP cannot declare an exchange or count a queue. Consumers make the queues, and receipts stand for confirms. */
export class StompDriver implements Driver {
  readonly #consumerAddress: Address;
  readonly #load: Load;
  readonly #context: ClientContext;
  readonly #clients: Client[] = [];

  constructor(address: Address, load: Load, onFailure: (error: Error) => void, consumerAddress = address) {
    if (load.exchange !== "default") throw new PerfError("--exchange needs an amqp:// URL: STOMP cannot declare one");
    if (load.publishers === 0 || load.consumers === 0) {
      throw new PerfError("filling or draining a backlog needs an amqp:// URL: STOMP cannot count one");
    }
    this.#consumerAddress = consumerAddress;
    this.#load = load;
    this.#context = { address, timeoutSeconds: load.timeout, onFailure };
  }

  async prepare(): Promise<string> {
    const client = this.#dial({});
    const broker = await client.open();
    await client.close();
    return broker;
  }

  /** STOMP cannot count a queue. Only runs without publishers or consumers need the count, and those are refused. */
  inspect(): Promise<{ messages: number; consumers: number }> {
    return Promise.resolve({ messages: Number.NaN, consumers: Number.NaN });
  }

  async openPublisher(listener: PublisherListener): Promise<PublisherLink> {
    const client = this.#dial({ caughtUp: (receipts) => receipts > 0 && listener.settled(receipts, true) });
    await client.open();
    return {
      template: sendTemplate(this.#load),
      write: (messages) => client.transport.write(messages, () => listener.written()),
      close: () => client.close(),
    };
  }

  async openConsumer(queue: number, listener: ConsumerListener): Promise<ConsumerLink> {
    const { ack: ackEvery } = this.#load;
    let memory: ArrayBufferLike = new ArrayBuffer(0);
    let view: DataView = new DataView(memory);
    let unacked = 0;
    let latestId = "";
    const ack = (): void => {
      client.writer.write("ACK", { id: latestId });
      unacked = 0;
    };
    const client = this.#dial(
      {
        message(headers, body) {
          if (body.buffer !== memory) view = new DataView((memory = body.buffer));
          listener.message(view, body.byteOffset, body.byteOffset + body.length, body.length);
          if (ackEvery === undefined) return;
          latestId = headers.ack!;
          if (++unacked === ackEvery) ack();
        },
        caughtUp: () => listener.caughtUp(),
      },
      this.#consumerAddress,
    );
    await client.open();
    return {
      start: () => client.request("SUBSCRIBE", subscribeHeaders(this.#load, queue)),
      async close() {
        await client.request("UNSUBSCRIBE", { id: "perf" });
        if (unacked > 0) ack();
        await client.close();
      },
    };
  }

  close(): Promise<void> {
    for (const client of this.#clients) client.destroy();
    return Promise.resolve();
  }

  #dial(listener: ClientListener, address = this.#context.address): Client {
    const client = new Client({ ...this.#context, address }, listener);
    this.#clients.push(client);
    return client;
  }
}

function subscribeHeaders(load: Load, queue: number): TextHeaders {
  const isQuorum = load.queueType === "quorum";
  return {
    id: "perf",
    destination: `/queue/${queueName(load, queue)}`,
    ...(isQuorum && { "x-queue-type": "quorum" }),
    // A quorum queue cannot be auto-delete.
    ...(load.delete && (isQuorum ? { "x-expires": "1000" } : { "auto-delete": "true" })),
    ...(load.ack !== undefined && { ack: load.ack === 1 ? "client-individual" : "client" }),
    ...(load.prefetch !== undefined && { "prefetch-count": String(load.prefetch) }),
  };
}

function sendTemplate(load: Load): Template {
  const writer = new FrameWriter();
  const headers = {
    destination: `/amq/queue/${publishRoute(load).routingKey}`,
    ...(load.persistent && { persistent: "true" }),
    ...(load.confirm !== undefined && { receipt: SEND_RECEIPT }),
    ...(load.properties && {
      "content-type": "application/octet-stream",
      timestamp: String(Math.floor(Date.now() / 1000)),
      "amqp-message-id": `message-${UNIQUE_SLOT}`,
      trace: `trace-${UNIQUE_SLOT}`,
      order: `order-${UNIQUE_SLOT}`,
    }),
  };
  writer.write("SEND", headers, Buffer.alloc(load.size, "leveret "));
  const bytes = Buffer.from(writer.take());
  return { bytes, bodyStart: bytes.length - load.size - FRAME_END_BYTES };
}
