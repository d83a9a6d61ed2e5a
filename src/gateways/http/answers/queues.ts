// Queues, and changes to them.

import type { ConsumerJson } from "./clients.ts";
import type { PlacementJson } from "./cluster.ts";
import type { DeclaredJson, JsonTable, LengthsJson } from "./common.ts";

export interface SettingJson {
  readonly value: unknown;
  readonly source: "argument" | "policy" | "operator_policy";
  /** Where an argument and a policy both set the key, the one that lost. */
  readonly overrides?: SettingJson["source"];
}

/** The fields that a queue has only while its leader answers. */
export interface QueueCountsJson {
  readonly consumers: number;
  readonly message_bytes: number;
  readonly message_bytes_ready: number;
  readonly message_bytes_unacknowledged: number;
  readonly messages_persistent: number;
  readonly message_bytes_persistent: number;
  readonly messages_delayed: number;
  readonly duplicates_dropped: number;
  readonly dead_letters_held: number;
  readonly oldest_message_age: number | null;
  /** A stream has the offsets from the first up to, but not including, the next. */
  readonly first_offset?: number | undefined;
  readonly next_offset?: number | undefined;
  /** That of the stream's consumer that is furthest behind. */
  readonly max_offset_lag?: number | undefined;
  /** It comes with a single queue that has `x-order-by`. */
  readonly order?: OrderJson | undefined;
}

export interface OrderJson {
  readonly keys_in_flight: number;
  readonly keys_retrying: number;
  readonly at_key_limit: boolean;
  readonly blocking_keys: readonly {
    readonly key: string;
    readonly state: "delivered" | "retrying";
    readonly seconds: number;
    readonly messages_waiting: number;
    readonly more_waiting: boolean;
  }[];
}

/** What a queue shows once it has been changed in place. */
export interface ChangesJson {
  /** Latest first. Each node counts its declares from when it started. */
  readonly former_declarations?: readonly {
    readonly type: string;
    readonly arguments: JsonTable;
    readonly declares: number;
    readonly last_declared_at: string | null;
    readonly last_declared_by: string | null;
  }[];
  /** Its copies have yet to go over to the way in which its type replicates. */
  readonly converting?: boolean;
}

export interface QueueChangeJson {
  readonly changed: boolean;
  readonly converting: boolean;
  readonly type: string;
  readonly arguments: JsonTable;
  readonly messages_dropped: number;
  /** A change that has any must be confirmed. */
  readonly warnings: readonly string[];
  readonly notes: readonly string[];
}

export interface QueueJson extends DeclaredJson, ChangesJson, PlacementJson, LengthsJson, Partial<QueueCountsJson> {
  readonly state: "running" | "down";
  /** By how much `messages` has changed in the last minute, or since the queue's present leader took over. */
  readonly messages_growth?: number | undefined;
  readonly exclusive: boolean;
  readonly policy: string | null;
  readonly operator_policy: string | null;
  readonly internal: boolean;
  readonly delivery_limit: number | "unlimited";
  readonly effective_policy_definition: JsonTable;
  readonly effective_settings: Readonly<Record<string, SettingJson>>;
  /** The rest come with a single queue, and not in a list. */
  readonly ignored_arguments?: readonly { readonly name: string; readonly reason: string }[];
  readonly consumer_details?: readonly ConsumerJson[];
  readonly exclusive_consumer_tag?: string | null;
  readonly single_active_consumer_tag?: string | null;
}

/** What deleting a queue, an exchange or a binding would do. */
export interface DeletionJson {
  /** The queue or exchange itself, and then the auto-delete exchanges that would go with it. */
  readonly removed: readonly RemovedJson[];
  readonly bindings: number;
  readonly dead_lettering_queues: readonly string[];
  /** The exchanges that would lose their alternate exchange. */
  readonly alternate_of: readonly string[];
}

export interface RemovedJson {
  readonly kind: "queue" | "exchange";
  readonly name: string;
  /** Null if their leader does not answer, and unset for an exchange that keeps none. */
  readonly messages?: Readonly<Record<"ready" | "unacked" | "delayed" | "held", number>> | null;
  readonly consumers?: number;
}
