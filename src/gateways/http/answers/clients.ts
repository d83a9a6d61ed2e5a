// Connections, channels and consumers.

import type { FigureNames, FiguresJson, JsonTable, MessageStatsJson, Named } from "./common.ts";

export interface PeerJson {
  readonly peer_host: string | undefined;
  readonly peer_port: number | undefined;
}

interface ClientJson {
  readonly user: string;
  /** What the client calls itself: its connection's name, its MQTT client id or its AMQP 1.0 container id. */
  readonly client_name: string | null;
}

export interface ConsumerJson {
  readonly consumer_tag: string;
  /** Only a stream's consumer has these. The offset that it gets next, and its lag, come with a single stream. */
  readonly reader_id?: string | undefined;
  readonly offset?: number | undefined;
  readonly offset_lag?: number | undefined;
  readonly queue: Named;
  readonly arguments: JsonTable;
  readonly ack_required: boolean;
  /** In milliseconds, or 0 for none. */
  readonly consumer_timeout: number;
  readonly exclusive: boolean;
  readonly prefetch_count: number;
  readonly messages_unacknowledged: number;
  readonly active: boolean;
  readonly activity_status: "up" | "single_active" | "waiting";
  readonly channel_details: PeerJson &
    ClientJson & {
      readonly name: string;
      readonly number: number;
      readonly connection_name: string;
      readonly node: string;
    };
}

export interface ConnectionJson extends Named, PeerJson, ClientJson, FiguresJson<FigureNames["data_rates"]> {
  readonly node: string;
  readonly host: string | undefined;
  readonly port: number | undefined;
  readonly type: string;
  readonly protocol: string;
  readonly state: "running" | "blocking" | "blocked";
  readonly user_who_performed_action: string;
  /** The client's `connection_name` property, which need not be text. */
  readonly user_provided_name: unknown;
  readonly auth_mechanism: string;
  readonly client_properties: JsonTable;
  readonly connected_at: number;
  readonly timeout: number;
  readonly frame_max: number;
  readonly channel_max: number;
  readonly channels: number;
  readonly messages_unacknowledged: number;
  readonly send_pend: number;
  readonly ssl: boolean;
  readonly ssl_protocol: string | null;
  readonly ssl_cipher: string | null;
  readonly peer_cert_subject: string | null;
  readonly peer_cert_issuer: string | null;
  readonly peer_cert_validity: string | null;
}

export interface ChannelJson extends Named, ClientJson, MessageStatsJson {
  readonly node: string;
  readonly number: number;
  readonly state: string;
  readonly connection_details: PeerJson & { readonly name: string };
  readonly confirm: boolean;
  readonly transactional: boolean;
  readonly consumer_count: number;
  readonly prefetch_count: number;
  readonly global_prefetch_count: number;
  readonly messages_unacknowledged: number;
  readonly messages_unconfirmed: number;
  readonly messages_uncommitted: number;
  readonly acks_uncommitted: number;
  readonly user_who_performed_action: string;
}
