import { AMQP_10_LOADS } from "./amqp10-loads.ts";
import { setTimeout as sleep } from "node:timers/promises";
import type { Broker } from "./brokers.ts";
import { CATCH_UP_LOADS } from "./catch-up/loads.ts";
import { CLUSTER_MIX } from "./cluster-mix.ts";
import { DEPTH_LOADS } from "./depth-loads.ts";
import { ENCRYPTION_LOADS } from "./encryption.ts";
import { FAILOVER_LOADS } from "./failover.ts";
import { FEATURE_LOADS } from "./features/loads.ts";
import { FLOOR_LOADS } from "./floor-loads.ts";
import { MQTT_LOADS } from "./mqtt-loads.ts";
import type { NamedLoad } from "./named-load.ts";
import { OPERATION_LOADS } from "./operations.ts";
import { ORDER_BY_KEY } from "./order-by-key.ts";
import { perf, perfFor, rate } from "./perf.ts";
import { compareClients } from "./stomp-clients.ts";
import { SHOVEL_LOADS } from "./shovel-loads.ts";
import { STREAM_LOADS } from "./stream-loads.ts";
import { TOPOLOGY_LOADS } from "./topology-loads.ts";

const DURABLE = "--persistent --confirm 1000 --prefetch 1000";
const REPLICATED = `--properties ${DURABLE} --ack 1`;
const FILL = "--name backlog --consumers 0 --size 256 --persistent --confirm 5000";
const DRAIN = "--name backlog --publishers 0";
/** RabbitMQ needs gigabytes for each million, so it is given a smaller backlog. */
const DEEP_BACKLOG = { leveret: 10_000_000, rabbitmq: 2_000_000 };
const IDLE_MILLISECONDS = 2000;

export const LOADS: NamedLoad[] = [
  ...FLOOR_LOADS,

  rate("core", "small", "16 B", 22, "--size 16"),
  rate("core", "kilobyte", "1 KiB", 12, "--size 1024"),
  rate("core", "small-durable", "16 B, durable, one ack per 100", 19, `--size 16 ${DURABLE} --ack 100`),
  rate(
    "core",
    "kilobyte-durable",
    "1 KiB, properties, durable, each acked",
    13,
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
  ...STREAM_LOADS,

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
  {
    name: "copies",
    group: "cluster",
    only: "leveret",
    figures: ["one copy", "two copies"].map((copies) => ({
      title: `${copies}, 1 KiB, properties, durable`,
      unit: "/s",
    })),
    measure: async (broker, seconds) => [
      (await perfFor(seconds, broker, `--size 1024 ${REPLICATED}`)).rates.consumed,
      (await perfFor(seconds, broker, `--size 1024 ${REPLICATED} --name paired`)).rates.consumed,
    ],
  },
  // RabbitMQ 4 has no mirrored queues, and would run this with one copy.
  {
    ...rate(
      "cluster",
      "mirrored",
      "mirrored, 3 copies, 1 KiB, the same",
      10,
      `--size 1024 ${REPLICATED} --name mirrored`,
    ),
    only: "leveret",
  },

  CLUSTER_MIX,
  ...ENCRYPTION_LOADS,
  ...FAILOVER_LOADS,
  ...CATCH_UP_LOADS,

  rate(
    "wide",
    "topic",
    "topic, 100 wildcard bindings, 256 B, properties",
    17,
    "--exchange topic --bindings 100 --size 256 --properties",
  ),
  rate("wide", "fanout", "fanout to 10 queues, 256 B (deliveries)", 20, "--exchange fanout --queues 10 --size 256"),
  ...TOPOLOGY_LOADS,

  ...FEATURE_LOADS,
  ORDER_BY_KEY,
  ...AMQP_10_LOADS,
  ...SHOVEL_LOADS,
  ...MQTT_LOADS,
  ...OPERATION_LOADS,
];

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
