import { expect, onTestFinished, test } from "vitest";
import { startBroker } from "../../src/index.ts";
import { addShovel, collect, federate, numbers, shovelStatus, withoutRepeats } from "../support/bridges.ts";
import { atLength } from "../support/client.ts";
import { servedCluster } from "../support/cluster.ts";
import { sharedEtcd } from "../support/etcd.ts";
import { apiAt, connect } from "../support/http.ts";
import { FaultyProxy } from "../support/proxy.ts";

const etcd = sharedEtcd();
const QUORUM = { "x-queue-type": "quorum" };
const COUNT = 3000;
const FLOWS = ["in", "out", "outside", "federated"];

test.each(["SIGKILL", "SIGSTOP", "SIGTERM"])(
  "each bridge runs once, and moves in order when its node gets %s",
  async (signal) => {
    const { nodes } = await servedCluster(etcd, 3);
    const apiOf = (node) => apiAt(`http://127.0.0.1:${nodes[node].ready.http}`);
    const far = await startBroker({ httpPort: 0 });
    const proxy = await FaultyProxy.open(far.amqpPort);
    onTestFinished(() => Promise.all([far.close(), proxy.close()]));
    const uri = `amqp://${proxy.address}?heartbeat=2`;
    const farClient = await connect(far.amqpUrl);
    const list = async (node) => {
      const [shovels, links] = await Promise.all(
        ["shovels", "federation-links"].map((path) => apiOf(node)(`GET ${path}`)),
      );
      return [...shovels.body, ...links.body].map(({ name, upstream, state, status, node }) => ({
        name: name ?? upstream,
        state: state ?? status,
        node,
      }));
    };

    // The node that runs the federation link is the victim, and leads the queues of the shovels too.
    const first = await connect(nodes.a.amqpUrl);
    await first.channel.assertExchange("federated", "fanout");
    await first.channel.bindQueue(await first.declare("federated.to", QUORUM), "federated", "");
    const { node: victim } = await federate(apiOf("a"), "federated", { uri, "prefetch-count": 100 });
    const survivor = Object.keys(nodes).find((node) => node !== victim);
    const [atVictim, client] = await Promise.all([victim, survivor].map((node) => connect(nodes[node].amqpUrl)));
    for (const queue of ["in.to", "out.from"]) await atVictim.declare(queue, QUORUM);
    for (const name of ["in", "out", "outside"]) {
      await addShovel(apiOf(survivor), name, {
        "src-uri": name === "out" ? "amqp://" : uri,
        "src-queue": `${name}.from`,
        "dest-uri": name === "in" ? "amqp://" : uri,
        "dest-queue": `${name}.to`,
        "src-prefetch-count": 100,
      });
    }
    await atLength(async () =>
      expect(await list(survivor)).toMatchObject([
        { name: "in", state: "running", node: victim },
        { name: "out", state: "running", node: victim },
        { name: "outside", state: "running" },
        { name: "federated", state: "running", node: victim },
      ]),
    );
    const expectOneConsumerEach = () =>
      atLength(async () => {
        const { body } = await apiAt(far.httpUrl)("GET consumers");
        expect(body.filter(({ queue }) => !queue.name.endsWith(".to"))).toHaveLength(3);
      });
    await expectOneConsumerEach();

    proxy.throttle(10_000);
    const persistent = { persistent: true };
    await Promise.all([
      client.send("out.from", numbers(COUNT), persistent),
      ...["in.from", "outside.from"].map((queue) => farClient.send(queue, numbers(COUNT), persistent)),
      ...numbers(COUNT).map((body) => farClient.publish("federated", "", body, persistent)),
    ]);
    const received = await Promise.all(
      FLOWS.map((name) => collect(name.startsWith("out") ? farClient : client, `${name}.to`)),
    );
    const counts = () => received.map(({ bodies }) => bodies.length);
    await atLength(() => expect(Math.min(...counts())).toBeGreaterThan(50));
    expect(Math.max(...counts())).toBeLessThan(COUNT);
    nodes[victim].child.kill(signal);
    proxy.throttle(Infinity);

    for (const [index, { bodies }] of received.entries()) {
      await atLength(() => expect(withoutRepeats(bodies), `flow ${FLOWS[index]}`).toHaveLength(COUNT));
      expect(withoutRepeats(bodies), `flow ${FLOWS[index]}`).toEqual(numbers(COUNT));
    }
    const elsewhere = { state: "running", node: expect.not.stringMatching(victim) };
    await atLength(async () => expect(await list(survivor)).toMatchObject(FLOWS.map(() => elsewhere)));
    await expectOneConsumerEach();
    await nodes[victim].stop("SIGKILL");
  },
);

test("the copies of a blocked shovel outlive its node, when its source drops the messages", async () => {
  const { nodes } = await servedCluster(etcd, 3);
  const apiOf = (node) => apiAt(`http://127.0.0.1:${nodes[node].ready.http}`);
  const far = await startBroker();
  onTestFinished(() => far.close());
  const farClient = await connect(far.amqpUrl);
  await farClient.send(await farClient.declare("limited", { ...QUORUM, "x-delivery-limit": 1 }), numbers(50));
  await addShovel(apiOf("a"), "s", { "src-uri": far.amqpUrl, "src-queue": "limited", "dest-exchange": "amq.fanout" });
  const untilBlocked = (node) =>
    atLength(async () => {
      const status = await shovelStatus(apiOf(node), "s");
      expect(status).toMatchObject({ state: "blocked", pending: 50 });
      return status;
    });
  const { node: victim } = await untilBlocked("a");
  const survivor = Object.keys(nodes).find((node) => node !== victim);
  await apiOf(survivor)("DELETE shovels/vhost/%2F/s/restart");
  await atLength(async () =>
    expect((await apiOf(survivor)("GET queues")).body).toMatchObject([{ messages_unacknowledged: 50 }]),
  );
  await nodes[victim].stop("SIGKILL");
  await untilBlocked(survivor);
  expect(await farClient.channel.checkQueue("limited")).toMatchObject({ messageCount: 0, consumerCount: 0 });

  const client = await connect(nodes[survivor].amqpUrl);
  await client.declareBound("arrived", "amq.fanout");
  await farClient.send("limited", ["50"]);
  const { bodies } = await collect(client, "arrived");
  await atLength(() => expect(withoutRepeats(bodies)).toEqual(numbers(51)));
});

test.each(["SIGKILL", "SIGSTOP"])(
  "shovels from streams skip nothing when their targets are full and a node gets %s",
  async (signal) => {
    const { nodes } = await servedCluster(etcd, 3);
    const api = apiAt(`http://127.0.0.1:${nodes.b.ready.http}`);
    const far = await startBroker({ httpPort: 0 });
    onTestFinished(() => far.close());
    const [atVictim, client, farClient] = await Promise.all(
      [nodes.a, nodes.b, far].map((each) => connect(each.amqpUrl)),
    );
    const small = { ...QUORUM, "x-max-length": 500, "x-overflow": "reject-publish" };
    const all = Object.values(nodes).map(({ amqpUrl }) => `${amqpUrl}?heartbeat=2`);
    const farApi = apiAt(far.httpUrl);
    // Node a leads the cluster's stream and target, and so runs the shovels of the first two.
    const flows = [
      ["in", api, atVictim, client, { "src-uri": far.amqpUrl, "src-queue": "log" }],
      ["out", api, farClient, farClient, { "src-queue": "log", "dest-uri": far.amqpUrl }],
      ["pulled", farApi, farClient, farClient, { "src-uri": all, "src-queue": "log" }],
      [
        "amqp10",
        farApi,
        farClient,
        farClient,
        { "src-uri": all, "src-protocol": "amqp10", "src-address": "/queues/log" },
      ],
    ];
    for (const each of [atVictim, farClient]) await each.declare("log", { "x-queue-type": "stream" });
    for (const [name, owner, declarer, , ends] of flows) {
      await addShovel(owner, name, { ...ends, "dest-queue": await declarer.declare(name, small) });
      await atLength(async () => expect((await shovelStatus(owner, name)).state).toBe("running"));
    }
    for (const each of [client, farClient]) await each.send("log", numbers(COUNT));
    for (const [name, owner] of flows)
      await atLength(async () => expect((await shovelStatus(owner, name)).state).toBe("blocked"));

    nodes.a.child.kill(signal);
    for (const each of [client, farClient]) await each.send("log", numbers(100, COUNT));
    for (const [name, , , reader] of flows) {
      const { bodies } = await collect(reader, name);
      await atLength(() => expect(withoutRepeats(bodies), `flow ${name}`).toEqual(numbers(COUNT + 100)));
    }
    await nodes.a.stop("SIGKILL");
  },
);
