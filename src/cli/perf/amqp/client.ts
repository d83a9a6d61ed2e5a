import type { Socket } from "node:net";
import type { BlockPool } from "../../../bytes/block-pool.ts";
import type { Block } from "../../../bytes/block.ts";
import { ByteWriter } from "../../../bytes/byte-writer.ts";
import { asText, field } from "../../../protocols/amqp091/field-value.ts";
import { type FrameHandler, FrameReader } from "../../../protocols/amqp091/frame-reader.ts";
import { FrameType, PROTOCOL_HEADER } from "../../../protocols/amqp091/frames.ts";
import { decodeMethod, writeMethod } from "../../../protocols/amqp091/method-codec.ts";
import type { Arguments, Method, MethodName } from "../../../protocols/amqp091/methods.ts";
import type { Address } from "../address.ts";
import { openSocket, socketFailure } from "../socket.ts";

/** Each connection has this one channel. */
export const CHANNEL = 1;
const MAX_FRAME_BYTES = 128 * 1024;
const LONGEST_TIMEOUT_MILLISECONDS = 2 ** 31 - 1;
const NOT_AMQP = "no AMQP 0-9-1 broker answers on this port; check --url";

const CAPABILITIES = ["authentication_failure_close", "basic.nack", "consumer_cancel_notify", "publisher_confirms"];
const CLIENT_PROPERTIES = new Map([
  ["product", field.text("leveret perf")],
  ["capabilities", field.table(CAPABILITIES.map((name) => [name, field.boolean(true)]))],
]);

/** What the connections of a run share. */
export interface ClientContext {
  address: Address;
  timeoutSeconds: number;
  readBlock: Block;
  pool: BlockPool;
  onFailure: (error: Error) => void;
}

interface Expectation {
  name: MethodName;
  resolve(method: Method): void;
  reject(error: Error): void;
}

/**
 * An AMQP connection with at most one request outstanding. Subclasses handle publish and delivery frames themselves,
 * for speed, and pass the rest here.
 */
export class Client implements FrameHandler {
  maxFrameBytes = MAX_FRAME_BYTES;
  /** The broker's name and version. */
  broker = "";
  protected readonly socket: Socket;
  /** Frames that wait for `flush`. */
  protected readonly output: ByteWriter;
  readonly #context: ClientContext;
  readonly #reader: FrameReader;
  #expectation: Expectation | undefined;
  #failure: Error | undefined;

  constructor(context: ClientContext) {
    this.#context = context;
    this.output = new ByteWriter(context.pool);
    this.#reader = new FrameReader(this, MAX_FRAME_BYTES, context.pool);
    this.socket = openSocket(context.address, context.readBlock, (length) => this.#read(length))
      .on("error", (error) => this.#fail(error))
      .on("close", () => this.#fail(new Error(this.broker === "" ? NOT_AMQP : "the broker closed the connection")));
  }

  async open(): Promise<void> {
    const { user, password, virtualHost } = this.#context.address;
    this.socket.write(PROTOCOL_HEADER);
    const { serverProperties } = await this.#expect("connection.start");
    const [product, version, information] = ["product", "version", "information"].map((name) =>
      asText(serverProperties.get(name)),
    );
    // Leveret gives RabbitMQ's name as its product, for the sake of clients that check it.
    this.broker =
      /Leveret \d[\w.-]*\w/.exec(information ?? "")?.[0] ?? `${product ?? "unknown"} ${version ?? ""}`.trim();

    this.send("connection.start-ok", {
      clientProperties: CLIENT_PROPERTIES,
      mechanism: "PLAIN",
      response: Buffer.from(`\0${user}\0${password}`),
      locale: "en_US",
    });
    const { frameMax } = await this.#expect("connection.tune");
    this.maxFrameBytes = Math.min(frameMax || MAX_FRAME_BYTES, MAX_FRAME_BYTES);
    // No heartbeats: the run's own timeout notices a dead broker.
    this.send("connection.tune-ok", { channelMax: CHANNEL, frameMax: this.maxFrameBytes, heartbeat: 0 });
    await this.request("connection.open", { virtualHost });
    await this.request("channel.open");
  }

  send<Name extends MethodName>(name: Name, values?: Partial<Arguments<Name>>): void {
    writeMethod(this.output, name.startsWith("connection.") ? 0 : CHANNEL, name, values);
    this.flush();
  }

  async request<Name extends MethodName>(
    name: Name,
    values?: Partial<Arguments<Name>>,
  ): Promise<Method<`${Name}-ok` & MethodName>> {
    this.send(name, values);
    return this.#expect(`${name}-ok` as `${Name}-ok` & MethodName);
  }

  async close(): Promise<void> {
    // RabbitMQ may drop what a channel has not yet handled when its connection closes.
    await this.request("channel.close", { replyCode: 200 });
    await this.request("connection.close", { replyCode: 200 });
    this.destroy();
  }

  destroy(): void {
    this.#failure ??= new Error("the connection is closed");
    this.socket.destroy();
  }

  frame(type: number, _channel: number, block: Block, start: number, end: number): boolean {
    if (type !== FrameType.method) return true;
    const method = decodeMethod(block, start, end);
    if (method.name === "connection.close" || method.name === "channel.close") throw new Error(this.#explain(method));
    if (method.name === "basic.cancel") throw new Error("the broker cancelled a consumer; was its queue deleted?");
    if (method.name === this.#expectation?.name) this.#expectation.resolve(method);
    return true;
  }

  release(): void {}

  protected flush(): void {
    const length = this.output.length;
    if (length === 0) return;
    const block = this.output.detach();
    this.socket.write(block.bytes.subarray(0, length), () => this.#context.pool.give(block));
  }

  #explain({ replyText }: { replyText: string }): string {
    if (this.#expectation?.name !== "connection.tune") return replyText;
    const user = JSON.stringify(this.#context.address.user);
    return `login refused for ${user}; check the user in --url, and the password there or in LEVERET_PERF_PASSWORD`;
  }

  #read(length: number): void {
    try {
      this.#reader.read(this.#context.readBlock, 0, length);
    } catch (error) {
      this.#fail(this.broker === "" ? new Error(NOT_AMQP) : (error as Error));
    }
  }

  async #expect<Name extends MethodName>(name: Name): Promise<Method<Name>> {
    if (this.#failure) throw this.#failure;
    const { timeoutSeconds } = this.#context;
    const timer = setTimeout(
      () => this.#fail(new Error(`no ${name} from the broker in ${timeoutSeconds} s`)),
      Math.min(timeoutSeconds * 1000, LONGEST_TIMEOUT_MILLISECONDS),
    );
    try {
      const reply = new Promise<Method>((resolve, reject) => (this.#expectation = { name, resolve, reject }));
      return (await reply) as Method<Name>;
    } finally {
      clearTimeout(timer);
      this.#expectation = undefined;
    }
  }

  #fail(error: Error): void {
    if (this.#failure) return;
    this.#failure = socketFailure(this.#context.address, error);
    this.socket.destroy();
    this.#expectation?.reject(this.#failure);
    this.#context.onFailure(this.#failure);
  }
}
