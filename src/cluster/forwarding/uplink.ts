import { Block } from "../../bytes/block.ts";
import { Message } from "../../queue/message.ts";
import type { QueueCounts } from "../../queue/queue.ts";
import type { Outcome } from "../../queue/returns.ts";
import type { Subscriber } from "../../queue/subscribers.ts";
import { Phase, Task } from "../../runtime/turn.ts";
import { Commit } from "../../storage/commit.ts";
import type { Reader, ReaderSubscription } from "../../stream/reading.ts";
import type { StreamAnswer, StreamRequest } from "../../stream/requests.ts";
import type { QueueHandle } from "../../vhost/queue-handle.ts";
import { CallGroup, UnreachableError } from "../calls.ts";
import type { ClusterParts } from "../parts.ts";
import type { PendingPublishes } from "./pending-publishes.ts";
import {
  type AskLeader,
  type Attached,
  type BatchName,
  type Credit,
  type Downward,
  OUTCOMES,
  readMessage,
  readRecipient,
  type Request,
  type Upward,
} from "./protocol.ts";

/** The most that is on its way to one subscriber, or waits here for it. */
const CREDIT_COUNT = 16_384;
const CREDIT_BYTES = 2 * 2 ** 20;

/** The leader was lost before it answered. */
export class DetachedError extends Error {
  override readonly name = "DetachedError";
}

type UplinkParts = ClusterParts & { readonly askLeader: AskLeader };
type Receiver = Parameters<QueueHandle["get"]>[0];

interface Subscribed {
  readonly subscriber: Subscriber;
  /** What arrived while the subscriber had no room. */
  held: Message[];
  handedCount: number;
  handedSize: number;
  lastCredit: Credit | undefined;
  isActive: boolean;
}

/**
 * This node's side of a queue that another node leads. It serves one leader, and is never used again once closed. Each
 * delivery has a tag in place of its position, and the leader counts it as unacked until it is settled from here, even
 * for a consumer with automatic acks.
 */
export class Uplink implements Omit<QueueHandle, "publish" | "configure" | "local" | "checkAvailable"> {
  readonly node: string;
  readonly epoch: number;
  readonly settlesSingly = false;
  readonly #queueId: string;
  readonly #parts: UplinkParts;
  readonly #onAnswer: () => void;
  readonly #publishes: PendingPublishes;
  readonly #task: Task;
  readonly #message = new Message();
  readonly #subscribers = new Map<number, Subscribed>();
  readonly #calls = new CallGroup();
  readonly #gets = new Map<number, Message>();
  #ranges: number[] = [];
  #lastId = 0;
  #isAttached = false;
  #isClosed = false;

  constructor(
    queueId: string,
    node: string,
    epoch: number,
    parts: UplinkParts,
    publishes: PendingPublishes,
    onAnswer: () => void,
  ) {
    this.#queueId = queueId;
    this.node = node;
    this.epoch = epoch;
    this.#parts = parts;
    this.#onAnswer = onAnswer;
    this.#publishes = publishes;
    this.#task = new Task(parts.turn, Phase.confirm, () => this.#reportProgress());
  }

  sendBatch(name: BatchName, payload: Buffer): void {
    // Acks go first: they make room in a queue with a length limit, which might otherwise refuse this batch.
    this.#reportProgress();
    this.#send({ kind: "publish", ...name }, payload);
  }

  async subscribe(subscriber: Reader): Promise<ReaderSubscription | undefined> {
    const id = ++this.#lastId;
    const { priority, isExclusive, reading, membership } = subscriber;
    const answer = await this.#ask<{ isActive: boolean; startOffset?: number } | null>({
      operation: "subscribe",
      subscriber: id,
      priority,
      isExclusive,
      id: subscriber.id,
      reading,
      membership,
    });
    if (!answer) return undefined;
    const subscribed: Subscribed = {
      subscriber,
      held: [],
      handedCount: 0,
      handedSize: 0,
      lastCredit: undefined,
      ...answer,
    };
    this.#subscribers.set(id, subscribed);
    return {
      get isActive() {
        return subscribed.isActive;
      },
      startOffset: answer.startOffset,
      catchUp: () => this.#ask<void>({ operation: "catch-up", subscriber: id }).catch(() => {}),
      wake: () => this.#task.schedule(),
      cancel: async () => {
        if (!this.#subscribers.delete(id)) return;
        const cancelled = this.#ask({ operation: "cancel", subscriber: id });
        for (const { position } of subscribed.held) this.settle(0, position, 1, 0, "release");
        await cancelled.catch(() => {});
      },
    };
  }

  async get(receiver: Receiver): Promise<boolean> {
    const id = ++this.#lastId;
    const remaining = await this.#ask<number | null>({ operation: "get", recipient: -id });
    const message = this.#gets.get(id);
    this.#gets.delete(id);
    if (this.#isClosed) throw new DetachedError();
    const outcome = message && receiver(message, remaining!);
    if (outcome) this.settle(0, message.position, 1, 0, outcome);
    return message !== undefined;
  }

  settle(_lane: number, first: number, count: number, _size: number, outcome: Outcome): void {
    const ranges = this.#ranges;
    const code = OUTCOMES.indexOf(outcome);
    const last = ranges.length - 3;
    if (last >= 0 && ranges[last + 2] === code && ranges[last]! + ranges[last + 1]! === first)
      ranges[last + 1]! += count;
    else ranges.push(first, count, code);
    this.#task.schedule();
  }

  barrier(): Commit {
    const commit = new Commit();
    this.#ask<boolean>({ operation: "barrier" }).then(
      (succeeded) => commit.finish(succeeded ? "stored" : "in-doubt"),
      () => commit.finish("in-doubt"),
    );
    return commit;
  }

  ask<Asked extends StreamRequest>(request: Asked): Promise<StreamAnswer<Asked>> {
    return this.#ask({ operation: "ask", request });
  }

  purge(): Promise<number> {
    return this.#ask({ operation: "purge" });
  }

  counts(): Promise<QueueCounts> {
    return this.#ask({ operation: "counts" });
  }

  touch(isDeclared = false): Promise<void> {
    return this.#ask({ operation: "touch", isDeclared });
  }

  /** Sends all that clients have done so far. */
  flush(): void {
    this.#publishes.flush();
    this.#reportProgress();
  }

  /** A leader that has yet to hear that its queue `isGone` is not told, or it would deliver what is unacked here again. */
  close(isGone = false): void {
    if (this.#isAttached && !isGone) this.#send({ kind: "detach" });
    this.#isClosed = true;
    this.#subscribers.clear();
    this.#calls.cancel(new DetachedError());
  }

  receive(message: Exclude<Downward, { kind: "detached" }>, payload: Buffer): void {
    if (message.kind === "outcome") this.#publishes.conclude(message.number, message);
    else if (message.kind === "deliver") this.#takeDeliveries(message.firstTag, new Block(payload));
    else for (const [id, subscribed] of this.#subscribers) subscribed.isActive = message.subscribers.includes(id);
  }

  #takeDeliveries(firstTag: number, block: Block): void {
    const message = this.#message;
    for (let offset = 0, tag = firstTag; offset < block.length; tag++) {
      const recipient = readRecipient(block, offset);
      offset = readMessage(block, offset, message);
      message.lane = 0;
      message.position = tag;
      const subscribed = this.#subscribers.get(recipient);
      if (recipient < 0) this.#gets.set(-recipient, message.clone());
      else if (subscribed === undefined) this.settle(0, tag, 1, 0, "release");
      else if (subscribed.held.length > 0 || !this.#hand(subscribed, message)) subscribed.held.push(message.clone());
    }
    message.forget();
    this.#task.schedule();
  }

  #hand(subscribed: Subscribed, message: Message): boolean {
    const { subscriber } = subscribed;
    if (!subscriber.canTake(message.bodyLength)) return false;
    subscribed.isActive = true;
    subscribed.handedCount++;
    subscribed.handedSize += message.bodyLength;
    subscriber.deliver(message);
    if (subscriber.isAutoAck) this.settle(0, message.position, 1, 0, "ack");
    return true;
  }

  #reportProgress(): void {
    const credits: Credit[] = [];
    for (const [id, subscribed] of this.#subscribers) {
      const { subscriber, held } = subscribed;
      let handed = 0;
      while (handed < held.length && this.#hand(subscribed, held[handed]!)) handed++;
      if (handed > 0) subscribed.held = held.slice(handed);
      // A subscriber whose `canTake` is false calls `wake` when that changes, and so gets new credit then.
      const room = subscriber.canTake(0) ? Math.min(subscriber.room, CREDIT_COUNT) : 0;
      const fitsAnySize = subscriber.canTake(Infinity);
      const maxSize = subscribed.handedSize + Math.min(subscriber.roomBytes, CREDIT_BYTES);
      const { handedCount, lastCredit } = subscribed;
      const { unackedCount } = subscriber;
      const credit = { subscriber: id, maxCount: handedCount + room, maxSize, handedCount, unackedCount, fitsAnySize };
      if (lastCredit === undefined || !isSameCredit(credit, lastCredit)) credits.push(credit);
      subscribed.lastCredit = credit;
    }
    if (credits.length === 0 && this.#ranges.length === 0) return;
    this.#send({ kind: "progress", ranges: this.#ranges, credits });
    this.#ranges = [];
  }

  /** Pending publishes and settlements are sent first, so that the leader sees the request after them. */
  async #ask<Result>(request: Request): Promise<Result> {
    if (this.#isClosed) throw new DetachedError();
    this.flush();
    this.#attach();
    const asked = { queue: this.#queueId, epoch: this.epoch, request };
    try {
      return (await this.#parts.askLeader(this.node, asked, this.#calls)) as Result;
    } catch (error) {
      throw error instanceof UnreachableError ? new DetachedError() : error;
    } finally {
      if (!this.#isClosed) this.#onAnswer();
    }
  }

  /** Attaching waits for the first use, since most nodes never touch most queues. */
  #attach(): void {
    if (this.#isAttached) return;
    this.#isAttached = true;
    this.#send({ kind: "attach" });
  }

  #send(body: Upward, payload?: Buffer): void {
    if (this.#isClosed) return;
    this.#attach();
    const message = { type: "upward", queue: this.#queueId, epoch: this.epoch, ...body } as const;
    this.#parts.network.send<Attached<"upward", Upward>>(this.node, message, payload);
  }
}

function isSameCredit(left: Credit, right: Credit): boolean {
  return (
    left.maxCount === right.maxCount &&
    left.maxSize === right.maxSize &&
    left.handedCount === right.handedCount &&
    left.unackedCount === right.unackedCount &&
    left.fitsAnySize === right.fitsAnySize
  );
}
