// Super streams, and the publishers and consumers of the stream protocol.

import type { ImportPart, ImportState } from "../../../stream/requests.ts";
import type { PeerJson } from "./clients.ts";
import type { Named } from "./common.ts";

/** The body and the answer of `queues/VHOST/NAME/import`. */
export type ImportPartJson = ImportPart;
export interface ImportJson {
  /** Null until the first part. */
  readonly state: ImportState | null;
}

export interface SuperStreamJson extends Named {
  /** The names of its streams, in the order in which clients get them. */
  readonly partitions: readonly string[];
}

interface StreamLinkJson {
  readonly queue: Named;
  readonly connection_details: PeerJson & { readonly name: string; readonly node: string; readonly user: string };
}

/** It counts publishing ids, so a sub-batch is one. */
export interface StreamPublisherJson extends StreamLinkJson {
  readonly publisher_id: number;
  readonly reference: string;
  readonly published: number;
  readonly confirmed: number;
  readonly errored: number;
}

export interface StreamConsumerJson extends StreamLinkJson {
  readonly subscription_id: number;
  readonly properties: Readonly<Record<string, string>>;
  readonly active: boolean;
  readonly activity_status: "up" | "single_active" | "waiting";
  readonly credits: number;
  readonly consumed: number;
  /** That of the last message that it was sent. */
  readonly offset: number;
  /** How many messages it has yet to pass. 0 while it is not active, and null if the stream's leader does not answer. */
  readonly offset_lag: number | null;
}
