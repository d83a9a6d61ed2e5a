import type { OrderBy } from "../protocols/amqp091/order-by.ts";

export type Overflow = "drop-head" | "reject-publish" | "reject-publish-dlx";

/** A requeued message waits `min` times its delivery count, up to `max`. */
export interface RetrySettings {
  /** `returned` is a requeue by a nack, and `failed` is any other. */
  readonly type: "all" | "failed" | "returned";
  readonly min: number;
  readonly max: number;
}

export function retryDelay(deliveryCount: number, { min, max }: RetrySettings): number {
  return Math.min(min * deliveryCount, max);
}

/** How many keys are remembered, and for how long, whatever becomes of their messages. */
export interface KeyWindowSettings {
  readonly size: number;
  readonly timeToLive: number;
}

/** How a queue behaves, once its arguments and policies have been merged. `Infinity` means no limit. */
export interface QueueSettings {
  /** Persistent messages survive a restart. */
  readonly isDurable: boolean;
  // These three follow from the type of the queue.
  readonly storesEveryMessage: boolean;
  readonly alwaysCountsDeliveries: boolean;
  readonly activeConsumer: "first" | "highest-priority";

  readonly isAutoDelete: boolean;
  /** A priority below this counts as none. */
  readonly minPriority: number;
  readonly maxPriority: number;
  readonly hasSingleActiveConsumer: boolean;
  readonly orderBy: OrderBy | undefined;
  readonly messageTimeToLive: number;
  readonly expiresAfter: number;
  readonly maxLength: number;
  readonly maxLengthBytes: number;
  /** Only a stream has these two: how long it keeps a message, and how far it outgrows its size for a slow consumer. */
  readonly maxAge: number;
  readonly segmentBytes: number;
  readonly overflow: Overflow;
  readonly deliveryLimit: number;
  readonly consumerTimeout: number;
  readonly deadLetterExchange: string | undefined;
  readonly deadLetterRoutingKey: string | undefined;
  /** A dead letter that cannot be passed on is dropped, not held. */
  readonly isAtMostOnce: boolean;
  readonly retry: RetrySettings | undefined;
  /** With `queued`, a key counts for as long as its message is in the queue. */
  readonly deduplication: KeyWindowSettings | "queued" | undefined;
  /** It is an exchange's hidden queue: each message is delayed or checked for a duplicate, and is then routed. */
  readonly belongsToExchange: boolean;
}

export type Priorities = Pick<QueueSettings, "minPriority" | "maxPriority">;

/** The rank at which a message of this priority is queued. */
export function rankOf(priority: number, { minPriority, maxPriority }: Priorities): number {
  return priority < minPriority ? 0 : Math.min(priority, maxPriority);
}

/** Whether requeues must be passed to the queue one by one, because it may treat each differently. */
export function settlesSingly({ deliveryLimit, orderBy, retry }: QueueSettings): boolean {
  return deliveryLimit !== Infinity || (orderBy !== undefined && retry !== undefined);
}

export type DeathReason = "rejected" | "expired" | "maxlen" | "delivery_limit";

/** Why the broker dropped a message by rule. */
export type DropReason = DeathReason | "unroutable" | "cycle" | "duplicate" | "queue_deleted" | "retention";
