import { Block } from "../../bytes/block.ts";
import { ByteWriter, setUint64 } from "../../bytes/byte-writer.ts";
import { writeContent, writeContentHeader } from "../../protocols/amqp091/content.ts";
import { ReplyCode } from "../../protocols/amqp091/errors.ts";
import {
  beginFrame,
  endFrame,
  FRAME_END,
  FRAME_HEAD_BYTES,
  FRAME_OVERHEAD_BYTES,
  FrameType,
  setFrameHead,
} from "../../protocols/amqp091/frames.ts";
import { writeMethod } from "../../protocols/amqp091/method-codec.ts";
import { type Arguments, methodCode, type MethodName } from "../../protocols/amqp091/methods.ts";
import type { Message } from "../../queue/message.ts";
import type { ConsumerOutput } from "../../session/consumer.ts";
import type { Outbox } from "../../sockets/outbox.ts";

/** A stored body of this size goes to the socket without being copied. */
const LENT_BODY_BYTES = 32 * 1024;
/** The delivery tag and the redelivered flag. */
const DELIVERY_BYTES = 9;

/**
 * Writes the frames of one channel to the connection's outbox. A message's frames are never interleaved with others.
 */
export class ChannelOutput {
  readonly #outbox: Outbox;
  readonly #channel: number;
  readonly #maxFrameBytes: number;

  constructor(outbox: Outbox, channel: number, maxFrameBytes: number) {
    this.#outbox = outbox;
    this.#channel = channel;
    this.#maxFrameBytes = maxFrameBytes;
  }

  send<Name extends MethodName>(name: Name, values?: Partial<Arguments<Name>>): void {
    writeMethod(this.#outbox.open(), this.#channel, name, values);
  }

  confirm(first: number, last: number, isStored: boolean): void {
    const writer = this.#outbox.open();
    const frame = beginFrame(writer, FrameType.method, this.#channel);
    writer
      .uint32(isStored ? ACK : NACK)
      .uint64(last)
      .uint8((last > first ? MULTIPLE : 0) | (isStored ? 0 : REQUEUE));
    endFrame(writer, frame);
  }

  sendReturn(message: Message): void {
    this.send("basic.return", { replyCode: ReplyCode.NO_ROUTE, replyText: "NO_ROUTE", ...message.readRoute() });
    this.#sendContent(this.#outbox.open(), message);
  }

  sendGot(deliveryTag: number, message: Message, messageCount: number): void {
    this.send("basic.get-ok", {
      deliveryTag,
      redelivered: message.isRedelivered,
      ...message.readRoute(),
      messageCount,
    });
    this.#sendContent(this.#outbox.open(), message);
  }

  /** `supportsCancelNotify` says whether the client understands a `basic.cancel` from the broker. */
  forConsumer(consumerTag: string, supportsCancelNotify: boolean): ConsumerOutput {
    const writer = new ByteWriter();
    beginFrame(writer, FrameType.method, this.#channel);
    writer.uint32(methodCode("basic.deliver")).shortText(consumerTag);
    const prefix = new Block(writer.written());
    return {
      deliver: (deliveryTag, message) => this.#deliver(prefix, deliveryTag, message),
      cancelled: () => {
        if (supportsCancelNotify) this.send("basic.cancel", { consumerTag, noWait: true });
      },
    };
  }

  /** `prefix` is the frame up to the delivery tag, which is the same for all of a consumer's messages. */
  #deliver(prefix: Block, deliveryTag: number, message: Message): void {
    const writer = this.#outbox.open();
    const length = prefix.length + DELIVERY_BYTES + message.routeLength + 1;
    const start = writer.reserve(length);
    const block = writer.block;
    const view = block.view;
    const delivery = start + prefix.length;
    prefix.copyTo(block, start, 0, prefix.length);
    view.setUint32(start + 3, length - FRAME_OVERHEAD_BYTES);
    setUint64(view, delivery, deliveryTag);
    view.setUint8(delivery + 8, message.isRedelivered ? 1 : 0);
    message.route.copyTo(block, delivery + DELIVERY_BYTES, message.routeStart, message.routeLength);
    view.setUint8(start + length - 1, FRAME_END);
    this.#sendContent(writer, message);
  }

  #sendContent(writer: ByteWriter, message: Message): void {
    if (message.bodyLength < LENT_BODY_BYTES || !message.isStored) {
      return writeContent(writer, this.#channel, message, this.#maxFrameBytes);
    }
    writeContentHeader(writer, this.#channel, message);
    const maxPayloadBytes = this.#maxFrameBytes - FRAME_OVERHEAD_BYTES;
    for (let sent = 0; sent < message.bodyLength; sent += maxPayloadBytes) {
      const size = Math.min(maxPayloadBytes, message.bodyLength - sent);
      const start = writer.reserve(FRAME_HEAD_BYTES);
      setFrameHead(writer.block.view, start, FrameType.body, this.#channel, size);
      this.#outbox.lend(message.body, message.bodyStart + sent, size);
      writer.uint8(FRAME_END);
    }
  }
}

const ACK = methodCode("basic.ack");
const NACK = methodCode("basic.nack");
const MULTIPLE = 1;
/** It means nothing in a confirm, but RabbitMQ sets it. */
const REQUEUE = 2;
