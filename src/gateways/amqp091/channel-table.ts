import type { Block } from "../../bytes/block.ts";
import { AmqpError } from "../../protocols/amqp091/errors.ts";
import type { Client } from "../../session/client.ts";
import { BLOCKED_READ_AHEAD_BYTES, type Connection } from "../../session/connection.ts";
import type { Inbox } from "../../sockets/inbox.ts";
import type { Outbox } from "../../sockets/outbox.ts";
import { ChannelOutput } from "./channel-output.ts";
import { Channel, type ChannelHost } from "./channel.ts";
import type { Tuning } from "../amqp/settings.ts";

/** How far the connection reads ahead of channels that are waiting. */
const READ_AHEAD_BYTES = 256 * 1024;

export interface ChannelTableOptions {
  readonly connection: Connection;
  readonly client: Client;
  readonly tuning: Tuning;
  readonly supportsCancelNotify: boolean;
  readonly failOn: (error: unknown, code: number) => void;
}

/**
 * The channels of one connection, by number. It adds up the frames that they have deferred, and stops the reading of
 * the socket while those exceed the read-ahead limit.
 */
export class ChannelTable implements ChannelHost {
  readonly inbox: Inbox;
  readonly outbox: Outbox;
  readonly supportsCancelNotify: boolean;
  readonly maxMessageBytes: number;
  reservedBytes = 0;
  readonly #options: ChannelTableOptions;
  /** By channel number. A channel is removed once it is closed and has no frames left. */
  readonly #channels = new Map<number, Channel>();
  /** Numbers that have been open before. An ack that races with its channel's close is ignored, and is no error. */
  readonly #closedNumbers = new Set<number>();
  #openCount = 0;
  #last: Channel | undefined = undefined;
  #attached: Channel[] = [];
  #awaitingFlow: Channel[] = [];
  #deferredBytes = 0;
  #isFull = false;
  #onIdle: (() => void) | undefined = undefined;
  #isClosed = false;

  constructor(options: ChannelTableOptions) {
    this.#options = options;
    this.inbox = options.connection.link.inbox;
    this.outbox = options.connection.link.outbox;
    this.supportsCancelNotify = options.supportsCancelNotify;
    this.maxMessageBytes = options.client.vhost.context.settings.maxMessageBytes;
  }

  frame(type: number, number: number, block: Block, start: number, end: number): void {
    this.#attach(number).frame(type, block, start, end);
  }

  takePublishes(number: number, block: Block, start: number, end: number): number {
    return this.#attach(number).takePublishes(block, start, end, this.#options.tuning.frameMax);
  }

  /** The buffers that frames came in are about to be reused. */
  release(): void {
    while (this.#attached.length > 0) {
      const channel = this.#attached.pop()!;
      channel.detach();
      this.#forgetIfClosed(channel);
    }
  }

  /** Calls `action` once every frame so far has been dealt with. */
  whenIdle(action: () => void): void {
    this.#onIdle = action;
    this.#reportIdle();
  }

  /** Lets the channels that wait for flow try again. */
  retry(): void {
    if (this.#isClosed) return;
    for (const channel of this.#awaitingFlow.splice(0)) channel.retry();
  }

  close(): void {
    this.#isClosed = true;
    this.#onIdle = undefined;

    for (const channel of this.#channels.values()) channel.discard();
    this.deferred(-this.#deferredBytes);
  }

  failOn(error: unknown, code: number): void {
    this.#options.failOn(error, code);
  }

  awaitFlow(channel: Channel, isPublishing: boolean): void {
    this.#awaitingFlow.push(channel);
    if (isPublishing) this.#options.connection.awaitFlow();
  }

  deferred(bytes: number): void {
    this.#deferredBytes = this.#isClosed ? 0 : this.#deferredBytes + bytes;
    this.inbox.account.isBackedUp = this.#deferredBytes > 0;
    const isFull =
      this.#deferredBytes > (this.#options.connection.isBlocked ? BLOCKED_READ_AHEAD_BYTES : READ_AHEAD_BYTES);
    if (isFull === this.#isFull) return;
    this.#isFull = isFull;
    if (isFull) this.inbox.hold();
    else this.inbox.release();
  }

  channelFailed(channel: Channel, error: AmqpError): void {
    this.#options.connection.log("info", { channel: channel.number, reason: error.message }, "channel closed on error");
  }

  channelOpening(): void {
    const { channelMax } = this.#options.tuning;
    if (this.#openCount++ < channelMax) return;
    const problem = `number of channels opened (${channelMax}) has reached the negotiated channel_max`;
    throw new AmqpError("NOT_ALLOWED", `${problem} (${channelMax})`);
  }

  channelClosed(): void {
    this.#openCount--;
  }

  channelIdle(channel: Channel): void {
    this.#forgetIfClosed(channel);
    this.#reportIdle();
  }

  #reportIdle(): void {
    const action = this.#onIdle;
    if (!action || [...this.#channels.values()].some((channel) => !channel.isIdle)) return;
    this.#onIdle = undefined;
    action();
  }

  #attach(number: number): Channel {
    if (this.#last?.number !== number) this.#last = this.#channels.get(number) ?? this.#add(number);
    const channel = this.#last;
    if (!channel.isAttached) {
      channel.isAttached = true;
      this.#attached.push(channel);
    }
    return channel;
  }

  #add(number: number): Channel {
    const { client, tuning } = this.#options;
    const output = new ChannelOutput(this.outbox, number, tuning.frameMax);
    const channel = new Channel(number, this, client, output, this.#closedNumbers.has(number));
    this.#channels.set(number, channel);
    return channel;
  }

  #forgetIfClosed(channel: Channel): void {
    if (!channel.isFinished) return;
    this.#channels.delete(channel.number);
    this.#closedNumbers.add(channel.number);
    this.#last = undefined;
  }
}
