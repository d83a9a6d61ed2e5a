import { setTimeout as sleep } from "node:timers/promises";
import type { Broker } from "./brokers.ts";
import { ClientPool } from "./client-pool.ts";
import type { NamedLoad } from "./named-load.ts";
import { openAmqp, logInAmqp } from "./bare-clients.ts";

const QUEUES = 10_000;
/** Enough to stand out from how much a broker's memory varies, and within the usual limit on open files. */
const IDLE_CONNECTIONS = 10_000;
const SETTLING_MILLISECONDS = 3000;

/** What connections, queues and bindings cost to make and to keep. */
export const TOPOLOGY_LOADS: NamedLoad[] = [
  {
    name: "connections",
    group: "wide",
    figures: [{ title: "opening a connection and a channel, 8 clients", unit: "/s", target: { times: 2 } }],
    measure: async ({ url }, seconds) => [await (await ClientPool.open(url)).repeatFor(seconds, () => logInAmqp(url))],
  },
  {
    name: "idle-connections",
    group: "wide",
    figures: [{ title: "memory per idle connection with a channel", unit: "kB", target: { fraction: 4 } }],
    async measure(broker) {
      const pool = await ClientPool.open(broker.url);
      const before = await idleKilobytes(broker);
      await pool.repeat(IDLE_CONNECTIONS, () => openAmqp(broker.url));
      return [((await idleKilobytes(broker)) - before) / IDLE_CONNECTIONS];
    },
  },
  {
    name: "queues",
    group: "wide",
    figures: [
      { title: "declaring durable queues, 8 clients", unit: "/s", target: { times: 2 } },
      { title: "binding them", unit: "/s", target: { times: 2 } },
      { title: "memory per idle queue", unit: "kB", target: { fraction: 4 } },
    ],
    async measure(broker, _seconds, scale) {
      const count = QUEUES * scale;
      const pool = await ClientPool.open(broker.url);
      const before = await idleKilobytes(broker);
      const declares = await pool.repeat(count, (client, index) =>
        client.call(1, "queue.declare", { queue: `queue-${index}`, durable: true }),
      );
      const kilobytes = ((await idleKilobytes(broker)) - before) / count;
      const binds = await pool.repeat(count, (client, index) =>
        client.call(1, "queue.bind", { queue: `queue-${index}`, exchange: "amq.direct", routingKey: `key-${index}` }),
      );
      return [declares, binds, kilobytes];
    },
  },
];

async function idleKilobytes(broker: Broker): Promise<number> {
  await sleep(SETTLING_MILLISECONDS);
  return (await broker.megabytes("now")) * 1000;
}
