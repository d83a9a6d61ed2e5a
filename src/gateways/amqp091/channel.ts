import { Undecided } from "../../access/undecided.ts";
import type { Block } from "../../bytes/block.ts";
import { getUint64 } from "../../bytes/byte-reader.ts";
import { AmqpError } from "../../protocols/amqp091/errors.ts";
import { endOfFrame } from "../../protocols/amqp091/frame-reader.ts";
import { FRAME_HEAD_BYTES, FrameType } from "../../protocols/amqp091/frames.ts";
import { decodeMethod } from "../../protocols/amqp091/method-codec.ts";
import { type Arguments, type Method, methodCode } from "../../protocols/amqp091/methods.ts";
import { Budget, Cost } from "../../runtime/budget.ts";
import { type Timer, yieldTurn } from "../../runtime/clock.ts";
import type { Client } from "../../session/client.ts";
import type { Session } from "../../session/session.ts";
import type { Outbox } from "../../sockets/outbox.ts";
import type { Flow } from "../../vhost/flow.ts";
import { asAmqpError } from "../reply-codes.ts";
import { ChannelMethods } from "./channel-methods.ts";
import type { ChannelOutput } from "./channel-output.ts";
import { DeferredFrames } from "../amqp/deferred-frames.ts";
import { type BodyBudget, IncomingMessage } from "./incoming-message.ts";

const PUBLISH = methodCode("basic.publish");
const ACK = methodCode("basic.ack");
const NACK = methodCode("basic.nack");
const REJECT = methodCode("basic.reject");
const OPEN = methodCode("channel.open");
const CLOSE = methodCode("channel.close");
const CLOSE_OK = methodCode("channel.close-ok");
/** Method code, delivery tag and flags. */
const SETTLEMENT_BYTES = 13;
/**
 * After a bad publish or settlement, `channel.close` waits this long for the channel's next request. RabbitMQ is slower
 * to close, so programs written for it expect that request to fail, and see a different error if the close comes first.
 */
const LATE_CLOSE_MILLISECONDS = 20;

export function codeOf(type: number, block: Block, start: number, end: number): number {
  return type === FrameType.method && end - start >= 4 ? block.view.getUint32(start) : 0;
}

function isSettlement(code: number): boolean {
  return code === ACK || code === NACK || code === REJECT;
}

/** What a channel needs of its connection. */
export interface ChannelHost extends BodyBudget {
  readonly supportsCancelNotify: boolean;
  /** Closes the whole connection. `code` is the method to blame. */
  failOn(error: unknown, code: number): void;
  readonly outbox: Outbox;
  /** The channel is to be resumed when publishers may go on, and the peer reads its replies. */
  awaitFlow(channel: Channel, isPublishing: boolean): void;
  /** Throws `AmqpError` if the connection may have no further channel. */
  channelOpening(): void;
  /** The channel's deferred frames have grown or shrunk by this much. */
  deferred(bytes: number): void;
  channelFailed(channel: Channel, error: AmqpError): void;
  channelClosed(): void;
  channelIdle(channel: Channel): void;
}

/**
 * The frames of one channel number, in order, through any number of opens and closes. While a request is being
 * answered, or a publish is held back, later frames are set aside, so that the connection's other channels carry on.
 */
export class Channel {
  readonly number: number;
  /** Whether the connection must call `detach` before it reuses its buffers. */
  isAttached = false;
  readonly #host: ChannelHost;
  readonly #client: Client;
  readonly #flow: Flow;
  readonly #output: ChannelOutput;
  readonly #incoming: IncomingMessage;
  readonly #deferred: DeferredFrames;
  #lateClose: { values: Arguments<"channel.close">; timer: Timer } | undefined = undefined;
  #session!: Session;
  #methods!: ChannelMethods;
  #waitsFor: "nothing" | "answer" | "flow" = "nothing";
  /** While `closing` we have sent `channel.close`, and ignore all but the reply. */
  #state: "unused" | "open" | "closing" | "closed" | "discarded";

  constructor(number: number, host: ChannelHost, client: Client, output: ChannelOutput, hasBeenOpen: boolean) {
    this.#state = hasBeenOpen ? "closed" : "unused";
    this.number = number;
    this.#host = host;
    this.#flow = client.vhost.context.flow;
    this.#output = output;
    this.#client = client;
    this.#incoming = new IncomingMessage(host);
    this.#deferred = new DeferredFrames(host.inbox.account);
  }

  get isIdle(): boolean {
    return this.#waitsFor === "nothing";
  }

  /** It is closed, and has no frames left. */
  get isFinished(): boolean {
    return this.#state === "closed" && this.isIdle;
  }

  frame(type: number, block: Block, start: number, end: number): void {
    if (this.#waitsFor === "nothing" || this.#mayOvertake(type, block, start, end)) {
      const cost = this.#process(type, block, start, end);
      this.#host.inbox.spend(cost);
      if (cost > 0) return;
    }
    const bytesBefore = this.#deferred.bytes;
    this.#deferred.add(type, block, start, end);
    this.#host.deferred(this.#deferred.bytes - bytesBefore);
  }

  /**
   * The fast path for publishes: takes consecutive messages that are each three whole frames (method, header, body),
   * and checks the channel's state once for all of them. Returns the position of the first frame that it left.
   */
  takePublishes(block: Block, start: number, end: number, maxFrameBytes: number): number {
    const incoming = this.#incoming;
    if (!this.isIdle || this.#state !== "open" || incoming.expects !== "method" || this.#session.publisher.isHeld)
      return start;
    const { number } = this;
    const session = this.#session;
    const { view } = block;
    const allowance = this.#host.inbox.budget.left;
    let cost = 0;
    let position = start;
    try {
      while (cost < allowance) {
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
        cost += session.publisher.takeCost();
      }
    } catch (error) {
      this.#fail(error, PUBLISH);
    }
    this.#host.inbox.spend(cost);
    return position;
  }

  detach(): void {
    this.isAttached = false;
    this.#incoming.detach();
  }

  /** Works off the deferred frames, until one makes the channel wait again. */
  #resume(): void {
    const deferred = this.#deferred;
    const bytesBefore = deferred.bytes;
    const budget = new Budget();
    this.#waitsFor = "nothing";
    deferred.takeWhile((type, block, start, end) => {
      if (budget.isSpent && this.isIdle) this.#await(this.#yieldTurn(), 0);
      const cost = this.isIdle ? this.#process(type, block, start, end) : 0;
      budget.spend(cost);
      return cost > 0;
    });
    // During an alarm new settlements overtake held publishes. Apply the deferred ones first, to keep their order.
    if (this.#isHeldByAlarm) deferred.takeAny((...frame) => this.#mayOvertake(...frame) && this.#process(...frame) > 0);
    this.#incoming.detach();
    this.#host.deferred(deferred.bytes - bytesBefore);
    deferred.compact();
    if (deferred.bytes > 0) this.#host.inbox.spend(budget.spent);
    if (this.isIdle) this.#host.channelIdle(this);
  }

  /** Tries again, if the channel was waiting for flow. */
  retry(): void {
    if (this.#waitsFor === "flow") this.#resume();
  }

  /** The connection is going: nothing more is processed. */
  discard(): void {
    this.#sendLateClose();
    this.#state = "discarded";
    this.#deferred.clear();
    this.#incoming.abandon();
  }

  /** During an alarm, settlements pass the held publishes, because they are what frees memory and disk. */
  #mayOvertake(type: number, block: Block, start: number, end: number): boolean {
    return this.#isHeldByAlarm && isSettlement(codeOf(type, block, start, end));
  }

  get #isHeldByAlarm(): boolean {
    return this.#waitsFor === "flow" && this.#flow.reason !== undefined && this.#session.transaction === undefined;
  }

  /** Returns what the frame cost, or 0 if it must be offered again. */
  #process(type: number, block: Block, start: number, end: number): number {
    const code = codeOf(type, block, start, end);
    const incoming = this.#incoming;
    try {
      if (this.#state !== "open") return this.#processUnopened(code, block, start, end);
      if (type === FrameType.header) return incoming.addHeader(block, start, end) ? this.#publish() : Cost.frame;
      if (type === FrameType.body) return incoming.addBody(block, start, end) ? this.#publish() : Cost.frame;
      if (incoming.expects !== "method") throw incoming.unexpected(`non content ${incoming.expects} frame`);
      if (code === PUBLISH) return this.#beginPublish(block, start, end);
      if (end - start === SETTLEMENT_BYTES && isSettlement(code)) return this.#settle(code, block.view, start);
      if (this.#host.outbox.isOverflowing) return this.#awaitFlow(false);

      const method = decodeMethod(block, start, end);
      const answer = method.name === "channel.close" ? this.#close() : this.#handle(method);
      if (answer) this.#await(answer, code);
    } catch (error) {
      this.#fail(error, type === FrameType.method ? code : PUBLISH);
    }
    return Cost.request;
  }

  #handle(method: Method): Promise<void> | void {
    return this.#client.access.whenDecided(() => this.#methods.handle(method));
  }

  #beginPublish(block: Block, start: number, end: number): number {
    if (this.#session.publisher.isHeld) return this.#awaitFlow(true);
    this.#incoming.begin(block, start, end);
    return Cost.frame;
  }

  #awaitFlow(isPublishing: boolean): 0 {
    this.#waitsFor = "flow";
    this.#host.awaitFlow(this, isPublishing);
    return 0;
  }

  #publish(): number {
    this.#session.publish(this.#incoming.message, this.#incoming.isMandatory);
    return Cost.frame + this.#session.publisher.takeCost();
  }

  #settle(code: number, view: DataView, start: number): number {
    const tag = getUint64(view, start + 4);
    const bits = view.getUint8(start + 12);
    const isRequeued = (bits & (code === NACK ? 2 : 1)) !== 0;
    const outcome = code === ACK ? "ack" : !isRequeued ? "reject" : code === NACK ? "return" : "requeue";
    const isMultiple = code !== REJECT && (bits & 1) !== 0;
    // A settlement that overtakes held publishes is done in one go, because the channel is already waiting for flow.
    if (isMultiple && this.isIdle) {
      const longJob = this.#session.settleUpTo(tag, outcome);
      if (longJob) this.#await(longJob, code);
    } else {
      this.#session.settle(tag, isMultiple, outcome);
    }
    return 2 * Cost.frame;
  }

  #processUnopened(code: number, block: Block, start: number, end: number): number {
    const state = this.#state;
    if (state === "discarded") return Cost.frame;
    if (code !== 0 && code !== PUBLISH && !isSettlement(code)) this.#sendLateClose();
    if (code === CLOSE && state !== "unused") this.#output.send("channel.close-ok");
    if (code === CLOSE_OK && state === "closing") this.#leave();
    if (state === "closing") return Cost.frame;
    // These may race with the close of their channel.
    if (state === "closed" && (code === CLOSE || code === CLOSE_OK || isSettlement(code))) return Cost.frame;
    if (code !== 0) decodeMethod(block, start, end);
    if (code !== OPEN) throw new AmqpError("CHANNEL_ERROR", "expected 'channel.open'");
    this.#open();
    return Cost.request;
  }

  #open(): void {
    const output = this.#output;
    this.#host.channelOpening();
    this.#session = this.#client.openSession(this.number, {
      returned: (message) => output.sendReturn(message),
      failed: (error) => this.#fail(error, 0),
    });
    this.#methods = new ChannelMethods(this.#session, output, this.#host.supportsCancelNotify);
    this.#state = "open";
    output.send("channel.open-ok");
  }

  async #close(): Promise<void> {
    await this.#session.close();
    if (this.#state !== "open") return;
    this.#output.send("channel.close-ok");
    this.#leave();
  }

  #leave(): void {
    this.#state = "closed";
    this.#host.channelClosed();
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

  /**
   * Resumes, in a later turn if the connection has used its share. Requests can be answered without any I/O, so a long
   * pipeline of them would otherwise starve the event loop.
   */
  #resumeFairly(): void {
    if (this.#deferred.bytes > 0) this.#host.inbox.spend(Cost.request);
    if (this.#deferred.bytes > 0 && this.#host.inbox.isHeld) void this.#yieldTurn().then(() => this.#resume());
    else this.#resume();
  }

  #yieldTurn(): Promise<void> {
    return yieldTurn(this.#client.vhost.context.turn.clock);
  }

  #fail(cause: unknown, code: number): void {
    // The publish is not refused after all: it waits for the HTTP service, and the channel with it.
    if (cause instanceof Undecided && code === PUBLISH) {
      const { message, isMandatory } = this.#incoming;
      return this.#await(this.#session.publishAfter(cause.answered, message, isMandatory), code);
    }
    const error = asAmqpError(cause);
    if (!error || error.closesConnection) return this.#host.failOn(cause, code);
    if (this.#state !== "open") return;
    this.#state = "closing";
    this.#incoming.abandon();
    void this.#session.close();
    this.#host.channelFailed(this, error);
    const { replyText, code: replyCode } = error;
    const values = { replyCode, replyText, classId: code >>> 16, methodId: code & 0xffff };
    if (code === PUBLISH || isSettlement(code)) {
      const timer = this.#client.vhost.context.turn.clock.after(LATE_CLOSE_MILLISECONDS, () => this.#sendLateClose());
      this.#lateClose = { values, timer };
    } else {
      this.#output.send("channel.close", values);
    }
    if (code === 0) this.retry();
  }

  #sendLateClose(): void {
    if (this.#lateClose === undefined) return;
    this.#lateClose.timer.cancel();
    this.#output.send("channel.close", this.#lateClose.values);
    this.#lateClose = undefined;
  }
}
