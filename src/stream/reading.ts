import type { Subscriber, Subscription } from "../queue/subscribers.ts";

/** Where a reader begins. `last` is the latest batch of messages, and a time is in milliseconds. */
export type StreamStart = "first" | "last" | "next" | { readonly offset: number } | { readonly time: number };

/** What a consumer wants of a stream. It is plain JSON, since it travels to the stream's leader. */
export interface Reading {
  readonly start: StreamStart;
  /** Each delivery's body is then a chunk of the stream protocol, with its header, and then `lastBatchOffset` (8). */
  readonly inChunks?: boolean | undefined;
  /** If set, only messages with one of these filter values are delivered. */
  readonly filterValues?: readonly string[] | undefined;
  /** So are those without a filter value. */
  readonly matchesUnfiltered?: boolean | undefined;
  /** AMQP 1.0's filters on properties, encoded, in base64. */
  readonly propertyFilter?: string | undefined;
  /** No header is added for the offset, since the consumer's protocol sends it another way. */
  readonly withoutOffsetHeader?: boolean | undefined;
}

/** A place in a group of single active consumers. */
export interface Membership {
  readonly group: string;
  /** The stream's place in its super stream. It spreads the active members over the group. */
  readonly partition?: number | undefined;
}

/** A subscriber of a queue or a stream. A queue ignores these fields. */
export interface Reader extends Subscriber {
  /** Names it in the stream's report. */
  readonly id?: string | undefined;
  /** By default it reads from the next message. */
  readonly reading?: Reading | undefined;
  /**
   * A member is delivered no messages, but notices: a body of one byte, which is 1 if it is now the active member and 0
   * if it no longer is. The next member becomes active only when the latter has been settled.
   */
  readonly membership?: Membership | undefined;
}

export interface ReaderSubscription extends Subscription {
  /** The offset that the reading's start stood for. */
  readonly startOffset?: number | undefined;
}
