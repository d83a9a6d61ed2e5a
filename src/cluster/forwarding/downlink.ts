import { ByteWriter } from "../../bytes/byte-writer.ts";
import type { Message } from "../../queue/message.ts";
import type { Subscription } from "../../queue/subscribers.ts";
import { Phase, Task } from "../../runtime/turn.ts";
import { Settler } from "../../session/settler.ts";
import { type DeliveryOwner, Unacked } from "../../session/unacked.ts";
import { Commit } from "../../storage/commit.ts";
import type { Membership, Reader, Reading } from "../../stream/reading.ts";
import type { HostedQueue } from "../../vhost/hosted-queue.ts";
import type { ClusterParts } from "../parts.ts";
import { type Intake, takeBatch, whenConcluded } from "./intake.ts";
import {
  type Attached,
  type BatchName,
  type Credit,
  type Downward,
  OUTCOMES,
  type Request,
  type Upward,
  writeMessage,
} from "./protocol.ts";

const BATCH_BYTES = 224 * 1024;
/** The requests that count as a use of the queue. */
const USES: readonly Request["operation"][] = ["subscribe", "get", "touch"];

/** A queue that runs on this node. */
export interface Served extends Intake {
  readonly hosted: HostedQueue;
  /** Set while the queue may be about to be deleted. What other nodes send to it then waits. */
  readonly isHoldingPublishes: boolean;
}

/** A consumer on another node. It takes what its credit allows. */
class RemoteSubscriber implements Reader {
  readonly isAutoAck = false;
  readonly cancelsOnFailover = false;
  readonly priority: number;
  readonly isExclusive: boolean;
  readonly id: string | undefined;
  readonly reading: Reading | undefined;
  readonly membership: Membership | undefined;
  subscription: Subscription | undefined = undefined;
  readonly #id: number;
  readonly #downlink: Downlink;
  #credit: Credit;
  #sentCount = 0;
  #sentSize = 0;

  constructor(downlink: Downlink, request: Request & { operation: "subscribe" }) {
    const { subscriber: id, priority, isExclusive } = request;
    this.#downlink = downlink;
    this.#id = id;
    this.priority = priority;
    this.isExclusive = isExclusive;
    ({ id: this.id, reading: this.reading, membership: this.membership } = request);
    this.#credit = { subscriber: id, maxCount: 0, maxSize: 0, handedCount: 0, unackedCount: 0, fitsAnySize: false };
  }

  get room(): number {
    return this.#credit.maxCount - this.#sentCount;
  }

  get roomBytes(): number {
    return this.#credit.maxSize - this.#sentSize;
  }

  get unackedCount(): number {
    return this.#credit.unackedCount + this.#sentCount - this.#credit.handedCount;
  }

  grant(credit: Credit): void {
    this.#credit = credit;
    this.subscription?.wake();
  }

  canTake(size: number): boolean {
    const credit = this.#credit;
    if (this.#sentCount >= credit.maxCount) return false;
    return this.#sentSize + size <= credit.maxSize || (credit.fitsAnySize && this.#sentCount === credit.handedCount);
  }

  deliver(message: Message): void {
    this.#sentCount++;
    this.#sentSize += message.bodyLength;
    this.#downlink.deliver(message, this.#id);
  }

  /** Nothing is sent: the consumer's node learns of the queue's end from the catalog, or from being detached. */
  cancelled(): void {}
}

/**
 * The leader's side of an `Uplink`: it carries out one other node's publishes, requests and settlements on one queue.
 * Each delivery to that node stays unacked here until the node settles it, or the downlink closes.
 */
export class Downlink implements DeliveryOwner {
  readonly epoch: number;
  readonly queue: HostedQueue;
  readonly timeout = Infinity;
  readonly #node: string;
  readonly #served: Served;
  readonly #parts: ClusterParts;
  readonly #subscribers = new Map<number, RemoteSubscriber>();
  readonly #unacked = new Unacked();
  readonly #settler = new Settler(undefined);
  readonly #deliveries: ByteWriter;
  readonly #task: Task;
  /** What has come while the queue was holding publishes, in order. */
  readonly #waiting: (() => void)[] = [];
  #lastTag = 0;
  #sentTag = 0;
  #isClosed = false;

  constructor(node: string, epoch: number, served: Served, parts: ClusterParts) {
    this.#node = node;
    this.epoch = epoch;
    this.#served = served;
    this.queue = served.hosted;
    this.#parts = parts;
    this.#deliveries = new ByteWriter(parts.pool);
    this.#task = new Task(parts.turn, Phase.confirm, () => this.#flush());
  }

  get hasSubscribers(): boolean {
    return this.#subscribers.size > 0;
  }

  /** The queue takes publishes again. */
  resume(): void {
    for (const action of this.#waiting.splice(0)) action();
  }

  receive(message: Upward, payload: Buffer): void {
    if (message.kind === "progress") return this.#progress(message.ranges, message.credits);
    if (message.kind !== "publish" || this.#isClosed) return;
    if (!this.#served.isHoldingPublishes) return this.#publish(message, payload);
    const kept = Buffer.from(payload);
    this.#waiting.push(() => this.receive(message, kept));
  }

  async answer(request: Request): Promise<unknown> {
    if (this.#isClosed) return undefined;
    if (this.#served.isHoldingPublishes && (this.#waiting.length > 0 || USES.includes(request.operation)))
      return new Promise((resolve) => this.#waiting.push(() => resolve(this.answer(request))));
    const result = await this.#carryOut(request);
    // What the request has delivered must arrive before its answer.
    this.#flush();
    return result;
  }

  deliver(message: Message, recipient: number): void {
    if (this.#deliveries.length >= BATCH_BYTES) this.#flush();
    this.#unacked.add(++this.#lastTag, this, message.lane, message.position, message.bodyLength);
    writeMessage(this.#deliveries, message, recipient);
    this.#task.schedule();
  }

  settled(): void {}

  reportActivity(): void {
    const active = [...this.#subscribers].filter(([, { subscription }]) => subscription?.isActive);
    this.#send({ kind: "active", subscribers: active.map(([id]) => id) });
  }

  /**
   * Cancels the node's consumers. Their unacked messages are released and not requeued, since no client gave them back.
   */
  close(): void {
    this.#send({ kind: "detached" });
    this.#isClosed = true;
    this.resume();
    this.#deliveries.release();
    for (const { subscription } of this.#subscribers.values()) void subscription?.cancel();
    this.#unacked.removeAll(this.#settler.as("release"));
    this.#settler.flush();
  }

  #publish(name: BatchName, payload: Buffer): void {
    const { store } = this.#parts;
    const receipt = takeBatch(this.#served, this.#node, name, payload);
    const { backPressure = Commit.DONE } = receipt.commit;
    whenConcluded(receipt, (outcome) => {
      const answer = (): void => this.#send({ kind: "outcome", number: name.number, ...outcome });
      // Holding the outcome back is what slows the other node's publishers to the pace of this disk, and of the copies.
      backPressure.whenFinished(() => (store.isCongested ? store.whenUncongested(answer) : answer()));
    });
  }

  #progress(ranges: readonly number[], credits: readonly Credit[]): void {
    for (let index = 0; index < ranges.length; index += 3) {
      const settler = this.#settler.as(OUTCOMES[ranges[index + 2]!]!);
      for (let tag = ranges[index]!, end = tag + ranges[index + 1]!; tag < end; tag++)
        this.#unacked.remove(tag, false, settler);
    }
    this.#settler.flush();
    for (const credit of credits) this.#subscribers.get(credit.subscriber)?.grant(credit);
  }

  /** Requests go through the queue's handle, which marks each delivery with the epoch of the present leader. */
  async #carryOut(request: Request): Promise<unknown> {
    const { handle } = this.queue;
    switch (request.operation) {
      case "subscribe": {
        const subscriber = new RemoteSubscriber(this, request);
        const pending = handle.subscribe(subscriber);
        const subscription = pending instanceof Promise ? await pending : pending;
        if (!subscription) return null;
        if (this.#isClosed) return subscription.cancel();
        subscriber.subscription = subscription;
        this.#subscribers.set(request.subscriber, subscriber);
        return { isActive: subscription.isActive, startOffset: subscription.startOffset };
      }
      case "catch-up":
        return this.#subscribers.get(request.subscriber)?.subscription?.catchUp();
      case "cancel":
        void this.#subscribers.get(request.subscriber)?.subscription?.cancel();
        this.#subscribers.delete(request.subscriber);
        return this.queue.removal;
      case "get": {
        let left: number | null = null;
        await handle.get((message, remaining) => {
          if (this.#isClosed) return "release";
          this.deliver(message, request.recipient);
          left = remaining;
          return undefined;
        });
        return left;
      }
      case "purge":
        // These two bypass the handle, which would repeat them at the next leader. The asking node does that itself.
        return this.#served.queue.purge();
      case "ask":
        return this.#served.queue.ask(request.request);
      case "counts":
        return handle.counts();
      case "barrier":
        return handle.barrier().outcome();
      case "touch":
        return handle.touch(request.isDeclared);
    }
  }

  #flush(): void {
    const deliveries = this.#deliveries;
    if (deliveries.length === 0) return;
    this.#transmit({ kind: "deliver", firstTag: this.#sentTag + 1 }, deliveries.written());
    this.#sentTag = this.#lastTag;
    deliveries.release();
  }

  #send(body: Downward): void {
    this.#flush();
    this.#transmit(body);
  }

  #transmit(body: Downward, payload?: Buffer): void {
    if (this.#isClosed) return;
    const message = { type: "downward", queue: this.#served.log.id, epoch: this.epoch, ...body } as const;
    this.#parts.network.send<Attached<"downward", Downward>>(this.#node, message, payload);
  }
}
