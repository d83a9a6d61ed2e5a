import { AmqpError } from "../../amqp/errors.ts";
import { endOfFrame } from "../../amqp/frame-reader.ts";
import { FRAME_HEAD_BYTES, FrameType } from "../../amqp/frames.ts";
import { decodeMethod } from "../../amqp/method-codec.ts";
import { methodCode } from "../../amqp/methods.ts";
import type { Client } from "../../broker/client.ts";
import type { Flow } from "../../broker/flow.ts";
import type { Session } from "../../broker/session.ts";
import type { BlockPool } from "../../bytes/block-pool.ts";
import type { Block } from "../../bytes/block.ts";
import { getUint64 } from "../../bytes/byte-reader.ts";
import { ByteWriter } from "../../bytes/byte-writer.ts";
import { breathe } from "../../runtime/clock.ts";
import type { Inbox } from "../inbox.ts";
import type { Outbox } from "../outbox.ts";
import { ChannelMethods } from "./channel-methods.ts";
import type { ChannelOutput } from "./channel-output.ts";
import { type BodyBudget, IncomingMessage } from "./incoming-message.ts";

const PUBLISH = methodCode("basic.publish");
const ACK = methodCode("basic.ack");
const NACK = methodCode("basic.nack");
const REJECT = methodCode("basic.reject");
const CLOSE = methodCode("channel.close");
const CLOSE_OK = methodCode("channel.close-ok");
/** Method code, delivery tag and flags. */
const SETTLEMENT_BYTES = 13;
/** A deferred frame is stored behind its type and length. */
const DEFERRED_HEAD_BYTES = 5;
/** What a request costs, in units of one small frame. */
const REQUEST_EFFORT = 200;
/** How much a channel does in one go. */
const EFFORT_PER_SLICE = 32_768;

export function codeOf(type: number, block: Block, start: number, end: number): number {
  return type === FrameType.method && end - start >= 4 ? block.view.getUint32(start) : 0;
}

export function isSettlement(code: number): boolean {
  return code === ACK || code === NACK || code === REJECT;
}

/** What a channel needs of its connection. */
export interface ChannelHost extends BodyBudget {
  readonly inbox: Inbox;
  readonly pool: BlockPool;
  readonly isToldOfCancel: boolean;
  /** Closes the whole connection. `code` is the method to blame. */
  failOn(error: unknown, code: number): void;
  readonly outbox: Outbox;
  /** The channel is to be resumed when publishers may go on, and the peer reads its replies. */
  awaitFlow(channel: Channel, isPublishing: boolean): void;
  /** Takes back a frame that was deferred behind the close of its channel. */
  reroute(type: number, channel: number, block: Block, start: number, end: number): void;
  /** The channel's deferred frames have grown or shrunk by this much. */
  deferred(bytes: number): void;
  channelFailed(channel: Channel, error: AmqpError): void;
  channelClosed(channel: Channel): void;
  channelIdle(): void;
}

/**
 * The frames of one channel, in order. While a request is being answered, or a publish is held back, later frames are
 * set aside, so that the connection's other channels carry on.
 */
export class Channel {
  readonly number: number;
  readonly session: Session;
  /** Whether the connection must call `detach` before it reuses its buffers. */
  isAttached = false;
  readonly #host: ChannelHost;
  readonly #flow: Flow;
  readonly #output: ChannelOutput;
  readonly #methods: ChannelMethods;
  readonly #incoming: IncomingMessage;
  readonly #deferred: ByteWriter;
  #deferredStart = 0;
  #waitsFor: "nothing" | "answer" | "flow" = "nothing";
  /** We have sent `channel.close`, and ignore all but the reply. */
  #isClosing = false;
  #hasLeft = false;

  constructor(number: number, host: ChannelHost, client: Client, output: ChannelOutput) {
    this.number = number;
    this.#host = host;
    this.#flow = client.vhost.context.flow;
    this.#output = output;
    this.session = client.openSession(number, {
      returned: (message) => output.sendReturn(message),
      failed: (error) => this.#fail(error, 0),
    });
    this.#methods = new ChannelMethods(this.session, output, host.isToldOfCancel);
    this.#incoming = new IncomingMessage(host);
    this.#deferred = new ByteWriter(host.pool);
  }

  get isIdle(): boolean {
    return this.#waitsFor === "nothing";
  }

  frame(type: number, block: Block, start: number, end: number): void {
    if (this.#waitsFor === "nothing" || this.#mayOvertake(type, block, start, end)) {
      const effort = this.#process(type, block, start, end);
      this.#host.inbox.spend(effort);
      if (effort > 0) return;
    }
    this.#deferred
      .uint8(type)
      .uint32(end - start)
      .copy(block, start, end - start);
    this.#host.deferred(DEFERRED_HEAD_BYTES + end - start);
  }

  /** Takes messages of three whole frames each, with the checks that hold for all of them made once. */
  takePublishes(block: Block, start: number, end: number, maxFrameBytes: number): number {
    const incoming = this.#incoming;
    if (!this.isIdle || this.#isClosing || incoming.expects !== "method" || this.#flow.isHeld) return start;
    const { session, number } = this;
    const { view } = block;
    const effortBefore = session.publisher.effort;
    let position = start;
    try {
      while (session.publisher.effort - effortBefore < EFFORT_PER_SLICE) {
        const method = position;
        const header = endOfFrame(view, method, end, FrameType.method, number);
        const body = endOfFrame(view, header, end, FrameType.header, number);
        const next = endOfFrame(view, body, end, FrameType.body, number);
        if (next < 0 || next - method > maxFrameBytes || view.getInt32(method + FRAME_HEAD_BYTES) !== PUBLISH) break;
        position = next;
        incoming.begin(block, method + FRAME_HEAD_BYTES, header - 1);
        if (incoming.addHeader(block, header + FRAME_HEAD_BYTES, body - 1)) position = body;
        else if (!incoming.addBody(block, body + FRAME_HEAD_BYTES, next - 1)) break;
        session.publish(incoming.message, incoming.isMandatory);
      }
    } catch (error) {
      this.#fail(error, PUBLISH);
    }
    this.#host.inbox.spend(session.publisher.effort - effortBefore);
    return position;
  }

  detach(): void {
    this.isAttached = false;
    this.#incoming.detach();
  }

  /** Works off the deferred frames, until one makes the channel wait again. */
  #resume(): void {
    const deferred = this.#deferred;
    const firstStart = this.#deferredStart;
    let spent = 0;
    this.#waitsFor = "nothing";
    while (this.#deferredStart < deferred.length && this.isIdle) {
      const { block } = deferred;
      const start = this.#deferredStart + DEFERRED_HEAD_BYTES;
      const end = start + block.view.getUint32(this.#deferredStart + 1);
      const effort = this.#process(block.view.getUint8(this.#deferredStart), block, start, end);
      if (effort > 0) this.#deferredStart = end;
      spent += effort;
      if (spent > EFFORT_PER_SLICE && this.isIdle) this.#await(this.#breathe(), 0);
    }
    this.#incoming.detach();
    this.#host.deferred(firstStart - this.#deferredStart);
    this.#dropProcessed();
    if (this.isIdle) this.#host.channelIdle();
  }

  /** Tries again, if the channel was waiting for flow. */
  retry(): void {
    if (this.#waitsFor === "flow") this.#resume();
  }

  /** The connection is going: nothing more is processed. */
  discard(): void {
    this.#isClosing = true;
    this.#deferred.length = 0;
    this.#incoming.abandon();
  }

  /** During an alarm, settlements pass the held publishes, because they are what frees memory and disk. */
  #mayOvertake(type: number, block: Block, start: number, end: number): boolean {
    if (this.#waitsFor !== "flow" || this.#flow.alarms.size === 0 || this.session.transaction) return false;
    return isSettlement(codeOf(type, block, start, end));
  }

  /** Returns the effort that the frame took, or 0 if it must be offered again. */
  #process(type: number, block: Block, start: number, end: number): number {
    const code = codeOf(type, block, start, end);
    if (this.#hasLeft) this.#host.reroute(type, this.number, block, start, end);
    if (this.#isClosing) return this.#processWhileClosing(code);
    const incoming = this.#incoming;
    try {
      if (type === FrameType.header) return incoming.addHeader(block, start, end) ? this.#publish() : 1;
      if (type === FrameType.body) return incoming.addBody(block, start, end) ? this.#publish() : 1;
      if (incoming.expects !== "method") throw incoming.unexpected(`non content ${incoming.expects} frame`);
      if (code === PUBLISH) return this.#beginPublish(block, start, end);
      if (end - start === SETTLEMENT_BYTES && isSettlement(code)) return this.#settle(code, block.view, start);
      if (this.#host.outbox.isOverflowing) return this.#awaitFlow(false);

      const method = decodeMethod(block, start, end);
      const answer = method.name === "channel.close" ? this.#close() : this.#methods.handle(method);
      if (answer) this.#await(answer, code);
    } catch (error) {
      this.#fail(error, type === FrameType.method ? code : PUBLISH);
    }
    return REQUEST_EFFORT;
  }

  #beginPublish(block: Block, start: number, end: number): number {
    if (this.#flow.isHeld) return this.#awaitFlow(true);
    this.#incoming.begin(block, start, end);
    return 1;
  }

  #awaitFlow(isPublishing: boolean): 0 {
    this.#waitsFor = "flow";
    this.#host.awaitFlow(this, isPublishing);
    return 0;
  }

  #publish(): number {
    const { publisher } = this.session;
    const effortBefore = publisher.effort;
    this.session.publish(this.#incoming.message, this.#incoming.isMandatory);
    return 1 + publisher.effort - effortBefore;
  }

  #settle(code: number, view: DataView, start: number): number {
    const tag = getUint64(view, start + 4);
    const bits = view.getUint8(start + 12);
    if (code === ACK) this.session.settle(tag, (bits & 1) !== 0, "ack");
    else if (code === NACK) this.session.settle(tag, (bits & 1) !== 0, (bits & 2) !== 0 ? "requeue" : "reject");
    else this.session.settle(tag, false, (bits & 1) !== 0 ? "requeue" : "reject");
    return 2;
  }

  #processWhileClosing(code: number): number {
    if (this.#hasLeft) return 1;
    if (code === CLOSE) this.#output.send("channel.close-ok");
    else if (code === CLOSE_OK) this.#leave();
    return 1;
  }

  async #close(): Promise<void> {
    await this.session.close();
    if (this.#isClosing) return;
    this.#output.send("channel.close-ok");
    this.#leave();
  }

  /** Frames that were sent behind the close are for whatever opens this number next. */
  #leave(): void {
    this.#isClosing = this.#hasLeft = true;
    this.#host.channelClosed(this);
  }

  #await(answer: Promise<void>, code: number): void {
    this.#waitsFor = "answer";
    answer.then(
      () => this.#resumeFairly(),
      (error: unknown) => {
        this.#fail(error, code);
        this.#resumeFairly();
      },
    );
  }

  /** Answers can come without any I/O, so a long pipeline of requests would otherwise never leave the microtask queue. */
  #resumeFairly(): void {
    if (this.#deferred.length > 0) this.#host.inbox.spend(REQUEST_EFFORT);
    if (this.#deferred.length > 0 && this.#host.inbox.isHeld) void this.#breathe().then(() => this.#resume());
    else this.#resume();
  }

  #breathe(): Promise<void> {
    return breathe(this.session.client.vhost.context.turn.clock);
  }

  #dropProcessed(): void {
    const deferred = this.#deferred;
    if (this.#deferredStart < deferred.length / 2) return;
    const remaining = Math.max(0, deferred.length - this.#deferredStart);
    if (remaining === 0) deferred.release();
    else deferred.block.bytes.copyWithin(0, this.#deferredStart, deferred.length);
    deferred.length = remaining;
    this.#deferredStart = 0;
  }

  #fail(error: unknown, code: number): void {
    if (!(error instanceof AmqpError) || error.closesConnection) return this.#host.failOn(error, code);
    if (this.#isClosing) return;
    this.#isClosing = true;
    this.#incoming.abandon();
    void this.session.close();
    this.#host.channelFailed(this, error);
    const { replyText, code: replyCode } = error;
    this.#output.send("channel.close", { replyCode, replyText, classId: code >>> 16, methodId: code & 0xffff });
    if (code === 0) this.retry();
  }
}
