import { expect } from "vitest";
import { eventually } from "../../../support/client.ts";
import { test } from "../../../support/http.ts";

// Version 2 of rabbitmqadmin decodes answers strictly: one field that is missing or of another type fails a command.

const KINDS = {
  text: expect.any(String),
  whole: expect.toSatisfy((value) => Number.isSafeInteger(value) && value >= 0),
  flag: expect.any(Boolean),
  list: expect.any(Array),
  object: expect.toSatisfy((value) => value?.constructor === Object),
};
/** Takes the names of each kind's fields, with spaces between. */
const shape = (names, others = {}) => ({
  ...Object.fromEntries(
    Object.entries(names).flatMap(([kind, line]) => line.split(" ").map((name) => [name, KINDS[kind]])),
  ),
  ...others,
});

const PEER = { text: "name peer_host", whole: "peer_port" };
const USER = shape({ text: "name password_hash", list: "tags" });
const POLICY = shape({ text: "name vhost pattern apply-to", whole: "priority", object: "definition" });
const PERMISSION = shape({ text: "user vhost configure read write" });
const PARAMETER = shape({ text: "name vhost component", object: "value" });
const DECLARED = shape({ text: "name vhost", flag: "durable auto_delete", object: "arguments" });
const QUEUE = shape({ text: "type node state", flag: "exclusive", whole: "messages consumers" }, DECLARED);
const EXCHANGE = shape({ text: "type" }, DECLARED);
const BINDING = shape({ text: "vhost source destination destination_type routing_key", object: "arguments" });
const CONNECTION = shape({ text: "name node protocol user", whole: "connected_at", object: "client_properties" });
const CHANNEL = shape(
  {
    text: "name vhost state",
    flag: "confirm",
    whole: "number consumer_count prefetch_count messages_unacknowledged messages_unconfirmed",
  },
  { connection_details: shape(PEER) },
);
const CONSUMER = shape(
  {
    text: "consumer_tag",
    flag: "active ack_required exclusive",
    whole: "prefetch_count consumer_timeout",
    object: "arguments",
  },
  {
    queue: shape({ text: "name vhost" }),
    channel_details: shape({ text: "connection_name node user", whole: "number" }, shape(PEER)),
  },
);
const NODE = shape(
  {
    text: "name rates_mode",
    flag: "mem_alarm disk_free_alarm being_drained",
    whole: "uptime run_queue processors fd_total proc_total mem_limit disk_free_limit",
    list: "enabled_plugins",
  },
  { os_pid: expect.stringMatching(/^\d+$/) },
);
const MEMORY = shape({
  whole:
    "connection_readers connection_writers connection_channels connection_other queue_procs quorum_queue_procs " +
    "stream_queue_procs stream_queue_replica_reader_procs stream_queue_coordinator_procs plugins metadata_store " +
    "other_proc metrics mgmt_db mnesia quorum_ets metadata_store_ets other_ets binary msg_index code atom " +
    "other_system allocated_unused reserved_unallocated",
});

const LISTS = [
  [NODE, "nodes"],
  [shape({ text: "name", list: "tags", object: "metadata" }), "vhosts"],
  [USER, "users", "users/without-permissions"],
  [PERMISSION, "permissions", "vhosts/%2F/permissions", "users/ann/permissions"],
  [shape({ text: "user vhost exchange read write" }), "topic-permissions", "users/ann/topic-permissions"],
  [shape({ text: "user", object: "value" }), "user-limits", "user-limits/ann"],
  [shape({ text: "vhost", object: "value" }), "vhost-limits", "vhost-limits/shop"],
  [POLICY, "policies", "policies/%2F", "operator-policies", "operator-policies/%2F"],
  [PARAMETER, "parameters", "parameters/shovel", "parameters/federation-upstream/%2F"],
  [QUEUE, "queues", "queues/%2F", "queues/detailed"],
  [EXCHANGE, "exchanges", "exchanges/%2F"],
  [BINDING, "bindings", "bindings/%2F", "queues/%2F/q/bindings", "exchanges/%2F/x/bindings/source"],
  [CONNECTION, "connections", "vhosts/%2F/connections"],
  [shape({ text: "name node user vhost" }), "connections/username/guest"],
  [CHANNEL, "channels", "vhosts/%2F/channels"],
  [CONSUMER, "consumers", "consumers/%2F"],
  [shape({ text: "node name type state" }), "shovels", "shovels/%2F"],
  [shape({ text: "node vhost id uri status type upstream" }), "federation-links"],
  [shape({ text: "name state desc doc_url stability provided_by" }), "feature-flags"],
];

const LINK = { "prefetch-count": 1000, "reconnect-delay": 5, "ack-mode": "on-confirm", "trust-user-id": false };
const UPSTREAM = { uri: "amqp:///shop", ...LINK, "bind-nowait": false, "channel-use-mode": "multiple" };
const ENDS = { "src-protocol": "amqp091", "dest-protocol": "amqp091", "src-uri": "amqp://", "dest-uri": "amqp://" };
const named = (name, rest) => ({ name, vhost: "/", ...rest });
const parameter = (component, name, value) => [
  `PUT parameters/${component}/%2F/${name}`,
  named(name, { component, value }),
];
const policy = (name, definition) => named(name, { pattern: "^x$|^q$", "apply-to": "all", priority: 0, definition });

/** With the bodies that it sends, which repeat the names in the path. */
const CHANGES = [
  ["PUT vhosts/shop", { name: "shop", default_queue_type: "classic", tracing: false }],
  ["POST vhosts/shop/deletion/protection"],
  ["DELETE vhosts/shop/deletion/protection"],
  ["PUT vhost-limits/shop/max-queues", { value: 50 }],
  ["PUT users/ann", { name: "ann", password_hash: "A".repeat(48), tags: "" }],
  ["PUT users/bob", { name: "bob", password_hash: "A".repeat(48), tags: "management,monitoring" }],
  ["PUT user-limits/ann/max-channels", { value: 50 }],
  ["PUT permissions/%2F/ann", { user: "ann", vhost: "/", configure: ".*", read: ".*", write: "" }],
  ["PUT topic-permissions/%2F/ann", { user: "ann", vhost: "/", exchange: "amq.topic", read: ".*", write: "" }],
  ["PUT queues/%2F/q", { name: "q", durable: true, auto_delete: false, exclusive: false, arguments: {} }],
  ["PUT queues/%2F/r", { name: "r", durable: true, arguments: { "x-queue-type": "quorum" } }],
  ["PUT exchanges/%2F/x", { type: "topic", durable: true, auto_delete: false }],
  ["POST bindings/%2F/e/x/q/q", { routing_key: "k", arguments: {} }],
  ["POST bindings/%2F/e/x/e/amq.fanout", {}],
  ["PUT operator-policies/%2F/o", { ...policy("o", { "max-length": 9 }), "apply-to": "queues" }],
  ["PUT policies/%2F/p", policy("p", { "federation-upstream-set": "all" })],
  parameter("federation-upstream", "for-queues", { ...UPSTREAM, queue: null }),
  parameter("federation-upstream", "for-exchanges", { ...UPSTREAM, "resource-cleanup-mode": "default" }),
  parameter("shovel", "s", { ...ENDS, "src-queue": "r", "dest-queue": "q", "ack-mode": "on-confirm" }),
  ["PUT global-parameters/cluster_tags", { name: "cluster_tags", value: { region: "north" } }],
  ["POST exchanges/%2F/x/publish", { routing_key: "k", payload: "a", payload_encoding: "string", properties: {} }],
  ["POST queues/%2F/q/get", { count: 1, ackmode: "ack_requeue_true", encoding: "auto" }],
  ["POST rebalance/queues", {}],
];

const REMOVALS =
  `queues/%2F/q/contents bindings/%2F/e/x/q/q/k shovels/vhost/%2F/s policies/%2F/p operator-policies/%2F/o
  parameters/federation-upstream/%2F/for-queues global-parameters/cluster_tags queues/%2F/r exchanges/%2F/x
  topic-permissions/%2F/ann permissions/%2F/ann user-limits/ann/max-channels vhost-limits/shop/max-queues
  connections/username/ann users/ann vhosts/shop`.split(/\s+/);

test("the requests of rabbitmqadmin 2 succeed, and it can decode their answers", async ({ api, client }) => {
  const succeed = async (line, body?) => {
    const answer = await api(line, body);
    if (answer.status >= 300) throw new Error(`${line}: ${answer.text}`);
    return answer.body;
  };
  for (const [line, body] of CHANGES) await succeed(line, body);
  await client.channel.consume("q", () => {});
  await eventually(async () => expect((await api("GET shovels")).body).toMatchObject([{ state: "running" }]));

  for (const [wanted, ...paths] of LISTS) {
    for (const path of paths) {
      const items = await succeed(`GET ${path}`);
      expect(items.length, `GET ${path}`).toBeGreaterThan(0);
      for (const item of items) expect(item, `GET ${path}`).toMatchObject(wanted);
    }
  }
  const [{ name: node }] = await succeed("GET nodes");
  expect((await succeed(`GET nodes/${node}/memory`)).memory).toMatchObject(MEMORY);
  expect(await succeed("GET definitions")).toMatchObject({
    users: [USER, USER, USER],
    queues: expect.arrayContaining([expect.objectContaining(DECLARED)]),
    ...shape({ list: "vhosts permissions parameters policies exchanges bindings" }),
  });
  expect(await succeed("GET definitions/%2F")).toMatchObject(
    shape({ list: "parameters policies queues exchanges bindings" }),
  );
  for (const check of ["alarms", "local-alarms", "node-is-quorum-critical", "protocol-listener/amqp"])
    await succeed(`GET health/checks/${check}`);
  expect(await api("GET health/checks/port-listener/1")).toMatchObject({
    status: 503,
    body: shape({ text: "status reason", whole: "missing" }),
  });
  for (const path of REMOVALS) await succeed(`DELETE ${path}`);
  await succeed("POST users/bulk-delete", { users: ["bob"] });
});
