import { once } from "node:events";
import { rm } from "node:fs/promises";
import { createServer, type RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import { expect, onTestFinished } from "vitest";
import { createApi } from "../../../../src/gateways/http/api.ts";
import { createMetrics } from "../../../../src/gateways/http/metrics/endpoints.ts";
import { LocalObserver } from "../../../../src/gateways/http/observation/local-observer.ts";
import type { HostDetails, Observer } from "../../../../src/gateways/http/observation/observer.ts";
import { DEFAULT_HTTP_OPTIONS } from "../../../../src/gateways/http/options.ts";
import { silentLogger } from "../../../../src/runtime/logger.ts";
import type { Core } from "../../../../src/server/core.ts";
import { startNode } from "../../../../src/server/node.ts";
import { withDefaults } from "../../../../src/server/settings.ts";
import { Machine } from "../../../simulation/world/machine.ts";
import { Random } from "../../../simulation/world/random.ts";
import * as user from "../../../simulation/world/user.ts";
import { apiAt, connect, scrape, test } from "../../../support/http.ts";

function observe({ broker, store }: Core) {
  const host = { version: "1", memoryUsed: 1, diskFree: 1, socketsUsed: 0, listeners: [], eventLoopDelaySeconds: {} };
  const observer = new LocalObserver(
    broker,
    async () => ({ ...host, syncSeconds: store.syncSeconds }) as unknown as HostDetails,
  );
  onTestFinished(() => observer.stop());
  return observer;
}

async function listen(handler: RequestListener) {
  const server = createServer(handler).listen(0, "127.0.0.1");
  onTestFinished(() => void server.close());
  await once(server, "listening");
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

test("rates follow the traffic, and history thins out and ends", async () => {
  const machine = new Machine(new Random(1), {});
  const { clock } = machine;
  const core = await clock.run(machine.start());
  const client = user.connect(core.broker);
  const { handle } = await clock.run(user.declareQueue(client, "q"));
  await clock.run(client.close());
  const queue = core.broker.findVhost("/")!.requireQueue("q");
  const observer = observe(core);
  const published = async (...minutesAgo: number[]) => {
    const history = { msg_rates: minutesAgo.map((minutes) => (Math.floor(clock.now() / 60_000) - minutes) * 60_000) };
    return (await clock.run(observer.observe("queue", { name: "q", history })))[0].measures.msg_rates!.publish;
  };

  for (let second = 0; second < 70 * 60; second++) {
    for (const _ of [1, 2]) queue.publish(user.messageFor("q", Buffer.alloc(0), {}));
    await handle.purge();
    await clock.advance(1000);
  }
  const busy = await published(0, 5, 59, 65);
  expect(busy.value).toBe(8400);
  expect(busy.rate).toBeCloseTo(2, 0);
  expect(busy.samples).toEqual([8400, 7800, 1320, null]);

  await clock.advance(11_000);
  expect((await published()).rate).toBe(0);
  expect(machine.logs.filter(({ level }) => level === "error")).toEqual([]);
});

test("a message every 20 s shows in the rate and the growth at every look, until it stops", async () => {
  const machine = new Machine(new Random(1), {});
  const { clock } = machine;
  const core = await clock.run(machine.start());
  await clock.run(user.declareQueue(user.connect(core.broker), "q"));
  const queue = core.broker.findVhost("/")!.requireQueue("q");
  const observer = observe(core);
  const look = async () => {
    const [{ measures }] = await clock.run(observer.observe("queue", {}));
    return { rate: measures.msg_rates!.publish.rate, growth: measures.lengths!.messages.growth };
  };
  await clock.advance(1000);
  for (let second = 0; second < 180; second += 2) {
    if (second % 20 === 0) queue.publish(user.messageFor("q", Buffer.alloc(0), {}));
    await clock.advance(2000);
    const { rate, growth } = await look();
    expect(growth).toBeGreaterThan(0);
    if (second > 60) expect(Math.abs(rate - 0.05)).toBeLessThan(0.02);
  }
  await clock.advance(65_000);
  expect(await look()).toEqual({ rate: 0, growth: 0 });
});

test("one node's API and metrics add up the answers of all, and leave out a node that is down", async ({ broker }) => {
  const [near, far] = await Promise.all(
    ["near", "far"].map(async (nodeName) => {
      const ports = { amqpPort: 0, httpPort: false, metricsPort: false, stompPort: false, wsPort: false } as const;
      const node = await startNode(
        withDefaults({ nodeName, dataDir: `${broker.dataDir}-${nodeName}`, ...ports }),
        silentLogger,
      );
      onTestFinished(() => node.close().then(() => rm(node.dataDir, { recursive: true })));
      const client = await connect(`amqp://127.0.0.1:${node.ports.get("amqp")}`);
      await client.declareBound(nodeName, "amq.fanout");
      await client.publish("amq.fanout", "", "x");
      return { node, client, observer: observe(node.core) };
    }),
  );
  const wire = (value) => JSON.parse(JSON.stringify(value));
  const remote: Observer = {
    nodeName: "far",
    observe: async (subject, query) => wire(await far.observer.observe(subject, wire(query))),
    closeConnections: (names, reason) => far.observer.closeConnections(names, reason),
  };
  const unreachable = () => Promise.reject(new Error("no route"));
  const down: Observer = { nodeName: "down", observe: unreachable, closeConnections: unreachable };
  const parts = {
    broker: near.node.core.broker,
    observers: () => [near.observer, remote, down],
    bridges: { listOwn: () => [], list: async () => [] },
    allowedHosts: [],
    options: DEFAULT_HTTP_OPTIONS,
    version: "1",
  };
  const api = apiAt(await listen(createApi(parts)));
  const metricsUrl = await listen(createMetrics(parts));

  expect((await api("GET nodes?columns=name,running")).body).toEqual([
    { name: "down", running: false },
    { name: "far", running: true },
    { name: "near", running: true },
  ]);
  const overview = (await api("GET overview?lengths_age=600&lengths_incr=5")).body;
  expect(overview).toMatchObject({ object_totals: { connections: 2 }, queue_totals: { messages: 2 } });
  // Nothing is known of the time before the nodes started.
  expect(overview.queue_totals.messages_details.samples.length).toBeLessThan(100);
  expect((await api("GET exchanges/%2F/amq.fanout")).body.message_stats.publish_in).toBe(2);
  expect(await scrape(metricsUrl, "/metrics?scope=cluster")).toMatchObject({
    rabbitmq_connections: 2,
    'rabbitmq_process_resident_memory_bytes{node="far"}': 1,
  });
  expect(await scrape(metricsUrl)).toMatchObject({ rabbitmq_connections: 1 });

  const { name } = (await api("GET connections")).body.find(({ node }) => node === "far");
  await api(`DELETE connections/${encodeURIComponent(name)}`);
  expect((await api("GET connections?columns=node")).body).toEqual([{ node: "near" }]);
});
