import { expect, onTestFinished, vi } from "vitest";
import { NODE_GROUPS } from "../../src/gateways/http/metrics/node-families.ts";
import { DEFINITION_GROUPS, OBJECT_GROUPS } from "../../src/gateways/http/metrics/object-metrics.ts";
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
  ["PUT queues/%2F/raft", { durable: true, arguments: { "x-queue-type": "quorum" } }],
  ["PUT feature-flags/quorum_queue/enable", {}], ["PUT feature-flags/none/enable", {}],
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
  "health/checks/node-is-quorum-critical", "healthchecks/node", "feature-flags", "nodes/rabbit@localhost/memory",
  "nodes/rabbit@localhost/memory/relative", "healthchecks/node/rabbit@localhost", "auth/attempts/rabbit@localhost",
];

// oxfmt-ignore
const READS_SINCE_4 = [
  "version", "auth/hash_password/a", "queues/detailed", "queues/%2F/raft", "queues/quorum/%2F/raft/status", "queues/quorum/%2F/q/status",
  "deprecated-features/used", "health/checks/protocol-listener/amqp,mqtt", "health/checks/below-node-connection-limit",
  "health/checks/metadata-store/initialized/with-data", "health/checks/reached-target-cluster-size",
  "health/checks/ready-to-serve-clients", "health/checks/quorum-queues-without-elected-leaders/vhost/%2F/pattern/q",
];

/** The starts of the fields that Leveret leaves out, as docs/reference/http-api.md says. */
// oxfmt-ignore
const ABSENT = new RegExp([
  // Erlang.
  "garbage_collection", "reductions", "socket_opts", "cowboy_opts", "ssl_opts", "auth_mechanisms", "release_series",
  "ssl_hash", "ssl_key_exchange",
  // RabbitMQ's storage and statistics database.
  "backing_queue_status", "io_", "msg_store_", "queue_index_", "disk_reads", "disk_writes", "ra_open", "pending_raft",
  "recoverable_slaves", "message\\w*_(ram|paged_out|dlx|high|normal|returned)", "metrics_gc", "storage_version",
  "cached_segments", "open_files", "internal_owner", "(Last Applied|Snapshot Index|Machine Version)",
  // Figures that Leveret does not keep.
  "consumer_capacity", "consumer_utilisation", "idle_since", "head_message_timestamp", "incoming", "outgoing", "deliveries",
  "(recv|send)_cnt", "publishers",
].map((start) => `\\.${start}`).join("|"));
// oxfmt-ignore
const ABSENT_IN_PLACES = new RegExp([
  "queues\\S* .*\\.memory", "queues(\\?page=1|/detailed)? .*_consumer_tag", "queues.* .*delivery_limit:number",
  "exchanges.* .*user_who", "nodes .*(log|config)_files\\[", "\\S*quorum-critical .reason",
  "queues.* .*arguments.x-queue-type", "global-parameters .*value:list", "feature-flags .*callbacks\\[",
  // RabbitMQ 3 answers 400 too.
  "exchanges/%2F/none/publish 400",
].map((place) => `^\\w+ ${place}`).join("|"));

/** The starts of the metrics that Leveret leaves out of docs/reference/metrics.md. */
// oxfmt-ignore
const ABSENT_METRICS = new RegExp([
  "erlang_(?!uptime)", "\\w+_process_", "io_(?!sync)", "schema_db_", "msg_store_", "queue_index_", "queue_disk_",
  "queue_messages\\w*_(ram|paged_out|persistent)", "raft_", "(global_)?stream_", "queue_consumer_(capacity|utilisation)",
  "queue_head_message_timestamp", "connection_\\w+_packets", "global_messages_dead_lettered_confirmed",
].map((start) => `^rabbitmq_(detailed_)?${start}`).join("|"));

/** Each path into a JSON value, with its type. The items of a list count as one. */
function shapeOf(value: unknown, path = ""): string[] {
  if (Array.isArray(value)) return [`${path}:list`, ...value.flatMap((item) => shapeOf(item, `${path}[]`))];
  if (value === null || typeof value !== "object") return [`${path}:${value === null ? "null" : typeof value}`];
  return [`${path}:object`, ...Object.entries(value).flatMap(([name, item]) => shapeOf(item, `${path}.${name}`))];
}

test("the HTTP API and the metrics answer in RabbitMQ's shapes", async ({ start }) => {
  const broker = await start({ nodeName: "rabbit@localhost" });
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
  const isVersion4 = rabbit.version.startsWith("4.");
  for (const path of isVersion4 ? [...READS, ...READS_SINCE_4] : READS)
    differences.push(...(await compare(`GET ${path}`)));
  differences.push(...(await compare("GET aliveness-test/%2F")));
  expect.soft(differences.filter((each) => !ABSENT_IN_PLACES.test(each))).toEqual([]);

  const families = [...OBJECT_GROUPS, ...DEFINITION_GROUPS]
    .flatMap(({ names }) => names)
    .concat(Object.keys(NODE_GROUPS));
  for (const path of ["/metrics", "/metrics/per-object", `/metrics/detailed?family=${families.join("&family=")}`]) {
    const [wanted, actual] = await Promise.all(
      [`http://127.0.0.1:${metricsPort}`, broker.metricsUrl!].map((url) => labelsByMetric(url, path)),
    );
    const missing = [...wanted.keys()].filter((name) => !actual.has(name) && !ABSENT_METRICS.test(name));
    expect
      .soft(missing, path)
      .toEqual(isVersion4 && path !== "/metrics" ? [expect.stringMatching(/exchange_messages_confirmed/)] : []);
    // Leveret leaves some labels out, but has none that RabbitMQ lacks.
    const foreign = [...actual].flatMap(([name, labels]) =>
      labels
        .filter((label) => wanted.get(name)?.includes(label) === false && !label.startsWith("product_"))
        .map((label) => `${name} ${label}`),
    );
    if (isVersion4) expect.soft(foreign, path).toEqual([]);
  }
});

async function labelsByMetric(url: string, path: string) {
  const metrics = new Map<string, string[]>();
  for (const series of Object.keys(await scrape(url, path)).filter((each) => each.startsWith("rabbitmq_"))) {
    const [name] = series.split("{");
    const labels = [...series.matchAll(/(\w+)="/g)].map(([, label]) => label);
    metrics.set(name, [...new Set([...(metrics.get(name) ?? []), ...labels])]);
  }
  return metrics;
}
