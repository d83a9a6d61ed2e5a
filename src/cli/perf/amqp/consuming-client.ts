import type { Block } from "../../../bytes/block.ts";
import { getUint64 } from "../../../bytes/byte-reader.ts";
import { setUint64 } from "../../../bytes/byte-writer.ts";
import {
  FRAME_END,
  FRAME_HEAD_BYTES,
  FRAME_OVERHEAD_BYTES,
  FrameType,
  setFrameHead,
} from "../../../protocols/amqp091/frames.ts";
import { methodCode } from "../../../protocols/amqp091/methods.ts";
import type { ConsumerLink, ConsumerListener } from "../driver.ts";
import { CHANNEL, Client, type ClientContext } from "./client.ts";

const DELIVER = methodCode("basic.deliver");
const ACK = methodCode("basic.ack");
/** The method's code, the delivery tag and the `multiple` bit. */
const ACK_BYTES = 13;
const CONSUMER_TAG = "perf";

/** Consumes one queue. `#unacked` counts the deliveries since the last ack, which the next ack covers all at once. */
export class ConsumingClient extends Client implements ConsumerLink {
  readonly #queue: string;
  readonly #listener: ConsumerListener;
  /** Messages per ack, or 0 for automatic acks. */
  readonly #ackEvery: number;
  #deliveryTag = 0;
  #bodyBytes = 0;
  #awaitedBytes = 0;
  #unacked = 0;

  constructor(context: ClientContext, queue: string, ackEvery: number, listener: ConsumerListener) {
    super(context);
    this.#queue = queue;
    this.#ackEvery = ackEvery;
    this.#listener = listener;
  }

  async start(): Promise<void> {
    await this.request("basic.consume", { queue: this.#queue, consumerTag: CONSUMER_TAG, noAck: this.#ackEvery === 0 });
  }

  override async close(): Promise<void> {
    await this.request("basic.cancel", { consumerTag: CONSUMER_TAG });
    if (this.#unacked > 0) this.#ack();
    await super.close();
  }

  override frame(type: number, channel: number, block: Block, start: number, end: number): boolean {
    const view = block.view;
    if (type === FrameType.body) {
      if (this.#awaitedBytes === this.#bodyBytes) this.#listener.message(view, start, end, this.#bodyBytes);
      this.#awaitedBytes -= end - start;
      if (this.#awaitedBytes === 0) this.#complete();
    } else if (type === FrameType.header) {
      this.#awaitedBytes = this.#bodyBytes = getUint64(view, start + 4);
      if (this.#bodyBytes === 0) {
        this.#listener.message(view, end, end, 0);
        this.#complete();
      }
    } else if (type === FrameType.method && view.getUint32(start) === DELIVER) {
      this.#deliveryTag = getUint64(view, start + 5 + view.getUint8(start + 4));
    } else {
      return super.frame(type, channel, block, start, end);
    }
    return true;
  }

  override release(): void {
    this.flush();
    this.#listener.caughtUp();
  }

  #complete(): void {
    if (this.#ackEvery > 0 && ++this.#unacked === this.#ackEvery) this.#ack();
  }

  /** Written by hand, because the general encoder is too slow to run for every message. */
  #ack(): void {
    const start = this.output.reserve(FRAME_OVERHEAD_BYTES + ACK_BYTES);
    const view = this.output.block.view;
    const payload = start + FRAME_HEAD_BYTES;
    setFrameHead(view, start, FrameType.method, CHANNEL, ACK_BYTES);
    view.setUint32(payload, ACK);
    setUint64(view, payload + 4, this.#deliveryTag);
    view.setUint8(payload + 12, this.#unacked > 1 ? 1 : 0);
    view.setUint8(payload + ACK_BYTES, FRAME_END);
    this.#unacked = 0;
  }
}
