import { Block } from "../../../bytes/block.ts";
import { getUint64 } from "../../../bytes/byte-reader.ts";
import { Sections } from "../../../protocols/amqp10/sections.ts";
import { Client, type ClientListener, type ClientOptions } from "../../../protocols/stream-client/client.ts";
import { ChunkField } from "../../../protocols/stream/chunk-header.ts";
import { Code, Key } from "../../../protocols/stream/commands.ts";
import { entryLength, SIMPLE_HEAD_BYTES } from "../../../protocols/stream/entries.ts";
import { type OffsetSpec, writeFrame, writeOffsetSpec, writeText } from "../../../protocols/stream/fields.ts";
import type { Address } from "../address.ts";
import { templateOf } from "../amqp/amqp10-driver.ts";
import { queueName } from "../amqp/topology.ts";
import type { ConsumerLink, ConsumerListener, Driver, PublisherLink, PublisherListener } from "../driver.ts";
import { type Load, PerfError } from "../load.ts";
import { itemOf, PUBLISH_HEAD_BYTES, PublishFrames } from "./frames.ts";

const READ_BYTES = 512 * 1024;
const MAX_PUBLISHERS = 256;
const DEFAULT_BATCH = 100;
/** In chunks. */
const CREDIT = 50;

/** Speaks RabbitMQ's stream protocol. Each queue is a stream. */
export class StreamDriver implements Driver {
  readonly #address: Address;
  readonly #consumerAddress: Address;
  readonly #load: Load;
  readonly #options: ClientOptions;
  readonly #streams: string[];
  readonly #clients: Client[] = [];
  #control: Client | undefined;

  constructor(address: Address, load: Load, onFailure: (error: Error) => void, consumerAddress = address) {
    if (load.exchange !== "default" || load.ack !== undefined)
      throw new PerfError("--exchange, --ack and --prefetch mean nothing to the stream protocol");
    if (load.queues > MAX_PUBLISHERS)
      throw new PerfError(`the stream protocol allows --queues ${MAX_PUBLISHERS} at most`);
    this.#address = address;
    this.#consumerAddress = consumerAddress;
    this.#load = load;
    this.#options = {
      name: "leveret perf",
      timeoutSeconds: load.timeout,
      block: Block.allocate(READ_BYTES),
      onFailure,
    };
    this.#streams = Array.from({ length: load.queues }, (_, queue) => queueName(load, queue));
  }

  async prepare(): Promise<string> {
    const control = this.#dial(this.#address);
    const broker = await control.open();
    this.#control = control;
    for (const stream of this.#streams)
      await control.request("create", (writer) => writeText(writer, stream).uint32(0), Code.streamExists);
    return broker;
  }

  /** Consumers take nothing from a stream, so they are not counted. */
  async inspect(): Promise<{ messages: number; consumers: number }> {
    let messages = 0;
    for (const stream of this.#streams) messages += await this.#count(stream);
    return { messages, consumers: 0 };
  }

  async openPublisher(listener: PublisherListener): Promise<PublisherLink> {
    const { batch = DEFAULT_BATCH, queues } = this.#load;
    const client = this.#dial(this.#address, {
      take: (key, { view }, start) => listener.settled(view.getUint32(start + 1), key === Key.publishConfirm),
      caughtUp() {},
    });
    await client.open();
    for (const [id, stream] of this.#streams.entries())
      await client.request("declarePublisher", (writer) => writeText(writeText(writer.uint8(id), ""), stream));
    const template = itemOf(templateOf(this.#load, undefined));
    const fitting = Math.floor((client.maxFrameBytes - PUBLISH_HEAD_BYTES) / template.bytes.length);
    if (fitting === 0) throw new PerfError(`--size must fit in the broker's frames of ${client.maxFrameBytes} bytes`);
    const frames = new PublishFrames(template.bytes.length, Math.min(batch, fitting), queues);
    const onWritten = (): void => listener.written();
    return {
      template,
      write: (items) => void client.socket.write(frames.encode(new Block(items)), onWritten),
      close: () => client.close(),
    };
  }

  async openConsumer(queue: number, listener: ConsumerListener): Promise<ConsumerLink> {
    const sections = new Sections();
    let chunks = 0;
    const client = this.#dial(this.#consumerAddress, {
      take(_key, block, start, end) {
        const { view } = block;
        for (let entry = start + 1 + ChunkField.entries; entry < end;) {
          const entryEnd = entry + entryLength(view, entry);
          const { dataStart, bodyEnd } = sections.scan(block, entry + SIMPLE_HEAD_BYTES, entryEnd);
          listener.message(view, dataStart, bodyEnd, bodyEnd - dataStart);
          entry = entryEnd;
        }
        chunks++;
      },
      caughtUp() {
        if (chunks > 0) writeFrame(client.answers, Key.credit, (writer) => writer.uint8(0).uint16(chunks));
        chunks = 0;
        listener.caughtUp();
      },
    });
    await client.open();
    const start = this.#load.publishers === 0 ? "first" : "next";
    return { start: () => subscribe(client, this.#streams[queue]!, start, CREDIT), close: () => client.close() };
  }

  async close(): Promise<void> {
    const control = this.#control;
    for (const client of this.#clients) if (client !== control) client.destroy();
    try {
      if (this.#load.delete)
        for (const stream of this.#streams)
          await control?.request("delete", (writer) => writeText(writer, stream), Code.noStream);
      await control?.close();
    } finally {
      control?.destroy();
    }
  }

  /** RabbitMQ 4.2 tells only where the last chunk begins, so there that chunk is read. */
  async #count(stream: string): Promise<number> {
    const response = await this.#control!.request("statistics", (writer) => writeText(writer, stream));
    const statistics = new Map(response.list(() => [response.text(), Number(response.bigInt64())]));
    const first = statistics.get("first_chunk_id") ?? -1;
    if (first < 0 || statistics.get("committed_chunk_id") === -1) return 0;
    const last = statistics.get("committed_offset");
    if (last !== undefined) return last + 1 - first;
    const client = this.#dial(this.#address);
    await client.open();
    const [{ block }] = await Promise.all([client.expect(Key.deliver), subscribe(client, stream, "last", 1)]);
    await client.close();
    // The chunk follows the subscription's id.
    return (
      getUint64(block.view, 1 + ChunkField.firstOffset) + block.view.getUint32(1 + ChunkField.messageCount) - first
    );
  }

  #dial(address: Address, listener?: ClientListener): Client {
    const client = new Client(address, this.#options, listener);
    this.#clients.push(client);
    return client;
  }
}

async function subscribe(client: Client, stream: string, start: OffsetSpec, credit: number): Promise<void> {
  await client.request("subscribe", (writer) =>
    writeOffsetSpec(writeText(writer.uint8(0), stream), start)
      .uint16(credit)
      .uint32(0),
  );
}
