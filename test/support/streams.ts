import { once } from "node:events";
import { connect as connectTcp, type Socket } from "node:net";
import rabbit from "rabbitmq-stream-js-client";
import { assert, onTestFinished } from "vitest";
import { Block } from "../../src/bytes/block.ts";
import { ByteWriter } from "../../src/bytes/byte-writer.ts";
import { Key, RESPONSE } from "../../src/protocols/stream/commands.ts";
import {
  beginFrame,
  FieldReader,
  type Fields,
  type OffsetSpec,
  writeList,
  writeOffsetSpec,
  writeProperties,
  writeText,
} from "../../src/protocols/stream/fields.ts";
import { FrameReader } from "../../src/protocols/stream/frame-reader.ts";

export const { Offset } = rabbit;

/** RabbitMQ's JavaScript client, which ends with the test. */
export async function streamClient(url: string | undefined, options = {}) {
  const { hostname, port } = new URL(url!);
  const login = { username: "guest", password: "guest", vhost: "/" };
  const client = await rabbit.connect({ hostname, port: Number(port), ...login, ...options });
  onTestFinished(() => client.close().catch(() => {}));
  return client;
}

export function frameOf(key: number, fields?: Fields, version = 1): Buffer {
  const writer = new ByteWriter();
  const start = beginFrame(writer, key, version);
  fields?.(writer);
  return writer.endLength(start).written();
}

/** A message with one data section, behind its length. */
export function entryOf(body: string): Buffer {
  return new ByteWriter().longBytes(new ByteWriter().uint32(0x00_53_75_b0).longText(body).written()).written();
}

export function subBatchOf(compression: number, count: number, plainLength: number, data: Buffer): Buffer {
  return new ByteWriter()
    .uint8(0x80 + 16 * compression)
    .uint16(count)
    .uint32(plainLength)
    .longBytes(data)
    .written();
}

/** Its items have the publishing ids from `firstId` on. */
export function publishOf(publisherId: number, firstId: number, entries: Buffer[]): Buffer {
  let id = firstId;
  return frameOf(Key.publish, (writer) =>
    writeList(writer.uint8(publisherId), entries, (_, entry) => writer.uint64(id++).bytes(entry)),
  );
}

/** Speaks the stream protocol frame by frame, to see codes and to make mistakes. */
export class RawStreamClient {
  readonly socket: Socket;
  readonly closed: Promise<unknown>;
  /** Those that no test has taken yet. */
  readonly frames: { key: number; fields: FieldReader }[] = [];

  /** Takes a URL, or a socket. */
  constructor(target) {
    this.socket = typeof target === "object" ? target : connectTcp(Number(new URL(target!).port), "127.0.0.1");
    const take = (key: number, _version: number, block: Block, start: number, end: number) =>
      this.frames.push({ key, fields: new FieldReader(new Block(Buffer.from(block.bytes.subarray(start, end)))) }) > 0;
    const reader = new FrameReader({ isPaused: false, take }, Infinity);
    this.socket.on("data", (bytes: Buffer) => reader.read(new Block(bytes), 0, bytes.length)).on("error", () => {});
    this.closed = once(this.socket, "close").catch(() => {});
    onTestFinished(() => void this.socket.destroy());
  }

  static async open(target, user = "guest", password = "guest", heartbeat = 0) {
    const client = new RawStreamClient(target);
    await client.request("peerProperties", (writer) => writeProperties(writer, {}));
    await client.request("saslHandshake");
    assert.equal(await client.logIn(user, password), 1);
    client.socket.write(frameOf(Key.tune, (writer) => writer.uint32(0).uint32(heartbeat)));
    const { code, fields } = await client.request("open", (writer) => writeText(writer, "/"));
    assert.equal(code, 1);
    return Object.assign(client, { advertised: Object.fromEntries(fields.properties()) });
  }

  /** Waits for a frame with one of these keys, and resolves to the key of the earliest. */
  async firstOf(...keys: number[]): Promise<number> {
    for (;;) {
      const frame = this.frames.find(({ key }) => keys.includes(key));
      if (frame) return frame.key;
      if (this.socket.closed) throw new Error(`the connection closed before a frame with key ${keys.join(" or ")}`);
      await Promise.race([new Promise((resolve) => this.socket.once("data", resolve)), this.closed]);
    }
  }

  async next(key: number): Promise<FieldReader> {
    await this.firstOf(key);
    const index = this.frames.findIndex((frame) => frame.key === key);
    return this.frames.splice(index, 1)[0].fields;
  }

  has(key: number): boolean {
    return this.frames.some((frame) => frame.key === key);
  }

  async request(name: keyof typeof Key, write?: Fields) {
    this.socket.write(frameOf(Key[name], (writer) => (writer.uint32(7), write?.(writer))));
    const fields = await this.next(RESPONSE | Key[name]);
    assert.equal(fields.uint32(), 7);
    return { code: fields.uint16(), fields };
  }

  async code(name: keyof typeof Key, write?: Fields): Promise<number> {
    return (await this.request(name, write)).code;
  }

  logIn(user: string, password: string, mechanism = "PLAIN") {
    return this.code("saslAuthenticate", (writer) => writeText(writer, mechanism).longText(`\0${user}\0${password}`));
  }

  create(stream: string, properties = {}) {
    return this.code("create", (writer) => writeProperties(writeText(writer, stream), properties));
  }

  declare(id: number, stream: string, reference = "") {
    return this.code("declarePublisher", (writer) => writeText(writeText(writer.uint8(id), reference), stream));
  }

  subscribe(id: number, stream: string, properties = {}, credit = 100, start: OffsetSpec = "first") {
    return this.code("subscribe", (writer) =>
      writeProperties(writeOffsetSpec(writeText(writer.uint8(id), stream), start).uint16(credit), properties),
    );
  }

  async confirmed(): Promise<number[]> {
    const fields = await this.next(Key.publishConfirm);
    fields.uint8();
    return fields.list(() => fields.uint64());
  }

  /** Each publishing id with its code. */
  async refused(): Promise<number[][]> {
    const fields = await this.next(Key.publishError);
    fields.uint8();
    return fields.list(() => [fields.uint64(), fields.uint16()]);
  }

  /** The next consumer update, with a function that answers it. */
  async update() {
    const fields = await this.next(Key.consumerUpdate);
    const [correlationId, id, isActive] = [fields.uint32(), fields.uint8(), fields.uint8() === 1];
    const answer = (start: OffsetSpec = "first") =>
      this.socket.write(
        frameOf(RESPONSE | Key.consumerUpdate, (writer) =>
          writeOffsetSpec(writer.uint32(correlationId).uint16(1), start),
        ),
      );
    return { id, isActive, answer };
  }

  /** The first offset and the number of messages of the next chunk, in version 1. */
  async chunk(): Promise<number[]> {
    const { view } = (await this.next(Key.deliver)).block;
    return [Number(view.getBigUint64(25)), view.getUint32(5)];
  }

  async closingCode(): Promise<number> {
    const fields = await this.next(Key.close);
    await this.closed;
    fields.uint32();
    return fields.uint16();
  }
}
