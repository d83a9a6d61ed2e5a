import type { Eventually } from "../../runtime/eventually.ts";
import type { Message } from "../../queue/message.ts";
import type { Subscription } from "../../queue/subscribers.ts";
import type { Membership, Reader, ReaderSubscription, Reading } from "../../stream/reading.ts";
import type { QueueHandle } from "../../vhost/queue-handle.ts";
import type { Epoch } from "./delivery-epochs.ts";

type Source = Pick<QueueHandle, "subscribe">;

/**
 * Stands between a consumer and whichever node leads its queue, so that the consumer can outlast that leader. It is
 * attached to at most one leader at a time, and marks each delivery with that leader's epoch.
 */
export class Relay implements Reader, ReaderSubscription {
  readonly priority: number;
  readonly isExclusive: boolean;
  readonly isAutoAck: boolean;
  readonly cancelsOnFailover: boolean;
  readonly id: string | undefined;
  readonly membership: Membership | undefined;
  /** In a stream: where the next leader is to go on. */
  startOffset: number | undefined = undefined;
  readonly #subscriber: Reader;
  readonly #onEnd: () => void;
  #source: Source | undefined = undefined;
  #subscription: Subscription | undefined = undefined;
  #epoch!: Epoch;

  constructor(subscriber: Reader, onEnd: () => void) {
    this.#subscriber = subscriber;
    this.#onEnd = onEnd;
    this.priority = subscriber.priority;
    this.isExclusive = subscriber.isExclusive;
    this.isAutoAck = subscriber.isAutoAck;
    this.cancelsOnFailover = subscriber.cancelsOnFailover;
    this.id = subscriber.id;
    this.membership = subscriber.membership;
  }

  get reading(): Reading | undefined {
    const { reading } = this.#subscriber;
    return this.startOffset === undefined ? reading : { ...reading, start: { offset: this.startOffset } };
  }

  get unackedCount(): number {
    return this.#subscriber.unackedCount;
  }

  get room(): number {
    return this.#subscriber.room;
  }

  get roomBytes(): number {
    return this.#subscriber.roomBytes;
  }

  get isActive(): boolean {
    return this.#subscription?.isActive ?? false;
  }

  canTake(size: number): boolean {
    return this.#subscriber.canTake(size);
  }

  deliver(message: Message): void {
    message.lane += this.#epoch.laneOffset;
    if (!this.isAutoAck) this.#epoch.outstanding++;
    if (this.startOffset !== undefined) this.startOffset = message.nextOffset;
    this.#subscriber.deliver(message);
  }

  /** One leader's queue has stopped. `RoutedQueue` decides whether the consumer ends with it, so this does nothing. */
  cancelled(): void {}

  catchUp(): Eventually<void> {
    return this.#subscription?.catchUp();
  }

  wake(): void {
    this.#subscription?.wake();
  }

  cancel(): Eventually<void> {
    const subscription = this.#subscription;
    this.#source = this.#subscription = undefined;
    this.#onEnd();
    return subscription?.cancel();
  }

  /** Says whether the source took the consumer. */
  attach(source: Source, epoch: Epoch): Eventually<boolean> {
    this.#source = source;
    this.#epoch = epoch;
    const keep = (subscription: ReaderSubscription | undefined): boolean => {
      if (this.#source === source) this.#subscription = subscription;
      else void subscription?.cancel();
      this.startOffset ??= subscription?.startOffset;
      return subscription !== undefined;
    };
    const subscription = source.subscribe(this);
    return subscription instanceof Promise ? subscription.then(keep) : keep(subscription);
  }

  /** If the new leader is lost before it answers, this is called again for the next. */
  reattach(source: Source, epoch: Epoch): void {
    Promise.resolve(this.attach(source, epoch)).then(
      (isAttached) => (isAttached ? this.wake() : this.end()),
      () => {},
    );
  }

  detach(): void {
    const hadLeader = this.#subscription !== undefined;
    this.#source = this.#subscription = undefined;
    if (hadLeader && this.cancelsOnFailover) this.end();
  }

  end(): void {
    this.#onEnd();
    this.#subscriber.cancelled();
  }
}
