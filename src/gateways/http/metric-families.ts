import type { DropReason } from "../../queue/settings.ts";
import type { Clock } from "../../runtime/clock.ts";
import { COMPATIBLE_VERSION } from "../../session/compatible-version.ts";
import type { ReplicaStatus } from "../../vhost/cluster.ts";
import type { MessageStatName } from "../../vhost/message-stats.ts";
import type { FigureNames } from "./answers.ts";
import { sumOf } from "./observation/cluster-observer.ts";
import type { Details, NodeDetails, Observation } from "./observation/observer.ts";
import { mapInSlices } from "./slices.ts";

interface Series {
  /** As `labelled` writes them. */
  readonly labels?: string;
  /** A series whose value is not known is left out. */
  readonly value: number | null | undefined;
  readonly suffix?: string;
}

export interface Family {
  readonly name: string;
  readonly type: "gauge" | "counter" | "histogram";
  readonly help: string;
  readonly series: Iterable<Series>;
}

type MetricTable<Source> = readonly (readonly [name: string, help: string, source: Source])[];
type Node = Observation<"node">;
type Sized = {
  readonly details: Pick<Details["vhost"], "consumers" | "readyBytes" | "unackedBytes" | "heldDeadLetters" | "delayed">;
} & Pick<Node, "measures">;

const stat = (name: FigureNames["node_stats"]) => (node: Node) => node.measures.node_stats![name]!.value;
const detail = (read: (details: NodeDetails) => number | boolean | undefined) => (node: Node) => {
  const value = read(node.details);
  return typeof value === "boolean" ? Number(value) : value;
};

// oxfmt-ignore
const PROCESS: MetricTable<(node: Node) => number | undefined> = [
  ["rabbitmq_process_resident_memory_bytes", "Memory in use", stat("mem_used")],
  ["rabbitmq_resident_memory_limit_bytes", "The memory at which publishers are blocked", detail((node) => node.memoryLimit)],
  ["rabbitmq_disk_space_available_bytes", "Free disk space", stat("disk_free")],
  ["rabbitmq_disk_space_available_limit_bytes", "The free space at which publishers are blocked", detail((node) => node.diskFreeLimit)],
  ["rabbitmq_process_open_fds", "Open file descriptors", detail((node) => node.descriptorsUsed)],
  ["rabbitmq_process_max_fds", "The limit on file descriptors", detail((node) => node.descriptorLimit)],
  ["rabbitmq_process_open_tcp_sockets", "Open sockets", stat("sockets_used")],
  ["rabbitmq_process_max_tcp_sockets", "The limit on sockets", detail((node) => node.socketLimit)],
  ["rabbitmq_erlang_uptime_seconds", "Time since the node started", detail((node) => node.uptimeMilliseconds / 1000)],
  ["rabbitmq_alarms_memory_used_watermark", "1 during a memory alarm", detail((node) => node.alarms.includes("memory"))],
  ["rabbitmq_alarms_free_disk_space_watermark", "1 during a disk alarm", detail((node) => node.alarms.includes("disk"))],
  ["leveret_alarms_storage_failed", "1 while nothing can be stored", detail((node) => node.alarms.includes("journal"))],
  ["leveret_event_loop_delay_p99_seconds", "How late work starts, at the 99th percentile", detail((node) => node.eventLoopDelaySeconds.p99)],
  ["leveret_event_loop_delay_max_seconds", "How late work starts, at worst", detail((node) => node.eventLoopDelaySeconds.max)],
];

const CHURN: MetricTable<FigureNames["node_stats"]> = [
  ["connections_opened", "Connections opened", "connection_created"],
  ["connections_closed", "Connections closed", "connection_closed"],
  ["channels_opened", "Channels opened", "channel_created"],
  ["channels_closed", "Channels closed", "channel_closed"],
  ["queues_declared", "Queue declarations", "queue_declared"],
  ["queues_created", "Queues created", "queue_created"],
  ["queues_deleted", "Queues deleted", "queue_deleted"],
];

const MESSAGES: MetricTable<readonly MessageStatName[]> = [
  ["received", "Messages published", ["published"]],
  ["received_confirm", "Messages published in confirm mode", ["publishedWithConfirm"]],
  ["routed", "Copies handed to queues", ["routed"]],
  ["confirmed", "Messages confirmed", ["confirmed"]],
  ["unroutable_dropped", "Messages that no queue took, dropped", ["droppedUnroutable"]],
  ["unroutable_returned", "Messages that no queue took, returned", ["returned"]],
  ["delivered", "Deliveries of every kind", ["delivered", "deliveredAutoAck", "got", "gotAutoAck"]],
  ["delivered_consume_manual_ack", "Deliveries to consumers that acknowledge", ["delivered"]],
  ["delivered_consume_auto_ack", "Deliveries to consumers that do not acknowledge", ["deliveredAutoAck"]],
  ["delivered_get_manual_ack", "Messages fetched, to be acknowledged", ["got"]],
  ["delivered_get_auto_ack", "Messages fetched, not to be acknowledged", ["gotAutoAck"]],
  ["get_empty", "Fetches from an empty queue", ["gotEmpty"]],
  ["redelivered", "Deliveries marked as redelivered", ["redelivered"]],
  ["acknowledged", "Deliveries acknowledged", ["acknowledged"]],
];

const OBJECTS: MetricTable<keyof Details["vhost"]> = [
  ["rabbitmq_connections", "Open connections", "connections"],
  ["rabbitmq_channels", "Open channels", "channels"],
  ["rabbitmq_queues", "Queues", "queues"],
  ["rabbitmq_consumers", "Consumers", "consumers"],
  ["rabbitmq_global_consumers", "Consumers", "consumers"],
  ["rabbitmq_global_publishers", "Open channels that have published", "publishers"],
];

const length = (name: FigureNames["lengths"]) => (queue: Sized) => queue.measures.lengths![name]!.value;

/** These read a queue, or the sum of a vhost's queues. */
// oxfmt-ignore
const QUEUES: MetricTable<(queue: Sized) => number> = [
  ["rabbitmq_queue_messages", "Messages ready or unacknowledged", length("messages")],
  ["rabbitmq_queue_messages_ready", "Messages ready for delivery", length("messages_ready")],
  ["rabbitmq_queue_messages_unacked", "Messages delivered and not yet acknowledged", length("messages_unacknowledged")],
  ["rabbitmq_queue_messages_bytes", "Bytes in the bodies of all messages", ({ details }) => details.readyBytes + details.unackedBytes],
  ["rabbitmq_queue_messages_ready_bytes", "Bytes in the bodies of ready messages", ({ details }) => details.readyBytes],
  ["rabbitmq_queue_messages_unacked_bytes", "Bytes in the bodies of unacknowledged messages", ({ details }) => details.unackedBytes],
  ["rabbitmq_queue_consumers", "Consumers of queues", ({ details }) => details.consumers],
  ["leveret_queue_messages_delayed", "Messages that wait for their time", ({ details }) => details.delayed],
  ["leveret_queue_dead_letters_held", "Dead letters that wait for their target", ({ details }) => details.heldDeadLetters],
];
const OLDEST = ["leveret_queue_oldest_message_age_seconds", "How long the oldest ready message has waited"] as const;
const UNSYNCED = ["leveret_queue_replicas_unsynced", "Copies of queues that are down or not in sync"] as const;
const LAG = ["leveret_queue_replica_lag_entries", "Log entries that a copy has yet to store"] as const;
const CHANNEL_CONSUMERS = ["rabbitmq_channel_consumers", "Consumers on channels"] as const;

function labelled(labels: Readonly<Record<string, string>>): string {
  return Object.keys(labels)
    .map((label) => `${label}="${escapeLabel(labels[label]!)}"`)
    .join();
}

function escapeLabel(text: string): string {
  return text.replaceAll(/["\\\n]/g, (character) => (character === "\n" ? "\\n" : `\\${character}`));
}

function family(name: string, help: string, series: Iterable<Series>): Family {
  return { name, help, series, type: name.endsWith("_total") ? "counter" : "gauge" };
}

/** `nodes` begins with this one. Where there are several, the figures of each process carry its name. */
export function nodeFamilies(
  nodes: readonly Node[],
  vhosts: readonly Observation<"vhost">[],
  clusterName: string,
  path: string,
  isCluster: boolean,
): Family[] {
  const { name: nodeName, details: own } = nodes[0]!;
  const labelsOf = ({ node }: Node): Record<string, string> => (isCluster ? { node } : {});
  const total = (name: string, help: string, read: (node: Node) => number): Family =>
    family(name, help, [{ value: sumOf(nodes, read) }]);
  const endpoint = path === "/metrics" ? "aggregated" : "per-object";
  const identity = { rabbitmq_node: nodeName, rabbitmq_cluster: clusterName, rabbitmq_endpoint: endpoint };
  const build = { rabbitmq_version: COMPATIBLE_VERSION, product_name: "Leveret", product_version: own.version };
  const drops = (Object.keys(own.dropped) as DropReason[]).map((reason) => ({
    labels: labelled({ reason }),
    value: sumOf(nodes, ({ details }) => details.dropped[reason]),
  }));
  return [
    family("rabbitmq_identity_info", "The node that answers, and its cluster", [
      { labels: labelled(identity), value: 1 },
    ]),
    family("rabbitmq_build_info", "Versions", [{ labels: labelled(build), value: 1 }]),
    ...PROCESS.map(([name, help, read]) =>
      family(
        name,
        help,
        nodes.map((node) => ({ labels: labelled(labelsOf(node)), value: read(node) })),
      ),
    ),
    ...CHURN.map(([name, help, source]) => total(`rabbitmq_${name}_total`, help, stat(source))),
    ...MESSAGES.map(([name, help, sources]) =>
      total(`rabbitmq_global_messages_${name}_total`, help, ({ details }) =>
        sumOf(sources, (each) => details.stats[each]),
      ),
    ),
    ...OBJECTS.map(([name, help, source]) =>
      family(name, help, [{ value: sumOf(vhosts, ({ details }) => details[source]) }]),
    ),
    family("leveret_messages_dropped_total", "Messages dropped by rule", drops),
    {
      name: "leveret_journal_sync_seconds",
      type: "histogram",
      help: "The time to write and sync a batch of persistent messages",
      series: nodes.flatMap((node) => histogram(node.details.syncSeconds, labelsOf(node))),
    },
  ];
}

/** The metrics that need answers from all nodes, and so appear only with `scope=cluster`. */
export function clusterFamilies(
  members: readonly string[],
  nodes: readonly Node[],
  vhosts: readonly Observation<"vhost">[],
  queueCount: number,
): Family[] {
  const running = members.map((node) => ({
    labels: labelled({ node }),
    value: Number(nodes.some((each) => each.node === node)),
  }));
  const down = Math.max(0, queueCount - sumOf(vhosts, ({ details }) => details.queues));
  return [
    family("leveret_node_running", "1 for a node that answered", running),
    family("leveret_queues_down", "Queues that no running node leads", [{ value: down }]),
  ];
}

export function totalFamilies(vhosts: readonly Observation<"vhost">[]): Family[] {
  const oldest = vhosts.reduce((age, { details }) => Math.max(age, details.oldestAgeSeconds), 0);
  const lag = vhosts.reduce((most, { details }) => Math.max(most, details.greatestLag), 0);
  return [
    family(...UNSYNCED, [{ value: sumOf(vhosts, ({ details }) => details.unsyncedReplicas) }]),
    family(...LAG, [{ value: lag }]),
    ...QUEUES.map(([name, help, read]) => family(name, help, [{ value: sumOf(vhosts, read) }])),
    family(...OLDEST, [{ value: oldest }]),
    family(...CHANNEL_CONSUMERS, [{ value: sumOf(vhosts, ({ details }) => details.consumers) }]),
  ];
}

export async function perObjectFamilies(
  clock: Clock,
  queues: readonly Observation<"queue">[],
  channels: readonly Observation<"channel">[],
): Promise<Family[]> {
  type LedQueue = Observation<"queue"> & { details: object };
  // While a leader changes, two nodes can report one queue. Prometheus refuses a repeated series, so keep only one.
  const led = new Map<string, LedQueue>();
  await mapInSlices(clock, queues, (queue) => {
    if (queue.details) led.set(labelled({ vhost: queue.vhost, queue: queue.name }), queue as LedQueue);
  });
  function* eachReplica(read: (replica: ReplicaStatus) => Series): Generator<Series> {
    for (const [labels, { details }] of led) {
      for (const replica of details.replicas) {
        const { labels: more = "", value } = read(replica);
        yield { labels: `${labels},node="${escapeLabel(replica.node)}"${more}`, value };
      }
    }
  }
  function* eachQueue(read: (queue: LedQueue) => Series["value"]): Generator<Series> {
    for (const [labels, queue] of led) yield { labels, value: read(queue) };
  }
  const consumers = channels.map(({ name, details }) => ({
    labels: labelled({ channel: name }),
    value: details.consumer_count,
  }));
  return [
    ...QUEUES.map(([name, help, read]) => family(name, help, eachQueue(read))),
    family(
      ...OLDEST,
      eachQueue(({ details }) => details.oldestAgeSeconds),
    ),
    family(
      "leveret_queue_replica_info",
      "The role and state of each copy of a queue",
      eachReplica(({ role, state }) => ({ labels: `,role="${role}",state="${state}"`, value: 1 })),
    ),
    family(
      ...UNSYNCED,
      eachQueue(({ details }) => details.replicas.filter(({ state }) => state !== "synced").length),
    ),
    family(
      ...LAG,
      eachReplica(({ lag }) => ({ value: lag })),
    ),
    family(
      "leveret_queue_replica_sync_sent_bytes",
      "What a copy that is catching up has been sent",
      eachReplica(({ sync_bytes_sent: value }) => ({ value })),
    ),
    family(
      "leveret_queue_replica_sync_left_bytes",
      "About how much a copy that is catching up has yet to be sent",
      eachReplica(({ sync_bytes_left: value }) => ({ value })),
    ),
    family(...CHANNEL_CONSUMERS, consumers),
  ];
}

function histogram({ bounds, counts, sum }: NodeDetails["syncSeconds"], labels: Record<string, string>): Series[] {
  let total = 0;
  const buckets = counts.map((count, index) => ({
    suffix: "_bucket",
    labels: labelled({ ...labels, le: String(bounds[index] ?? "+Inf") }),
    value: (total += count),
  }));
  const own = labelled(labels);
  return [...buckets, { suffix: "_sum", labels: own, value: sum }, { suffix: "_count", labels: own, value: total }];
}
