import { Block } from "../../../bytes/block.ts";
import { getUint64 } from "../../../bytes/byte-reader.ts";
import { ByteWriter } from "../../../bytes/byte-writer.ts";
import type { ClientChannel } from "../../../protocols/amqp091-client/channel.ts";
import type { Delivery } from "../../../protocols/amqp091-client/delivery.ts";
import { ClientError } from "../../../protocols/amqp091-client/errors.ts";
import { field } from "../../../protocols/amqp091/field-value.ts";
import { OFFSET_HEADER, readOffsetHeader } from "../../../protocols/amqp091/stream-offset.ts";
import { MessageWriter } from "../../../protocols/amqp10/message-writer.ts";
import type { Client } from "../../../protocols/stream-client/client.ts";
import { ChunkField, finishChunk } from "../../../protocols/stream/chunk-header.ts";
import { Code, Key } from "../../../protocols/stream/commands.ts";
import { type OffsetSpec, writeOffsetSpec, writeProperties, writeText } from "../../../protocols/stream/fields.ts";
import type { QueueAddress, Side } from "../side.ts";
import type { Parts } from "./parts.ts";

const CREDIT = 50;
const PREFETCH = 250;
/** The ids of the two subscriptions. */
const [READING, PROBING] = [0, 1];

/** Reads one of RabbitMQ's streams into `Parts`, as long as they have room. */
export interface StreamReader {
  /** The offset of one of the last messages when reading began, which a second consumer asks for. Unset until one comes. */
  readonly last: number | undefined;
  readonly failure: ClientError | undefined;
  open(source: Side, stream: QueueAddress): Promise<void>;
  /** The parts have room again. */
  resume(): void;
  close(): void;
}

/** Over the stream protocol, which gives chunks as they are stored, with their times and their tracking. */
export class ChunkReader implements StreamReader {
  last: number | undefined;
  readonly #parts: Parts;
  #client: Client | undefined;
  #owedCredit = 0;

  constructor(parts: Parts) {
    this.#parts = parts;
  }

  get failure(): ClientError | undefined {
    return this.#client?.failure;
  }

  async open(source: Side, { vhost, name }: QueueAddress): Promise<void> {
    const client = (this.#client = await source.openStreamClient(vhost, {
      take: (_, { bytes }, start, end) => this.#take(bytes[start]!, new Block(bytes.subarray(start + 1, end))),
      caughtUp: () => this.resume(),
    }));
    const subscribe = (id: number, start: OffsetSpec, credit: number, properties = {}): Promise<unknown> =>
      client.request("subscribe", (writer) =>
        writeProperties(writeOffsetSpec(writeText(writer.uint8(id), name), start).uint16(credit), properties),
      );
    await subscribe(PROBING, "last", 1).catch((error: ClientError) => {
      if (error.replyCode !== Code.streamUnavailable) throw error;
      throw new ClientError(`stream '${name}' is down, or has no copy on this node: --from-stream can name another`);
    });
    await subscribe(READING, this.#parts.start, CREDIT, { chunk_selector: "all" });
  }

  resume(): void {
    if (this.#parts.isFull || this.#owedCredit === 0) return;
    this.#client!.send(Key.credit, (writer) => writer.uint8(READING).uint16(this.#owedCredit));
    this.#owedCredit = 0;
  }

  close(): void {
    const client = this.#client;
    client?.close().catch(() => client.destroy());
  }

  #take(id: number, chunk: Block): void {
    if (id === PROBING) this.last ??= getUint64(chunk.view, ChunkField.firstOffset);
    else {
      this.#parts.add(chunk);
      this.#owedCredit++;
    }
  }
}

/** Over AMQP 0-9-1, which tells no more than each message and its offset. It makes a chunk of each. */
export class MessageReader implements StreamReader {
  last: number | undefined;
  readonly #parts: Parts;
  readonly #channels: ClientChannel[] = [];
  readonly #messages = new MessageWriter();
  readonly #writer = new ByteWriter();
  #unackedTag: number | undefined;
  #problem: ClientError | undefined;

  constructor(parts: Parts) {
    this.#parts = parts;
  }

  get failure(): ClientError | undefined {
    return this.#problem ?? this.#channels.find(({ failure }) => failure)?.failure;
  }

  async open(source: Side, { vhost, name: queue }: QueueAddress): Promise<void> {
    const consume = async (start: Parts["start"] | "last", deliver: (delivery: Delivery) => void): Promise<void> => {
      const channel = await source.openChannel(vhost);
      this.#channels.push(channel);
      await channel.request("basic.qos", { prefetchCount: start === "last" ? 1 : PREFETCH });
      const offset = typeof start === "string" ? field.text(start) : field.integer(start.offset);
      const cancelled = (): void => void (this.#problem = new ClientError("the consumer was cancelled"));
      const consumer = { deliver, cancelled, caughtUp: () => this.resume() };
      await channel.consume({ queue, arguments: new Map([[OFFSET_HEADER, offset]]) }, consumer);
    };
    await consume("last", (delivery) => (this.last ??= readOffsetHeader(delivery)));
    await consume(this.#parts.start, (delivery) => this.#take(delivery));
  }

  resume(): void {
    if (this.#parts.isFull || this.#unackedTag === undefined) return;
    this.#channels.at(-1)!.ack(this.#unackedTag, true);
    this.#unackedTag = undefined;
  }

  close(): void {
    for (const channel of this.#channels) channel.close().catch(() => {});
  }

  #take(delivery: Delivery): void {
    const writer = this.#writer;
    const firstOffset = readOffsetHeader(delivery)!;
    delivery.editHeaders(new Map([[OFFSET_HEADER, undefined]]));
    writer.length = 0;
    writer.reserve(ChunkField.entries);
    const start = writer.reserve(4);
    this.#messages.write(writer, delivery, false);
    const chunk = new Block(writer.endLength(start).written());
    // Leveret takes a time yet to come for the present.
    finishChunk(chunk, chunk.length, { entryCount: 1, messageCount: 1, time: Number.MAX_SAFE_INTEGER, firstOffset });
    // Any message may have a filter value, since AMQP does not show one that was given over the stream protocol.
    chunk.view.setUint8(ChunkField.filterLength, 1);
    this.#parts.add(chunk);
    this.#unackedTag = delivery.tag;
  }
}
