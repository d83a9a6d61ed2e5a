import * as v from "valibot";
import { describeIgnored, ignoredArguments } from "../../../catalog/ignored-arguments.ts";
import { QUEUE_ARGUMENTS } from "../../../catalog/queue-arguments.ts";
import { flagSchema, tableSchema } from "../../../management/definitions/schemas.ts";
import { queueToJson } from "../../../management/definitions/to-json.ts";
import { tableFromJson } from "../../../protocols/amqp091/field-value.ts";
import type { OrderReport } from "../../../queue/order-report.ts";
import { greatestLagOf, lagOf, type StreamReport } from "../../../stream/requests.ts";
import type { HostedQueue } from "../../../vhost/hosted-queue.ts";
import { describeIgnoredPriorities, effectiveSettings } from "../../../vhost/queue-settings.ts";
import type { ConsumerJson, OrderJson, QueueCountsJson, QueueJson } from "../answers.ts";
import { found } from "../errors.ts";
import { historyParameters, showMeasures, wantedHistory } from "../figures.ts";
import { sumQueueMeasures } from "../observation/cluster-observer.ts";
import type { Details, Observation, Query } from "../observation/observer.ts";
import { reportedReplicas, showPlacement } from "../observation/placement.ts";
import { type ApiCall, done, route, topologyOf } from "../route.ts";
import { listByVhost } from "../vhost-listing.ts";
import { showChanges } from "./queue-changes.ts";
import { declared } from "./definitions.ts";
import { deletionRoute } from "./deletion.ts";

const MAX_IGNORED_SHOWN = 20;

export const lifetimeEntries = {
  durable: v.optional(flagSchema, false),
  auto_delete: v.optional(flagSchema, false),
  arguments: tableSchema,
};

export const QUEUE_ROUTES = [
  route({
    method: "GET",
    paths: ["queues/detailed"],
    role: "management",
    summary: "List queues. If a vhost is named `detailed`, only those in it",
    isList: true,
    handle(call) {
      const isVhost = call.broker.findVhost("detailed") !== undefined;
      return listQueues({ ...call, vhosts: call.vhosts.filter(({ name }) => !isVhost || name === "detailed") });
    },
  }),
  route({
    method: "GET",
    paths: ["queues", "queues/:vhost"],
    role: "management",
    summary: "List queues",
    isList: true,
    handle: listQueues,
  }),
  route({
    method: "GET",
    paths: ["queues/:vhost/:name"],
    role: "management",
    summary: "Show a queue and its consumers",
    parameters: historyParameters("lengths", "msg_rates"),
    async handle(call): Promise<QueueJson> {
      const { clusterObserver, vhost, part } = call;
      const queue = found(vhost.findQueue(part("name")));
      const query = { vhost: vhost.name, names: [queue.name], history: wantedHistory(call) };
      const [observations, observed] = await Promise.all([
        clusterObserver.observe("queue", query),
        clusterObserver.observe("consumer", query),
      ]);
      const stream = observations.find(({ details }) => details !== null)?.details?.stream;
      const consumers = withOffsets(
        observed.map(({ details }) => details),
        stream,
      );
      return {
        ignored_arguments: showIgnored(queue),
        consumer_details: consumers,
        exclusive_consumer_tag: consumers.find((each) => each.exclusive)?.consumer_tag ?? null,
        single_active_consumer_tag:
          consumers.find((each) => each.activity_status === "single_active")?.consumer_tag ?? null,
        ...showQueue(queue, observations, query.history),
      };
    },
  }),
  route({
    method: "PUT",
    paths: ["queues/:vhost/:name"],
    role: "management",
    summary: "Declare a queue",
    body: v.object(lifetimeEntries),
    async handle(call) {
      const { durable, auto_delete: autoDelete, arguments: table } = call.body;
      const name = call.part("name");
      const isNew = !call.vhost.findQueue(name);
      await topologyOf(call).declareQueue(name, {
        durable,
        autoDelete,
        exclusive: false,
        arguments: tableFromJson(table),
      });
      const queue = call.vhost.findQueue(name);
      const notice = queue && describeIgnoredPriorities(queue.definition, queue.policies);
      return declared(isNew, tableFromJson(table), [...QUEUE_ARGUMENTS.keys()], notice);
    },
  }),
  deletionRoute("queues/:vhost/:name", (call) => found(call.vhost.findQueue(call.part("name")))),
  route({
    method: "DELETE",
    paths: ["queues/:vhost/:name"],
    role: "management",
    summary: "Delete a queue",
    parameters: {
      "if-empty": "With `true`, only if it has no ready messages",
      "if-unused": "With `true`, only if it has no consumers",
    },
    async handle(call) {
      const { name } = found(call.vhost.findQueue(call.part("name")));
      await topologyOf(call).deleteQueue(name, { ifEmpty: call.flag("if-empty"), ifUnused: call.flag("if-unused") });
      return done();
    },
  }),
  route({
    method: "DELETE",
    paths: ["queues/:vhost/:name/contents"],
    role: "management",
    summary: "Remove a queue's ready messages",
    async handle(call) {
      await topologyOf(call).purgeQueue(found(call.vhost.findQueue(call.part("name"))).name);
      return done();
    },
  }),
];

function listQueues(call: ApiCall): Promise<object> {
  return listByVhost(
    call,
    "queue",
    ({ queues }) => [...queues.values()].filter(({ removal }) => !removal),
    (queue, observations) => showQueue(queue, observations),
  );
}

function showQueue(
  queue: HostedQueue,
  observations: readonly Observation<"queue">[],
  history?: Query["history"],
): QueueJson {
  const { definition, policies } = queue;
  const leader = observations.find(({ details }) => details !== null);
  const counts = leader?.details;
  const declared = queueToJson(definition);
  const measures = sumQueueMeasures(observations);
  return {
    vhost: queue.vhost.name,
    ...declared,
    exclusive: definition.owner !== undefined,
    policy: policies.policy?.name ?? null,
    operator_policy: policies.operatorPolicy?.name ?? null,
    internal: false,
    delivery_limit: queue.settings.deliveryLimit === Infinity ? "unlimited" : queue.settings.deliveryLimit,
    effective_policy_definition: policies.settings,
    effective_settings: Object.fromEntries(effectiveSettings(declared.arguments, policies, definition.type)),
    ...showChanges(queue, observations),
    ...showPlacement(queue, reportedReplicas(queue, observations)),
    state: leader ? "running" : "down",
    // Only the leader knows a queue's length. Without one the lengths are left out, rather than shown as 0.
    ...showMeasures(leader ? measures : { msg_rates: measures.msg_rates }, history),
    ...(counts && showCounts(counts)),
    messages_growth: leader && (leader.measures.lengths?.messages?.growth ?? 0),
  };
}

function showIgnored({ definition }: HostedQueue): QueueJson["ignored_arguments"] {
  // Judged as the queue reads them, which is as JSON, where 5.0 is an integer.
  const table = tableFromJson(queueToJson(definition).arguments);
  const shown = [];
  for (const ignored of ignoredArguments(table, [...QUEUE_ARGUMENTS.keys()]))
    if (shown.push({ name: ignored.argument, reason: describeIgnored(ignored) }) === MAX_IGNORED_SHOWN) break;
  return shown;
}

function showCounts(counts: NonNullable<Details["queue"]>): QueueCountsJson {
  return {
    consumers: counts.consumers,
    message_bytes: counts.readyBytes + counts.unackedBytes,
    message_bytes_ready: counts.readyBytes,
    message_bytes_unacknowledged: counts.unackedBytes,
    messages_persistent: counts.stored,
    message_bytes_persistent: counts.storedBytes,
    messages_delayed: counts.delayed,
    duplicates_dropped: counts.duplicates,
    dead_letters_held: counts.heldDeadLetters,
    oldest_message_age: counts.oldestAgeSeconds,
    first_offset: counts.stream?.firstOffset,
    next_offset: counts.stream?.nextOffset,
    max_offset_lag: counts.stream && greatestLagOf(counts.stream),
    order: counts.order && showOrder(counts.order),
  };
}

function withOffsets(consumers: ConsumerJson[], stream: StreamReport | undefined): ConsumerJson[] {
  const readers = new Map<string | undefined, { offset: number }>(stream?.readers.map((reader) => [reader.id, reader]));
  return consumers.map((consumer) => {
    const reader = readers.get(consumer.reader_id);
    return reader ? { ...consumer, offset: reader.offset, offset_lag: lagOf(stream!, reader) } : consumer;
  });
}

function showOrder({ keysInFlight, keysRetrying, isAtLimit, blocking }: OrderReport): OrderJson {
  return {
    keys_in_flight: keysInFlight,
    keys_retrying: keysRetrying,
    at_key_limit: isAtLimit,
    blocking_keys: blocking.map(({ waiting, hasMore, ...rest }) => ({
      ...rest,
      messages_waiting: waiting,
      more_waiting: hasMore,
    })),
  };
}
