import { openTransport } from "../../../protocols/stomp-node/transports.ts";
import type { Transport } from "../../../protocols/stomp/client/transport.ts";
import { toError } from "../../../protocols/stomp/errors.ts";
import { FrameReader } from "../../../protocols/stomp/frame-reader.ts";
import { FrameWriter } from "../../../protocols/stomp/frame-writer.ts";
import type { TextHeaders } from "../../../protocols/stomp/frame.ts";
import type { Address } from "../address.ts";
import { socketFailure } from "../socket.ts";

/** The receipt that every SEND asks for, when the load wants confirms. */
export const SEND_RECEIPT = "sent";
const REQUEST_RECEIPT = "done";

export interface ClientContext {
  readonly address: Address;
  readonly timeoutSeconds: number;
  readonly onFailure: (error: Error) => void;
}

export interface ClientListener {
  message?(headers: TextHeaders, body: Uint8Array): void;
  /** The frames of one read have been handled, among them this many receipts for SEND. */
  caughtUp?(receipts: number): void;
}

/** One connection, on the bare codec: the toolkit's client would copy and validate each message. */
export class Client {
  readonly writer = new FrameWriter();
  readonly transport: Transport;
  readonly #context: ClientContext;
  #request: { resolve(headers: TextHeaders): void; reject(error: Error): void } | undefined;
  #failure: Error | undefined;

  constructor(context: ClientContext, listener: ClientListener = {}) {
    let receipts = 0;
    const reader = new FrameReader((command, headers, body) => {
      if (command === "MESSAGE") listener.message?.(headers, body);
      else if (command === "ERROR") throw new Error(`${headers.message}: ${Buffer.from(body).toString()}`);
      else if (headers["receipt-id"] === SEND_RECEIPT) receipts++;
      else this.#request?.resolve(headers);
    });
    const onData = (bytes: Uint8Array): void => {
      try {
        reader.push(bytes);
      } catch (error) {
        return this.#fail(toError(error));
      }
      this.flush();
      listener.caughtUp?.(receipts);
      receipts = 0;
    };
    this.#context = context;
    this.transport = openTransport(context.address.url, { onData, onClose: (reason) => this.#fail(reason) }, undefined);
  }

  /** Returns the broker's name and version. */
  async open(): Promise<string> {
    const { user: login, password: passcode, virtualHost: host } = this.#context.address;
    const { server = "unknown" } = await this.#ask("CONNECT", { "accept-version": "1.2", host, login, passcode });
    return server.split(" ").at(-1)!.replace("/", " ");
  }

  async request(command: string, headers: TextHeaders): Promise<void> {
    await this.#ask(command, { ...headers, receipt: REQUEST_RECEIPT });
  }

  /** RabbitMQ closes a WebSocket before DISCONNECT's receipt is out, so an empty transaction fetches one. */
  async close(): Promise<void> {
    this.writer.write("BEGIN", { transaction: "closing" });
    await this.request("ABORT", { transaction: "closing" });
    this.destroy();
  }

  destroy(): void {
    this.#failure ??= new Error("the connection is closed");
    this.transport.close();
  }

  flush(): void {
    if (this.writer.length === 0) return;
    const batch = this.writer.take();
    this.transport.write(batch, () => this.writer.recycle(batch));
  }

  #ask(command: string, headers: TextHeaders): Promise<TextHeaders> {
    if (this.#failure) return Promise.reject(this.#failure);
    const { timeoutSeconds } = this.#context;
    this.writer.write(command, headers);
    this.flush();
    const giveUp = (): void => this.#fail(new Error(`no answer to ${command} within ${timeoutSeconds} s`));
    const timer = setTimeout(giveUp, timeoutSeconds * 1000);
    const answer = new Promise<TextHeaders>((resolve, reject) => (this.#request = { resolve, reject }));
    return answer.finally(() => clearTimeout(timer));
  }

  #fail(cause: Error): void {
    if (this.#failure) return;
    const failure = (this.#failure = socketFailure(this.#context.address, cause));
    this.transport.close();
    this.#request?.reject(failure);
    this.#context.onFailure(failure);
  }
}
