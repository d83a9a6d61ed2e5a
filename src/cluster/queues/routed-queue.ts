import type { Message } from "../../queue/message.ts";
import type { QueueCounts } from "../../queue/queue.ts";
import type { Outcome } from "../../queue/returns.ts";
import type { QueueSettings } from "../../queue/settings.ts";
import { BrokerError } from "../../runtime/broker-error.ts";
import type { Timer } from "../../runtime/clock.ts";
import type { Eventually } from "../../runtime/eventually.ts";
import { Commit } from "../../storage/commit.ts";
import type { Reader, ReaderSubscription } from "../../stream/reading.ts";
import type { StreamAnswer, StreamRequest } from "../../stream/requests.ts";
import { type Engine, LeaderlessError, type QueueHandle } from "../../vhost/queue-handle.ts";
import type { Served } from "../forwarding/downlink.ts";
import { type Receipt, recordBatch, takeBatch, whenConcluded } from "../forwarding/intake.ts";
import { PendingPublishes } from "../forwarding/pending-publishes.ts";
import type { Attached, BatchName, Downward } from "../forwarding/protocol.ts";
import { DetachedError, Uplink } from "../forwarding/uplink.ts";
import { DeliveryEpochs } from "./delivery-epochs.ts";
import { Relay } from "./relay.ts";
import type { SiteParts } from "./site-parts.ts";

/** How long a replicated queue may be without a leader before what waits for it is refused. */
const LEADERLESS_MILLISECONDS = 30_000;
const FIRST_RETRY_MILLISECONDS = 5;
const LAST_RETRY_MILLISECONDS = 250;

/** What the handle needs to know of where its queue runs. */
export interface QueueLocation {
  readonly id: string;
  /** Unset if no leader is known. */
  readonly leader: string | undefined;
  readonly isReplicated: boolean;
  readonly served: Served | undefined;
  readonly hosted: { readonly isGone: boolean };
  readonly settings: QueueSettings;
  /** Pending while a new queue waits for its first mirrors. */
  readonly ready: Commit;
  /** How errors name the queue. */
  describe(): string;
  configure(settings: QueueSettings): void;
  close(): void;
}

type LeaderHandle = Engine | Uplink;

/**
 * The handle of a queue in a cluster. It stays the same while the leader changes: publishes are sent again, consumers
 * attached again, and a settlement of an earlier leader's delivery is accepted and ignored.
 */
export class RoutedQueue implements QueueHandle {
  readonly #site: QueueLocation;
  readonly #parts: SiteParts;

  readonly #relays = new Set<Relay>();
  /** The subscribers that wait for the leader's answer. */
  #joiningCount = 0;
  #publishes: PendingPublishes | undefined = undefined;
  /**
   * The number of the latest batch to an unreplicated queue. Such a queue delivers before it stores, so after a crash it
   * could not recognise a resent batch. If the link is lost while any up to this one is pending, all are given up.
   */
  #lastUnreplicated = 0;
  #target: LeaderHandle | undefined = undefined;
  #local: Engine | undefined = undefined;
  /** Counts the uplinks so far. Each takes the next number as its epoch. */
  #attachments = 0;
  readonly #epochs = new DeliveryEpochs();
  #waiters: (() => void)[] = [];
  #deadline: Timer | undefined = undefined;
  #isOverdue = false;
  #retry: Timer | undefined = undefined;
  #awaitsResumption = false;
  #retryMilliseconds = FIRST_RETRY_MILLISECONDS;
  #isClosed = false;

  constructor(site: QueueLocation, parts: SiteParts) {
    this.#site = site;
    this.#parts = parts;
  }

  get local(): Engine | undefined {
    return this.#local;
  }

  get hasPublishesUnderWay(): boolean {
    return this.#local === undefined && this.#publishes?.isEmpty === false && this.#mayReturn();
  }

  /** One that has yet to be answered counts, since the leader may have accepted it already. */
  get hasSubscribers(): boolean {
    return this.#relays.size + this.#joiningCount > 0;
  }

  get settlesSingly(): boolean {
    return this.#target?.settlesSingly ?? false;
  }

  /**
   * A fenced leader ignores the queue's time to live, since its value may be out of date, so the node that accepted the
   * message applies it. That holds for the leader's own node too, which may have been fenced since it did.
   */
  publish(message: Message): Commit {
    const { timeToLive } = message;
    message.timeToLive = Math.min(timeToLive, this.#site.settings.messageTimeToLive);
    const commit = this.#local === undefined ? this.#forward(message) : this.#publishHere(this.#local, message);
    message.timeToLive = timeToLive;
    return commit;
  }

  subscribe(subscriber: Reader): Eventually<ReaderSubscription | undefined> {
    const relay = new Relay(subscriber, () => this.#relays.delete(relay));
    const conclude = (isAttached: boolean): Relay | undefined =>
      isAttached && this.#relays.add(relay) ? relay : undefined;
    const subscription = this.#withTarget((target) => {
      const isAttached = relay.attach(target, this.#epochs.current);
      if (typeof isAttached === "boolean") return conclude(isAttached);
      return isAttached.then((result) => {
        if (target !== this.#target) throw new DetachedError();
        return conclude(result);
      });
    });
    if (!(subscription instanceof Promise)) return subscription;
    this.#joiningCount++;
    return subscription.finally(() => this.#joiningCount--);
  }

  async get(receiver: Parameters<QueueHandle["get"]>[0]): Promise<boolean> {
    return this.#withTarget(async (target) => {
      const epoch = this.#epochs.current;
      const hadMessage = await target.get((message, remaining) => {
        message.lane += epoch.laneOffset;
        const outcome = receiver(message, remaining);
        if (outcome === undefined) epoch.outstanding++;

        return outcome;
      });
      if (!hadMessage && target !== this.#target) throw new DetachedError();
      return hadMessage;
    });
  }

  settle(lane: number, first: number, count: number, size: number, outcome: Outcome): void {
    const epochs = this.#epochs;
    if (epochs.settle(lane, count)) this.#target?.settle(lane - epochs.current.laneOffset, first, count, size, outcome);
  }

  isOutstanding(lane: number): boolean {
    return this.#epochs.isCurrent(lane);
  }

  barrier(): Commit {
    return this.#target?.barrier() ?? Commit.UNAVAILABLE;
  }

  purge(): Promise<number> {
    return this.#atAnyLeader((target) => target.purge());
  }

  ask<Request extends StreamRequest>(request: Request): Promise<StreamAnswer<Request>> {
    return this.#atAnyLeader((target) => target.ask(request));
  }

  /**
   * A declare is answered with these counts, and its client then relies on the queue's copies. So this waits for them.
   */
  counts(): Eventually<QueueCounts> {
    if (this.#site.ready.isPending) return this.#site.ready.outcome().then(() => this.counts());
    return this.#withTarget((target) => target.counts());
  }

  touch(isDeclared = false): Eventually<void> {
    const { expiresAfter, isAutoDelete, isDurable } = this.#site.settings;
    const mayBeAbandoned = expiresAfter !== Infinity || (isDeclared && (isAutoDelete || !isDurable));
    if (mayBeAbandoned) return this.#withTarget((target) => target.touch(isDeclared));
  }

  checkAvailable(): void {
    if (this.#target === undefined && !this.#awaitLeader()) throw this.#unavailable();
  }

  configure(settings: QueueSettings): void {
    this.#site.configure(settings);
  }

  /** Sends the leader all that this node's clients have done so far. */
  flush(): void {
    if (this.#target instanceof Uplink) this.#target.flush();
  }

  /** The queue that is led here takes publishes again. */
  resumePublishes(): void {
    if (!this.#awaitsResumption) return;
    this.#stopDeadline();
    this.#redirectPublishes(this.#target);
  }

  close(): void {
    this.#isClosed = true;
    this.#site.close();
    this.reroute();
  }

  receive(from: string, message: Attached<"downward", Downward>, payload: Buffer): void {
    const uplink = this.#target;
    if (!(uplink instanceof Uplink) || uplink.node !== from || uplink.epoch !== message.epoch) return;
    if (message.kind !== "detached") {
      this.#leaderAnswered();
      return uplink.receive(message, payload);
    }
    // That node has not yet begun to lead, or this one has not yet heard who does.
    this.#retry = this.#parts.turn.clock.after(this.#retryMilliseconds, () => {
      this.#retry = undefined;
      this.reroute();
    });
    this.#retryMilliseconds = Math.min(this.#retryMilliseconds * 2, LAST_RETRY_MILLISECONDS);
    this.#switchTo(undefined);
  }

  /** Follows the leader. Call it after anything that may have moved it, or changed a link. */
  reroute(): void {
    const { network } = this.#parts;
    const { id, leader, served } = this.#site;
    const target = this.#target;
    if (this.#isClosed) {
      this.#retry?.cancel();
      this.#switchTo(undefined);
    } else if (served) {
      if (target !== served.queue) this.#switchTo(served.queue);
    } else if (leader === undefined || !network.peers.has(leader)) {
      if (target !== undefined || !this.#mayReturn()) this.#switchTo(undefined);
    } else if (target instanceof Uplink ? target.node !== leader : target !== undefined || !this.#retry) {
      this.#switchTo(
        new Uplink(id, leader, ++this.#attachments, this.#parts, this.#pending(), () => this.#leaderAnswered()),
      );
    }
  }

  #leaderAnswered(): void {
    this.#retryMilliseconds = FIRST_RETRY_MILLISECONDS;
    this.#stopDeadline();
  }

  #publishHere(local: Engine, message: Message): Commit {
    if (message.chain !== undefined && this.#publishes?.isRefused(message.chain)) return Commit.REFUSED;
    if (message.mayRepeat) this.#site.served?.repeats.add(this.#parts.network.self);
    local.log.sealIfLong();
    const commit = local.publish(message);
    if (!local.log.isReplicated || commit.storedNothing) return commit;
    return this.#pending().keep(message, local.log.rule!.commit, this.#recordOwnBatch);
  }

  #forward(message: Message): Commit {
    if (this.#target === undefined && !this.#awaitLeader()) return Commit.UNAVAILABLE;
    const { overflow, maxLength, maxLengthBytes } = this.#site.settings;
    const commit = this.#pending().add(
      message,
      overflow !== "drop-head" && (maxLength !== Infinity || maxLengthBytes !== Infinity),
    );
    if (!this.#site.isReplicated) this.#lastUnreplicated = this.#pending().lastNumber;
    return commit;
  }

  #switchTo(target: LeaderHandle | undefined): void {
    const previous = this.#target;
    if (previous instanceof Uplink) previous.close(this.#site.hosted.isGone);
    this.#target = target;
    this.#local = target instanceof Uplink ? undefined : target;
    this.#epochs.advance();
    for (const relay of this.#relays) if (previous) relay.detach();
    this.#redirectPublishes(target);
    const isCutOff = previous instanceof Uplink && !this.#parts.network.peers.has(previous.node);
    if (isCutOff && this.#publishes?.awaitsAnyUpTo(this.#lastUnreplicated)) this.#publishes.giveUp(false);

    if (target === undefined) {
      if (!this.#mayReturn()) this.#giveUp();
      else if (previous && (this.#relays.size > 0 || this.#publishes?.isEmpty === false)) this.#awaitLeader();
      return;
    }
    if (this.#local || !this.#retry) this.#isOverdue = false;
    if (this.#awaitsResumption) this.#awaitLeader();
    else if (this.#local || (this.#relays.size === 0 && this.#publishes?.isEmpty !== false)) this.#stopDeadline();
    for (const relay of this.#relays) relay.reattach(target, this.#epochs.current);
    for (const wake of this.#waiters.splice(0)) wake();
  }

  #redirectPublishes(target: LeaderHandle | undefined): void {
    const publishes = this.#publishes;
    this.#awaitsResumption = false;
    if (!publishes) return;
    if (target instanceof Uplink) return publishes.redirect((name, payload) => target.sendBatch(name, payload));
    if (target === undefined) return publishes.redirect(undefined);
    const served = this.#site.served!;
    const { isHoldingPublishes } = served;
    this.#awaitsResumption = isHoldingPublishes;
    if (isHoldingPublishes) return publishes.redirect(undefined);
    const { self } = this.#parts.network;
    publishes.redirect((name, payload) => this.#concludeHere(name, takeBatch(served, self, name, payload)));
  }

  readonly #recordOwnBatch = (name: BatchName): void => {
    const { log } = this.#local!;
    recordBatch(log, this.#parts.network.self, name);
    this.#concludeHere(name, { commit: log.rule!.commit });
  };

  /** If this node stops leading before the batch is committed, it goes to the next leader. */
  #concludeHere({ number }: BatchName, receipt: Receipt): void {
    const queue = this.#local;
    if (receipt.taken !== undefined) this.#publishes!.recordRefusal(number);
    whenConcluded(receipt, (outcome) => {
      if (outcome.result !== "in-doubt" || this.#local === queue) this.#publishes!.conclude(number, outcome);
    });
  }

  /** Whether a leader can be expected: the queue is replicated, or its node is there and about to open it. */
  #mayReturn(): boolean {
    const { isReplicated, leader } = this.#site;
    return !this.#isClosed && (isReplicated || (leader !== undefined && this.#parts.network.peers.has(leader)));
  }

  /** Says whether a leader is worth waiting for, and if so sets a deadline for the wait. */
  #awaitLeader(): boolean {
    if (!this.#mayReturn() || this.#isOverdue) return false;
    this.#deadline ??= this.#parts.turn.clock.after(LEADERLESS_MILLISECONDS, () => {
      this.#deadline = undefined;
      this.#isOverdue = this.#target === undefined;
      this.#publishes?.giveUp(false);
      for (const wake of this.#waiters.splice(0)) wake();
    });
    return true;
  }

  #giveUp(): void {
    this.#stopDeadline();
    this.#publishes?.giveUp(this.#isClosed);
    for (const relay of this.#relays) relay.end();
    for (const wake of this.#waiters.splice(0)) wake();
  }

  #stopDeadline(): void {
    this.#deadline?.cancel();
    this.#deadline = undefined;
  }

  /**
   * Runs the operation on the leader, and again on the next if that one is lost. With a leader at hand it runs at once,
   * so that it keeps its place among publishes.
   */
  #withTarget<Result>(operation: (target: LeaderHandle) => Eventually<Result>, refusals = 0): Eventually<Result> {
    const target = this.#target;
    if (target === undefined) {
      this.checkAvailable();
      return new Promise<void>((wake) => this.#waiters.push(wake)).then(() => this.#withTarget(operation, refusals));
    }
    const result = operation(target);
    if (!(result instanceof Promise)) return result;
    return result.catch((error: unknown) => {
      if (!(error instanceof DetachedError)) throw error;
      // A node that is on record as the leader may never serve, for example because it has lost its copy.
      if (refusals * LAST_RETRY_MILLISECONDS >= LEADERLESS_MILLISECONDS) throw this.#unavailable();
      return this.#withTarget(operation, refusals + 1);
    });
  }

  /** What a leader could not commit is repeated at the next. */
  async #atAnyLeader<Result>(operation: (target: LeaderHandle) => Promise<Result>): Promise<Result> {
    return this.#withTarget((target) =>
      operation(target).catch((error: unknown) =>
        Promise.reject(target === this.#target ? error : new DetachedError()),
      ),
    );
  }

  #pending(): PendingPublishes {
    return (this.#publishes ??= new PendingPublishes(this.#parts.origin, this.#parts.turn, this.#parts.pool));
  }

  #unavailable(): BrokerError {
    const site = this.#site;
    if (this.#isClosed) return new BrokerError("not-found", `no ${site.describe()}`);
    if (site.isReplicated) return new LeaderlessError(site.describe());
    return new BrokerError(
      "not-found",
      `home node '${site.leader}' of durable ${site.describe()} is down or inaccessible`,
    );
  }
}
