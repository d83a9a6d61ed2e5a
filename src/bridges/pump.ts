import { Block } from "../bytes/block.ts";
import { MalformedError } from "../bytes/byte-reader.ts";
import { deliveryCountOf } from "../protocols/amqp091-client/delivery-count.ts";
import type { Content } from "../protocols/amqp091/content.ts";
import { Forwarder, type Target } from "../queue/forwarder.ts";
import type { Message } from "../queue/message.ts";
import { Phase, Task, type Turn } from "../runtime/turn.ts";
import { Commit } from "../storage/commit.ts";
import type { Receiver, Sink, SinkListener, Source } from "./ends/endpoint.ts";
import { HeldMessage } from "./held-message.ts";

/** Above this the source is paused, since a prefetch counts messages of any size. */
const MAX_HELD_BYTES = 16 * 2 ** 20;
/** Small messages are copied end to end into blocks of this size. */
const BLOCK_BYTES = 64 * 1024;
/** Makes the forwarder keep a message, and try it again later. */
const WAITING: readonly Target[] = [{ name: "", publish: () => Commit.UNAVAILABLE }];

/** Changes a message on its way. Returns false to have it acked and dropped. */
export type Rewrite = (message: Message) => boolean;

export interface PumpOptions {
  readonly turn: Turn;
  /** If not, a message is acked as soon as it is published. */
  readonly awaitsConfirms: boolean;
  /** Called after each batch of work, before its acks are sent. */
  readonly onProgress: () => void;
}

/**
 * Moves messages from a source to a sink in order, and acks each once the sink has stored it. It outlives both: when
 * the sink fails, the messages wait here for the next one, and the source knows nothing of it.
 */
export class Pump implements SinkListener {
  forwardedCount = 0;
  /** How many more messages it may take. The others stay unacked, and so go back to their queue. */
  allowance = Infinity;
  /** Messages are numbered from 1 as they come. So many have been stored or dropped, and are no longer held. */
  passedCount = 0;
  /** The number of the last message that its source has counted towards a delivery limit. */
  atRiskThrough = 0;
  readonly #options: PumpOptions;
  readonly #task: Task;
  readonly #forwarder: Forwarder<HeldMessage>;
  /** In order of arrival. The first `#offeredCount` have been given to the forwarder. */
  #held: HeldMessage[] = [];
  #offeredCount = 0;
  #heldBytes = 0;
  #block = Block.EMPTY;
  #blockLength = 0;
  #source: Source | undefined;
  #sink: Sink | undefined;
  #isPaused = false;
  #isStopping = false;
  /** The first message that was not stored. No other is published until it has been published again. */
  #blocker: Message | undefined;
  #problem: { readonly message: Message; readonly reason: string } | undefined;

  constructor(options: PumpOptions) {
    this.#options = options;
    this.#task = new Task(options.turn, Phase.dispatch, () => this.#advance());
    this.#forwarder = new Forwarder(options.turn, {
      onFailure: "retry",
      concluded: (message) => {
        message.isDone = true;
        this.forwardedCount++;
        if (this.#problem?.message === message) this.#problem = undefined;
      },
      wake: () => this.#advance(),
    });
  }

  get heldCount(): number {
    return this.#held.length;
  }

  /** Whether some message awaits the sink's answer. */
  get isBusy(): boolean {
    return this.#forwarder.isBusy;
  }

  /** Why messages are not moving although both ends are connected. */
  get problem(): string | undefined {
    const blocked = this.#sink?.blockedReason;
    if (blocked !== undefined) return `the destination is blocked: ${blocked}`;
    if (this.#problem) {
      const { exchange, routingKey } = this.#problem.message.readRoute();
      return `a message for exchange '${exchange}' with key '${routingKey}' is held: ${this.#problem.reason}`;
    }
    const queue = this.#forwarder.failingTarget;
    return queue ? `a message is held: queue '${queue}' is full or unavailable` : undefined;
  }

  setSink(sink: Sink | undefined): void {
    this.#sink = sink;
    this.wake();
  }

  /** Takes the source that `open` makes for the given receiver. */
  async attach(open: (receiver: Receiver) => Promise<Source>, rewrite: Rewrite): Promise<Source> {
    const source: Source = await open((tag, content, isRedelivered, deliveryCount) => {
      if (source !== this.#source || this.allowance === 0) return;
      const message = this.#hold(content);
      message.source = source;
      message.tag = tag;
      message.isRedelivered = message.mayRepeat = isRedelivered;
      try {
        if (isRedelivered && (deliveryCount ?? deliveryCountOf(message)) > 0)
          this.atRiskThrough = this.passedCount + this.#held.length;
        message.isDone = !rewrite(message);
      } catch (error) {
        // Properties that cannot be read pass as they are, and the sink decides about them.
        if (!(error instanceof MalformedError)) throw error;
      }
    });
    this.#isPaused = false;
    return (this.#source = source);
  }

  /** The source has gone. It may deliver the held messages again or drop them, so they are still passed on. */
  detach(): void {
    this.#source = undefined;
    for (const message of this.#held) {
      if (message.source !== undefined) this.allowance++;
      message.source = undefined;
    }
  }

  /** The messages numbered from `after + 1` to `through` that the sink still lacks, as they were delivered. */
  originals(after: number, through: number): Message[] {
    const [start, end] = [after, through].map((number) => Math.max(0, number - this.passedCount));
    return this.#held.slice(start, end).flatMap((message) => (message.isDone ? [] : message.original()));
  }

  refused(message: Message, reason: string): void {
    if (this.#blocker !== undefined) return;
    this.#blocker = message;
    this.#problem = { message, reason };
  }

  wake(): void {
    this.#task.schedule();
  }

  /** Publishes nothing more, but still acks what is confirmed. */
  beginStopping(): void {
    this.#isStopping = true;
  }

  close(): void {
    this.detach();
    this.#forwarder.close();
  }

  #hold(content: Content): HeldMessage {
    const size = content.routeLength + content.propertiesLength + content.bodyLength;
    if (this.#blockLength + size > this.#block.length) {
      this.#block = Block.allocate(Math.max(size, BLOCK_BYTES));
      this.#blockLength = 0;
    }
    const message = new HeldMessage(content, this.#block, this.#blockLength);
    this.#blockLength += size;
    this.#held.push(message);
    this.#heldBytes += message.size;
    this.allowance--;
    if (this.#heldBytes > MAX_HELD_BYTES) this.#setPaused(true);
    this.#task.schedule();
    return message;
  }

  #advance(): void {
    if (this.#sink !== undefined && !this.#isStopping) this.#publish(this.#sink);
    const held = this.#held;
    let doneCount = 0;
    while (doneCount < this.#offeredCount && held[doneCount]!.isDone) doneCount++;
    const tag = this.#takeAckTag(this.#options.awaitsConfirms ? doneCount : this.#offeredCount);
    for (const { size } of held.splice(0, doneCount)) this.#heldBytes -= size;
    this.#offeredCount -= doneCount;
    this.passedCount += doneCount;
    if (this.#heldBytes <= MAX_HELD_BYTES / 2) this.#setPaused(false);
    if (this.#block.length > BLOCK_BYTES) this.#block = Block.EMPTY;
    this.#options.onProgress();
    if (tag !== undefined) this.#source?.ackThrough(tag);
  }

  #publish(sink: Sink): void {
    const forwarder = this.#forwarder;
    for (let message; sink.hasRoom && (message = forwarder.nextRetry());) {
      forwarder.offerAgain(message, this.#targetsOf(message, sink));
    }
    while (this.#offeredCount < this.#held.length && this.#blocker === undefined && forwarder.hasRoom && sink.hasRoom) {
      const message = this.#held[this.#offeredCount++]!;
      if (!message.isDone) forwarder.offer(message, message, this.#targetsOf(message, sink));
    }
  }

  #targetsOf(message: Message, sink: Sink): readonly Target[] {
    if (this.#blocker !== undefined && this.#blocker !== message) return WAITING;
    this.#blocker = undefined;
    try {
      return sink.route(message);
    } catch (error) {
      this.refused(message, (error as Error).message);
      return WAITING;
    }
  }

  /** Marks the first messages as acked. Returns the tag that acks them, unless all were acked before. */
  #takeAckTag(count: number): number | undefined {
    let tag: number | undefined;
    for (let index = 0; index < count; index++) {
      const message = this.#held[index]!;
      if (message.source !== undefined) tag = message.tag;
      message.source = undefined;
    }
    return tag;
  }

  #setPaused(isPaused: boolean): void {
    if (isPaused !== this.#isPaused) this.#source?.setPaused(isPaused);
    this.#isPaused = isPaused;
  }
}
