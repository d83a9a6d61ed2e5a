import { inject, test as base } from "vitest";
import type { BrokerOptions } from "../../src/index.ts";
import { Client, type DeclareQueue } from "./client.ts";
import { asQuorum, Deployment, type DeploymentName } from "./deployments.ts";
import { sharedEtcd } from "./etcd.ts";
import { type Handshake, RawClient } from "./raw-client.ts";

export const deployment: DeploymentName = inject("deployment") ?? "single";
const etcd = deployment === "single" ? undefined : sharedEtcd();

export interface TestBroker {
  readonly amqpUrl: string;
  readonly logs: { level: string; fields: Record<string, unknown>; message: string }[];
  dropped(): Record<string, number>;
  /** Stops cleanly and starts again on the same data folder. Open connections end. */
  restart(options?: BrokerOptions): Promise<void>;
  /** Stops the node that leads the queues, where others can take over, and otherwise restarts. Connect again after it. */
  failOver(): Promise<void>;
}

interface Fixtures {
  broker: TestBroker;
  declareQueue: DeclareQueue;
  connect: () => Promise<Client>;
  client: Client;
  /** A raw client that is logged in, with channel 1 open. */
  openRaw: (handshake?: Handshake) => Promise<RawClient>;
  /** A raw client that has sent nothing yet. */
  dialRaw: () => Promise<RawClient>;
}

/** Gives each test a broker of its own. `broker` and `declareQueue` are all that knows how it is deployed. */
export const test = base.extend<Fixtures>({
  // oxlint-disable-next-line no-empty-pattern -- Vitest reads a fixture's dependencies from this pattern.
  broker: async ({}, use) => {
    const logs: TestBroker["logs"] = [];
    const record = (level: string) => (fields, message) => void logs.push({ level, fields, message });
    const logger = { debug: record("debug"), info: record("info"), warn: record("warn"), error: record("error") };
    const running = await Deployment.start(deployment, etcd, { logger });
    await use({
      get amqpUrl() {
        return running.nodes[0].amqpUrl;
      },
      logs,
      dropped() {
        const counts = running.nodes.map((node) => node.statistics().dropped);
        const sum = (reason: string) => counts.reduce((total, each) => total + each[reason], 0);
        return Object.fromEntries(Object.keys(counts[0]).map((reason) => [reason, sum(reason)]));
      },
      restart: (options) => running.restart(options),
      failOver: () => running.failOver(),
    });
    await running.close();
  },

  // oxlint-disable-next-line no-empty-pattern -- As above.
  declareQueue: ({}, use) =>
    use((channel, name, options) =>
      channel.assertQueue(name, deployment === "quorum" ? asQuorum(name, options) : options),
    ),

  // Connections are left for the broker to end when it closes.
  connect: ({ broker, declareQueue }, use) => use(() => Client.connect(broker.amqpUrl, declareQueue)),

  client: async ({ connect }, use) => use(await connect()),

  dialRaw: async ({ broker }, use) => {
    const clients: RawClient[] = [];
    await use(async () => {
      const client = await RawClient.dial(broker.amqpUrl);
      clients.push(client);
      return client;
    });
    for (const client of clients) client.destroy();
  },

  openRaw: ({ dialRaw }, use) =>
    use(async (handshake) => {
      const client = await dialRaw();
      await client.handshake(handshake);
      await client.call(1, "channel.open");
      return client;
    }),
});
