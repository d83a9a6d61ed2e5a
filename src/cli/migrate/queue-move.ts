import { setTimeout as sleep } from "node:timers/promises";
import { deliveryCountOf } from "../../protocols/amqp091-client/delivery-count.ts";
import type { Delivery } from "../../protocols/amqp091-client/delivery.ts";
import { ClientError } from "../../protocols/amqp091-client/errors.ts";
import { Amqp10Intake, UnreadableError } from "./amqp10/intake.ts";
import { PreviewPace } from "./amqp10/pace.ts";
import { complete, pair } from "./amqp10/pairing.ts";
import type { Preview } from "./amqp10/preview.ts";
import { type Holder, Intake } from "./intake.ts";
import { LostConsumer } from "./lost-consumer.ts";
import { Outlet } from "./outlet.ts";
import { isPerishable } from "./queue-limits.ts";
import { type QueuePlan, READ_ONCE, SWITCH_CONSUMERS } from "./queue-plan.ts";
import type { Depth, Side } from "./side.ts";

/** The most that is on its way for one queue, and so the most that a kill can make arrive twice. */
const WINDOW = { messages: 1000, bytes: 16 * 2 ** 20, ofUnknownSize: 100, ofGets: 200 };
/** After this long a queue lets others have their turn. */
export const TURN_MILLISECONDS = 3000;
/** How often a long turn uses Leveret's queue, which must not expire meanwhile. */
const TOUCH_MILLISECONDS = 200;
/** A quorum queue counts a cancelled consumer until it has stored that consumer's acks. */
const LINGER_MILLISECONDS = { longest: 5000, betweenLooks: 10 };
/** The reply codes with which a broker refuses a request. Any other failure may pass by itself. */
export const REFUSALS = [403, 404, 405, 406, 530, 540];
const FULL = "Leveret's queue is full, or cannot store messages just now";
const NOT_BACK = "the messages of a lost connection are not back in their queue yet";
const IN_DOUBT = `its messages changed between the reads over AMQP 1.0 and 0-9-1: switch its clients, or ${READ_ONCE}`;

export interface MoveHost {
  readonly source: Side;
  readonly target: Side;
  readonly isStopping: boolean;
  moved(count: number): void;
}

/**
 * Moves one queue's messages, a turn at a time. A message is acked on RabbitMQ only once Leveret has confirmed it. One
 * that Leveret did not take is held for the next turn, since a quorum queue counts each return against its delivery limit.
 */
export class QueueMove {
  plan: QueuePlan;
  moved = 0;
  /** The ready messages on RabbitMQ at the first turn, and as last seen. */
  backlog: number | undefined;
  ready = 0;
  /** Why the last turn left messages behind. */
  problem: string | undefined;
  /** The problem is that a broker could not be reached. */
  isCutOff = false;
  isMissingOnLeveret = false;
  readonly #host: MoveHost;
  #intake: Holder | undefined;
  /** The intake is the queue's only consumer, so the messages have an order to keep. */
  #isAlone = false;
  #lostConsumer: LostConsumer | undefined;
  /** It has been seen to hold messages with an `expiration` of their own. */
  #hasExpiring = false;
  #largestBytes = 0;
  readonly #pace = new PreviewPace();
  /** Until then, a consumer that RabbitMQ counts may be that of the last window. */
  #lingersUntil = 0;
  /** Why the last preview failed, if a message was the cause. */
  #unreadable: string | undefined;

  constructor(plan: QueuePlan, host: MoveHost) {
    this.plan = plan;
    this.#host = host;
  }

  get heldCount(): number {
    return this.#intake?.failure ? 0 : (this.#intake?.held.length ?? 0);
  }

  /** Whether RabbitMQ would drop a held message if it got it back. */
  get mustHold(): boolean {
    const { queue, before } = this.plan;
    const isAtLimit = (message: Delivery): boolean => deliveryCountOf(message) >= before["delivery-limit"];
    return queue.type === "quorum" && this.heldCount > 0 && this.#intake!.held.some(isAtLimit);
  }

  async takeTurn(): Promise<void> {
    const endsAt = Date.now() + TURN_MILLISECONDS;
    // A queue that is previewed moves one window at a time.
    for (let before = -1; this.moved > before;) {
      before = this.moved;
      await this.#takeStep();
      const isOver = this.ready === 0 || this.#host.isStopping || Date.now() > endsAt;
      if (!this.plan.isPreviewed || this.problem || isOver) return;
    }
  }

  async #takeStep(): Promise<void> {
    const { source, target } = this.#host;
    this.isCutOff = this.isMissingOnLeveret = false;
    const { heldBecause, awaitsConsumers } = this.plan;
    if (heldBecause && !this.mustHold) await this.release();
    if (heldBecause && !awaitsConsumers && this.heldCount === 0) return void (this.problem = heldBecause);
    let side = source;
    try {
      if (this.#intake?.failure) await this.release();
      const there = await this.#depthThere();
      this.backlog ??= there.ready;
      this.ready = there.ready;
      if (this.#lostConsumer?.hasGone(there, Date.now()) === false) throw new ClientError(NOT_BACK);
      this.#lostConsumer = undefined;
      const isEmpty = there.ready + this.heldCount === 0;
      // Even an empty queue is used, so that it does not expire on Leveret before its clients come.
      if (isEmpty && this.plan.after.expires === Infinity) return void (this.problem = undefined);
      side = target;
      const here = await target.depth(this.plan.queue);
      const obstacle = isEmpty || this.heldCount > 0 ? undefined : this.#obstacle(there, here);
      this.problem = isEmpty ? undefined : (obstacle ?? (await this.#move(there, here)));
    } catch (error) {
      if (error instanceof UnreadableError) {
        this.problem = this.#unreadable = `a message cannot be read over AMQP 1.0 (${error.message}): ${READ_ONCE}`;
        return;
      }
      if (!(error instanceof ClientError)) throw error;
      if (error instanceof SourceError) side = source;
      this.problem = `${side.name}: ${error.message}`;
      this.isCutOff = !REFUSALS.includes(error.replyCode ?? 0);
      this.isMissingOnLeveret = side === target && error.replyCode === 404;
    }
  }

  /** Gives the held messages back to RabbitMQ. */
  async release(): Promise<void> {
    const intake = this.#intake;
    if (intake?.failure && this.#isAlone) this.#lostConsumer = new LostConsumer();
    this.ready += this.heldCount;
    this.#intake = undefined;
    await intake?.close().catch(() => {});
  }

  async #depthThere(): Promise<Depth> {
    for (;;) {
      const there = await this.#host.source.depth(this.plan.queue);
      if (there.consumers === 0 || Date.now() > this.#lingersUntil) return there;
      await sleep(LINGER_MILLISECONDS.betweenLooks);
    }
  }

  #obstacle(there: Depth, here: Depth): string | undefined {
    const { queue, after, heldBecause, isPreviewed } = this.plan;
    if (heldBecause) return heldBecause;
    // Another consumer would get later messages during a preview, and the previewed ones after them.
    const mustBeAlone = isPreviewed || queue.auto_delete || queue.arguments["x-single-active-consumer"] === true;
    if (there.consumers > 0 && mustBeAlone) return "its messages are left to its consumers on RabbitMQ: switch them";
    if (this.#pace.isPaused(Date.now())) return this.#unreadable ?? IN_DOUBT;
    if (isUnserved(there, here) && (this.#hasExpiring || isPerishable(after))) return SWITCH_CONSUMERS;
    return here.ready >= after["max-length"] ? FULL : undefined;
  }

  /** Resolves to a problem, if there is one. */
  async #move(there: Depth, here: Depth): Promise<string | undefined> {
    const { target } = this.#host;
    const { queue, after } = this.plan;
    const outlet = new Outlet(await target.openChannel(queue.vhost));
    try {
      await outlet.open(queue.name);
      const room = after["max-length"] - here.ready;
      const window = Math.min(this.#window, room, there.ready);
      const intake = this.#intake ?? (await fromSource(this.#begin(window, there)));
      const endsAt = Date.now() + TURN_MILLISECONDS;
      let touchedAt = Date.now();
      let done = 0;
      while (await fromSource(intake.hasMore())) {
        const batch = intake.held.slice(0, this.#safeCount(intake.held, there, here));
        if (batch.length === 0) return await this.release().then(() => SWITCH_CONSUMERS);
        const confirmed = await outlet.put(batch);
        done += confirmed;
        // Each ack lets RabbitMQ send another message, so the consumer is cancelled before the ack that is one too many.
        const isOver = done + window > Math.min(there.ready, room) || Date.now() > endsAt;
        if (isOver || confirmed < batch.length || this.#host.isStopping) await fromSource(intake.cancel());
        this.#ack(intake, confirmed);
        if (outlet.failure) throw outlet.failure;
        if (confirmed < batch.length) return FULL;
        if (after.expires === Infinity || Date.now() < touchedAt + TOUCH_MILLISECONDS) continue;
        await target.depth(queue);
        touchedAt = Date.now();
      }
      this.#intake = undefined;
      await fromSource(intake.close());
      if (this.plan.isPreviewed) this.#lingersUntil = Date.now() + LINGER_MILLISECONDS.longest;
      // The time to live of the last message has just begun, so the queue's own must begin again too.
      if (after.expires < Infinity) await target.depth(queue);
      if (done === 0 && this.plan.isPreviewed) return IN_DOUBT;
      return done === 0 && there.consumers === 0 ? "RabbitMQ counted messages, but delivered none" : undefined;
    } finally {
      await this.#intake?.cancel().catch(() => {});
      if (this.heldCount === 0) await this.release();
      await outlet.close();
    }
  }

  async #begin(window: number, there: Depth): Promise<Holder> {
    this.#isAlone = there.consumers === 0;
    if (!this.plan.isPreviewed) return this.#take(window);
    const intake = await this.#takePreviewed(Math.min(window, this.#pace.count), there);
    this.#pace.record(intake.held.length, Date.now());
    return intake;
  }

  async #takePreviewed(count: number, there: Depth): Promise<Holder> {
    const { source } = this.#host;
    const { queue } = this.plan;
    const first = new Amqp10Intake(source, queue);
    this.#unreadable = undefined;
    try {
      await first.read(count);
      if (first.held.length > 0) return (this.#intake = first);
      await first.close();
    } catch (error) {
      if (first.hasAsked) this.#pace.record(0, Date.now());
      if (!(error instanceof UnreadableError)) this.#lostConsumer = new LostConsumer();
      throw error;
    }
    const { previews } = first;
    const intake = await this.#take(previews.length);
    let paired: Preview[] = [];
    try {
      await intake.cancel();
      // Redelivered messages come first. So if the last preview was new, none from behind can pass for a previewed one.
      const isExact =
        !previews.at(-1)?.isRedelivered || (await source.depth(queue)).ready + intake.held.length === there.ready;
      paired = pair(intake.held, previews, isExact);
    } finally {
      intake.keep(paired.length);
    }
    for (const [index, preview] of paired.entries()) complete(intake.held[index]!, preview, queue.type === "quorum");
    return intake;
  }

  async #take(window: number): Promise<Intake> {
    const { vhost, name, auto_delete: isAutoDelete } = this.plan.queue;
    const intake = (this.#intake = new Intake(await this.#host.source.openChannel(vhost)));
    // To RabbitMQ a prefetch of 0 means no limit.
    await (isAutoDelete || !this.#isAlone || window === 0
      ? intake.get(name, Math.min(window, WINDOW.ofGets))
      : intake.consume(name, window));
    return intake;
  }

  get #window(): number {
    const { queue, before } = this.plan;
    // Here a single return can drop a message, so as few as possible are on their way.
    if (queue.type === "quorum" && before["delivery-limit"] < 2 && before["dead-letter-exchange"] === undefined)
      return 1;
    const size = Math.max(this.#largestBytes, (queue.message_bytes ?? 0) / (queue.messages || Infinity));
    return size === 0 ? WINDOW.ofUnknownSize : Math.min(WINDOW.messages, Math.ceil(WINDOW.bytes / size));
  }

  /** How many of the held messages may move: not one that can expire on Leveret while its consumers are elsewhere. */
  #safeCount(held: readonly Delivery[], there: Depth, here: Depth): number {
    if (!isUnserved(there, here) || this.mustHold) return held.length;
    const index = held.findIndex((message) => message.readProperty("expiration") !== undefined);
    this.#hasExpiring ||= index >= 0;
    return index < 0 ? held.length : index;
  }

  #ack(intake: Holder, count: number): void {
    for (const { bodyLength } of intake.held) this.#largestBytes = Math.max(this.#largestBytes, bodyLength, 1);
    intake.ack(count);
    this.moved += count;
    this.ready = Math.max(0, this.ready - count);
    this.#host.moved(count);
  }
}

function isUnserved(there: Depth, here: Depth): boolean {
  return there.consumers > 0 && here.consumers === 0;
}

/** A failure of RabbitMQ's, in the middle of work with both brokers. */
class SourceError extends ClientError {}

function fromSource<Result>(work: Promise<Result>): Promise<Result> {
  return work.catch((error: unknown) => {
    if (!(error instanceof ClientError)) throw error;
    throw new SourceError(error.message, error.replyCode === undefined ? {} : { replyCode: error.replyCode });
  });
}
