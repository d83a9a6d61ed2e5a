// Messages, and the jobs and searches that work on them.

import type { JsonTable } from "./common.ts";

export interface MessageJson {
  readonly exchange: string;
  readonly routing_key: string;
  readonly redelivered: boolean;
  /** An empty array if there are none, as in RabbitMQ. */
  readonly properties: JsonTable & { readonly headers?: JsonTable };
  readonly payload: string;
  readonly payload_encoding: "string" | "base64";
  readonly payload_bytes: number;
}

export interface BrowsedMessageJson extends MessageJson {
  readonly id: string;
  /** Only in a stream. */
  readonly offset?: number | undefined;
  readonly message_count: number;
  readonly enqueued_at: number | null;
  readonly expires_at: number | null;
  readonly due_at: number | null;
}

export interface MessageListJson {
  readonly items: readonly BrowsedMessageJson[];
  /** Pass it as `after` to get the messages that follow. */
  readonly next: string | null;
  readonly total: number;
}

export interface MessageCountJson {
  /** Of the messages up to `next`. Pass that as `after`, with `as_of`, and add up the counts. */
  readonly count: number;
  readonly next: string | null;
  /** A job that is given this leaves alone the messages that have come since. */
  readonly as_of: number;
}

/** The outcome of one batch of messages from a backup. */
export interface RestoredJson {
  /** How many of them the queue has stored, counted from the first. */
  readonly restored: number;
  /** Why the rest were not stored. */
  readonly problem?: string;
}

export interface PublishedJson {
  readonly routed: boolean;
  /** Set if a queue or an exchange dropped the message as a duplicate. */
  readonly duplicate?: {
    readonly dropped_by: readonly { readonly kind: string; readonly name: string }[];
    readonly kept_elsewhere: boolean;
  };
}

export interface JobJson {
  readonly id: string;
  readonly action: "redrive" | "move" | "release" | "delete";
  readonly status: "running" | "done" | "cancelled" | "failed";
  readonly user: string;
  readonly total: number;
  readonly examined: number;
  readonly processed: number;
  readonly skipped: number;
  readonly skip_reasons: Readonly<Record<string, number>>;
  readonly error: string | null;
  readonly started_at: number;
  readonly finished_at: number | null;
}

/** A dropped message has no body, and no `id`. */
export interface FoundMessageJson extends MessageJson, Partial<Omit<BrowsedMessageJson, keyof MessageJson>> {
  readonly state: "ready" | "unacked" | "delayed" | "held" | "dropped";
  /** Null for a message that waits in its exchange, or was dropped before it reached a queue. */
  readonly queue: string | null;
  /** The exchange that it waits in. */
  readonly kept_by?: string;
  readonly reason?: string;
  readonly dropped_at?: number;
}

export interface FindingsJson {
  readonly items: readonly FoundMessageJson[];
  /** What may hold messages, and could not be searched. */
  readonly unsearched: readonly { readonly kind: string; readonly name: string; readonly reason: string }[];
  readonly next: string | null;
}

export interface TailedMessageJson extends MessageJson {
  readonly event: "publish" | "dead-letter" | "release" | "move" | "deliver";
  readonly at: number;
  readonly node: string;
  readonly queues: readonly string[];
  readonly user: string | null;
  readonly connection: string | null;
}

/** One line of a tail. `skipped` stands for messages that came too fast, or an unknown number while nobody watched. */
export type TailLineJson =
  | TailedMessageJson
  | { readonly event: "skipped"; readonly node: string; readonly count: number | null }
  | { readonly event: "error"; readonly reason: string };
