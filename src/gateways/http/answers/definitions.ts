// Virtual hosts, policies, and the import of definitions.

import type { JsonTable, LengthsJson, MessageStatsJson, Named, TaggedJson } from "./common.ts";

export interface PolicyJson extends Named {
  readonly pattern: string;
  readonly "apply-to": string;
  readonly priority: number;
  readonly definition: JsonTable;
}

export interface PolicyEffectJson {
  readonly kind: "queue" | "exchange";
  readonly name: string;
  readonly type: string;
  /** The last two match the policy, and will not be governed by it. */
  readonly outcome: "joins" | "stays" | "leaves" | "outranked" | "passes_over";
  /** Of the same kind as the policy in question. */
  readonly policy_before: string | null;
  readonly policy_after: string | null;
  /** The effective settings that change. */
  readonly settings: readonly { readonly key: string; readonly before: unknown; readonly after: unknown }[];
  /** Null if it may lose messages, and its leader did not answer. */
  readonly messages_dropped: number | null;
  readonly warnings: readonly string[];
}

export interface PolicyPreviewJson {
  /** The 500 gravest. The counts are of all. */
  readonly items: readonly PolicyEffectJson[];
  readonly total_count: number;
  readonly governed_count: number;
  /** The queues that will or may lose messages. */
  readonly endangered_count: number;
  readonly messages_dropped: number;
}

export interface LimitsJson extends TaggedJson {
  readonly kind: "vhost" | "user";
  readonly name: string;
  readonly limits: Readonly<Record<string, number>>;
  /** By the names of the limits. Each node counts its own connections and channels, so they are the busiest one's. */
  readonly used: Readonly<Record<string, number>>;
}

export interface VhostJson extends MessageStatsJson, LengthsJson {
  readonly name: string;
  readonly description: string;
  readonly tags: readonly string[];
  readonly default_queue_type: string;
  readonly metadata: JsonTable;
  readonly protected_from_deletion: boolean;
  readonly tracing: boolean;
  readonly cluster_state: Readonly<Record<string, "running" | "nodedown">>;
}

export interface ImportReportJson {
  readonly changes: readonly { readonly action: "create" | "update"; readonly subject: string }[];
  readonly notices: readonly string[];
  /** With `warnings=true`: the harm that it does, such as replacing the caller's password. */
  readonly warnings?: readonly string[];
  /** `index` is the entry's place in its section. */
  readonly skipped: readonly { readonly section: string; readonly index: number; readonly problem: string }[];
  /** For each queue, in the order of the file, its policy and operator policy merged. */
  readonly policies?: readonly Readonly<Record<string, unknown>>[];
}
