import type { Block } from "../../bytes/block.ts";
import { ByteWriter } from "../../bytes/byte-writer.ts";
import { composite, type Fields } from "./composites.ts";
import { writeFrame } from "./frames.ts";
import { MessageWriter } from "./message-writer.ts";
import {
  abortedTransfer,
  type DeliveryHead,
  setTransferHead,
  TRANSFER_HEAD_BYTES,
  writeTransfer,
} from "./transfers.ts";
import type { Value } from "./values.ts";
import type { Content } from "../amqp091/content.ts";

/** The window that we announce, in frames. It never closes: a peer is slowed by its socket not being read. */
const OUR_WINDOW = 2 ** 30;

/** `nextOffset` is 0 unless it comes from a stream. */
type Outgoing = Content & { readonly isRedelivered: boolean; readonly nextOffset: number };

interface Outbox {
  open(): ByteWriter;
}

/** A delivery whose bytes from `sent` to `end` wait for the peer's window. */
interface Unsent {
  readonly link: DeliveryHead;
  readonly id: number;
  readonly block: Block;
  readonly end: number;
  sent: number;
}

export type LinkState = Partial<Pick<Fields<"flow">, "handle" | "deliveryCount" | "linkCredit" | "drain" | "echo">>;

/**
 * Writes the frames of one session, and keeps its two windows. These count transfer frames, not messages, and like all
 * numbers of the protocol they wrap at 2^32.
 */
export class SessionOutput {
  readonly channel: number;
  readonly outbox: Outbox;
  /** Deliveries are numbered from 1 by their tags. A delivery's id is its tag less one. */
  lastTag = 0;
  readonly #maxFrameBytes: number;
  readonly #messages = new MessageWriter();
  /** Deliveries, and what must follow them, in order. */
  #waiting: (Unsent | (() => void))[] = [];
  #nextIncomingId = 0;
  #announcedAt = 0;
  #nextOutgoingId = 0;
  #peerWindow = 0;
  #peerNextIncomingId = 0;

  constructor(outbox: Outbox, channel: number, maxFrameBytes: number) {
    this.outbox = outbox;
    this.channel = channel;
    this.#maxFrameBytes = maxFrameBytes;
  }

  beginReceived(begin: Fields<"begin">): void {
    this.#announcedAt = this.#nextIncomingId = begin.nextOutgoingId;
    this.#peerWindow = begin.incomingWindow;
  }

  /** Whether a delivery waits for the peer's window. */
  get isBlocked(): boolean {
    return this.#waiting.length > 0;
  }

  send(frame: Value): void {
    writeFrame(this.outbox.open(), this.channel, frame);
  }

  sendBegin(fields: Partial<Fields<"begin">>): void {
    const windows = { nextOutgoingId: 0, incomingWindow: OUR_WINDOW, outgoingWindow: OUR_WINDOW };
    this.send(composite("begin", { ...fields, ...windows }));
  }

  sendFlow(link: LinkState = {}): void {
    this.#announcedAt = this.#nextIncomingId;
    const ids = { nextIncomingId: this.#nextIncomingId, nextOutgoingId: this.#nextOutgoingId };
    this.send(composite("flow", { ...ids, incomingWindow: OUR_WINDOW, outgoingWindow: OUR_WINDOW, ...link }));
  }

  transferReceived(): void {
    this.#nextIncomingId = (this.#nextIncomingId + 1) >>> 0;
    if ((this.#nextIncomingId - this.#announcedAt) >>> 0 > OUR_WINDOW / 2) this.sendFlow();
  }

  flowReceived({ nextIncomingId = 0, incomingWindow }: Fields<"flow">): void {
    // During an alarm a later flow can have overtaken this one.
    if (((nextIncomingId - this.#peerNextIncomingId) | 0) < 0) return;
    this.#peerNextIncomingId = nextIncomingId;
    this.#peerWindow = incomingWindow - Math.max(0, (this.#nextOutgoingId - nextIncomingId) | 0);
    for (let first = this.#waiting[0]; first !== undefined; first = this.#waiting[0]) {
      if (typeof first !== "function" && !this.#sendFrames(first)) return;
      this.#waiting.shift();
      if (typeof first === "function") first();
    }
  }

  /** Runs the action once all deliveries so far have been written. */
  afterDeliveries(action: () => void): void {
    if (this.isBlocked) this.#waiting.push(action);
    else action();
  }

  encode(message: Outgoing): ByteWriter {
    const writer = new ByteWriter();
    writer.grow(message.bodyLength + message.propertiesLength + message.envelopeLength + 256);
    this.#messages.write(writer, message, message.isRedelivered, message.nextOffset - 1);
    return writer;
  }

  /** The usual case, one frame that may leave now, is encoded straight into the outbox. */
  deliver(link: DeliveryHead, tag: number, message: Outgoing): void {
    if (this.#peerWindow > 0 && message.bodyLength < this.#maxFrameBytes && !this.isBlocked) {
      const writer = this.outbox.open();
      const start = writer.reserve(TRANSFER_HEAD_BYTES);
      this.#messages.write(writer, message, message.isRedelivered, message.nextOffset - 1);
      if (writer.length - start <= this.#maxFrameBytes) {
        setTransferHead(writer.block.view, start, writer.length, link, (tag - 1) >>> 0, false);
        this.lastTag = tag;
        return this.#transferSent();
      }
      writer.length = start;
    }
    this.deliverEncoded(link, tag, this.encode(message));
  }

  deliverEncoded(link: DeliveryHead, tag: number, { block, length }: ByteWriter): void {
    this.deliverBytes(link, tag, block, 0, length);
  }

  deliverBytes(link: DeliveryHead, tag: number, block: Block, start: number, end: number): void {
    const delivery = { link, id: (tag - 1) >>> 0, block, end, sent: start };
    this.lastTag = tag;
    if (this.isBlocked || !this.#sendFrames(delivery)) this.#waiting.push(delivery);
  }

  /** Uses a delivery's id up without a message, since ids must have no gaps. */
  abort(link: DeliveryHead, tag: number): void {
    this.deliverEncoded(link, tag, new ByteWriter());
  }

  /** The tag of a delivery's id. It is above `lastTag` for one that has not been made. */
  tagOf(id: number): number {
    return this.lastTag - ((this.lastTag - 1 - id) | 0);
  }

  /** Says whether the whole delivery has been written. */
  #sendFrames(delivery: Unsent): boolean {
    const { link, id, block, end } = delivery;
    if (end === 0) {
      if (this.#peerWindow <= 0) return false;
      this.send(abortedTransfer(link, id));
      this.#transferSent();
    }
    while (delivery.sent < end && this.#peerWindow > 0) {
      const size = Math.min(end - delivery.sent, this.#maxFrameBytes - TRANSFER_HEAD_BYTES);
      writeTransfer(this.outbox.open(), link, id, delivery.sent + size < end, block, delivery.sent, size);
      delivery.sent += size;
      this.#transferSent();
    }
    return delivery.sent === end;
  }

  #transferSent(): void {
    this.#peerWindow--;
    this.#nextOutgoingId = (this.#nextOutgoingId + 1) >>> 0;
  }
}
