import { newId } from "../catalog/definitions.ts";
import type { Json } from "../protocols/amqp091/field-value.ts";
import type { Message } from "../queue/message.ts";
import type { Outcome } from "../queue/returns.ts";
import { BrokerError } from "../runtime/broker-error.ts";
import { yieldTurn } from "../runtime/clock.ts";
import type { Eventually } from "../runtime/eventually.ts";
import { Commit } from "../storage/commit.ts";
import type { HostedQueue } from "../vhost/hosted-queue.ts";
import type { MessageStats } from "../vhost/message-stats.ts";
import type { Party } from "../vhost/tracing/tap.ts";
import { AckTimeouts } from "./ack-timeouts.ts";
import type { Client } from "./client.ts";
import { type ConfirmListener, Confirms } from "./confirms.ts";
import {
  Consumer,
  type ConsumerOptions,
  type ConsumerOutput,
  type ConsumerSession,
  type Prefetch,
  PrefetchWindow,
  WaitList,
} from "./consumer.ts";
import { DIRECT_REPLY_QUEUE, ReplyConsumer } from "./direct-reply.ts";
import { Publisher } from "./publisher.ts";
import { Settler } from "./settler.ts";
import { Transaction } from "./transaction.ts";
import { type DeliveryOwner, type Reach, Unacked } from "./unacked.ts";

/** What a session sends to its client, apart from deliveries and confirms. */
export interface SessionOutput {
  /** A mandatory message that no queue took. */
  returned(message: Message): void;
  /** The session must close, for a reason that no request of the client's is to blame for. */
  failed(error: BrokerError): void;
}

/** What operators see of the links of an AMQP 1.0 session, or the publishers of the stream protocol. */
export interface SessionLinks {
  readonly publisherCount: number;
  readonly unconfirmedCount: number;
  /** Further fields for the session, with each link. */
  describe(): { readonly [name: string]: Json };
}

export interface ConsumeRequest extends ConsumerOptions {
  readonly queue: string;
  /** Empty to have one generated. */
  readonly tag: string;

  /** Called with the consumer's tag once it is accepted, and before its first delivery. */
  accepted(tag: string): void;
  createOutput(tag: string): ConsumerOutput;
}

/**
 * A stream of publishes and deliveries, in order: an AMQP channel, or its like in another protocol. Methods throw
 * `BrokerError` to refuse. The caller must wait for an asynchronous one before it calls the next.
 */
export class Session implements ConsumerSession {
  readonly client: Client;
  /** The channel's number, or 1 in a protocol without channels. */
  readonly number: number;
  readonly stats: MessageStats;
  readonly publisher: Publisher;
  readonly consumers = new Map<string, Consumer>();
  /** The prefetch limit that all consumers share, and those that wait for room in it. */
  readonly window = new PrefetchWindow();
  readonly waiting = new WaitList();
  /** The prefetch limit of each consumer that starts from now on. */
  consumerPrefetch: Prefetch = { maxCount: 0, maxSize: 0 };
  readonly unacked = new Unacked();
  confirms: Confirms | undefined = undefined;
  transaction: Transaction | undefined = undefined;
  isClosed = false;
  /** Set in AMQP 1.0 and the stream protocol. */
  links: SessionLinks | undefined = undefined;
  readonly #output: SessionOutput;
  readonly #settler: Settler;
  #replyConsumer: ReplyConsumer | undefined = undefined;
  #timeouts: AckTimeouts | undefined = undefined;
  #lastTag = 0;

  constructor(client: Client, number: number, output: SessionOutput) {
    this.client = client;
    this.#output = output;
    this.publisher = new Publisher(client.vhost, client.access, this, (message) => {
      if (!this.isClosed) output.returned(message);
    });
    this.number = number;
    this.stats = this.publisher.stats;
    this.#settler = new Settler(this.stats);
  }

  /** Unique among the open sessions of a cluster. */
  get id(): string {
    return `${this.client.id}.${this.number}`;
  }

  /** Each sender link counts. Without links, the session is one publisher once it has published. */
  get publisherCount(): number {
    return this.links?.publisherCount ?? Number(this.stats.published > 0);
  }

  get unconfirmedCount(): number {
    return (this.links ?? this.confirms)?.unconfirmedCount ?? 0;
  }

  get party(): Party {
    return { user: this.client.access.userName, connection: this.client.name, channel: this.number };
  }

  /** Every protocol's messages come in here. In a transaction they are only checked and kept, and it returns `DONE`. */
  publish(message: Message, isMandatory: boolean, transaction = this.transaction): Commit {
    if (transaction !== undefined) {
      transaction.publish(message, isMandatory);
      return Commit.DONE;
    }
    const commit = this.publisher.publish(message, isMandatory);
    if (this.confirms !== undefined) {
      this.stats.publishedWithConfirm++;
      this.confirms.add(commit);
    }
    return commit;
  }

  /**
   * For a message whose `publish` has thrown `Undecided`: keeps a copy, and publishes that after the answer. The session's
   * next request must wait for this.
   */
  async publishAfter(answered: Promise<void>, message: Message, isMandatory: boolean): Promise<void> {
    const copy = message.clone();
    const { blindKeys } = copy;
    await answered;
    await this.client.access.whenDecided(() => {
      // Each attempt takes this header out.
      if (blindKeys) copy.editHeaders(new Map([["BCC", { tag: "A", data: blindKeys }]]));
      if (!this.isClosed) this.publish(copy, isMandatory);
    });
  }

  selectConfirms(listener: ConfirmListener): void {
    if (this.transaction) throw new BrokerError("precondition-failed", "cannot switch from tx to confirm mode");
    this.confirms ??= new Confirms(this.client.vhost.context.turn, (first, last, isStored) => {
      if (isStored) this.stats.confirmed += last - first + 1;
      listener(first, last, isStored);
    });
  }

  selectTransactions(): void {
    if (this.confirms) throw new BrokerError("precondition-failed", "cannot switch from confirm to tx mode");
    this.transaction ??= this.createTransaction();
  }

  /** A transaction that holds only what is given to it, for protocols that can have several at once. */
  createTransaction(): Transaction {
    return new Transaction(this.publisher, this.unacked, this.client.vhost.context.turn.clock);
  }

  requireTransaction(): Transaction {
    if (!this.transaction) throw new BrokerError("precondition-failed", "channel is not transactional");
    return this.transaction;
  }

  /** A limit for each new consumer also lifts the shared one, as in RabbitMQ. */
  setPrefetch(maxCount: number, maxSize: number, isShared: boolean): void {
    this.window.limit(isShared ? { maxCount, maxSize } : { maxCount: 0, maxSize: 0 });
    if (!isShared) this.consumerPrefetch = { maxCount, maxSize };
    this.waiting.wakeAll();
  }

  async consume(request: ConsumeRequest): Promise<void> {
    const tag = request.tag || `amq.ctag-${newId()}`;
    if (this.consumers.has(tag) || this.#replyConsumer?.tag === tag) {
      throw new BrokerError("not-allowed", `attempt to reuse consumer tag '${tag}'`);
    }
    const { maxConsumersPerChannel = Infinity } = this.client.vhost.context.settings;
    if (this.consumers.size >= maxConsumersPerChannel)
      throw new BrokerError("not-allowed", `reached maximum (${maxConsumersPerChannel}) of consumers per channel`);
    if (request.queue === DIRECT_REPLY_QUEUE) return this.#awaitReplies(tag, request);

    const found = this.#readableQueue(request.queue);
    const queue = found instanceof Promise ? await found : found;
    if (queue.isStream && request.credit === undefined) this.#checkStreamConsumer(queue, request);
    const consumer = new Consumer(this, queue, tag, request, request.createOutput(tag));
    consumer.window.limit(this.consumerPrefetch);
    const subscription = await queue.handle.subscribe(consumer);
    if (!subscription && queue.isGone) throw new BrokerError("not-found", `no ${queue.describe()}`);
    if (!subscription) throw new BrokerError("access-refused", `${queue.describe()} in exclusive use`);
    if (this.isClosed) return subscription.cancel();
    consumer.start(subscription);
    request.accepted(tag);
    if (queue.isGone) consumer.cancelled();
    else subscription.wake();
  }

  /** Resolves when an auto-delete queue that loses its last consumer is gone. An unknown tag is no error. */
  async cancel(tag: string): Promise<void> {
    if (this.#replyConsumer?.tag === tag) this.#stopAwaitingReplies();
    const consumer = this.consumers.get(tag);
    // Messages that were published before the cancel are delivered first, as they would be without batching.
    // A stream keeps its messages, and its consumer may be far behind.
    const caughtUp = consumer?.reading ? undefined : consumer?.subscription?.catchUp();
    if (caughtUp) await caughtUp;
    await consumer?.stop();
  }

  /** Resolves to false if the queue is empty. */
  async get(
    queueName: string,
    isAutoAck: boolean,
    receiver: (deliveryTag: number, message: Message, remaining: number) => void,
  ): Promise<boolean> {
    const found = this.#readableQueue(queueName);
    const queue = found instanceof Promise ? await found : found;
    const holder: DeliveryOwner = { queue, timeout: queue.settings.consumerTimeout, settled: () => {} };
    // The session may close while the message is read from disk, so it is settled only once it has been handed over.
    const hadMessage = await queue.handle.get((message, remaining) => {
      if (this.isClosed) return "release";
      for (const stats of [this.stats, queue.stats]) stats.countGet(isAutoAck, message.isRedelivered);
      if (queue.vhost.isTapped) this.reportDelivery(queue, message);
      receiver(this.track(isAutoAck ? undefined : holder, message), message, remaining);
      return isAutoAck ? "ack" : undefined;
    });
    if (!hadMessage) for (const stats of [this.stats, queue.stats]) stats.gotEmpty++;
    return hadMessage;
  }

  /** Shows a delivery to the firehose and the tails. */
  reportDelivery(queue: HostedQueue, message: Message): void {
    queue.vhost.passed({ kind: "deliver", message, queues: queue.asTargets, party: this.party });
  }

  /** Gives a delivery its tag. It has no holder if it needs no ack. */
  track(holder: DeliveryOwner | undefined, message: Message): number {
    const tag = ++this.#lastTag;
    if (holder === undefined) return tag;
    this.unacked.add(tag, holder, message.lane, message.position, message.bodyLength);
    const { timeout } = holder;
    if (timeout !== Infinity) (this.#timeouts ??= this.#createTimeouts()).delivered(tag, timeout);
    return tag;
  }

  /** With a `reach` of true, all deliveries up to the tag are meant, and tag 0 means all. */
  settle(tag: number, reach: Reach, outcome: Outcome, transaction = this.transaction): void {
    if (transaction !== undefined) transaction.outcome = outcome;
    const visitor = transaction ?? this.#settler.as(outcome);
    if (tag === 0 && reach === true) this.unacked.removeAll(visitor);
    else if (!this.unacked.remove(tag, reach, visitor)) {
      throw new BrokerError("precondition-failed", `unknown delivery tag ${tag}`);
    }
    this.#settler.flush();
  }

  /**
   * Settles all deliveries up to the tag, or all for 0. If they are too many for one turn it returns a promise, and
   * lets other clients in between slices.
   */
  settleUpTo(tag: number, outcome: Outcome): Promise<void> | undefined {
    const isLong = this.unacked.endOfSlice < (tag || Infinity) && (tag === 0 || this.unacked.has(tag));
    if (isLong && this.transaction === undefined) return this.#settleInSlices(tag || this.#lastTag, outcome);
    this.settle(tag, true, outcome);
    return undefined;
  }

  /** Settles those of the tags that are unacked. Returns how many it had to look at. */
  settleRange(first: number, last: number, outcome: Outcome): number {
    const count = this.unacked.removeRange(first, last, this.#settler.as(outcome));
    this.#settler.flush();
    return count;
  }

  /** Requeues what one consumer has left unacked. */
  requeueFrom(consumer: Consumer): void {
    this.unacked.removeHeldBy(consumer, this.#settler.as("requeue"));
    this.#settler.flush();
  }

  /** Requeues every unacked delivery: at once, unless they are too many for one turn. */
  recover(): Promise<void> {
    return this.#settleInSlices(this.#lastTag, "requeue");
  }

  /** Cancels the consumers that the user may no longer have, and has the next publish checked. */
  reviewRights(): void {
    const { access } = this.client;
    this.publisher.forgetRoute();
    for (const consumer of this.consumers.values()) {
      const review = access.whenDecided(() => {
        if (this.consumers.get(consumer.tag) === consumer && !access.allows("read", "queue", consumer.queue.name))
          consumer.cancelled();
      });
      // If the HTTP service fails, the consumer stays.
      review?.catch(() => {});
    }
  }

  /** The first step of `close`, for a client that closes several sessions. */
  stopDelivering(): void {
    this.isClosed = true;
  }

  /** Takes effect at once, and resolves when the auto-delete queues that it leaves unused are gone. */
  async close(): Promise<void> {
    if (!this.client.forgetSession(this)) return;
    this.isClosed = true;
    this.confirms?.close();
    this.#timeouts?.close();
    this.#stopAwaitingReplies();
    const stopped = [...this.consumers.values()].map((consumer) => consumer.stop());
    this.transaction?.rollback();
    // When the broker stops, the client is not at fault, so its messages go back without a higher delivery count.
    const recovered = this.#settleInSlices(this.#lastTag, this.client.vhost.isClosed ? "release" : "requeue");
    this.client.vhost.pastStats.add(this.stats);
    await Promise.allSettled([recovered, ...stopped]);
  }

  /** A stream may be endless, so its consumer must say how much it can take. These are RabbitMQ's rules. */
  #checkStreamConsumer(queue: HostedQueue, { isAutoAck }: ConsumeRequest): void {
    if (this.window.maxCount > 0)
      throw new BrokerError("unsupported", `${queue.describe()} does not support global qos`);
    if (this.consumerPrefetch.maxCount === 0)
      throw new BrokerError("precondition-failed", `consumer prefetch count is not set for stream ${queue.describe()}`);
    if (isAutoAck)
      throw new BrokerError("unsupported", `automatic acknowledgement not supported by stream ${queue.describe()}`);
  }

  /** Checks the permission again after each wait, because the user may have lost it meanwhile. */
  #readableQueue(name: string): Eventually<HostedQueue> {
    const { access, topology } = this.client;
    const queue = access.whenDecided(() => {
      access.check("read", "queue", name);
      return topology.liveQueue(name);
    });
    return queue instanceof Promise ? queue.then(() => this.#readableQueue(name)) : queue;
  }

  async #settleInSlices(lastTag: number, outcome: Outcome): Promise<void> {
    for (;;) {
      const tag = Math.min(this.unacked.endOfSlice, lastTag);
      this.unacked.removeUpTo(tag, this.#settler.as(outcome));
      this.#settler.flush();
      if (tag === lastTag) return;
      await yieldTurn(this.client.vhost.context.turn.clock);
    }
  }

  #awaitReplies(tag: string, request: ConsumeRequest): void {
    if (!request.isAutoAck) throw new BrokerError("precondition-failed", "reply consumer cannot acknowledge");
    if (this.#replyConsumer) throw new BrokerError("precondition-failed", "reply consumer already set");
    this.#replyConsumer = new ReplyConsumer(this, tag, request.createOutput(tag));
    this.publisher.setReplyName(this.#replyConsumer.name);
    request.accepted(tag);
  }

  #stopAwaitingReplies(): void {
    this.#replyConsumer?.stop();
    this.publisher.setReplyName(undefined);
    this.#replyConsumer = undefined;
  }

  #createTimeouts(): AckTimeouts {
    return new AckTimeouts(this.client.vhost.context.turn, this.unacked, (milliseconds) => {
      const problem = `delivery acknowledgement on channel ${this.number} timed out. Timeout value used: ${milliseconds} ms`;
      this.#output.failed(new BrokerError("precondition-failed", problem));
    });
  }
}

/** The consumers that this node's clients have on the queue. Only a `Session` makes any. */
export function* consumersOf(queue: HostedQueue): Generator<[Consumer, Session]> {
  for (const consumer of queue.consumers as Iterable<Consumer>) yield [consumer, consumer.session as Session];
}
