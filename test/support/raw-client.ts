import { once } from "node:events";
import { connect, type Socket } from "node:net";
import { Content, writeContent } from "../../src/protocols/amqp091/content.ts";
import { type Json, tableFromJson } from "../../src/protocols/amqp091/field-value.ts";
import { FrameReader } from "../../src/protocols/amqp091/frame-reader.ts";
import {
  beginFrame,
  CONTENT_HEAD_BYTES,
  endFrame,
  FrameType,
  PROTOCOL_HEADER,
} from "../../src/protocols/amqp091/frames.ts";
import { decodeMethod, writeMethod } from "../../src/protocols/amqp091/method-codec.ts";
import type { Arguments, Method, MethodName } from "../../src/protocols/amqp091/methods.ts";
import { encodeProperties, type Properties } from "../../src/protocols/amqp091/properties.ts";
import { Block } from "../../src/bytes/block.ts";
import { ByteWriter } from "../../src/bytes/byte-writer.ts";

export interface Frame {
  type: number;
  channel: number;
  payload: Buffer;
}

/** A method as it arrived. Only those that carry a message have `properties` (still encoded) and `body`. */
export type Received<Name extends MethodName = MethodName> = Method<Name> & {
  channel: number;
  properties: Buffer;
  body: Buffer;
};

export interface Handshake {
  mechanism?: string;
  response?: Buffer;
  capabilities?: Record<string, Json>;
  tuning?: Partial<Arguments<"connection.tune-ok">>;
}

const CARRIES_CONTENT = new Set(["basic.deliver", "basic.get-ok", "basic.return"]);
const CAPABILITIES = { authentication_failure_close: true, consumer_cancel_notify: true, "basic.nack": true };

export function methodFrame<Name extends MethodName>(channel: number, name: Name, values?: Partial<Arguments<Name>>) {
  const writer = new ByteWriter();
  writeMethod(writer, channel, name, values);
  return writer.written();
}

export function frame(type: number, channel: number, payload: Uint8Array = Buffer.alloc(0)) {
  const writer = new ByteWriter();
  const start = beginFrame(writer, type, channel);
  endFrame(writer.bytes(payload), start);
  return writer.written();
}

export function publishFrames(
  channel: number,
  values: Partial<Arguments<"basic.publish">>,
  body: string | Buffer,
  properties: Properties | Buffer = {},
  frameMax = 131_072,
) {
  const content = new Content();
  content.setProperties(Buffer.isBuffer(properties) ? properties : encodeProperties(properties));
  content.setBody(Buffer.from(body));
  const writer = new ByteWriter();
  writeMethod(writer, channel, "basic.publish", values);
  writeContent(writer, channel, content, frameMax);
  return writer.written();
}

/** An AMQP client that says exactly what it is told to, right or wrong, and answers nothing by itself. */
export class RawClient {
  readonly socket: Socket;
  readonly #url: URL;
  readonly #reader: FrameReader;
  readonly #frames: Frame[] = [];
  #frameMax = 131_072;
  #unframed = Buffer.alloc(0);
  #isClosed = false;
  #wake = () => {};

  /** Opens the socket and sends nothing. */
  static async dial(amqpUrl: string) {
    const client = new RawClient(new URL(amqpUrl));
    await once(client.socket, "connect");
    return client;
  }

  /** Logs in as the URL says, and opens channel 1. */
  static async open(amqpUrl: string, handshake?: Handshake) {
    const client = await RawClient.dial(amqpUrl);
    await client.handshake(handshake);
    await client.call(1, "channel.open");
    return client;
  }

  private constructor(url: URL) {
    this.#url = url;
    const collect = (type: number, channel: number, block: Block, start: number, end: number) => {
      this.#frames.push({ type, channel, payload: Buffer.from(block.bytes.subarray(start, end)) });
      return true;
    };
    this.#reader = new FrameReader({ frame: collect, release() {} }, Infinity);
    this.socket = connect({ host: url.hostname, port: Number(url.port), noDelay: true });
    this.socket.on("data", (bytes: Buffer) => this.#read(bytes));
    // A reset is one of the ways in which a broker hangs up, and "close" follows it.
    this.socket.on("error", () => {});
    this.socket.on("close", () => {
      this.#isClosed = true;
      this.#wake();
    });
  }

  #read(bytes: Buffer) {
    // A broker that refuses the protocol version answers with a protocol header, which is no frame.
    const isRefusal = this.socket.bytesRead === bytes.length && bytes[0] === PROTOCOL_HEADER[0];
    if (isRefusal || this.#unframed.length > 0) this.#unframed = Buffer.concat([this.#unframed, bytes]);
    else this.#reader.read(new Block(bytes), 0, bytes.length);
    this.#wake();
  }

  /** Sends the protocol header and the credentials, and returns the broker's `connection.start`. */
  async logIn({ mechanism = "PLAIN", response, capabilities = CAPABILITIES }: Handshake = {}) {
    const [user, password] = [this.#url.username, this.#url.password].map(
      (part) => decodeURIComponent(part) || "guest",
    );
    this.write(PROTOCOL_HEADER);
    const start = await this.expect("connection.start");
    this.send(0, "connection.start-ok", {
      clientProperties: tableFromJson({ capabilities }),
      mechanism,
      response: response ?? Buffer.from(`\0${user}\0${password}`),
      locale: "en_US",
    });
    return start;
  }

  async handshake(options: Handshake = {}) {
    const start = await this.logIn(options);
    const tune = await this.expect("connection.tune");
    const tuning = { channelMax: tune.channelMax, frameMax: tune.frameMax, heartbeat: 0, ...options.tuning };
    this.#frameMax = tuning.frameMax;
    this.send(0, "connection.tune-ok", tuning);
    await this.call(0, "connection.open", { virtualHost: decodeURIComponent(this.#url.pathname.slice(1)) || "/" });
    return { start, tune };
  }

  /** Sends all the parts in one write. */
  write(...parts: Uint8Array[]) {
    this.socket.write(Buffer.concat(parts));
  }

  send<Name extends MethodName>(channel: number, name: Name, values?: Partial<Arguments<Name>>) {
    this.write(methodFrame(channel, name, values));
  }

  publish(
    channel: number,
    values: Partial<Arguments<"basic.publish">>,
    body: string | Buffer,
    properties: Properties | Buffer = {},
  ) {
    this.write(publishFrames(channel, values, body, properties, this.#frameMax));
  }

  /** Sends a method whose `-ok` must be the next to arrive. */
  call<Name extends MethodName>(channel: number, name: Name, values?: Partial<Arguments<Name>>) {
    this.send(channel, name, values);
    return this.expect(`${name}-ok` as `${Name}-ok` & MethodName);
  }

  /** The next frame of any type, or `undefined` once the socket has closed. */
  async nextFrame() {
    while (this.#frames.length === 0 && !this.#isClosed) await new Promise<void>((wake) => (this.#wake = wake));
    return this.#frames.shift();
  }

  /** The next method with its content, passing over heartbeats. Fails if the socket closes first. */
  async next(): Promise<Received> {
    const { channel, payload } = await this.#require(FrameType.method);
    const method = { ...decodeMethod(new Block(payload), 0, payload.length), channel } as Received;
    if (!CARRIES_CONTENT.has(method.name)) return method;

    const header = (await this.#require(FrameType.header)).payload;
    const parts = [];
    for (let missing = Number(header.readBigUInt64BE(4)); missing > 0; missing -= parts.at(-1)!.length) {
      parts.push((await this.#require(FrameType.body)).payload);
    }
    return { ...method, properties: header.subarray(CONTENT_HEAD_BYTES), body: Buffer.concat(parts) };
  }

  async expect<Name extends MethodName>(name: Name) {
    const method = await this.next();
    if (method.name === name) return method as unknown as Received<Name>;
    throw new Error(`expected ${name} but received ${method.name} ${"replyText" in method ? method.replyText : ""}`);
  }

  /** Waits for the broker to hang up, and returns the frames not yet taken and any bytes that were not frames. */
  async closed() {
    while (!this.#isClosed) await new Promise<void>((wake) => (this.#wake = wake));
    return { frames: this.#frames.splice(0), unframed: this.#unframed };
  }

  destroy() {
    this.socket.destroy();
  }

  async #require(type: number) {
    let next = await this.nextFrame();
    while (next?.type === FrameType.heartbeat) next = await this.nextFrame();
    if (next === undefined) throw new Error("the broker closed the socket");
    if (next.type !== type) throw new Error(`expected a frame of type ${type} but received one of type ${next.type}`);
    return next;
  }
}
