// What the answers of several subjects share.

/** Arguments, headers or a policy's definition: names and values that a user chose. */
export type JsonTable = Readonly<Record<string, unknown>>;

export interface Named {
  readonly vhost: string;
  readonly name: string;
}

/** How a figure changes. All but `rate` come only when the request asks for history. */
export interface FigureDetails {
  readonly rate: number;
  /** Newest first. A moment for which the figure is not known has none. */
  readonly samples?: readonly { readonly sample: number; readonly timestamp: number }[];
  readonly avg?: number;
  readonly avg_rate?: number;
}

/** Each figure is a number, with a `_details` field beside it. */
export type FiguresJson<Name extends string> = { readonly [Key in Name]?: number } & {
  readonly [Key in `${Name}_details`]?: FigureDetails;
};

export type QueueRate =
  | "publish"
  | "deliver"
  | "deliver_no_ack"
  | "get"
  | "get_no_ack"
  | "get_empty"
  | "deliver_get"
  | "redeliver"
  | "ack";
export type ChannelRate = QueueRate | "confirm" | "return_unroutable" | "drop_unroutable";

/** The names of the figures in each group. */
export interface FigureNames {
  lengths: "messages" | "messages_ready" | "messages_unacknowledged";
  msg_rates: ChannelRate | "publish_in" | "publish_out";
  data_rates: "recv_oct" | "send_oct";
  node_stats:
    | "mem_used"
    | "disk_free"
    | "fd_used"
    | "sockets_used"
    | `${"connection" | "channel"}_${"created" | "closed"}`
    | `queue_${"declared" | "created" | "deleted"}`;
}

export type LengthsJson = FiguresJson<FigureNames["lengths"]>;

export interface MessageStatsJson {
  readonly message_stats?: FiguresJson<FigureNames["msg_rates"]>;
}

export interface DeclaredJson extends Named, MessageStatsJson {
  readonly type: string;
  readonly durable: boolean;
  readonly auto_delete: boolean;
  readonly arguments: JsonTable;
}

/** What `etags=true` adds to each item of a list of definitions. */
export interface TaggedJson {
  readonly etag: string;
}
