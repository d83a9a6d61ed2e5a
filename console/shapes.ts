// What the console reads of the HTTP API's answers.

export type Table = Readonly<Record<string, unknown>>;

export interface Details {
  readonly rate: number;
  /** Newest first. */
  readonly samples?: readonly { readonly sample: number; readonly timestamp: number }[];
}

type Figures<Name extends string> = { readonly [Key in Name]?: number } & {
  readonly [Key in `${Name}_details`]?: Details;
};

export type Lengths = Figures<"messages" | "messages_ready" | "messages_unacknowledged">;

export interface Traffic {
  readonly message_stats?: Figures<"publish" | "deliver_get" | "ack" | "redeliver" | "publish_in" | "publish_out">;
}

export interface Named {
  readonly vhost: string;
  readonly name: string;
}

export interface Overview extends Traffic {
  readonly cluster_name: string;
  readonly product_version: string;
  readonly queue_totals: Lengths;
  readonly object_totals: Record<"connections" | "channels" | "consumers" | "exchanges" | "queues", number>;
}

export interface BrokerNode {
  readonly name: string;
  readonly running: boolean;
  readonly uptime?: number;
  readonly mem_used?: number;
  readonly mem_limit?: number;
  readonly mem_alarm?: boolean;
  readonly disk_free?: number;
  readonly disk_free_alarm?: boolean;
  readonly sockets_used?: number;
  readonly sockets_total?: number;
}

export interface Replica {
  readonly sync_bytes_left?: number;
  readonly node: string;
  readonly role: string;
  readonly state: string;
  readonly lag?: number | null;
}

interface Declared extends Named, Traffic {
  readonly type: string;
  readonly durable: boolean;
  readonly auto_delete: boolean;
  readonly arguments: Table;
  readonly policy?: string | null;
}

export interface Setting {
  readonly value: unknown;
  readonly source: "argument" | "policy" | "operator_policy";
  readonly overrides?: Setting["source"];
}

export interface Queue extends Declared, Lengths {
  readonly state: string;
  readonly node?: string;
  readonly exclusive: boolean;
  readonly consumers?: number;
  readonly message_bytes?: number;
  readonly oldest_message_age?: number | null;
  readonly dead_letters_held?: number;
  readonly messages_delayed?: number;
  readonly operator_policy: string | null;
  readonly effective_settings: Readonly<Record<string, Setting>>;
  readonly consumer_details?: readonly Consumer[];
  readonly replicas?: readonly Replica[];
}

export interface Exchange extends Declared {
  readonly internal: boolean;
}

export interface Binding {
  readonly vhost: string;
  readonly source: string;
  readonly destination: string;
  readonly destination_type: "queue" | "exchange";
  readonly routing_key: string;
  readonly arguments: Table;
  readonly properties_key: string;
}

export interface Consumer {
  readonly consumer_tag: string;
  readonly queue: Named;
  readonly ack_required: boolean;
  readonly prefetch_count: number;
  readonly messages_unacknowledged: number;
  readonly activity_status: string;
  readonly channel_details: { readonly name: string; readonly connection_name: string; readonly user: string };
}

export interface Connection extends Named, Figures<"recv_oct" | "send_oct"> {
  readonly user_provided_name?: string;
  readonly user: string;
  readonly node: string;
  readonly state: string;
  readonly protocol: string;
  readonly ssl: boolean;
  readonly channels: number;
  readonly timeout: number;
  readonly connected_at: number;
  readonly client_properties: Table;
}

export interface Channel extends Named, Traffic {
  readonly user: string;
  readonly confirm: boolean;
  readonly transactional: boolean;
  readonly consumer_count: number;
  readonly prefetch_count: number;
  readonly messages_unacknowledged: number;
  readonly connection_details: { readonly name: string };
}

export interface Policy extends Named {
  readonly pattern: string;
  readonly "apply-to": string;
  readonly priority: number;
  readonly definition: Table;
}

export interface User {
  readonly name: string;
  readonly tags: readonly string[];
  readonly password_hash: string;
  readonly hashing_algorithm: string;
}

export interface Permission {
  readonly user: string;
  readonly vhost: string;
  readonly configure?: string;
  readonly exchange?: string;
  readonly write: string;
  readonly read: string;
}

export interface Vhost extends Traffic, Lengths {
  readonly name: string;
  readonly description: string;
  readonly default_queue_type: string;
}

export interface Message {
  readonly id: string;
  readonly exchange: string;
  readonly routing_key: string;
  readonly redelivered: boolean;
  readonly properties: Table & { readonly headers?: Table };
  readonly payload: string;
  readonly payload_encoding: "string" | "base64";
  readonly payload_bytes: number;
  readonly enqueued_at: number | null;
  readonly expires_at: number | null;
  readonly due_at: number | null;
}

export interface Job {
  readonly id: string;
  readonly action: "redrive" | "move" | "delete";
  readonly status: "running" | "done" | "cancelled" | "failed";
  readonly user: string;
  readonly total: number;
  readonly examined: number;
  readonly processed: number;
  readonly skip_reasons: Readonly<Record<string, number>>;
  readonly error: string | null;
  readonly started_at: number;
}

export interface Hop extends Pick<Binding, "source" | "destination" | "destination_type"> {
  readonly via: "binding" | "alternate-exchange" | "default";
  readonly routing_key: string | null;
}

export interface Explanation {
  readonly queues: readonly { readonly name: string; readonly path: readonly Hop[] }[];
  readonly unmatched: readonly { readonly exchange: string; readonly reason: string }[];
  readonly reason: string | null;
}

export interface Drop {
  readonly vhost: string;
  readonly reason: string;
  readonly exchange: string | null;
  readonly routing_key: string | null;
  readonly queue: string | null;
  readonly count: number;
  readonly last_at: number;
}
