// Virtual hosts, policies, and the import of definitions.

import type { JsonTable, LengthsJson, MessageStatsJson, Named } from "./common.ts";

export interface PolicyJson extends Named {
  readonly pattern: string;
  readonly "apply-to": string;
  readonly priority: number;
  readonly definition: JsonTable;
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
  /** `index` is the entry's place in its section. */
  readonly skipped: readonly { readonly section: string; readonly index: number; readonly problem: string }[];
  /** For each queue, in the order of the file, its policy and operator policy merged. */
  readonly policies?: readonly Readonly<Record<string, unknown>>[];
}
