import { EMPTY_TABLE, type FieldTable } from "../protocols/amqp091/field-table.ts";
import { tableToJson } from "../protocols/amqp091/field-value.ts";
import { ChunkField } from "../protocols/stream/chunk-header.ts";
import type { Message } from "../queue/message.ts";
import type { Subscription } from "../queue/subscribers.ts";
import type { Reader, Reading } from "../stream/reading.ts";
import type { EventFields } from "../vhost/events.ts";
import type { Fence } from "../vhost/fence.ts";
import type { HostedQueue } from "../vhost/hosted-queue.ts";
import type { MessageStats } from "../vhost/message-stats.ts";
import type { Transport } from "./transport.ts";
import type { DeliveryOwner } from "./unacked.ts";

/** How many unacked messages, and bytes of them, are allowed. 0 means no limit. */
export interface Prefetch {
  readonly maxCount: number;
  readonly maxSize: number;
}

/** A prefetch limit, and the count and size of the unacked deliveries that it applies to. A limit of 0 means none. */
export class PrefetchWindow {
  maxCount = 0;
  maxSize = 0;
  count = 0;
  size = 0;

  limit({ maxCount, maxSize }: Prefetch): void {
    this.maxCount = maxCount;
    this.maxSize = maxSize;
  }

  /** One message always fits an empty window, however large it is. */
  admits(size: number): boolean {
    if (this.maxCount !== 0 && this.count >= this.maxCount) return false;
    return this.maxSize === 0 || this.count === 0 || this.size + size <= this.maxSize;
  }

  get room(): number {
    return this.maxCount === 0 ? Infinity : this.maxCount - this.count;
  }

  get roomBytes(): number {
    return this.maxSize === 0 ? Infinity : this.maxSize - this.size;
  }

  add(count: number, size: number): void {
    this.count += count;
    this.size += size;
  }
}

/** Consumers that wait for something they share: a session's prefetch window, or a socket. Waking empties the list. */
export class WaitList {
  #consumers: Set<Consumer> | undefined = undefined;

  add(consumer: Consumer): void {
    (this.#consumers ??= new Set()).add(consumer);
  }

  remove(consumer: Consumer): void {
    this.#consumers?.delete(consumer);
  }

  /** The first to be woken can take all the room, so they are woken starting with the one served longest ago. */
  wakeAll(): void {
    if (this.#consumers === undefined) return;
    const consumers = [...this.#consumers].sort((left, right) => left.lastServed - right.lastServed);
    this.#consumers = undefined;
    for (const consumer of consumers) consumer.subscription?.wake();
  }
}

export interface ConsumerOptions {
  readonly isAutoAck: boolean;
  readonly isExclusive?: boolean;
  readonly priority?: number | undefined;
  /** How many milliseconds a delivery may stay unacked. Unset to use the queue's. */
  readonly timeout?: number | undefined;
  /** The consumer is cancelled when its queue gets a new leader, not carried over. */
  readonly cancelsOnFailover?: boolean;
  /** How many messages it may be sent, acked or not, until `Consumer.setCredit` allows more. Unset for no limit. */
  readonly credit?: number;
  /** What it wants of a stream. By default that is all from the next message on. */
  readonly reading?: Reading | undefined;
  /** Shown to operators, and not read by the broker. */
  readonly arguments?: FieldTable;
}

/** What a consumer needs of its `Session`, which documents each member. */
export interface ConsumerSession {
  readonly id: string;
  readonly isClosed: boolean;
  readonly stats: MessageStats;
  readonly window: PrefetchWindow;
  readonly waiting: WaitList;
  readonly consumers: Map<string, Consumer>;
  readonly client: {
    readonly transport: Transport;
    readonly waiting: WaitList;
    nextDeliveryNumber(): number;
    report(event: string, fields: () => EventFields): void;
  };
  track(holder: DeliveryOwner | undefined, message: Message): number;
  reportDelivery(queue: HostedQueue, message: Message): void;
}

/** How a gateway sends one consumer's messages. */
export interface ConsumerOutput {
  deliver(deliveryTag: number, message: Message): void;
  /** The broker has ended the subscription. */
  cancelled(): void;
}

/**
 * A client's subscription to a queue. It takes a message only while its credit, its own prefetch window, its session's
 * window and its connection all have room, and wakes its subscription when there is room again.
 */
export class Consumer implements Reader, DeliveryOwner {
  readonly tag: string;
  readonly isAutoAck: boolean;
  readonly isExclusive: boolean;
  readonly priority: number;
  readonly arguments: FieldTable;
  readonly cancelsOnFailover: boolean;
  /** Unset unless its queue is a stream. */
  readonly reading: Reading | undefined;
  readonly queue: HostedQueue;
  readonly session: ConsumerSession;
  readonly window = new PrefetchWindow();
  subscription: Subscription | undefined = undefined;
  lastServed = 0;

  /** While it is raised nothing is delivered, because the consumer's user may have been deleted. */
  readonly #fence: Fence;
  readonly #output: ConsumerOutput;
  readonly #timeout: number | undefined;
  #credit = Infinity;
  #isWindowFull = false;

  constructor(
    session: ConsumerSession,
    queue: HostedQueue,
    tag: string,
    options: ConsumerOptions,
    output: ConsumerOutput,
  ) {
    this.session = session;
    this.#fence = queue.vhost.context.fence;
    this.queue = queue;
    this.tag = tag;
    this.isAutoAck = options.isAutoAck;
    this.isExclusive = options.isExclusive ?? false;
    this.priority = options.priority ?? 0;
    this.cancelsOnFailover = options.cancelsOnFailover ?? false;
    this.arguments = options.arguments ?? EMPTY_TABLE;
    this.reading = queue.isStream ? (options.reading ?? { start: "next" }) : undefined;
    this.#credit = options.credit ?? Infinity;
    this.#timeout = options.timeout;
    this.#output = output;
  }

  /** Unique among the consumers of a cluster. */
  get id(): string {
    return `${this.session.id} ${this.tag}`;
  }

  get unackedCount(): number {
    return this.window.count;
  }

  get room(): number {
    if (this.isAutoAck) return this.#credit;
    // Other consumers draw on the shared window too, so each is promised only its part.
    const { window, consumers } = this.session;
    return Math.min(this.#credit, this.window.room, Math.ceil(window.room / consumers.size));
  }

  get roomBytes(): number {
    return this.isAutoAck ? Infinity : Math.min(this.window.roomBytes, this.session.window.roomBytes);
  }

  get timeout(): number {
    return this.#timeout ?? this.queue.settings.consumerTimeout;
  }

  /** The queue has accepted the consumer. Deliveries begin when the subscription is woken. */
  start(subscription: Subscription): void {
    this.subscription = subscription;
    this.session.consumers.set(this.tag, this);
    this.queue.addConsumer(this);
    this.#report("consumer.created");
  }

  setCredit(credit: number): void {
    this.#credit = credit;
    this.subscription?.wake();
  }

  canTake(size: number): boolean {
    const { session } = this;
    if (this.subscription === undefined || session.isClosed || this.#credit <= 0) return false;
    if (!this.isAutoAck) {
      this.#isWindowFull = !this.window.admits(size);
      if (this.#isWindowFull) return false;
    }
    // As in RabbitMQ, a full shared window stops even the consumers that never add to it.
    if (!session.window.admits(size)) {
      session.waiting.add(this);
      return false;
    }
    if (!session.client.transport.isCongested && !this.#fence.isRaised) return true;
    session.client.waiting.add(this);
    return false;
  }

  deliver(message: Message): void {
    const { session } = this;
    this.lastServed = session.client.nextDeliveryNumber();
    if (this.#credit !== Infinity) this.#credit--;
    session.stats.countDelivery(this.isAutoAck, message.isRedelivered);
    this.queue.stats.countDelivery(this.isAutoAck, message.isRedelivered);
    if (!this.isAutoAck) {
      this.window.add(1, message.bodyLength);
      session.window.add(1, message.bodyLength);
    }
    if (this.reading?.inChunks === true) this.#countRestOfChunk(message);
    else if (this.queue.vhost.isTapped) session.reportDelivery(this.queue, message);
    this.#output.deliver(session.track(this.isAutoAck ? undefined : this, message), message);
  }

  settled(count: number, size: number): void {
    this.window.add(-count, -size);
    this.session.window.add(-count, -size);
    this.session.waiting.wakeAll();
    if (!this.#isWindowFull) return;
    this.#isWindowFull = false;
    this.subscription?.wake();
  }

  cancelled(): void {
    const hadStarted = this.subscription !== undefined;
    void this.stop();
    if (hadStarted) this.#output.cancelled();
  }

  /** Whether its queue has messages ready, or its stream has some that it has not been given. */
  async hasMoreToCome(): Promise<boolean> {
    const { handle } = this.queue;
    if (!this.reading) return (await handle.counts()).ready > 0;
    const { readers, nextOffset } = await handle.ask({ kind: "report" });
    return readers.some(({ id, offset }) => id === this.id && offset < nextOffset);
  }

  /** Takes effect at once. Resolves when an auto-delete queue has gone with it. Its deliveries can still be settled. */
  async stop(): Promise<void> {
    const { session } = this;
    if (this.subscription) this.#report("consumer.deleted");
    this.queue.removeConsumer(this);
    const cancelled = this.subscription?.cancel();
    this.subscription = undefined;
    session.consumers.delete(this.tag);
    session.waiting.remove(this);
    session.client.waiting.remove(this);
    await cancelled;
    await this.queue.removal;
  }

  #countRestOfChunk({ body, bodyStart }: Message): void {
    const count = body.view.getUint32(bodyStart + ChunkField.messageCount) - 1;
    this.session.stats.deliveredAutoAck += count;
    this.queue.stats.deliveredAutoAck += count;
  }

  #report(event: string): void {
    this.session.client.report(event, () => ({
      consumer_tag: this.tag,
      queue: this.queue.name,
      channel: this.session.id,
      ack_required: !this.isAutoAck,
      exclusive: this.isExclusive,
      prefetch_count: this.window.maxCount,
      arguments: tableToJson(this.arguments),
    }));
  }
}
