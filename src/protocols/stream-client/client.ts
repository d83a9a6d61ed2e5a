import type { Socket } from "node:net";
import { Block } from "../../bytes/block.ts";
import { ByteWriter } from "../../bytes/byte-writer.ts";
import { ClientError, socketError } from "../amqp091-client/errors.ts";
import { openSocket } from "../amqp091-client/socket.ts";
import type { AmqpAddress } from "../amqp091-client/uri.ts";
import { Code, Key, RESPONSE } from "../stream/commands.ts";
import { FieldReader, type Fields, type Properties, writeFrame, writeProperties, writeText } from "../stream/fields.ts";
import { FrameReader } from "../stream/frame-reader.ts";

export type StreamAddress = Pick<
  AmqpAddress,
  "host" | "port" | "isSecure" | "tls" | "user" | "password" | "virtualHost"
>;

export interface ClientListener {
  /** A delivery, a confirm or a publish error. */
  take(key: number, block: Block, start: number, end: number): void;
  caughtUp(): void;
}

export interface ClientOptions {
  /** What the broker lists the connection as. */
  readonly name: string;
  readonly timeoutSeconds: number;
  /** What the socket reads into. Clients can share it. */
  readonly block: Block;
  readonly onFailure: (error: Error) => void;
}

/** A small client of the stream protocol. It makes one request at a time, and fails with `ClientError`. */
export class Client {
  readonly socket: Socket;
  /** Sent after each read. */
  readonly answers = new ByteWriter();
  /** The largest frame that the broker takes. */
  maxFrameBytes = Infinity;
  /** Known once it is open. */
  serverProperties: Properties = new Map();
  /** Why the connection ended, if it has failed. */
  failure: ClientError | undefined;
  readonly #address: StreamAddress;
  readonly #options: ClientOptions;
  readonly #listener: ClientListener | undefined;
  #awaited: { key: number; resolve(fields: FieldReader): void; reject(error: Error): void }[] = [];
  #isClosed = false;

  constructor(address: StreamAddress, options: ClientOptions, listener?: ClientListener) {
    this.#address = address;
    this.#options = options;
    this.#listener = listener;
    const reader = new FrameReader(
      { isPaused: false, take: (key, _, ...fields) => this.#take(key, ...fields) },
      2 ** 31,
    );
    this.socket = openSocket(address, options.block, (length) => {
      try {
        reader.read(options.block, 0, length);
      } catch (error) {
        return this.#fail(error as Error);
      }
      if (this.answers.length > 0) this.socket.write(this.answers.written());
      this.answers.release();
      listener?.caughtUp();
    });
    this.socket.on("error", (error) => this.#fail(error));
    this.socket.on("close", () => this.#fail(new Error("the broker closed the connection")));
  }

  /** Resolves to the broker's name and version. */
  async open(): Promise<string> {
    const { user = "guest", password = "guest", virtualHost = "/" } = this.#address;
    const own = { connection_name: this.#options.name };
    const properties = (await this.request("peerProperties", (writer) => writeProperties(writer, own))).properties();
    this.serverProperties = properties;
    await this.request("saslHandshake");
    const secret = Buffer.from(`\0${user}\0${password}`);
    const [tune] = await Promise.all([
      this.expect(Key.tune),
      this.request("saslAuthenticate", (writer) => writeText(writer, "PLAIN").longBytes(secret)),
    ]);
    const frameMax = tune.uint32();
    this.maxFrameBytes = frameMax || Infinity;
    // No heartbeats: the caller's own timeouts notice a dead broker.
    this.send(Key.tune, (writer) => writer.uint32(frameMax).uint32(0));
    await this.request("open", (writer) => writeText(writer, virtualHost));
    const leveret = /^Leveret [^,]+/.exec(properties.get("information") ?? "")?.[0];
    return leveret ?? `${properties.get("product")} ${properties.get("version")}`;
  }

  /** Resolves to the fields after the code. Rejects if that is neither "ok" nor `tolerated`. */
  async request(name: keyof typeof Key, fields?: Fields, tolerated: number = Code.ok): Promise<FieldReader> {
    const response = await this.exchange(name, fields);
    const code = response.uint16();
    if (code === Code.ok || code === tolerated) return response;
    const meaning = Object.entries(Code).find(([, each]) => each === code)?.[0] ?? "unknown";
    throw new ClientError(`the broker answered ${name} with code ${code} (${meaning})`, { replyCode: code });
  }

  /** Resolves to the fields after the correlation id. */
  async exchange(name: keyof typeof Key, fields?: Fields): Promise<FieldReader> {
    this.send(Key[name], (writer) => {
      writer.uint32(1);
      fields?.(writer);
    });
    const response = await this.expect(RESPONSE | Key[name]);
    response.uint32();
    return response;
  }

  /** Resolves once the broker has read all that was written. */
  async close(): Promise<void> {
    await this.request("close", (writer) => writeText(writer.uint16(Code.ok), "done"));
    this.destroy();
  }

  destroy(): void {
    this.#isClosed = true;
    this.socket.destroy();
  }

  send(key: number, fields: Fields): void {
    const writer = new ByteWriter();
    writeFrame(writer, key, fields);
    this.socket.write(writer.written());
  }

  /** Resolves to the fields of the next such frame that no listener takes. */
  expect(key: number): Promise<FieldReader> {
    if (this.#isClosed) return Promise.reject(this.failure ?? this.#describe(new Error("the connection has closed")));
    const timer = setTimeout(() => this.#fail(new Error("no answer in time")), this.#options.timeoutSeconds * 1000);
    const answer = new Promise<FieldReader>((resolve, reject) => this.#awaited.push({ key, resolve, reject }));
    return answer.finally(() => clearTimeout(timer));
  }

  #take(key: number, block: Block, start: number, end: number): boolean {
    if (this.#listener && (key === Key.deliver || key === Key.publishConfirm || key === Key.publishError)) {
      this.#listener.take(key, block, start, end);
      return true;
    }
    const fields = new FieldReader(new Block(Buffer.from(block.bytes.subarray(start, end))));
    if (key === Key.metadataUpdate) throw new Error("a stream is no longer available; was it deleted?");
    if (key === Key.close) {
      fields.skip(6);
      throw new Error(`the broker closed the connection: ${fields.text()}`);
    }
    this.#awaited.find((each) => each.key === key)?.resolve(fields);
    this.#awaited = this.#awaited.filter((each) => each.key !== key);
    return true;
  }

  #describe(error: Error): ClientError {
    const { host, port } = this.#address;
    return new ClientError(`${host}:${port}: ${socketError(error).message}`, { cause: error });
  }

  #fail(error: Error): void {
    const failure = (this.failure ??= this.#describe(error));
    if (!this.#isClosed && this.#awaited.length === 0) this.#options.onFailure(failure);
    for (const awaited of this.#awaited.splice(0)) awaited.reject(failure);
    this.destroy();
  }
}
