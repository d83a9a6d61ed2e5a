import { once } from "node:events";
import { connect } from "node:net";
import { onTestFinished, vi } from "vitest";
import { WebSocket } from "ws";
import { FrameReader } from "../../src/protocols/stomp/index.ts";

const PATIENCE = { interval: 2, timeout: 10_000 };

export interface Frame {
  command: string;
  headers: Record<string, string>;
  body: string;
}

/** A STOMP client that sends exactly what it is told to, over a `stomp://` or `ws://` address. */
export class RawStomp {
  readonly frames: Frame[] = [];
  isClosed = false;
  heartBeats = 0;
  /** Writes bytes as they are. */
  write!: (bytes: string | Buffer) => void;
  close!: () => void;
  #lastReceipt = 0;
  readonly #reader = new FrameReader((command, headers, body) => {
    if (command === "CONNECTED") this.#reader.version = headers.version as never;
    this.frames.push({ command, headers: { ...headers }, body: Buffer.from(body).toString() });
  });

  static async dial(address: string, webSocketOptions = {}) {
    const client = new RawStomp();
    const { protocol, port } = new URL(address);
    const socket = protocol === "ws:" ? new WebSocket(address, webSocketOptions) : connect(Number(port), "127.0.0.1");
    const isWeb = socket instanceof WebSocket;
    client.write = (bytes) => (isWeb ? socket.send(bytes) : socket.write(bytes));
    client.close = () => (isWeb ? socket.close() : socket.end());
    socket.on(isWeb ? "message" : "data", (bytes) => {
      if (bytes.length === 1 && bytes[0] === 10) client.heartBeats++;
      client.#reader.push(bytes);
    });
    socket.on("close", () => (client.isClosed = true));
    onTestFinished(() => {
      if (isWeb) socket.terminate();
      else socket.destroy();
    });
    await once(socket, isWeb ? "open" : "connect");
    socket.on("error", () => {});
    return client;
  }

  static async logIn(address: string, headers = "accept-version:1.2") {
    const client = await RawStomp.dial(address);
    client.send(`CONNECT|${headers}`);
    const { command, body } = await client.next();
    if (command !== "CONNECTED") throw new Error(body);
    return client;
  }

  /** Sends frames in one write. In each, `|` stands for a line break, and `||` starts the body. */
  send(...frames: string[]) {
    this.write(
      frames.map((frame) => `${(frame.includes("||") ? frame : `${frame}||`).replaceAll("|", "\n")}\0`).join(""),
    );
  }

  async next() {
    await vi.waitUntil(() => this.frames.length > 0, PATIENCE);
    return this.frames.shift()!;
  }

  /** Sends frames, and returns all that came before the broker had dealt with them. */
  async exchange(...frames: string[]) {
    const receipt = `sync-${++this.#lastReceipt}`;
    this.send(...frames, `BEGIN|transaction:${receipt}`, `ABORT|transaction:${receipt}|receipt:${receipt}`);
    const answers: Frame[] = [];
    for (let frame = await this.next(); frame.headers["receipt-id"] !== receipt; frame = await this.next()) {
      answers.push(frame);
    }
    return answers;
  }

  /** Waits for the broker to close, and returns the frames that have not been taken. */
  async lastFrames() {
    await vi.waitUntil(() => this.isClosed, PATIENCE);
    return this.frames;
  }
}
