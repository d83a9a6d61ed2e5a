import { randomUUID } from "node:crypto";
import { connect, type Socket } from "node:net";
import { connect as connectTls } from "node:tls";
import mqttPacket, { type Packet } from "mqtt-packet";
import { Block } from "../../../bytes/block.ts";
import { ByteWriter } from "../../../bytes/byte-writer.ts";
import { PacketReader } from "../../../protocols/mqtt/packet-reader.ts";
import { isSentByServerOnly } from "../../../protocols/mqtt/packets.ts";
import type { Address } from "../address.ts";
import { PerfError } from "../load.ts";
import { socketFailure } from "../socket.ts";

export interface ClientListener {
  /** A PUBLISH or a PUBACK. */
  take(head: number, view: DataView, start: number, end: number): void;
  caughtUp(): void;
}

/** Just enough of an MQTT 3.1.1 client to make a load. */
export class Client {
  readonly socket: Socket;
  /** Sent after each read. */
  readonly answers = new ByteWriter();
  readonly #address: Address;
  readonly #timeoutSeconds: number;
  #request: { resolve(lastByte: number): void; reject(error: Error): void } | undefined = undefined;
  #isClosed = false;

  constructor(address: Address, timeoutSeconds: number, listener: ClientListener, onFailure: (error: Error) => void) {
    this.#address = address;
    this.#timeoutSeconds = timeoutSeconds;
    const take = (head: number, { view }: Block, start: number, end: number): boolean => {
      if (isSentByServerOnly(head >> 4)) this.#request?.resolve(view.getUint8(end - 1));
      else listener.take(head, view, start, end);
      return true;
    };
    const reader = new PacketReader({ isPaused: false, take }, Infinity);
    const { host, port } = address;
    const fail = (error: Error): void => {
      if (!this.#isClosed) (this.#request?.reject.bind(this.#request) ?? onFailure)(socketFailure(address, error));
      this.#isClosed = true;
    };
    this.socket = (address.url.protocol === "mqtts:" ? connectTls({ host, port }) : connect(port, host)).setNoDelay();
    this.socket.on("error", fail).on("close", () => fail(new Error("the broker closed the connection")));
    this.socket.on("data", (bytes: Buffer) => {
      reader.read(new Block(bytes), 0, bytes.length);
      if (this.answers.length > 0) this.socket.write(this.answers.written());
      this.answers.release();
      listener.caughtUp();
    });
  }

  async open(clientId: string = randomUUID(), clean = true): Promise<void> {
    const { user, password, virtualHost } = this.#address;
    const username = virtualHost === "/" ? user : `${virtualHost}:${user}`;
    const code = await this.request({
      cmd: "connect",
      clientId,
      clean,
      keepalive: 0,
      username,
      password: Buffer.from(password),
    });
    if (code !== 0) throw new PerfError(`the broker refused the connection with return code ${code}`);
  }

  /** Resolves to the last byte of the reply, which is its return code. */
  request(packet: Packet): Promise<number> {
    const timer = setTimeout(() => this.socket.destroy(new Error("no answer in time")), this.#timeoutSeconds * 1000);
    this.socket.write(mqttPacket.generate(packet));
    return new Promise<number>((resolve, reject) => (this.#request = { resolve, reject })).finally(() => {
      clearTimeout(timer);
      this.#request = undefined;
    });
  }

  /** Resolves once the broker has read all that was written. */
  async close(): Promise<void> {
    await this.request({ cmd: "pingreq" });
    this.#isClosed = true;
    await new Promise<void>((resolve) => this.socket.end(mqttPacket.generate({ cmd: "disconnect" }), resolve));
  }

  destroy(): void {
    this.#isClosed = true;
    this.socket.destroy();
  }
}
