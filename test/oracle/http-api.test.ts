import { expect, onTestFinished, vi } from "vitest";
import { apiAt, connect, FULL_RIGHTS, scrape, test } from "../support/http.ts";
import { freePorts, startRabbitMq } from "../support/rabbitmq.ts";

const POLICY = { pattern: "^q", definition: { "max-length": 5 } };
const MESSAGE = { routing_key: "q", payload: "x", payload_encoding: "string", properties: { headers: { a: 1 } } };
const GET = { count: 1, ackmode: "ack_requeue_false", encoding: "auto" };

// oxfmt-ignore
const CHANGES: [string, unknown?][] = [
  ["PUT vhosts/shop"], ["PUT vhosts/shop"], ["PUT users/ann", { password: "a", tags: "management" }],
  ["PUT users/bob", { password: "b" }], ["PUT permissions/shop/ann", FULL_RIGHTS], ["PUT permissions/shop/ann", FULL_RIGHTS],
  ["PUT permissions/shop/nobody", FULL_RIGHTS], ["PUT topic-permissions/shop/ann", { exchange: "x", read: "", write: "" }],
  ["PUT queues/%2F/q", { durable: "true" }], ["PUT queues/%2F/q", { durable: true }], ["PUT queues/%2F/q", {}],
  ["PUT queues/nowhere/q", {}], ["PUT queues/%2F/amq.q", {}], ["PUT exchanges/%2F/x", { type: "topic" }],
  ["PUT exchanges/%2F/y", { type: "round" }], ["DELETE exchanges/%2F/amq.topic"], ["DELETE queues/%2F/none"],
  ["POST bindings/%2F/e/x/q/q", { routing_key: "q" }], ["POST bindings/%2F/e/x/q/q", { routing_key: "a.# /*" }],
  ["POST bindings/%2F/e/none/q/q", {}], ["PUT policies/%2F/p", POLICY], ["PUT policies/%2F/p", POLICY],
  ["PUT policies/%2F/bad", { pattern: "", definition: { nonsense: 1 } }], ["PUT operator-policies/%2F/o", POLICY],
  ["PUT vhost-limits/shop/max-queues", { value: 9 }], ["PUT user-limits/ann/max-channels", { value: 9 }],
  ["PUT global-parameters/g", { value: "v" }], ["PUT cluster-name", { name: "c" }],
  ["POST exchanges/%2F/x/publish", MESSAGE], ["POST exchanges/%2F/none/publish", MESSAGE], ["POST queues/%2F/q/get", GET],
  ["POST queues/%2F/none/get", GET], ["DELETE queues/%2F/q/contents"],
];

// oxfmt-ignore
const READS = [
  "overview", "nodes", "cluster-name", "whoami", "connections", "channels", "consumers", "exchanges/%2F/x",
  "exchanges/%2F/amq.default", "exchanges/%2F/x/bindings/source", "queues", "queues/%2F/q", "queues?page=1", "queues?page=9",
  "queues/%2F/q?columns=messages_details&lengths_age=10&lengths_incr=5", "queues/%2F/q/bindings", "queues/nowhere",
  "bindings", "vhosts/%2F", "vhosts/shop/permissions", "vhost-limits", "user-limits", "users", "users/ann", "permissions",
  "topic-permissions/shop/ann", "policies", "operator-policies", "global-parameters", "health/checks/alarms",
  "health/checks/port-listener/1", "health/checks/protocol-listener/amqp", "health/checks/virtual-hosts",
  "health/checks/node-is-quorum-critical", "healthchecks/node",
];

/** The starts of the fields that Leveret leaves out, as docs/http-api.md says. */
// oxfmt-ignore
const ABSENT = new RegExp([
  // Erlang and plugins.
  "erlang_", "garbage_collection", "reductions", "proc_", "gc_", "run_queue", "context_switches", "memory", "socket_opts",
  "contexts", "applications", "auth_mechanisms", "log_files", "config_files", "net_ticktime", "enabled_plugins",
  "mem_calculation", "cluster_links", "release_series", "ssl_hash", "ssl_key_exchange", "cluster_state.rabbit",
  // RabbitMQ's storage and statistics database.
  "backing_queue_status", "io_", "mnesia_", "msg_store_", "queue_index_", "disk_reads", "disk_writes", "ra_open", "pending_raft",
  "recoverable_slaves", "message\\w*_(ram|paged_out|persistent)", "statistics_db", "metrics_gc", "enable_queue_totals",
  // Figures that Leveret does not keep.
  "consumer_capacity", "consumer_utilisation", "idle_since", "head_message_timestamp", "incoming", "outgoing", "deliveries",
  "(recv|send)_cnt", "(acks|messages)_uncommitted", "user_who_performed_action",
].map((start) => `\\.${start}`).join("|"));
const ABSENT_IN_PLACES = /^GET (queues(\?page=1)? .*_consumer_tag|vhosts.*_oct|.*quorum-critical .reason)/;

/** Each path into a JSON value, with its type. The items of a list count as one. */
function shapeOf(value: unknown, path = ""): string[] {
  if (Array.isArray(value)) return [`${path}:list`, ...value.flatMap((item) => shapeOf(item, `${path}[]`))];
  if (value === null || typeof value !== "object") return [`${path}:${value === null ? "null" : typeof value}`];
  return [`${path}:object`, ...Object.entries(value).flatMap(([name, item]) => shapeOf(item, `${path}.${name}`))];
}

test("the HTTP API and the metrics answer in RabbitMQ's shapes", async ({ broker }) => {
  const { metrics: metricsPort } = await freePorts("metrics");
  const rabbit = await startRabbitMq({
    plugins: ["rabbitmq_management", "rabbitmq_prometheus"],
    extraConfig: `collect_statistics_interval = 500\nprometheus.tcp.ip = 127.0.0.1\nprometheus.tcp.port = ${metricsPort}`,
  });
  onTestFinished(() => rabbit.stop());
  const theirs = apiAt(`http://127.0.0.1:${rabbit.managementPort}`);
  const ours = apiAt(broker.httpUrl!);
  const compare = async (line: string, body?: unknown) => {
    const [wanted, actual] = await Promise.all([theirs(line, body), ours(line, body)]);
    const present = new Set(shapeOf(actual.body));
    const missing = wanted.text ? shapeOf(wanted.body).filter((each) => !present.has(each) && !ABSENT.test(each)) : [];
    const head = ({ status, headers }) => `${status} ${headers.location ?? ""}`;
    const differences = head(wanted) === head(actual) ? missing : [`${head(actual)} instead of ${head(wanted)}`];
    return [...new Set(differences)].map((difference) => `${line} ${difference}`);
  };

  const differences: string[] = [];
  for (const [line, body] of CHANGES) differences.push(...(await compare(line, body)));
  for (const url of [rabbit.amqpUrl, broker.amqpUrl]) {
    const client = await connect(url);
    await client.channel.consume("q", () => {});
    await client.publish("x", "q", "x");
  }
  // RabbitMQ's figures arrive seconds late.
  await vi.waitUntil(
    async () => {
      const paths = ["queues/%2F/q", "exchanges/%2F/x", "vhosts/%2F", "channels", "connections", "nodes"];
      const texts = await Promise.all(paths.map(async (path) => (await theirs(`GET ${path}`)).text));
      return texts.every((text) => text.includes('_details":{"rate"'));
    },
    { timeout: 60_000, interval: 500 },
  );
  for (const path of READS) differences.push(...(await compare(`GET ${path}`)));
  differences.push(...(await compare("GET aliveness-test/%2F")));
  expect(differences.filter((each) => !ABSENT_IN_PLACES.test(each))).toEqual([]);

  const names = async (url: string) => new Set(Object.keys(await scrape(url)).map((series) => series.split("{")[0]));
  const known = await names(`http://127.0.0.1:${metricsPort}`);
  const unknown = [...(await names(broker.metricsUrl!))].filter(
    (name) => name.startsWith("rabbitmq_") && !known.has(name),
  );
  expect(unknown).toEqual([]);
});
