import type { QueueType } from "../../../catalog/queue-types.ts";
import type { OrderReport } from "../../../queue/order-report.ts";
import type { QueueCounts } from "../../../queue/queue.ts";
import type { DropReason } from "../../../queue/settings.ts";
import type { Distribution } from "../../../runtime/distribution.ts";
import type { StreamReport } from "../../../stream/requests.ts";
import type { ReplicaStatus } from "../../../vhost/replica-status.ts";
import type { Freshness } from "../../../vhost/fence.ts";
import type { Alarm } from "../../../vhost/flow.ts";
import type { HostedQueue } from "../../../vhost/hosted-queue.ts";
import type { MessageStatName } from "../../../vhost/message-stats.ts";
import type { DeathCounts, NodeCounters } from "../../../vhost/node-counters.ts";
import type { ChannelJson, ConnectionJson, ConsumerJson } from "../answers.ts";
import type { StreamLinksDetails } from "./stream-links.ts";

/**
 * Reports the live state of one node. Arguments and results are plain JSON, so that the node can be a remote one.
 * A call rejects if the node cannot be reached.
 */
export interface Observer {
  readonly nodeName: string;
  /** Only this node's own observer has it: for each peer, the latest moment of sampling at which they were linked. */
  readonly lastLinkedAt?: ReadonlyMap<string, number>;
  observe<Of extends Subject>(subject: Of, query: Query): Promise<Observation<Of>[]>;
  closeConnections(names: readonly string[], reason: string): Promise<void>;
}

export interface Query {
  readonly vhost?: string | undefined;
  /** Only the things with these names, which must be distinct. Consumers are chosen by the name of their queue. */
  readonly names?: readonly string[] | undefined;
  /** Whether to include the hidden queues in which delayed exchanges keep their messages. */
  readonly includesHidden?: boolean | undefined;
  /** The moments for which past figures are wanted, newest first. */
  readonly history?: { readonly [Of in StatsGroup]?: readonly number[] } | undefined;
}

/** The groups of figures, as the API's `_age` and `_incr` parameters name them. */
export const STATS_GROUPS = ["lengths", "msg_rates", "data_rates", "node_stats"] as const;
export type StatsGroup = (typeof STATS_GROUPS)[number];

export interface Measure {
  readonly value: number;
  /** The change per second, over the last five to ten seconds. Slow traffic is averaged over a minute. */
  readonly rate: number;
  /** Only for `messages`: the change over the last minute. */
  readonly growth?: number | undefined;
  /** One for each moment that was asked for, and null where it is not known. */
  readonly samples?: readonly (number | null)[] | undefined;
}

/** Figures by their names in the API. Those of several nodes add up. */
export type Measures = { readonly [Of in StatsGroup]?: Readonly<Record<string, Measure>> };

export interface Observation<Of extends Subject> {
  readonly node: string;
  readonly vhost: string;
  readonly name: string;
  readonly details: Details[Of];
  readonly measures: Measures;
  /** For a queue, from every node that has had any. */
  readonly formerDeclares?: HostedQueue["formerDeclares"];
}

export type Subject = keyof Details;

export interface Details {
  node: NodeDetails;
  /** `queues` counts those that this node leads. */
  vhost: Record<ClientCount | "queues", number> & Sizes & Replication;
  /** Null unless this node leads the queue. */
  queue: LedQueueDetails | null;
  exchange: { readonly type: string } & Readonly<Record<"bindings" | "returned" | "droppedUnroutable", number>>;
  connection: Omit<ConnectionJson, "node" | "vhost" | "name">;
  channel: Omit<ChannelJson, "node" | "vhost" | "name">;
  consumer: ConsumerJson;
  /** Those of one connection of the stream protocol. */
  streamLinks: StreamLinksDetails;
}

export type ClientCount =
  | "connections"
  | "channels"
  | "consumers"
  | "publishers"
  | "unacked"
  | "unconfirmed"
  | "uncommitted"
  | "uncommittedAcks"
  | "prefetch"
  | "sharedPrefetch";
/** `leaderlessQueues` are those for which this node knows of no leader that it can reach. */
type Replication = Record<"unsyncedReplicas" | "greatestLag" | "commitWaitSeconds" | "leaderlessQueues", number>;
type Sizes = Record<
  "readyBytes" | "unackedBytes" | "heldDeadLetters" | "delayed" | "oldestAgeSeconds" | "greatestOffsetLag",
  number
>;

export interface LedQueueDetails extends QueueCounts {
  readonly type: QueueType;
  /** Of the ready and unacked messages, those that would survive a restart. */
  readonly stored: number;
  readonly storedBytes: number;
  readonly oldestAgeSeconds: number | null;
  readonly replicas: readonly ReplicaStatus[];
  readonly deaths: DeathCounts | undefined;
  /** How far the leader's log has come. Only for a queue under Raft. */
  readonly raft: Readonly<Record<"term" | "lastIndex" | "commitIndex" | "commitWaitSeconds", number>> | undefined;
  readonly stream: StreamReport | undefined;
  /** Only when one queue is asked for, and it has `x-order-by`. */
  readonly order?: OrderReport | undefined;
}

/** A node's view of its cluster. */
export interface ClusterDetails {
  readonly hasEtcd: boolean;
  readonly freshness: Freshness;
  readonly isDrained: boolean;
  readonly linkedPeers: readonly string[];
  readonly unreachablePeers: readonly string[];
}

export interface CertificateExpiry {
  /** A kind of listener, such as `amqps`, or `clustering` or `etcd`. */
  readonly use: string;
  readonly kind: "own" | "authority";
  readonly expiresAt: number;
}

export interface ListenerDetails {
  readonly protocol: string;
  readonly address: string;
  readonly port: number;
  readonly certificateExpiresAt?: number | undefined;
}

/** What the broker cannot tell by itself: facts about its process, machine and listeners. */
export interface HostDetails {
  readonly version: string;
  readonly runtime: string;
  readonly cryptoLibrary: string;
  readonly pid: number;
  readonly processors: number;
  readonly dataDir: string;
  readonly memoryUsed: number;
  readonly memoryLimit: number;
  /** JavaScript's heap, and the buffers outside it. */
  readonly heap: Readonly<Record<"usedBytes" | "totalBytes" | "externalBytes", number>>;
  readonly diskFree: number;
  readonly diskFreeLimit: number;
  /** Both are unset where the system does not tell. */
  readonly descriptorsUsed: number | undefined;
  readonly descriptorLimit: number | undefined;
  readonly socketsUsed: number;
  readonly socketLimit: number;
  readonly listeners: readonly ListenerDetails[];
  /** Unset on a node of a version that does not report them. */
  readonly certificates?: readonly CertificateExpiry[];
  readonly syncSeconds: Distribution;
  readonly eventLoopDelaySeconds: { readonly p99: number; readonly max: number };
}

export interface NodeDetails extends HostDetails, Pick<NodeCounters, "messageSizes" | "deaths" | "logins"> {
  readonly startedAt: number;
  /** Unset on a single node. */
  readonly cluster: ClusterDetails | undefined;
  readonly uptimeMilliseconds: number;
  readonly alarms: readonly Alarm[];
  readonly stats: Readonly<Record<MessageStatName, number>>;
  readonly dropped: Readonly<Record<DropReason, number>>;
}
