import { type Json, tableFromJson } from "../../src/protocols/amqp091/field-value.ts";
import { FrameReader } from "../../src/protocols/amqp091/frame-reader.ts";
import { FrameType } from "../../src/protocols/amqp091/frames.ts";
import { decodeMethod } from "../../src/protocols/amqp091/method-codec.ts";
import { methodCode, type MethodName } from "../../src/protocols/amqp091/methods.ts";
import { Block } from "../../src/bytes/block.ts";
import { RawClient } from "../../test/support/raw-client.ts";
import type { StartTraffic } from "./measure.ts";

type Table = Record<string, Json>;

const CLOSE = methodCode("channel.close");

/** The connections and queues of one load. They are removed afterwards, so that the next load finds an idle broker. */
export class Fixture {
  readonly count: (messages: number) => void;
  readonly #url: string;
  readonly #control: RawClient;
  readonly #clients: RawClient[] = [];
  readonly #queues: string[] = [];

  /** Makes traffic from `start`, which may return a function that stops it before the connections are closed. */
  static traffic(start: (fixture: Fixture) => Promise<(() => Promise<void>) | void>): StartTraffic {
    return async ({ url }, count) => {
      const fixture = new Fixture(url, await RawClient.open(url), count);
      const stop = await start(fixture);
      return async () => {
        await stop?.();
        for (const client of fixture.#clients) client.destroy();
        for (const queue of fixture.#queues) await fixture.#control.call(1, "queue.delete", { queue });
        fixture.#control.destroy();
      };
    };
  }

  private constructor(url: string, control: RawClient, count: (messages: number) => void) {
    this.#url = url;
    this.#control = control;
    this.count = count;
  }

  async connect(): Promise<RawClient> {
    const client = await RawClient.open(this.#url);
    this.#clients.push(client);
    return client;
  }

  /** Declares a durable queue, and returns its name. */
  async queue(table: Table = {}): Promise<string> {
    const queue = `feature-${crypto.randomUUID().slice(0, 8)}`;
    await this.#control.call(1, "queue.declare", { queue, durable: true, arguments: tableFromJson(table) });
    this.#queues.push(queue);
    return queue;
  }

  /** Declares an exchange that goes with its last binding, and returns its name. */
  async exchange(type: string): Promise<string> {
    const exchange = `feature-${crypto.randomUUID().slice(0, 8)}`;
    await this.#control.call(1, "exchange.declare", { exchange, type, autoDelete: true });
    return exchange;
  }

  async bind(exchange: string, target: string, routingKey: string, table: Table = {}): Promise<void> {
    const rule = { routingKey, arguments: tableFromJson(table) };
    if (this.#queues.includes(target)) await this.#control.call(1, "queue.bind", { exchange, queue: target, ...rule });
    else await this.#control.call(1, "exchange.bind", { source: exchange, destination: target, ...rule });
  }
}

/**
 * Replaces the client's decoder by one that only counts one method, so that the client is not the bottleneck. `onRead`
 * gets the count after each socket read.
 */
export function countMethods(client: RawClient, name: MethodName, onRead: (count: number) => void): void {
  const wanted = methodCode(name);
  let count = 0;
  const frame = (type: number, _channel: number, block: Block, start: number, end: number): boolean => {
    const code = type === FrameType.method ? block.view.getUint32(start) : 0;
    if (code === CLOSE) throw new Error(JSON.stringify(decodeMethod(block, start, end)));
    if (code === wanted) count++;
    return true;
  };
  const reader = new FrameReader({ frame, release() {} }, Infinity);
  client.socket.removeAllListeners("data").on("data", (bytes: Buffer) => {
    count = 0;
    reader.read(new Block(bytes), 0, bytes.length);
    if (count > 0) onRead(count);
  });
}
