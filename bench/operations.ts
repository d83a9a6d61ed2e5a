import { randomInt, randomUUID } from "node:crypto";
import { resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { pathToFileURL } from "node:url";
import type * as Leveret from "../src/index.ts";
import { RawClient } from "../test/support/raw-client.ts";
import type { Broker, BrokerName } from "./brokers.ts";
import { ClientPool, type Round } from "./client-pool.ts";
import type { NamedLoad } from "./named-load.ts";
import { type Figure, median } from "./table.ts";
import { callApi, logInAmqps, logInStomp, logInWebStomp } from "./bare-clients.ts";

const RATE_SECONDS = 0.7;
const TIMING_MILLISECONDS = 400;
/** RabbitMQ lists new connections and queues in full only once it has sampled them, every five seconds. */
const SAMPLING_MILLISECONDS = 6000;
const WARM_UP_REQUESTS = 3000;
const CONSUMERS_PER_CONNECTION = 10;
const MESSAGE = { routing_key: "queue-0", properties: {}, payload: "x".repeat(256), payload_encoding: "string" };
const FETCH = { count: 1, ackmode: "ack_requeue_true", encoding: "auto" };

/** A broker under measurement, and how many queues it is to have. Each has a binding. */
interface OperationContext {
  readonly broker: Broker;
  readonly pool: ClientPool;
  readonly size: number;
  readonly api: (method: string, path: string, body?: object) => Promise<Buffer>;
}

interface Operation extends Figure {
  measure(context: OperationContext): Promise<number>;
}

const IMPORT = once("importing definitions", ({ api, size }) => api("POST", "definitions/%2F", definitions(size)));

const CONNECT = once("connecting a consumer to each queue, ten to a connection", ({ broker, pool, size }) =>
  pool.repeat(size / CONSUMERS_PER_CONNECTION, async (_, index) => {
    const client = await RawClient.open(broker.url);
    for (let next = index * CONSUMERS_PER_CONNECTION; next < (index + 1) * CONSUMERS_PER_CONNECTION; next++) {
      await client.call(1, "basic.consume", { queue: `queue-${next}` });
    }
  }),
);

const CONNECTS = [
  rate(
    "connecting over TLS",
    ({ broker }) =>
      () =>
        logInAmqps(broker.tls!),
  ),
  rate(
    "connecting with STOMP",
    ({ broker }) =>
      () =>
        logInStomp(broker.stompUrl),
  ),
  rate(
    "connecting with STOMP over WebSocket",
    ({ broker }) =>
      () =>
        logInWebStomp(broker.wsUrl),
  ),
];

const CHURN = [
  rate("opening and closing a channel", () => async (client) => {
    await client.call(2, "channel.open");
    await client.call(2, "channel.close");
  }),
  rate("consuming and cancelling", () => async (client) => {
    const { consumerTag } = await client.call(1, "basic.consume", { queue: "queue-1" });
    await client.call(1, "basic.cancel", { consumerTag });
  }),
  rate("declaring, binding and deleting an exclusive queue", () => async (client) => {
    const { queue } = await client.call(1, "queue.declare", { exclusive: true });
    await client.call(1, "queue.bind", { queue, exchange: "amq.topic", routingKey: "news.*" });
    await client.call(1, "queue.delete", { queue });
  }),
  rate("declaring, consuming and cancelling an auto-delete queue", () => async (client) => {
    const { queue } = await client.call(1, "queue.declare", { autoDelete: true });
    const { consumerTag } = await client.call(1, "basic.consume", { queue });
    await client.call(1, "basic.cancel", { consumerTag });
  }),
];

const REQUESTS = [
  rate(
    "HTTP: declaring a queue",
    ({ api }) =>
      () =>
        api("PUT", `queues/%2F/${randomUUID()}`, { durable: true }),
  ),
  rate(
    "HTTP: publishing",
    ({ api }) =>
      () =>
        api("POST", "exchanges/%2F/amq.default/publish", MESSAGE),
  ),
  rate(
    "HTTP: getting a message",
    ({ api }) =>
      () =>
        api("POST", "queues/%2F/queue-0/get", FETCH),
  ),
];

const OVERVIEW = report("overview");

const REPORTS: Operation[] = [
  { ...OVERVIEW, measure: (context) => sleep(SAMPLING_MILLISECONDS).then(() => OVERVIEW.measure(context)) },
  ...["queues/%2F/queue-1", "queues?page=1", "queues?page=1&sort=messages&name=1", "queues"].map(report),
  ...["bindings", "connections", "channels", "consumers", "definitions"].map(report),
  ...["/metrics", "/metrics/per-object"].map((path) =>
    time(`HTTP: ${path}`, ({ broker }) => callApi("GET", broker.metricsUrl + path)),
  ),
  command({ leveret: "status", rabbitmq: "status" }),
  command({ leveret: "queues list", rabbitmq: "list_queues" }),
  command({ leveret: "connections list", rabbitmq: "list_connections" }),
];

const CHANGES = [
  time("setting a policy on all queues", ({ api }) =>
    api("PUT", "policies/%2F/all", { pattern: "^queue-", definition: { "max-length": randomInt(1000, 1e9) } }),
  ),
  tenth("unbinding", (client, index) =>
    client.call(1, "queue.unbind", { queue: `queue-${index}`, exchange: "events", routingKey: `key.${index}.*` }),
  ),
  tenth("deleting queues", (client, index) => client.call(1, "queue.delete", { queue: `queue-${index}` })),
  once("starting again after kill -9", ({ broker }) => broker.kill().then(() => broker.start())),
  once("deleting the vhost", ({ api }) => api("DELETE", "vhosts/%2F")),
];

const LIFE = [IMPORT, CONNECT, ...REPORTS, ...CHURN, ...CHANGES];

/** Everything but moving messages: connecting, declaring, listing and so on. None may be slower than in RabbitMQ. */
export const OPERATION_LOADS: NamedLoad[] = [
  load("visits", 0, [...CONNECTS, ...REQUESTS]),
  load("few", 100, LIFE),
  load("many", 10_000, LIFE),
  {
    name: "embedded",
    group: "operations",
    only: "leveret",
    figures: [{ title: "startBroker() and close()", unit: "ms" }],
    async measure() {
      const { startBroker } = (await import(pathToFileURL(resolve("dist/index.js")).href)) as typeof Leveret;
      return [await typicalMilliseconds(async () => (await startBroker()).close())];
    },
  },
];

/** The operations run in order, on one broker. */
function load(name: string, queues: number, operations: Operation[]): NamedLoad {
  const prefix = queues > 0 ? `${queues.toLocaleString("en-US")} queues: ` : "";
  return {
    name,
    group: "operations",
    figures: operations.map((each) => ({ ...each, title: prefix + each.title })),
    async measure(broker, _seconds, scale) {
      const api: OperationContext["api"] = (method, path, body) =>
        callApi(method, `${broker.httpUrl}/api/${path}`, body);
      const context = { broker, api, pool: await ClientPool.open(broker.url), size: queues * scale };
      // Both brokers, and this client, load or compile their code for HTTP when it is used.
      await api("POST", "definitions/%2F", definitions(1));
      await context.pool.repeat(WARM_UP_REQUESTS, () => api("GET", "whoami"));
      const values = [];
      for (const operation of operations) values.push(await operation.measure(context));
      return values;
    },
  };
}

function definitions(size: number): object {
  const names = Array.from({ length: size }, (_, index) => `queue-${index}`);
  const lasting = { durable: true, auto_delete: false, arguments: {} };
  const binding = { source: "events", destination_type: "queue", arguments: {} };
  return {
    exchanges: [{ name: "events", type: "topic", ...lasting }],
    queues: names.map((name) => ({ name, ...lasting })),
    bindings: names.map((destination, index) => ({ ...binding, destination, routing_key: `key.${index}.*` })),
  };
}

function rate(title: string, roundAt: (context: OperationContext) => Round): Operation {
  return {
    title,
    unit: "/s",
    target: { times: 1 },
    measure: (context) => context.pool.repeatFor(RATE_SECONDS, roundAt(context)),
  };
}

/** The rate of doing something to a tenth of the queues. */
function tenth(title: string, round: Round): Operation {
  return { title, unit: "/s", target: { times: 1 }, measure: ({ pool, size }) => pool.repeat(size / 10, round) };
}

function time(
  title: string,
  action: (context: OperationContext) => Promise<unknown>,
  timer = typicalMilliseconds,
): Operation {
  return { title, unit: "ms", target: { fraction: 1 }, measure: (context) => timer(() => action(context)) };
}

function once(title: string, action: (context: OperationContext) => Promise<unknown>): Operation {
  return time(title, action, milliseconds);
}

function report(path: string): Operation {
  return time(`HTTP: /api/${path}`, ({ api }) => api("GET", path));
}

function command(lines: Record<BrokerName, string>): Operation {
  return time(`leveret ${lines.leveret}`, ({ broker }) => broker.command(lines));
}

async function milliseconds(action: () => Promise<unknown>): Promise<number> {
  const startedAt = performance.now();
  await action();
  return performance.now() - startedAt;
}

/** The median of as many tries as there is time for. */
async function typicalMilliseconds(action: () => Promise<unknown>): Promise<number> {
  const endsAt = performance.now() + TIMING_MILLISECONDS;
  const times = [];
  while (performance.now() < endsAt) times.push(await milliseconds(action));
  return median(times)!;
}
