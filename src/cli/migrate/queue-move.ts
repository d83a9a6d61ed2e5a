import type { Delivery } from "../../protocols/amqp091-client/delivery.ts";
import { ClientError } from "../../protocols/amqp091-client/errors.ts";
import { Intake } from "./intake.ts";
import { LostConsumer } from "./lost-consumer.ts";
import { Outlet } from "./outlet.ts";
import { isPerishable } from "./queue-limits.ts";
import { type QueuePlan, SWITCH_CONSUMERS } from "./queue-plan.ts";
import type { Depth, Side } from "./side.ts";

/** The most that is on its way for one queue, and so the most that a kill can make arrive twice. */
const WINDOW = { messages: 1000, bytes: 16 * 2 ** 20, ofUnknownSize: 100, ofGets: 200 };
/** After this long a queue lets others have their turn. */
export const TURN_MILLISECONDS = 3000;
/** How often a long turn uses Leveret's queue, which must not expire meanwhile. */
const TOUCH_MILLISECONDS = 200;
/** The reply codes with which a broker refuses a request. Any other failure may pass by itself. */
export const REFUSALS = [403, 404, 405, 406, 530, 540];
const FULL = "Leveret's queue is full, or cannot store messages just now";
const NOT_BACK = "the messages of a lost connection are not back in their queue yet";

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
  #intake: Intake | undefined;
  /** The intake is the queue's only consumer, so the messages have an order to keep. */
  #isAlone = false;
  #lostConsumer: LostConsumer | undefined;
  /** It has been seen to hold messages with an `expiration` of their own. */
  #hasExpiring = false;
  #largestBytes = 0;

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
    return queue.type === "quorum" && this.#intake?.wouldExceed(before["delivery-limit"]) === true;
  }

  async takeTurn(): Promise<void> {
    const { source, target } = this.#host;
    this.isCutOff = this.isMissingOnLeveret = false;
    const { heldBecause, awaitsConsumers } = this.plan;
    if (heldBecause && !this.mustHold) await this.release();
    if (heldBecause && !awaitsConsumers && this.heldCount === 0) return void (this.problem = heldBecause);
    let side = source;
    try {
      if (this.#intake?.failure) await this.release();
      const there = await source.depth(this.plan.queue);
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

  #obstacle(there: Depth, here: Depth): string | undefined {
    const { queue, after, heldBecause } = this.plan;
    if (heldBecause) return heldBecause;
    if (there.consumers > 0 && (queue.auto_delete || queue.arguments["x-single-active-consumer"] === true))
      return "its messages are left to its consumer on RabbitMQ: switch that";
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
      // The time to live of the last message has just begun, so the queue's own must begin again too.
      if (after.expires < Infinity) await target.depth(queue);
      return done === 0 && there.consumers === 0 ? "RabbitMQ counted messages, but delivered none" : undefined;
    } finally {
      await this.#intake?.cancel().catch(() => {});
      if (this.heldCount === 0) await this.release();
      await outlet.close();
    }
  }

  async #begin(window: number, { consumers }: Depth): Promise<Intake> {
    const { vhost, name, auto_delete: isAutoDelete } = this.plan.queue;
    const intake = (this.#intake = new Intake(await this.#host.source.openChannel(vhost)));
    this.#isAlone = consumers === 0;
    await (isAutoDelete || consumers > 0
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

  #ack(intake: Intake, count: number): void {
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
