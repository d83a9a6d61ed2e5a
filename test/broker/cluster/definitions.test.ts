import { expect, onTestFinished, test } from "vitest";
import { silentLogger } from "../../../src/runtime/logger.ts";
import { startNode } from "../../../src/server/node.ts";
import { withDefaults } from "../../../src/server/settings.ts";
import { eventually } from "../../support/client.ts";
import { embeddedCluster } from "../../support/cluster.ts";
import { sharedEtcd } from "../../support/etcd.ts";
import { apiAt, connect, FULL_RIGHTS } from "../../support/http.ts";

const etcd = sharedEtcd();

test("after bind-ok on one node, a publish on any other is routed by the binding", async () => {
  const { nodes } = await embeddedCluster(etcd, 3);
  const clients = await Promise.all(Object.values(nodes).map((node) => connect(node.amqpUrl)));
  await clients[0].declare("q");
  for (let round = 0; round < 30; round++) {
    const [binder, publisher] = [clients[round % 3], clients[(round + 1) % 3]];
    await binder.channel.bindQueue("q", "amq.direct", `key-${round}`);
    await publisher.publish("amq.direct", `key-${round}`, "bound", { mandatory: true });
    await binder.channel.unbindQueue("q", "amq.direct", `key-${round}`);
    await publisher.publish("amq.direct", `key-${round}`, "unbound", { mandatory: true });
  }
  expect(clients.flatMap(({ returned }) => returned.map(({ content }) => `${content}`))).toEqual(
    Array(30).fill("unbound"),
  );
});

test("a vhost, user and permission made on one node work on another at once", async () => {
  const { nodes } = await embeddedCluster(etcd, 2, { httpPort: 0 });
  const api = apiAt(nodes.a.httpUrl);
  await api("PUT vhosts/shop", {});
  await api("PUT users/ann", { password: "secret", tags: "" });
  await api("PUT permissions/shop/ann", FULL_RIGHTS);
  const client = await connect(`amqp://ann:secret@127.0.0.1:${nodes.b.amqpPort}/shop`);
  expect(await client.hasExchange("amq.topic")).toBe(true);
});

test("nodes that start together found one cluster", async () => {
  const { start } = await embeddedCluster(etcd, 0, { httpPort: 0 });
  const nodes = await Promise.all(["a", "b", "c"].map((name) => start(name)));
  await (await connect(nodes[0].amqpUrl)).channel.assertExchange("x", "topic");
  for (const node of nodes) {
    expect(await (await connect(node.amqpUrl)).hasExchange("x")).toBe(true);
    expect((await apiAt(node.httpUrl)("GET users")).body).toHaveLength(1);
  }
});

test("of two nodes that declare one exchange differently, exactly one succeeds", async () => {
  const { nodes } = await embeddedCluster(etcd, 2);
  const [a, b] = [await connect(nodes.a.amqpUrl), await connect(nodes.b.amqpUrl)];
  for (let round = 0; round < 10; round++) {
    const outcomes = await Promise.all([
      a.refusal((channel) => channel.assertExchange(`x${round}`, "topic")),
      b.refusal((channel) => channel.assertExchange(`x${round}`, "fanout")),
    ]);
    expect(outcomes.toSorted()).toEqual(["accepted", expect.stringMatching(/^channel 406/)]);
  }
});

test("an import and a deletion far beyond one transaction of etcd's reach every node", async () => {
  const { nodes } = await embeddedCluster(etcd, 2, { httpPort: 0 });
  const names = Array.from({ length: 300 }, (_, index) => `x${index}`);
  const definitions = {
    exchanges: names.map((name) => ({ vhost: "/", name, type: "fanout", durable: true })),
    bindings: names.map((destination) => {
      return { vhost: "/", source: "x0", destination, destination_type: "exchange", routing_key: "" };
    }),
  };
  expect((await apiAt(nodes.a.httpUrl)("POST definitions", definitions)).status).toBeLessThan(300);
  const api = apiAt(nodes.b.httpUrl);
  expect((await api("GET definitions")).body.bindings).toHaveLength(300);
  await api("DELETE exchanges/%2F/x0");
  await eventually(async () => expect((await apiAt(nodes.a.httpUrl)("GET definitions")).body.bindings).toEqual([]));
});

test("two running nodes cannot share a name, and the loser's folder can take another", async () => {
  const { start, dataDirOf } = await embeddedCluster(etcd, 1);
  await expect(start("twin", { nodeName: "a" })).rejects.toThrow("another running node is named 'a'");
  expect((await start("twin")).dataDir).toBe(dataDirOf("twin"));
});

test("a change that another node overtakes while this one is stopping fails, and is not retried for ever", async () => {
  const { nodes, options, dataDirOf } = await embeddedCluster(etcd, 1, { httpPort: 0 });
  const ports = {
    amqpPort: 0,
    clusterPort: 0,
    httpPort: false,
    metricsPort: false,
    stompPort: false,
    wsPort: false,
  } as const;
  const node = await startNode(
    withDefaults({ ...options, ...ports, nodeName: "b", dataDir: dataDirOf("b") }),
    silentLogger,
  );
  onTestFinished(() => node.close());
  const { catalog } = node.core.broker.context;
  await catalog.close();
  await apiAt(nodes.a.httpUrl)("PUT users/guest", { password: "guest", tags: "administrator,monitoring" });
  let plans = 0;
  const changing = catalog.change((change) => {
    if (++plans > 100) throw new Error("it spins");
    change.put(change.get("user", "guest")!);
  });
  await expect(changing).rejects.toThrow("the node is stopping");
});
