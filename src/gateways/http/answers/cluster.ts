// The broker as a whole: its overview, nodes and events, and where queues have their copies.

import type { ReplicaStatus } from "../../../vhost/replica-status.ts";
import type { FigureNames, FiguresJson, LengthsJson, MessageStatsJson } from "./common.ts";

interface ExchangeTypeJson {
  readonly name: string;
  readonly description: string;
  readonly enabled: boolean;
}

export interface OverviewJson extends MessageStatsJson {
  readonly product_name: string;
  readonly product_version: string;
  readonly rabbitmq_version: string;
  readonly management_version: string;
  readonly runtime: string;
  readonly cluster_name: string;
  readonly node: string;
  readonly rates_mode: string;
  readonly disable_stats: boolean;
  readonly enable_queue_totals: boolean;
  readonly is_op_policy_updating_enabled: boolean;
  readonly statistics_db_event_queue: number;
  readonly default_queue_type: string;
  readonly cluster_tags: object;
  readonly node_tags: object;
  readonly sample_retention_policies: Readonly<Record<"global" | "basic" | "detailed", readonly number[]>>;
  readonly exchange_types: readonly ExchangeTypeJson[];
  readonly queue_totals: LengthsJson;
  readonly object_totals: Readonly<Record<"connections" | "channels" | "consumers" | "exchanges" | "queues", number>>;
}

/** The fields that only a node which answered has. */
export interface RunningNodeJson extends FiguresJson<FigureNames["node_stats"]> {
  readonly leaders: number;
  readonly product_version: string;
  readonly os_pid: string;
  readonly processors: number;
  readonly uptime: number;
  readonly db_dir: string;
  readonly mem_limit: number;
  readonly mem_alarm: boolean;
  readonly disk_free_limit: number;
  readonly disk_free_alarm: boolean;
  readonly fd_total: number;
  readonly sockets_total: number;
  readonly partitions: readonly string[];
  readonly rates_mode: string;
  readonly exchange_types: readonly ExchangeTypeJson[];
  readonly messages_dropped: Readonly<Record<string, number>>;
}

export interface NodeJson extends Partial<RunningNodeJson> {
  readonly name: string;
  readonly type: string;
  readonly running: boolean;
  readonly being_drained: boolean;
  readonly address: string | undefined;
  readonly min_leaders: number | undefined;
  readonly max_leaders: number | undefined;
}

/** Something that is wrong with some of the nodes. */
export interface TroubleJson {
  /**
   * `memory`, `disk` and `journal` are alarms. A node with `no_etcd` still serves, and a `fenced` one does not. An
   * `unlinked` one cannot reach another that is running.
   */
  readonly kind: "down" | "memory" | "disk" | "journal" | "fenced" | "no_etcd" | "unlinked" | "drained";
  readonly nodes: readonly string[];
}

export type ReplicaJson = ReplicaStatus;

export interface PlacementJson {
  readonly node: string | null;
  readonly leader: string | null;
  readonly replicas: readonly ReplicaJson[];
}

/** An entry of the audit log. Its other fields depend on the event. */
export interface EventJson {
  readonly event: string;
  readonly at: number;
  readonly node: string;
  readonly [field: string]: unknown;
}

export interface QueueAddressJson {
  readonly vhost: string;
  readonly queue: string;
}

export interface LossesJson {
  readonly deleted: readonly QueueAddressJson[];
  readonly endangered: readonly QueueAddressJson[];
}

export interface MovesJson {
  readonly moved: readonly (QueueAddressJson & { readonly from: string; readonly to: string })[];
  readonly stayed: readonly (QueueAddressJson & { readonly reason: string })[];
}
