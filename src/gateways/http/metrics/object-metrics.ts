// The metrics that have a series for each queue, exchange, channel, connection or vhost, in RabbitMQ's groups. Most also
// have a total, which takes their place in `/metrics`.

import { greatestLagOf } from "../../../stream/requests.ts";
import type { MessageStatName } from "../../../vhost/message-stats.ts";
import type { ReplicaStatus } from "../../../vhost/replica-status.ts";
import type { FigureNames, Named } from "../answers.ts";
import { sumOf } from "../observation/cluster-observer.ts";
import type { Details, LedQueueDetails, Observation, Subject } from "../observation/observer.ts";
import { labelled, type MetricTable, type Series, type Value } from "./exposition.ts";

export interface Totals {
  readonly nodes: readonly Observation<"node">[];
  readonly vhosts: readonly Observation<"vhost">[];
}

/** What the nodes in scope say of one object. There is at least one. */
export type Reports<Of extends Subject> = readonly Observation<Of>[];

type Total = (totals: Totals) => number;
/** One value, or several with labels that are added to the object's own. */
type Read<Of extends Subject> = (reports: Reports<Of>) => Value | readonly Series[];
type Metric<Of extends Subject> = readonly [name: string, help: string, read: Read<Of>, total?: Total];

export interface MetricGroup<Of extends Subject = Subject> {
  /** The values of `family` that make `/metrics/detailed` give it. */
  readonly names: readonly string[];
  readonly subject: Of;
  readonly labelsOf: (object: Named) => Record<string, string>;
  readonly metrics: readonly Metric<Of>[];
}

function group<Of extends Subject>(
  names: string | string[],
  { subject, labelsOf }: Pick<MetricGroup<Of>, "subject" | "labelsOf">,
  metrics: readonly Metric<Of>[],
): MetricGroup {
  return { names: [names].flat(), subject, labelsOf, metrics } as unknown as MetricGroup;
}

const QUEUE = { subject: "queue", labelsOf: ({ vhost, name }: Named) => ({ vhost, queue: name }) } as const;
const PUBLISHED_QUEUE = {
  subject: "queue",
  labelsOf: ({ vhost, name }: Named) => ({ queue_vhost: vhost, queue: name }),
} as const;
const EXCHANGE = { subject: "exchange", labelsOf: ({ vhost, name }: Named) => ({ vhost, exchange: name }) } as const;
const CHANNEL = { subject: "channel", labelsOf: ({ name }: Named) => ({ channel: name }) } as const;
const CHANNEL_IN_VHOST = {
  subject: "channel",
  labelsOf: ({ vhost, name }: Named) => ({ channel: name, vhost }),
} as const;
/** RabbitMQ puts a connection's name in the label `channel` too. */
const CONNECTION = { subject: "connection", labelsOf: CHANNEL.labelsOf } as const;
const VHOST = { subject: "vhost", labelsOf: ({ name }: Named) => ({ vhost: name }) } as const;

const stat =
  (name: MessageStatName): Total =>
  ({ nodes }) =>
    sumOf(nodes, ({ details }) => details.stats[name]);
const sum =
  (...names: (keyof Details["vhost"])[]): Total =>
  ({ vhosts }) =>
    sumOf(vhosts, ({ details }) => sumOf(names, (name) => details[name]));
const most =
  (name: keyof Details["vhost"]): Total =>
  ({ vhosts }) =>
    vhosts.reduce((greatest, { details }) => Math.max(greatest, details[name]), 0);
const length =
  (name: FigureNames["lengths"]): Total =>
  ({ vhosts }) =>
    sumOf(vhosts, ({ measures }) => measures.lengths![name]!.value);

/** While a leader changes, two nodes can report as the leader. Prometheus refuses a repeated series, so one is taken. */
const leader =
  (read: (queue: LedQueueDetails) => Value | readonly Series[]): Read<"queue"> =>
  (reports) => {
    const details = reports.find((report) => report.details !== null)?.details;
    return details && read(details);
  };
const replicas = (read: (replica: ReplicaStatus) => Value): Read<"queue"> =>
  leader((queue) =>
    queue.replicas.map((replica) => ({ labels: labelled({ node: replica.node }), value: read(replica) })),
  );
const own =
  <Of extends Subject>(read: (report: Observation<Of>) => Value | readonly Series[]): Read<Of> =>
  (reports) =>
    read(reports[0]!);

/** Each node counts what its own clients do. As in RabbitMQ, an object that none of them has used has no counters. */
const traffic =
  <Of extends Subject>(read: (report: Observation<Of>) => number): Read<Of> =>
  (reports) =>
    reports.some(isUsed) ? sumOf(reports, read) : undefined;
const counted = <Of extends Subject>(name: FigureNames["msg_rates"]): Read<Of> =>
  traffic(({ measures }) => measures.msg_rates![name]!.value);

function isUsed({ measures: { msg_rates: counts } }: Observation<Subject>): boolean {
  return Boolean(
    counts!.publish?.value || counts!.publish_in?.value || counts!.deliver_get?.value || counts!.get_empty?.value,
  );
}

type Counts = MetricTable<readonly [FigureNames["msg_rates"], MessageStatName]>;

const PUBLISHES: Counts = [
  ["messages_published", "Messages published", ["publish", "published"]],
  ["messages_confirmed", "Messages confirmed", ["confirm", "confirmed"]],
  ["messages_unroutable_returned", "Messages that no queue took, returned", ["return_unroutable", "returned"]],
  ["messages_unroutable_dropped", "Messages that no queue took, dropped", ["drop_unroutable", "droppedUnroutable"]],
];

const DELIVERIES: Counts = [
  ["get_ack", "Messages fetched, to be acknowledged", ["get", "got"]],
  ["get", "Messages fetched, not to be acknowledged", ["get_no_ack", "gotAutoAck"]],
  ["get_empty", "Fetches from an empty queue", ["get_empty", "gotEmpty"]],
  ["messages_delivered_ack", "Deliveries to consumers that acknowledge", ["deliver", "delivered"]],
  ["messages_delivered", "Deliveries to consumers that do not acknowledge", ["deliver_no_ack", "deliveredAutoAck"]],
  ["messages_redelivered", "Deliveries marked as redelivered", ["redeliver", "redelivered"]],
  ["messages_acked", "Deliveries acknowledged", ["ack", "acknowledged"]],
];

function counters<Of extends Subject>(subject: Of, table: Counts): Metric<Of>[] {
  return table.map(([name, help, [figure, total]]) => [
    `rabbitmq_${subject}_${name}_total`,
    help,
    counted(figure),
    stat(total),
  ]);
}

function describeQueue({ type }: LedQueueDetails): Series[] {
  return [{ labels: labelled({ queue_type: `rabbit_${type}_queue`, membership: "leader" }), value: 1 }];
}

function describeReplicas(queue: LedQueueDetails): Series[] {
  return queue.replicas.map(({ node, role, state }) => ({ labels: labelled({ node, role, state }), value: 1 }));
}

function describeDeaths({ deaths }: LedQueueDetails): Series[] {
  return Object.entries(deaths ?? {}).map(([reason, value]) => ({ labels: labelled({ reason }), value }));
}

const withType = (read: (exchange: Details["exchange"]) => number): Read<"exchange"> =>
  own(({ name, details }) => (name === "" ? [] : [{ labels: labelled({ type: details.type }), value: read(details) }]));

// oxfmt-ignore
export const OBJECT_GROUPS: readonly MetricGroup[] = [
  group("queue_coarse_metrics", QUEUE, [
    ["rabbitmq_queue_messages", "Messages ready or unacknowledged", leader((queue) => queue.ready + queue.unacked), length("messages")],
    ["rabbitmq_queue_messages_ready", "Messages ready for delivery", leader((queue) => queue.ready), length("messages_ready")],
    ["rabbitmq_queue_messages_unacked", "Messages delivered and not yet acknowledged", leader((queue) => queue.unacked), length("messages_unacknowledged")],
  ]),
  group(["queue_coarse_metrics", "queue_consumer_count", "queue_metrics"], QUEUE, [
    ["rabbitmq_queue_info", "1 for each queue that the node leads", leader(describeQueue)],
  ]),
  group(["queue_consumer_count", "queue_metrics"], QUEUE, [
    ["rabbitmq_queue_consumers", "Consumers of queues", leader((queue) => queue.consumers), sum("consumers")],
  ]),
  group("queue_metrics", QUEUE, [
    ["rabbitmq_queue_messages_bytes", "Bytes in the bodies of all messages", leader((queue) => queue.readyBytes + queue.unackedBytes), sum("readyBytes", "unackedBytes")],
    ["rabbitmq_queue_messages_ready_bytes", "Bytes in the bodies of ready messages", leader((queue) => queue.readyBytes), sum("readyBytes")],
    ["rabbitmq_queue_messages_unacked_bytes", "Bytes in the bodies of unacknowledged messages", leader((queue) => queue.unackedBytes), sum("unackedBytes")],
    ["leveret_queue_messages_delayed", "Messages that wait for their time", leader((queue) => queue.delayed), sum("delayed")],
    ["leveret_queue_dead_letters_held", "Dead letters that wait for their target", leader((queue) => queue.heldDeadLetters), sum("heldDeadLetters")],
    ["leveret_queue_oldest_message_age_seconds", "How long the oldest ready message has waited", leader((queue) => queue.oldestAgeSeconds), most("oldestAgeSeconds")],
    ["leveret_queue_messages_dead_lettered_total", "Messages that died, whether or not they had an exchange to go to", leader(describeDeaths)],
    ["leveret_stream_first_offset", "The offset of a stream's oldest message", leader((queue) => queue.stream?.firstOffset)],
    ["leveret_stream_next_offset", "The offset after its last committed message", leader((queue) => queue.stream?.nextOffset)],
  ]),
  group(["stream_consumer_metrics", "queue_metrics"], QUEUE, [
    ["rabbitmq_stream_consumer_max_offset_lag", "How far a stream's slowest consumer is behind", leader(({ stream }) => stream && greatestLagOf(stream)), most("greatestOffsetLag")],
  ]),
  group("queue_delivery_metrics", QUEUE, counters("queue", DELIVERIES)),
  group("queue_exchange_metrics", QUEUE, [
    ["rabbitmq_queue_exchange_messages_published_total", "Messages handed to queues", counted("publish"), stat("routed")],
  ]),
  group("channel_queue_exchange_metrics", PUBLISHED_QUEUE, [
    ["rabbitmq_queue_messages_published_total", "Messages handed to queues", counted("publish"), stat("routed")],
  ]),
  group("ra_metrics", QUEUE, [
    ["rabbitmq_raft_term", "A quorum queue's term, which rises with each election", leader((queue) => queue.raft?.term)],
    ["rabbitmq_raft_last_written_index", "The last entry in its leader's log", leader((queue) => queue.raft?.lastIndex)],
    ["rabbitmq_raft_commit_index", "The last entry that a majority has stored", leader((queue) => queue.raft?.commitIndex)],
    ["rabbitmq_raft_commit_latency_seconds", "How long its oldest entry without a majority has waited", leader((queue) => queue.raft?.commitWaitSeconds)],
    ["rabbitmq_raft_max_commit_latency_seconds", "The longest such wait of any quorum queue", () => undefined, most("commitWaitSeconds")],
    ["leveret_queue_replica_info", "The role and state of each copy of a queue", leader(describeReplicas)],
    ["leveret_queue_replicas_unsynced", "Copies of queues that are down or not in sync", leader((queue) => queue.replicas.filter(({ state }) => state !== "synced").length), sum("unsyncedReplicas")],
    ["leveret_queue_replica_lag_entries", "Log entries that a copy has yet to store", replicas((replica) => replica.lag), most("greatestLag")],
    ["leveret_queue_replica_sync_sent_bytes", "What a copy that is catching up has been sent", replicas((replica) => replica.sync_bytes_sent)],
    ["leveret_queue_replica_sync_left_bytes", "About how much a copy that is catching up has yet to be sent", replicas((replica) => replica.sync_bytes_left)],
  ]),
  group("exchange_metrics", EXCHANGE, [
    ["rabbitmq_exchange_messages_published_total", "Messages published", counted("publish_in"), stat("published")],
    ["rabbitmq_exchange_messages_confirmed_total", "Messages confirmed", () => undefined, stat("confirmed")],
    ["rabbitmq_exchange_messages_unroutable_returned_total", "Messages that no queue took, returned", traffic(({ details }) => details.returned), stat("returned")],
    ["rabbitmq_exchange_messages_unroutable_dropped_total", "Messages that no queue took, dropped", traffic(({ details }) => details.droppedUnroutable), stat("droppedUnroutable")],
  ]),
  group("channel_metrics", CHANNEL, [
    ["rabbitmq_channel_consumers", "Consumers on channels", own(({ details }) => details.consumer_count), sum("consumers")],
    ["rabbitmq_channel_messages_unacked", "Deliveries not yet acknowledged", own(({ details }) => details.messages_unacknowledged), sum("unacked")],
    ["rabbitmq_channel_messages_unconfirmed", "Publishes not yet confirmed", own(({ details }) => details.messages_unconfirmed), sum("unconfirmed")],
    ["rabbitmq_channel_messages_uncommitted", "Publishes in open transactions", own(({ details }) => details.messages_uncommitted), sum("uncommitted")],
    ["rabbitmq_channel_acks_uncommitted", "Acknowledgements in open transactions", own(({ details }) => details.acks_uncommitted), sum("uncommittedAcks")],
    ["rabbitmq_consumer_prefetch", "The prefetch limit of a channel's consumers", own(({ details }) => details.prefetch_count), sum("prefetch")],
    ["rabbitmq_channel_prefetch", "The prefetch limit that they share", own(({ details }) => details.global_prefetch_count), sum("sharedPrefetch")],
  ]),
  group("channel_exchange_metrics", CHANNEL_IN_VHOST, counters("channel", PUBLISHES)),
  group("channel_queue_metrics", CHANNEL_IN_VHOST, counters("channel", DELIVERIES)),
  group("connection_coarse_metrics", CONNECTION, [
    ["rabbitmq_connection_incoming_bytes_total", "Bytes from clients", own(({ measures }) => measures.data_rates!.recv_oct!.value), stat("receivedBytes")],
    ["rabbitmq_connection_outgoing_bytes_total", "Bytes to clients", own(({ measures }) => measures.data_rates!.send_oct!.value), stat("sentBytes")],
  ]),
  group("connection_metrics", CONNECTION, [
    ["rabbitmq_connection_channels", "Channels on connections", own(({ details }) => details.channels), sum("channels")],
  ]),
];

/** These are the same on every node, and only `/metrics/detailed` gives them, under these very names. */
// oxfmt-ignore
export const DEFINITION_GROUPS: readonly MetricGroup[] = [
  group("vhost_status", VHOST, [["rabbitmq_cluster_vhost_status", "1 for each running vhost", () => 1]]),
  group("exchange_names", EXCHANGE, [["rabbitmq_cluster_exchange_name", "1 for each exchange", withType(() => 1)]]),
  group("exchange_bindings", EXCHANGE, [["rabbitmq_cluster_exchange_bindings", "Bindings that start at an exchange", withType((exchange) => exchange.bindings)]]),
];
