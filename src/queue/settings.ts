export type Overflow = "drop-head" | "reject-publish" | "reject-publish-dlx";

/** How a queue behaves, once its arguments and policies have been merged. `Infinity` means no limit. */
export interface QueueSettings {
  /** Persistent messages survive a restart. */
  readonly isDurable: boolean;
  /** Every message counts as persistent, and deliveries are counted. */
  readonly isQuorum: boolean;
  readonly isAutoDelete: boolean;
  readonly maxPriority: number;
  readonly hasSingleActiveConsumer: boolean;
  readonly messageTimeToLive: number;
  readonly expiresAfter: number;
  readonly maxLength: number;
  readonly maxLengthBytes: number;
  readonly overflow: Overflow;
  readonly deliveryLimit: number;
  readonly consumerTimeout: number;
  readonly deadLetterExchange: string | undefined;
  readonly deadLetterRoutingKey: string | undefined;
  /** A dead letter that cannot be passed on is dropped, not held. */
  readonly isAtMostOnce: boolean;
}

export type DeathReason = "rejected" | "expired" | "maxlen" | "delivery_limit";

/** Why the broker dropped a message by rule. */
export type DropReason = DeathReason | "unroutable" | "cycle";
