import type { Block } from "../../../bytes/block.ts";
import { getUint64 } from "../../../bytes/byte-reader.ts";
import { ByteWriter } from "../../../bytes/byte-writer.ts";
import { Content, writeContent } from "../../../protocols/amqp091/content.ts";
import { encodeTable } from "../../../protocols/amqp091/field-table.ts";
import { field } from "../../../protocols/amqp091/field-value.ts";
import {
  CONTENT_HEAD_BYTES,
  FRAME_HEAD_BYTES,
  FRAME_OVERHEAD_BYTES,
  FrameType,
} from "../../../protocols/amqp091/frames.ts";
import { writeMethod } from "../../../protocols/amqp091/method-codec.ts";
import { methodCode } from "../../../protocols/amqp091/methods.ts";
import { encodeProperties, PERSISTENT_MODE, type Properties } from "../../../protocols/amqp091/properties.ts";
import type { PublisherListener } from "../driver.ts";
import type { Load } from "../load.ts";
import { type Template, UNIQUE_SLOT } from "../message-batch.ts";
import { CHANNEL, Client, type ClientContext } from "./client.ts";
import { ConfirmTracker } from "./confirm-tracker.ts";
import { publishRoute } from "./topology.ts";

const ACK = methodCode("basic.ack");
const NACK = methodCode("basic.nack");

/** Writes batches of publishes, and reports each publish's confirm or nack to its listener exactly once. */
export class PublishingClient extends Client {
  readonly #listener: PublisherListener;
  readonly #confirms = new ConfirmTracker();

  constructor(context: ClientContext, listener: PublisherListener) {
    super(context);
    this.#listener = listener;
  }

  write(messages: Buffer): void {
    this.socket.write(messages, this.#written);
  }

  override frame(type: number, channel: number, block: Block, start: number, end: number): boolean {
    const view = block.view;
    const code = type === FrameType.method ? view.getUint32(start) : 0;
    if (code !== ACK && code !== NACK) return super.frame(type, channel, block, start, end);
    const isMultiple = (view.getUint8(start + 12) & 1) === 1;
    this.#listener.settled(this.#confirms.settle(getUint64(view, start + 4), isMultiple), code === ACK);
    return true;
  }

  readonly #written = (): void => this.#listener.written();
}

export function publishTemplate(load: Load, maxFrameBytes: number): Template {
  const content = new Content();
  content.setProperties(
    encodeProperties({
      deliveryMode: load.persistent ? PERSISTENT_MODE : undefined,
      ...(load.properties ? varyingProperties() : {}),
    }),
  );
  content.setBody(Buffer.alloc(load.size, "leveret "));

  const writer = new ByteWriter();
  writeMethod(writer, CHANNEL, "basic.publish", publishRoute(load));
  const headerFrameBytes = FRAME_OVERHEAD_BYTES + CONTENT_HEAD_BYTES + content.propertiesLength;
  const bodyStart = writer.length + headerFrameBytes + FRAME_HEAD_BYTES;
  writeContent(writer, CHANNEL, content, maxFrameBytes);
  return { bytes: writer.written(), bodyStart };
}

function varyingProperties(): Properties {
  return {
    contentType: "application/octet-stream",
    timestamp: Math.floor(Date.now() / 1000),
    messageId: `message-${UNIQUE_SLOT}`,
    headers: encodeTable([
      ["trace", field.text(`trace-${UNIQUE_SLOT}`)],
      ["order", field.text(`order-${UNIQUE_SLOT}`)],
    ]),
  };
}
