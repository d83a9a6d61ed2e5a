import type { Block } from "../bytes/block.ts";
import { BrokerError } from "../runtime/broker-error.ts";
import { sleep, yieldTurn } from "../runtime/clock.ts";
import { Phase, Task, type Turn } from "../runtime/turn.ts";
import type { Chunk } from "../storage/chunk.ts";
import { Commit } from "../storage/commit.ts";
import type { Lane } from "../storage/lane.ts";
import type { QueueLog } from "../storage/queue-log.ts";
import { Backlog, Rank } from "./backlog.ts";
import { Deduplicator } from "./deduplicator.ts";
import { Delays } from "./delays.ts";
import { DeliveryHold } from "./delivery-hold.ts";
import { Discarder } from "./discarder.ts";
import { Dispatcher } from "./dispatcher.ts";
import { Expiry, type ExpiryHandler } from "./expiry.ts";
import { Getter, type Receiver, RETRY_MILLISECONDS } from "./getter.ts";
import { KeyOrder } from "./key-order.ts";
import { LengthLimits, type LimitsOwner } from "./length-limits.ts";
import type { Message } from "./message.ts";
import { Oldest } from "./oldest.ts";
import type { OrderReport } from "./order-report.ts";
import { haveSamePriorities, PriorityChange, recordPriorities } from "./priority-change.ts";
import { QueueUse } from "./queue-use.ts";
import { type Outcome, Returns } from "./returns.ts";
import { type QueueSettings, rankOf, settlesSingly } from "./settings.ts";
import { type Subscriber, Subscribers, type Subscription } from "./subscribers.ts";

export interface QueueCounts {
  readonly ready: number;
  readonly readyBytes: number;
  readonly unacked: number;
  readonly unackedBytes: number;
  readonly heldDeadLetters: number;
  readonly delayed: number;
  readonly duplicates: number;
  readonly consumers: number;
}

export interface QueueOwner extends LimitsOwner {
  /** The queue has lost its last consumer and is auto-delete, or has been unused for as long as it may be. */
  abandoned(): void;
}

/**
 * The queue engine, for every queue type, on the node that leads the queue. All its messages are records in its log,
 * and they carry AMQP 0-9-1 properties whichever protocol published them. It learns what is committed only from the
 * log's `CommitRule`, and asks `log.isReplicated` in the few places where replication makes a difference.
 */
export class Queue {
  readonly oldest: Oldest;
  readonly use: QueueUse;
  readonly #log: QueueLog;
  readonly #turn: Turn;
  readonly #owner: QueueOwner;
  readonly #backlog: Backlog;
  readonly #subscribers: Subscribers;
  readonly #discarder: Discarder;
  readonly #expiry: Expiry;
  readonly #task: Task;
  readonly #dispatcher: Dispatcher;
  readonly #limits: LengthLimits;
  #deduplicator: Deduplicator | undefined = undefined;
  // These three are made on first use, since most queues need none.
  #getter: Getter | undefined = undefined;
  #returns: Returns | undefined = undefined;
  #delays: Delays | undefined = undefined;
  #priorityChange: PriorityChange | undefined = undefined;
  #settings!: QueueSettings;
  #awaitedLoads: Promise<void>[] = [];
  #isClosed = false;

  constructor(name: string, log: QueueLog, settings: QueueSettings, turn: Turn, owner: QueueOwner) {
    this.#log = log;
    this.#turn = turn;
    this.#owner = owner;
    this.#backlog = new Backlog(log, 0, Rank.lastPriority);
    this.oldest = new Oldest(this.#backlog);
    this.use = new QueueUse(turn.clock, () => owner.abandoned());
    this.#discarder = new Discarder(name, log, turn, owner);
    this.#task = new Task(turn, Phase.dispatch, () => {
      this.#discarder.beginTurn();
      this.#work();
    });
    this.#expiry = new Expiry(this.#backlog, turn, () => this.#task.schedule());

    this.#subscribers = new Subscribers();
    this.#dispatcher = new Dispatcher(this.#backlog, this.#subscribers, turn);
    this.#limits = new LengthLimits(this.#backlog, this.#dispatcher, this.#discarder, owner);
    this.configure(settings);
    if (new Backlog(log, Rank.delayed).count > 0) this.#useDelays();
  }

  /** For browsing, which reads records where they lie, and for replication. */
  get log(): QueueLog {
    return this.#log;
  }

  get local(): this {
    return this;
  }

  /** Call this when more of the log is committed, or when the queue may deliver again, as after a fence. */
  wake(): void {
    this.#work();
    this.#discarder.wake();
    if (this.#backlog.count > 0 || this.#delays || this.#deduplicator) this.#task.schedule();
  }

  configure(settings: QueueSettings): void {
    this.#configurePriorities(this.#settings, settings);
    this.#settings = settings;
    this.#limits.configure(settings);
    this.#dispatcher.configure(settings);
    this.#discarder.configure(settings);
    this.use.setExpiry(settings.expiresAfter);
    this.#subscribers.activate(settings.hasSingleActiveConsumer ? settings.activeConsumer : "all");
    this.#configureDeduplicator(settings);
    this.#configureOrder(settings);
    if (this.#limits.areSet || this.#subscribers.registrations.size > 0) this.#task.schedule();
  }

  publish(message: Message): Commit {
    const settings = this.#settings;
    const isDurable =
      ((settings.storesEveryMessage || message.isPersistent) && settings.isDurable) || this.#log.isReplicated;
    if (this.#isClosed) return Commit.UNAVAILABLE;
    if (this.#discarder.isFull) return this.#limits.refuse(message);
    if (this.#limits.hasRequeues) this.#trim();
    if (this.#deduplicator !== undefined) return this.#deduplicator.publish(message, isDurable);
    if (settings.belongsToExchange) return this.#useDelays().keep(message, isDurable);
    // A crash can undo the ack of a key's earlier message. That would then come again without this one after it.
    const mayGoUnwritten = isDurable && !message.isDeadLetter && settings.orderBy === undefined;
    const isAckEnough = mayGoUnwritten && this.#subscribers.registrations.size > 0;
    return this.#refuseIfFull(message, isDurable) ?? this.#enqueue(message, isDurable, this.#turn.now, isAckEnough);
  }

  /** Returns nothing if an exclusive consumer is in the way, or if the subscriber is exclusive and others are. */
  subscribe(subscriber: Subscriber): Subscription | undefined {
    const subscribers = this.#subscribers;
    const isShared = subscribers.registrations.size > 0 || this.#settings.hasSingleActiveConsumer;
    if (this.hasExclusiveConsumer || (subscriber.isExclusive && isShared)) return undefined;
    this.#work();
    const registration = subscribers.add(subscriber);
    this.use.setHasConsumers(true);
    this.#task.schedule();
    return {
      get isActive() {
        return subscribers.isActive(registration);
      },
      wake: () => {
        subscribers.wake(registration);
        this.#task.schedule();
      },
      catchUp: () =>
        this.#log.isReplicated
          ? this.#log
              .barrier()
              .outcome()
              .then(() => this.#work())
          : this.#work(),
      cancel: () => {
        if (!subscribers.registrations.has(registration)) return;
        subscribers.remove(registration);
        this.#task.schedule();
        if (subscribers.registrations.size > 0) return;
        this.use.setHasConsumers(false);
        if (this.#settings.isAutoDelete) this.use.abandon();
      },
    };
  }

  /**
   * Hands the first message to `receiver`, with the number left behind it, and settles it at once if that returns an
   * outcome. Resolves to false if there is none.
   */
  get(receiver: Receiver): Promise<boolean> {
    this.touch();
    this.#getter ??= new Getter(this.#log, this.#turn, this.#backlog, this.#dispatcher, {
      isClosed: () => this.#isClosed,
      isFenced: () => this.#owner.isFenced,
      readyCount: () => this.#readyCount,
      work: () => this.#work(),
      settle: (...range) => this.settle(...range),
    });
    return this.#getter.get(receiver, this.#settings.alwaysCountsDeliveries);
  }

  ask(): Promise<never> {
    return Promise.reject(new BrokerError("precondition-failed", "the queue is not a stream"));
  }

  /** Concludes a range of deliveries. `size` is the sum of their bodies' lengths. */
  settle(laneId: number, first: number, count: number, size: number, outcome: Outcome): void {
    if (this.#isClosed) return;
    const lane = this.#log.lane(laneId);
    if (outcome === "ack") {
      lane.acknowledge(first, count, size);
      if (!this.#subscribers.isHandingOver) return;
    } else {
      this.#useReturns().take(lane, first, count, size, outcome, this.#settings);
    }
    this.#task.schedule();
  }

  /** Whether a message with this deduplication key would be dropped now. */
  knowsKey(key: Block): boolean {
    return this.#deduplicator?.knows(key) ?? false;
  }

  /** Ends a delayed message's wait now. Its record must have been fetched, with its body. */
  releaseEarly(lane: Lane, chunk: Chunk, slot: number): void {
    this.#useDelays().expire(lane, chunk, slot);
    this.#task.schedule();
  }

  /** Whether it has dead letters to pass on, counting messages that are about to become some. */
  get hasDeadLetters(): boolean {
    this.#work();
    const { heldCount, needsBody } = this.#discarder;
    return heldCount > 0 || this.#hasPendingDeadLetters || (needsBody && this.#limits.isTrimDue);
  }

  /** Whether some of its dead letters wait for a target that is missing, full or down. */
  get hasStuckDeadLetters(): boolean {
    return this.#discarder.hasStuckDeadLetters;
  }

  get hasExclusiveConsumer(): boolean {
    const [first] = this.#subscribers.registrations;
    return first?.subscriber.isExclusive === true;
  }

  get settlesSingly(): boolean {
    return settlesSingly(this.#settings);
  }

  /** Unset unless the queue has `x-order-by`. It looks at every busy key. */
  reportOrder(): OrderReport | undefined {
    return this.#dispatcher.order?.report();
  }

  /** Finishes when all that has happened to the queue so far is committed. */
  barrier(): Commit {
    if (this.#isClosed || !this.#discarder.hasPending) return this.#log.barrier();
    // A rejection reaches the log only when its message has been read back.
    const commit = new Commit();
    void this.#awaitWork().then(() => commit.follow(this.#isClosed ? Commit.UNAVAILABLE : this.barrier()));
    return commit;
  }

  /**
   * Removes the ready and delayed messages, and the dead letters that have nowhere to go. Resolves to the number
   * of the former, once their removal is committed.
   */
  async purge(): Promise<number> {
    this.#work();
    this.#discarder.purge();
    const count =
      this.#backlog.purge() + (this.#delays?.backlog.purge() ?? 0) + (this.#deduplicator?.unchecked.purge() ?? 0);
    if (!(await this.#log.barrier().outcome())) throw new BrokerError("unavailable", "the purge could not be stored");
    return count;
  }

  counts(): QueueCounts {
    this.#work();
    const { count, size, liveCount, liveSize } = this.#backlog;
    return {
      ready: this.#readyCount,
      readyBytes: size + (this.#deduplicator?.unchecked.size ?? 0),
      unacked: liveCount - count,
      unackedBytes: liveSize - size,
      heldDeadLetters: this.#discarder.heldCount,
      delayed: this.#delays?.backlog.count ?? 0,
      duplicates: this.#deduplicator?.duplicateCount ?? 0,
      consumers: this.#subscribers.registrations.size,
    };
  }

  /** Whether it is empty while a consumer of priority 0 or more has room. A federation link then fetches messages. */
  get isStarved(): boolean {
    if (this.#isClosed || this.counts().ready > 0) return false;
    for (const registration of this.#subscribers.registrations) {
      const { priority, room } = registration.subscriber;
      if (priority >= 0 && room > 0 && this.#subscribers.isActive(registration)) return true;
    }
    return false;
  }

  /** Counts as a use of the queue, which puts off its expiry. */
  touch(isDeclared = false): void {
    if (this.#isClosed) return;
    if (isDeclared) this.use.declared();
    else this.use.touch();
  }

  /** Resolves when the messages that have died so far have been passed on, as far as they can be. */
  async flushDeadLetters(): Promise<void> {
    this.#work();
    while (this.#hasPendingDeadLetters && !this.#isClosed && !this.#owner.isFenced) await this.#awaitWork();
    if (this.#discarder.heldCount > 0) await this.#log.barrier().outcome();
    await this.#discarder.flush();
  }

  /** Stops all work and cancels the consumers. The log is left as it is. */
  close(): void {
    this.#isClosed = true;
    this.use.setExpiry(Infinity);
    this.#expiry.close();
    this.#dispatcher.order?.close();
    this.#delays?.expiry.close();
    this.#deduplicator?.close();
    this.#discarder.close();
    for (const registration of this.#subscribers.registrations) {
      this.#subscribers.remove(registration);
      registration.subscriber.cancelled();
    }
  }

  /** Resolves when the queue may have got further with its messages. */
  #awaitWork(): Promise<void> {
    const { clock } = this.#turn;
    return this.#awaitedLoads[0] ?? (this.#owner.isFenced ? sleep(clock, RETRY_MILLISECONDS) : yieldTurn(clock));
  }

  /** Whether messages have been rejected or have expired that are not dead letters yet. */
  get #hasPendingDeadLetters(): boolean {
    const { needsBody, hasPending, budget } = this.#discarder;
    const isTrimming = this.#limits.isTrimDue && (budget.isSpent || this.#awaitedLoads.length > 0);
    return needsBody && (hasPending || this.#expiry.isDue || isTrimming);
  }

  get #readyCount(): number {
    return this.#backlog.count + (this.#deduplicator?.unchecked.count ?? 0);
  }

  #enqueue(
    message: Message,
    isDurable: boolean,
    enqueuedAt: number,
    isAckEnough = false,
    rank = rankOf(message.priority, this.#settings),
  ): Commit {
    const deadline = this.#deadlineOf(message, enqueuedAt);
    const commit = this.#backlog.append(message, rank, isDurable, enqueuedAt, deadline, isAckEnough);
    this.#deduplicator?.placed(message, this.#backlog);
    if (deadline !== Infinity) this.#expiry.expect(deadline);
    this.#task.schedule();
    return commit;
  }

  #deadlineOf(message: Message, enqueuedAt: number): number {
    const { messageTimeToLive } = this.#settings;
    // On a fenced node the queue's TTL may be out of date. The node that accepted a publish has applied its own.
    const isInForce = messageTimeToLive !== Infinity && !this.#owner.isFenced;
    return enqueuedAt + (isInForce ? Math.min(message.timeToLive, messageTimeToLive) : message.timeToLive);
  }

  #configureDeduplicator({ deduplication, belongsToExchange }: QueueSettings): void {
    if (!this.#deduplicator && !deduplication && !Deduplicator.hasRecordsIn(this.#log)) return;
    this.#deduplicator ??= new Deduplicator(this.#log, this.#turn, this.#discarder, {
      refuseIfFull: (message, isDurable) => this.#refuseIfFull(message, isDurable),
      enqueue: (message, isDurable, enqueuedAt) =>
        belongsToExchange ? this.#discarder.forward(message, isDurable) : this.#enqueue(message, isDurable, enqueuedAt),
      hold: (commit) => {
        if (belongsToExchange || this.#log.isReplicated) return;
        (this.#backlog.hold ??= new DeliveryHold(() => this.wake())).add(
          commit,
          this.#log.nextSequence - 1,
          this.#turn.now,
        );
      },
      dropped: (message) => this.#owner.dropped("duplicate", 1, message),
      wake: () => this.#task.schedule(),
    });
    this.#deduplicator.configure(deduplication);
  }

  #configurePriorities(previous: QueueSettings | undefined, settings: QueueSettings): void {
    if (previous && haveSamePriorities(previous, settings)) return;
    if (previous) recordPriorities(this.#log, previous);
    this.#backlog.precedence = this.#priorityChange = PriorityChange.review(this.#log, settings);
  }

  #followPriorityChange(change: PriorityChange): void {
    this.#continueAfter(change.work(this.#discarder.budget));
    if (change.isOver) this.#backlog.precedence = this.#priorityChange = undefined;
  }

  #configureOrder({ orderBy }: QueueSettings): void {
    const { order } = this.#dispatcher;
    if (orderBy?.source === order?.orderBy.source && orderBy?.name === order?.orderBy.name) return;
    order?.close();
    const wake = (): void => this.#task.schedule();
    this.#dispatcher.order = orderBy && new KeyOrder(orderBy, this.#log, this.#backlog, this.#turn, wake);
  }

  #useReturns(): Returns {
    return (this.#returns ??= new Returns({
      dispatcher: this.#dispatcher,
      discarder: this.#discarder,
      limits: this.#limits,
      expiry: this.#expiry,
      useDelays: () => this.#useDelays(),
    }));
  }

  #useDelays(): Delays {
    return (this.#delays ??= new Delays(this.#log, this.#turn, this.#discarder, {
      belongsToExchange: this.#settings.belongsToExchange,
      readmit: (...retry) => this.#readmit(...retry),
      placed: (message, backlog) => this.#deduplicator?.placed(message, backlog),
      wake: () => this.#task.schedule(),
    }));
  }

  #readmit(message: Message, isDurable: boolean, deliveryCount: number): boolean {
    if (this.#deadlineOf(message.readPriorityAndTimeToLive(), message.enqueuedAt) <= this.#turn.now) return false;
    // A retry goes ahead of messages that were never delivered. Without priorities, rank 1 is free for that.
    const hasNoPriority = this.#settings.maxPriority === 0 || message.priority < this.#settings.minPriority;
    this.#enqueue(message, isDurable, message.enqueuedAt, false, hasNoPriority ? 1 : undefined);
    this.#backlog.setLastDeliveryCount(deliveryCount);
    this.#dispatcher.order?.readmitted(this.#backlog.lastLane);
    return true;
  }

  /** Runs at the end of a turn, and before any answer that must reflect all that came before it. */
  #work(): void {
    if (this.#isClosed) return;
    const discarder = this.#discarder;
    if (this.#owner.isFenced) return this.#dispatch(undefined);
    if (this.#limits.hasRequeues) this.#trim();
    if (discarder.hasPending) this.#continueAfter(discarder.drain());
    if (this.#deduplicator !== undefined) this.#continueAfter(this.#deduplicator.work());
    if (this.#delays !== undefined) this.#sweep(this.#delays.expiry, this.#delays);
    if (this.#priorityChange !== undefined) this.#followPriorityChange(this.#priorityChange);
    this.#dispatch(discarder);
    // As in RabbitMQ, a new message with a TTL of 0 counts against the limits only if the queue dead-letters.
    if (discarder.needsBody) this.#trim();
    this.#sweep(this.#expiry, discarder);
    this.#trim();
    if (discarder.budget.isSpent) this.#task.schedule();
  }

  #sweep(expiry: Expiry, handler: ExpiryHandler): void {
    if (!expiry.isDue) return;
    const loading = expiry.sweep(handler);
    this.#continueAfter(loading);
    if (!loading && expiry.isDue) this.#task.schedule();
  }

  #dispatch(handler: ExpiryHandler | undefined): void {
    if (this.#log.rule?.mayDeliver === false) return;
    const rest = this.#dispatcher.dispatch(handler);
    if (rest === true) this.#task.schedule();
    else if (rest !== false) this.#continueAfter(rest);
  }

  /** Returns nothing if the message may be enqueued. */
  #refuseIfFull(message: Message, isDurable: boolean): Commit | undefined {
    const unchecked = this.#deduplicator?.unchecked;
    if (this.#limits.admits(message, unchecked)) return undefined;
    // Deliveries and expiries that are due at the end of this turn may make room.
    this.#work();
    return this.#limits.admits(message, unchecked) ? undefined : this.#limits.overflow(message, isDurable);
  }

  #trim(): void {
    this.#continueAfter(this.#limits.trim());
  }

  /** Runs `#work` as soon as the load is done. By the end of the turn the cache could have evicted what was loaded. */
  #continueAfter(loading: Promise<void> | undefined): void {
    if (loading === undefined || this.#awaitedLoads.includes(loading)) return;
    this.#awaitedLoads.push(loading);
    void loading.then(() => {
      this.#awaitedLoads = this.#awaitedLoads.filter((each) => each !== loading);
      this.#work();
    });
  }
}
