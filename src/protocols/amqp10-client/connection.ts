import type { Socket } from "node:net";
import type { Block } from "../../bytes/block.ts";
import { ByteWriter } from "../../bytes/byte-writer.ts";
import type { ClientBuffers } from "../amqp091-client/connection.ts";
import { ClientError, socketError } from "../amqp091-client/errors.ts";
import { openSocket } from "../amqp091-client/socket.ts";
import type { AmqpAddress } from "../amqp091-client/uri.ts";
import {
  composite,
  type Composite,
  type CompositeName,
  type Fields,
  parseAs,
  parseComposite,
} from "../amqp10/composites.ts";
import { Cursor } from "../amqp10/cursor.ts";
import {
  AMQP_HEADER,
  type FrameHandler,
  FrameReader,
  FrameType,
  MIN_FRAME_BYTES,
  SASL_HEADER,
  writeFrame,
} from "../amqp10/frames.ts";
import { SessionOutput } from "../amqp10/session-output.ts";
import { Disposition, DISPOSITION, Transfer, TRANSFER } from "../amqp10/transfers.ts";
import { entriesOf, mapOf, readValue, symbol, textOf, type Value } from "../amqp10/values.ts";

const MAX_FRAME_BYTES = 131_072;
const DEFAULT_HEARTBEAT_SECONDS = 10;

/** The frames for a connection's one link. */
export interface LinkHandler {
  flow?(flow: Fields<"flow">): void;
  transfer?(transfer: Transfer, block: Block, start: number, end: number): void;
  disposition?(disposition: Disposition): void;
  /** All frames of a socket's read have been handled. */
  caughtUp?(): void;
  /** The socket has taken all that was written. */
  drained?(): void;
}

export interface ClientOptions {
  /** What the broker lists the connection as. */
  readonly name: string;
  readonly buffers: ClientBuffers;
  /** Asks for the vhost `/` by name. Otherwise that stands for the default, and suits brokers without vhosts. */
  readonly namesVhost?: boolean;
  /** How long each answer may take. */
  readonly timeoutSeconds: number;
  /** Called once, unless it was `close` or `destroy` that ended the connection. */
  onFailure(error: Error): void;
}

export function describeError(error: Value | undefined): string {
  const { condition, description } = parseAs("error", error) ?? {};
  return [condition, description].filter(Boolean).join(": ") || "no reason was given";
}

/** An AMQP 1.0 connection with one session and one link, which is all that a shovel's end or a load needs. */
export class Amqp10Client implements FrameHandler {
  output!: SessionOutput;
  /** What the broker calls itself. */
  product: string | undefined;
  readonly #address: AmqpAddress;
  readonly #options: ClientOptions;
  readonly #frames = new FrameReader(this, MAX_FRAME_BYTES);
  readonly #writer = new ByteWriter();
  readonly #cursor = new Cursor();
  readonly #transfer = new Transfer();
  readonly #disposition = new Disposition();
  #socket: Socket | undefined;
  #link: LinkHandler = {};
  #awaited: { kind: CompositeName; resolve(frame: Composite): void; reject(error: Error): void } | undefined;
  #heartbeats: NodeJS.Timeout[] = [];
  #hasReceived = false;
  #isDetaching = false;
  #failure: Error | undefined;

  constructor(address: AmqpAddress, options: ClientOptions) {
    this.#address = address;
    this.#options = options;
  }

  get isCongested(): boolean {
    return this.#socket!.writableNeedDrain;
  }

  async connect(): Promise<void> {
    const { host, virtualHost = "/", user = "guest", password = "guest", mechanism = "PLAIN" } = this.#address;
    const { heartbeatSeconds = DEFAULT_HEARTBEAT_SECONDS } = this.#address;
    const block = this.#options.buffers.readBlock;
    this.#socket = openSocket(this.#address, block, (length) => this.#read(block, length))
      .on("error", (error) => this.#fail(socketError(error)))
      .on("close", () => this.#fail(new ClientError("the broker closed the connection")))
      .on("drain", () => this.#link.drained?.());
    this.open().bytes(SASL_HEADER);
    await this.#await("sasl-mechanisms");
    const initialResponse = Buffer.from(mechanism === "PLAIN" ? `\0${user}\0${password}` : "");
    writeFrame(this.open(), 0, composite("sasl-init", { mechanism, initialResponse }), FrameType.sasl);
    if ((await this.#await("sasl-outcome")).code !== 0) throw new ClientError("the broker refused the login");

    const { name, namesVhost } = this.#options;
    const open = composite("open", {
      containerId: name,
      hostname: virtualHost === "/" && !namesVhost ? host : `vhost:${virtualHost}`,
      maxFrameSize: MAX_FRAME_BYTES,
      idleTimeOut: heartbeatSeconds * 1000,
      properties: mapOf({ connection_name: name }, symbol),
    });
    writeFrame(this.open().bytes(AMQP_HEADER), 0, open);
    const { maxFrameSize = Infinity, idleTimeOut = 0, properties } = await this.#await("open");
    this.product = textOf(entriesOf(properties).get("product"));
    this.#startHeartbeats(idleTimeOut, heartbeatSeconds * 1000);
    this.output = new SessionOutput(this, 0, Math.max(MIN_FRAME_BYTES, Math.min(maxFrameSize, MAX_FRAME_BYTES)));
    this.output.sendBegin({ handleMax: 0 });
    await this.#await("begin");
  }

  /** Rejects with the broker's reason if it refuses the link. */
  async attach(fields: Partial<Fields<"attach">>, link: LinkHandler): Promise<Fields<"attach">> {
    this.#link = link;
    this.output.send(composite("attach", { name: this.#options.name, handle: 0, ...fields }));
    const answer = await this.#await("attach");
    if ((fields.isReceiver ? answer.source : answer.target) === undefined) await this.#await("detach");
    return answer;
  }

  /** Resolves once the broker has taken back what was not settled. */
  async detach(): Promise<void> {
    this.#isDetaching = true;
    this.output.send(composite("detach", { handle: 0, closed: true }));
    await this.#await("detach");
  }

  /** The writer to append frames to. They are sent when the present task is over. */
  open(): ByteWriter {
    if (this.#writer.length === 0) queueMicrotask(() => this.flush());
    return this.#writer;
  }

  flush(onWritten?: () => void): void {
    const bytes = Buffer.from(this.#writer.written());
    this.#writer.length = 0;
    if (!this.#failure && (bytes.length > 0 || onWritten)) this.#socket!.write(bytes, onWritten);
  }

  setPaused(isPaused: boolean): void {
    if (isPaused) this.#socket!.pause();
    else this.#socket!.resume();
  }

  /** Resolves once the broker has handled all that was sent. */
  async close(): Promise<void> {
    this.setPaused(false);
    // RabbitMQ answers a close without waiting for its sessions, so the session is ended first.
    this.output.send(composite("end"));
    await this.#await("end");
    writeFrame(this.open(), 0, composite("close"));
    await this.#await("close");
    this.destroy();
  }

  destroy(error: Error = new ClientError("the connection was closed")): void {
    this.#failure ??= error;
    this.#heartbeats.forEach(clearInterval);
    this.#socket?.destroy();
    this.#awaited?.reject(this.#failure);
  }

  header(bytes: Buffer): void {
    if (!bytes.equals(SASL_HEADER) && !bytes.equals(AMQP_HEADER))
      throw new ClientError("the broker does not speak AMQP 1.0");
  }

  frame(_type: number, _channel: number, block: Block, start: number, end: number): boolean {
    if (start === end) return true;
    const cursor = this.#cursor.over(block, start, end);
    const descriptor = cursor.descriptor();
    if (descriptor === TRANSFER) {
      const transfer = this.#transfer.read(cursor);
      this.output.transferReceived();
      this.#link.transfer?.(transfer, block, cursor.position, end);
    } else if (descriptor === DISPOSITION) {
      this.#link.disposition?.(this.#disposition.read(cursor));
    } else {
      this.#handle(parseComposite(readValue(cursor.over(block, start, end))));
    }
    return this.#failure === undefined;
  }

  #handle(frame: Composite | undefined): void {
    if (frame?.kind === "begin") this.output.beginReceived(frame);
    if (frame?.kind === "flow") {
      this.output.flowReceived(frame);
      return this.#link.flow?.(frame);
    }
    const isEnding = frame?.kind === "detach" || frame?.kind === "end" || frame?.kind === "close";
    const isAskedFor = frame?.kind === "detach" ? this.#isDetaching : frame?.kind === this.#awaited?.kind;
    if (isEnding && (frame.error !== undefined || !isAskedFor))
      throw new ClientError(`the broker sent ${frame.kind}: ${describeError(frame.error)}`);
    if (frame && frame.kind === this.#awaited?.kind) this.#awaited.resolve(frame);
  }

  #read(block: Block, length: number): void {
    this.#hasReceived = true;
    try {
      this.#frames.read(block, 0, length);
      this.#link.caughtUp?.();
    } catch (error) {
      this.#fail(error instanceof ClientError ? error : new ClientError((error as Error).message, { cause: error }));
    }
  }

  async #await<Name extends CompositeName>(kind: Name): Promise<Fields<Name>> {
    if (this.#failure) throw this.#failure;
    const { timeoutSeconds } = this.#options;
    const timer = setTimeout(
      () => this.#fail(new ClientError(`no ${kind} came within ${timeoutSeconds} s`)),
      timeoutSeconds * 1000,
    );
    try {
      return (await new Promise<Composite>(
        (resolve, reject) => (this.#awaited = { kind, resolve, reject }),
      )) as unknown as Fields<Name>;
    } finally {
      clearTimeout(timer);
      this.#awaited = undefined;
    }
  }

  #startHeartbeats(peerTimeout: number, ownTimeout: number): void {
    const check = (): void => {
      if (!this.#hasReceived && !this.#socket!.isPaused()) this.#fail(new ClientError("the broker has gone silent"));
      this.#hasReceived = false;
    };
    if (this.#failure) return;
    if (peerTimeout > 0)
      this.#heartbeats.push(setInterval(() => writeFrame(this.open(), 0), Math.max(50, peerTimeout / 2)));
    if (ownTimeout > 0) this.#heartbeats.push(setInterval(check, 2 * ownTimeout));
  }

  #fail(error: Error): void {
    if (this.#failure) return;
    this.destroy(error);
    this.#options.onFailure(error);
  }
}
