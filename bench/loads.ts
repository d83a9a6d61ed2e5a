import { setTimeout as sleep } from "node:timers/promises";
import type { Result } from "../src/cli/perf/run.ts";
import type { Broker } from "./brokers.ts";
import { CATCH_UP_LOADS } from "./catch-up/loads.ts";
import { CLUSTER_MIX } from "./cluster-mix.ts";
import { DEPTH_LOADS } from "./depth-loads.ts";
import { ENCRYPTION_LOADS } from "./encryption.ts";
import { FAILOVER_LOADS } from "./failover.ts";
import { FEATURE_LOADS } from "./features/loads.ts";
import type { NamedLoad } from "./named-load.ts";
import { OPERATION_LOADS } from "./operations.ts";
import { perf } from "./perf.ts";
import { compareClients } from "./stomp-clients.ts";
import { TOPOLOGY_LOADS } from "./topology-loads.ts";

const DURABLE = "--persistent --confirm 1000 --prefetch 1000";
const REPLICATED = `--properties ${DURABLE} --ack 1`;
const FILL = "--name backlog --consumers 0 --size 256 --persistent --confirm 5000";
const DRAIN = "--name backlog --publishers 0";
/** RabbitMQ needs gigabytes for each million, so it is given a smaller backlog. */
const DEEP_BACKLOG = { leveret: 10_000_000, rabbitmq: 2_000_000 };
const IDLE_MILLISECONDS = 2000;

export const LOADS: NamedLoad[] = [
  rate("core", "small", "16 B", 20, "--size 16"),
  rate("core", "kilobyte", "1 KiB", 8, "--size 1024"),
  rate("core", "small-durable", "16 B, durable, one ack per 100", 20, `--size 16 ${DURABLE} --ack 100`),
  rate(
    "core",
    "kilobyte-durable",
    "1 KiB, properties, durable, each acked",
    12,
    `--size 1024 --properties ${DURABLE} --ack 1`,
  ),
  {
    name: "start",
    group: "core",
    figures: [
      { title: "start to accepting clients", unit: "s", target: { fraction: 6 } },
      { title: "idle memory", unit: "MB", target: { fraction: 1.7 } },
    ],
    async measure(broker) {
      await sleep(IDLE_MILLISECONDS);
      return [broker.startSeconds, await broker.megabytes("now")];
    },
  },

  {
    name: "deep-backlog",
    group: "depth",
    figures: [
      { title: "peak memory, 10 million of 256 B (RabbitMQ: 2 million)", unit: "MB", target: { atMost: 200 } },
      { title: "first delivery after kill -9 with that backlog", unit: "s", target: { atMost: 2 } },
    ],
    async measure(broker, _seconds, scale) {
      // A larger backlog has smaller bodies, so that it fits on a disk.
      await perf(broker, `${FILL} --count ${DEEP_BACKLOG[broker.name] * scale}${scale > 1 ? " --size 16" : ""}`);
      const peak = await broker.megabytes("peak");
      await broker.kill();
      await broker.start();
      const { firstDeliveryMilliseconds } = await perf(broker, `${DRAIN} --count 1 --ack 1 --prefetch 1`);
      return [peak, broker.startSeconds + firstDeliveryMilliseconds! / 1000];
    },
  },
  {
    name: "fill-drain",
    group: "depth",
    figures: [
      { title: "filling a backlog of 2 million", unit: "/s", target: { times: 10 } },
      { title: "draining it", unit: "/s", target: { times: 10 } },
    ],
    async measure(broker) {
      const fill = await perf(broker, `${FILL} --count 2000000`);
      const drain = await perf(broker, `${DRAIN} --count 2000000 --ack 100 --prefetch 1000`);
      return [fill.rates.confirmed, drain.rates.consumed];
    },
  },
  ...DEPTH_LOADS,

  stompRate("stomp-tcp", "STOMP over TCP, 256 B", 12, (broker) => broker.stompUrl),
  stompRate("stomp-ws", "STOMP over WebSocket, 256 B", 5, (broker) => broker.wsUrl),
  {
    name: "stomp-client",
    group: "stomp",
    figures: [{ title: "our client's rate over @stomp/stompjs's, 256 B", unit: "×", target: { atLeast: 2 } }],
    measure: async (broker, seconds) => [await compareClients(broker.wsUrl, seconds)],
  },

  {
    name: "forwarded",
    group: "cluster",
    figures: [{ title: "256 B, consumer on another node", unit: "/s", target: { times: 15 } }],
    measure: async (broker, seconds) => [
      (await perfFor(seconds, broker, `--size 256 --consumer-url ${broker.otherUrl}`)).rates.consumed,
    ],
  },
  rate(
    "cluster",
    "quorum-small",
    "quorum, 16 B, properties, durable, each acked",
    15,
    `--size 16 ${REPLICATED} --queue-type quorum`,
  ),
  rate("cluster", "quorum-kilobyte", "quorum, 1 KiB, the same", 6, `--size 1024 ${REPLICATED} --queue-type quorum`),
  {
    name: "copies",
    group: "cluster",
    only: "leveret",
    figures: ["one copy", "two copies"].map((copies) => ({ title: `${copies}, 1 KiB, the same`, unit: "/s" })),
    measure: async (broker, seconds) => [
      (await perfFor(seconds, broker, `--size 1024 ${REPLICATED}`)).rates.consumed,
      (await perfFor(seconds, broker, `--size 1024 ${REPLICATED} --name paired`)).rates.consumed,
    ],
  },
  rate("cluster", "mirrored", "mirrored, 3 copies, 1 KiB, the same", 10, `--size 1024 ${REPLICATED} --name mirrored`),
  rate(
    "cluster",
    "quorum-one-confirm",
    "quorum, one confirm at a time",
    1.5,
    "--persistent --confirm 1 --prefetch 1000 --ack 100 --queue-type quorum",
  ),

  CLUSTER_MIX,
  ...ENCRYPTION_LOADS,
  ...FAILOVER_LOADS,
  ...CATCH_UP_LOADS,

  rate("wide", "large", "64 KiB, 200 under way", 1.3, "--size 65536 --under-way 200"),
  rate(
    "wide",
    "one-confirm",
    "durable, one confirm at a time",
    1.7,
    "--persistent --confirm 1 --prefetch 1000 --ack 100",
  ),
  rate(
    "wide",
    "many-queues",
    "100 queues, 4 publishers, 256 B, properties, durable, each acked",
    15,
    `--queues 100 --publishers 4 --size 256 --properties ${DURABLE} --ack 1`,
  ),
  rate(
    "wide",
    "topic",
    "topic, 100 wildcard bindings, 256 B, properties",
    15,
    "--exchange topic --bindings 100 --size 256 --properties",
  ),
  rate("wide", "fanout", "fanout to 10 queues, 256 B (deliveries)", 12, "--exchange fanout --queues 10 --size 256"),
  {
    name: "latency",
    group: "wide",
    figures: [
      // At this rate V8 is still compiling, on the cores that broker and load need.
      { title: "p99 latency in a new broker's first seconds", unit: "ms" },
      { title: "p99 latency at 10,000 a second, 256 B", unit: "ms", target: { fraction: 2 } },
    ],
    measure: async (broker, seconds) => [
      (await perfFor(seconds, broker, "--rate 10000 --size 256")).latency!.p99,
      (await perf(broker, `--rate 10000 --size 256 --warmup 5 --duration ${seconds}`)).latency!.p99,
    ],
  },
  ...TOPOLOGY_LOADS,

  ...FEATURE_LOADS,
  ...OPERATION_LOADS,
];

/** A load whose one figure is messages consumed per second. */
function rate(group: NamedLoad["group"], name: string, title: string, times: number, flags: string): NamedLoad {
  return {
    name,
    group,
    figures: [{ title, unit: "/s", target: { times } }],
    measure: async (broker, seconds) => [(await perfFor(seconds, broker, flags)).rates.consumed],
  };
}

function stompRate(name: string, title: string, times: number, urlOf: (broker: Broker) => string): NamedLoad {
  return {
    name,
    group: "stomp",
    figures: [{ title, unit: "/s", target: { times } }],
    measure: async (broker, seconds) => [
      (await perfFor(seconds, broker, `--url ${urlOf(broker)} --size 256`)).rates.consumed,
    ],
  };
}

function perfFor(seconds: number, broker: Broker, flags: string): Promise<Result> {
  // Three nodes that compile their code on two cores take longer to warm up.
  return perf(broker, `${flags} --warmup ${broker.setup === "cluster" ? 3 : 1} --duration ${seconds}`);
}
