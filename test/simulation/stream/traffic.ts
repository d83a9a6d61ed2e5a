import assert from "node:assert/strict";
import { crc32 } from "node:zlib";
import { Block } from "../../../src/bytes/block.ts";
import { ByteReader } from "../../../src/bytes/byte-reader.ts";
import { ByteWriter } from "../../../src/bytes/byte-writer.ts";
import { Sections } from "../../../src/protocols/amqp10/sections.ts";
import { Message } from "../../../src/queue/message.ts";
import type { Client } from "../../../src/session/client.ts";
import { describePublisher, setBatch } from "../../../src/stream/batch.ts";
import type { StreamStart } from "../../../src/stream/reading.ts";
import type { Random } from "../world/random.ts";
import { bodyOf, declareQueue, messageFor, openSession } from "../world/user.ts";

export const STREAM = "_stream";

interface Sent {
  readonly id: number;
  readonly publisher: Publisher;
  readonly body: Buffer;
  isConfirmed: boolean;
  offset?: number;
}

interface Publisher {
  readonly name: string;
  /** The items of its last confirmed batch, which it may send again. */
  lastConfirmed?: Buffer;
}

const entryOf = (body: Buffer) => {
  const message = new ByteWriter().bytes(Buffer.from("005375b0", "hex")).longBytes(body);
  return new ByteWriter().longBytes(message.written()).written();
};

/** Clients of one stream, and all that they have been told. Each delivery is checked against every earlier one. */
export class StreamTraffic {
  readonly maxBytes: number;
  readonly #random: Random;
  readonly #fail: (error: Error) => void;
  readonly #sent: Sent[] = [];
  readonly #byOffset = new Map<number, Sent>();
  readonly #publishers = new Map<Client, Publisher>();
  /** By name: the last stored offset that was answered, and the last that was asked for. */
  readonly #stored = new Map<string, { answered: number; asked: number }>();

  constructor(random: Random, fail: (error: Error) => void) {
    this.#random = random;
    this.#fail = fail;
    this.maxBytes = random.pick([Infinity, Infinity, 3000, 30_000]);
  }

  declare(client: Client) {
    const limits = { "x-max-length-bytes": this.maxBytes, "x-stream-max-segment-size-bytes": 2000 };
    return declareQueue(client, STREAM, { "x-queue-type": "stream", ...(this.maxBytes < Infinity && limits) });
  }

  /** Rejects only with a refusal of the broker's. */
  async step(client: Client): Promise<unknown> {
    const random = this.#random;
    if (!client.vhost.findQueue(STREAM)) return;
    return random.weighted<() => unknown>([
      [10, () => this.#publishMessages(client)],
      [10, () => this.#publishBatch(client)],
      [2, () => this.#repeatBatch(client)],
      [3, () => this.#storeOffset(client)],
      [2, () => this.read(client, this.#randomStart())],
    ])();
  }

  /** Starts a consumer, which lives as long as its client. Resolves to what it has received so far. */
  async read(client: Client, start: StreamStart): Promise<Sent[]> {
    const session = openSession(client);
    const inChunks = this.#random.chance(0.5);
    const received: Sent[] = [];
    const confirmedBefore = this.#sent.filter(({ isConfirmed }) => isConfirmed);
    const receive = (offset: number, body: Buffer) => {
      const sent = this.#identify(offset, body);
      const expected = received.length > 0 ? received.at(-1)!.offset! + 1 : start === "first" ? 0 : start["offset"];
      // A chunk begins with the whole sub-batch that holds the offset asked for, and clients drop what precedes that.
      if (inChunks && received.length === 0 && offset < expected) return;
      const isInOrder =
        expected === undefined || offset === expected || (offset > expected && this.maxBytes < Infinity);
      assert(isInOrder, `a consumer got offset ${offset} in place of ${expected}`);
      assert(start !== "next" || !confirmedBefore.includes(sent), `a consumer of what is next got message ${sent.id}`);
      received.push(sent);
    };
    const deliver = (_tag: number, message: Message) => {
      try {
        if (inChunks) readChunk(bodyOf(message), receive);
        else receive(Number(message.readHeaders().get("x-stream-offset")!.data.readBigInt64BE()), bodyOf(message));
      } catch (error) {
        this.#fail(error as Error);
      }
      const consumer = session.consumers.get("reader")!;
      const delay = this.#random.pick([0, 0, 0, 0, 3]);
      if (consumer.room === 0) client.vhost.context.turn.clock.after(delay, () => consumer.setCredit(8));
    };
    const request = { queue: STREAM, tag: "reader", isAutoAck: true, credit: 2, reading: { start, inChunks } };
    await session.consume({ ...request, accepted() {}, createOutput: () => ({ deliver, cancelled() {} }) });
    return received;
  }

  /** `held` is all that a new consumer got, once the stream was at rest. */
  async audit(client: Client, held: readonly Sent[]): Promise<void> {
    const { handle } = client.vhost.requireQueue(STREAM);
    const { firstOffset, nextOffset } = await handle.ask({ kind: "report" });
    assert.equal(held.length, nextOffset - firstOffset, "the stream does not deliver what it holds");
    assert(Math.max(-1, ...this.#byOffset.keys()) < nextOffset, "a delivered message was lost");
    const { readyBytes } = await handle.counts();
    assert(firstOffset === 0 || readyBytes >= this.maxBytes, `retention has left only ${readyBytes} bytes`);
    assert(readyBytes < this.maxBytes + 10_000, `retention has left ${readyBytes} bytes`);
    const latest = new Map<Publisher, number>();
    for (const { id, publisher } of held) {
      assert(id > (latest.get(publisher) ?? -1), `message ${id} is out of order`);
      latest.set(publisher, id);
    }
    const kept = new Set(held);
    for (const sent of this.#sent) {
      const mayBeRetired =
        firstOffset > 0 && !held.some(({ id, publisher }) => publisher === sent.publisher && id < sent.id);
      assert(!sent.isConfirmed || kept.has(sent) || mayBeRetired, `confirmed message ${sent.id} was lost`);
    }
    const { offsets } = await handle.ask({ kind: "tracking" });
    for (const [name, { answered, asked }] of this.#stored) {
      const found = Number(offsets[name] ?? 0);
      assert(found >= answered && found <= asked, `the stored offset of ${name} was lost`);
    }
  }

  #randomStart(): StreamStart {
    const random = this.#random;
    return random.pick<StreamStart>([
      "first",
      "last",
      "next",
      { offset: random.between(0, this.#sent.length) },
      { time: 0 },
    ]);
  }

  #identify(offset: number, body: Buffer): Sent {
    const sent = this.#sent[Number.parseInt(body.toString("latin1", 0, 8))];
    assert(sent?.body.equals(body), `the message at offset ${offset} is corrupt`);
    assert((sent.offset ??= offset) === offset, `message ${sent.id} was lost from its offset, or stored twice`);
    assert((this.#byOffset.get(offset) ?? sent) === sent, `the message at offset ${offset} was lost to another`);
    this.#byOffset.set(offset, sent);
    return sent;
  }

  #publisherOf(client: Client): Publisher {
    if (!this.#publishers.has(client)) this.#publishers.set(client, { name: `${this.#publishers.size}` });
    return this.#publishers.get(client)!;
  }

  #create(client: Client): Sent[] {
    const random = this.#random;
    return Array.from({ length: random.between(1, 8) }, () => {
      const id = this.#sent.length;
      const body = Buffer.alloc(random.between(8, random.pick([20, 200, 900])), `${id}/`);
      return (this.#sent[id] = { id, publisher: this.#publisherOf(client), body, isConfirmed: false });
    });
  }

  #send(client: Client, message: Message, onConfirm: () => void): void {
    const commit = client.vhost.requireQueue(STREAM).publish(message);
    commit.whenFinished(() => commit.succeeded && onConfirm());
  }

  #publishMessages(client: Client): void {
    for (const sent of this.#create(client))
      this.#send(client, messageFor(STREAM, sent.body, {}), () => (sent.isConfirmed = true));
  }

  #publishBatch(client: Client): void {
    const batch = this.#create(client);
    const items = new ByteWriter();
    if (this.#random.chance(0.3)) {
      const data = Buffer.concat(batch.map(({ body }) => entryOf(body)));
      items.uint64(batch[0].id).uint8(0x80).uint16(batch.length).uint32(data.length).longBytes(data);
    } else {
      for (const { id, body } of batch) items.uint64(id).bytes(entryOf(body));
    }
    this.#sendItems(client, items.written(), () => {
      for (const sent of batch) sent.isConfirmed = true;
      this.#publisherOf(client).lastConfirmed = items.written();
    });
  }

  #repeatBatch(client: Client): void {
    const { lastConfirmed } = this.#publisherOf(client);
    if (lastConfirmed) this.#sendItems(client, lastConfirmed, () => {});
  }

  #sendItems(client: Client, items: Buffer, onConfirm: () => void): void {
    const message = new Message();
    setBatch(message, describePublisher(this.#publisherOf(client).name, false), new Block(items), 0, items.length);
    this.#send(client, message, onConfirm);
  }

  async #storeOffset(client: Client): Promise<void> {
    const { name } = this.#publisherOf(client);
    const stored = this.#stored.get(name) ?? { answered: 0, asked: 0 };
    const offset = ++stored.asked;
    this.#stored.set(name, stored);
    await client.vhost.requireQueue(STREAM).handle.ask({ kind: "store-offset", name, offset: `${offset}` });
    // A request that had to be sent again can land after a later one.
    if (stored.answered === offset - 1 && stored.asked === offset) stored.answered = offset;
  }
}

function readChunk(chunk: Buffer, receive: (offset: number, body: Buffer) => void): void {
  const first = Number(chunk.readBigUInt64BE(24));
  const reader = ByteReader.of(chunk.subarray(48, -8));
  assert.equal(chunk.readUInt32BE(32), crc32(reader.block.bytes), "a chunk has the wrong checksum");
  let offset = first;
  for (let entries = chunk.readUInt16BE(2); entries > 0; entries--) {
    const isSubBatch = reader.block.bytes[reader.position] >= 0x80;
    for (let left = isSubBatch ? reader.bytes(11).readUInt16BE(1) : 1; left > 0; left--) {
      const message = reader.longBytes();
      const { dataStart } = new Sections().scan(new Block(message), 0, message.length);
      receive(offset++, message.subarray(dataStart));
    }
  }
  assert.deepEqual([offset - first, reader.remaining], [chunk.readUInt32BE(4), 0], "a chunk has the wrong counts");
}
