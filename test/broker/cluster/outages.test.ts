import { expect, test } from "vitest";
import { eventually } from "../../support/client.ts";
import { embeddedCluster } from "../../support/cluster.ts";
import { clientOf, etcdRelay, ownEtcd, sharedEtcd } from "../../support/etcd.ts";
import { apiAt, connect } from "../../support/http.ts";

const shared = sharedEtcd();

const declareExchange = async (node, name) =>
  (await connect(node.amqpUrl)).refusal((channel) => channel.assertExchange(name, "topic"));

test("without etcd, messages flow, definitions are read-only, and nodes restart in any order", async () => {
  const etcd = await ownEtcd();
  const { nodes, start } = await embeddedCluster(etcd, 2, { httpPort: 0 });
  const first = await connect(nodes.a.amqpUrl);
  await first.channel.assertExchange("transient", "fanout", { durable: false });
  await first.declareBound("q", "transient");
  await etcd.stop();
  expect(await first.publish("transient", "", "one", { persistent: true })).toBe("ack");
  expect(await declareExchange(nodes.a, "x")).toMatch(/^connection 541 .*cannot be changed without etcd.*ECONNREFUSED/);
  expect((await apiAt(nodes.b.httpUrl)("PUT vhosts/new", {})).status).toBe(503);

  await nodes.a.close();
  await nodes.b.close();
  await start("b");
  const client = await connect((await start("a")).amqpUrl);
  await client.declareBound("q", "transient");
  expect(await client.publish("transient", "", "two")).toBe("ack");

  await etcd.start();
  await eventually(async () => expect(await declareExchange(nodes.b, "x")).toBe("accepted"));
  await eventually(async () => expect(await client.hasExchange("x")).toBe(true));
  expect(await client.drain("q", 2)).toEqual(["one", "two"]);
});

test("a frozen etcd fails a change, and stops no message once the leases have run out", async () => {
  const etcd = await ownEtcd();
  const { nodes } = await embeddedCluster(etcd, 2);
  const client = await connect(nodes.a.amqpUrl);
  await client.declare("q");
  etcd.freeze();
  expect(await declareExchange(nodes.a, "x")).toMatch(/^connection 541 .*etcd did not confirm the change/);
  expect(await declareExchange(nodes.a, "y")).toMatch(/^connection 541 .*cannot be changed without etcd/);
  expect(await client.send("q", ["one"])).toEqual(["ack"]);
  etcd.thaw();
  await eventually(async () => expect(await declareExchange(nodes.a, "y")).toBe("accepted"));
});

test("a node cut off from etcd holds publishes, and then routes them by what it missed, though that was compacted", async () => {
  const relay = await etcdRelay(shared.urls[0]);
  const { nodes, start, logs, options } = await embeddedCluster(shared, 1);
  const cutOff = await connect((await start("b", { etcd: [relay.url] })).amqpUrl);
  const client = await connect(nodes.a.amqpUrl);
  await client.channel.assertExchange("x", "direct");
  await cutOff.declareBound("q", "x", "old");

  relay.cut();
  await client.channel.deleteExchange("x");
  await client.channel.assertExchange("x", "topic");
  await client.channel.bindQueue("q", "x", "new.*");
  const verdicts = [cutOff.publish("x", "old", "stale"), cutOff.publish("x", "new.key", "fresh")];
  expect(logs.b).toContain("this node has no lease in etcd: publishes are held");
  const etcd = clientOf(shared);
  await etcd.compact((await etcd.list(`${options.etcdPrefix}/`)).revision);
  relay.mend();
  expect(await Promise.all(verdicts)).toEqual(["ack", "ack"]);
  expect(await cutOff.drain("q", 1)).toEqual(["fresh"]);
});

test("a bind that finds its binding made still waits until every node has it", async () => {
  const relay = await etcdRelay(shared.urls[0]);
  const { nodes, start } = await embeddedCluster(shared, 2, { httpPort: 0 });
  const behind = await connect((await start("c", { etcd: [relay.url] })).amqpUrl);
  await behind.declare("q");
  const [first, second] = [await connect(nodes.a.amqpUrl), await connect(nodes.b.amqpUrl)];
  const hasBinding = async (node) => (await apiAt(node.httpUrl)("GET bindings/%2F/e/amq.direct/q/q")).body.length > 0;

  relay.cut();
  const bound = first.channel.bindQueue("q", "amq.direct", "key");
  await eventually(async () => expect(await hasBinding(nodes.b)).toBe(true));
  const boundAgain = second.channel.bindQueue("q", "amq.direct", "key").then(() => hasBinding(nodes.c));
  await hasBinding(nodes.b);
  relay.mend();
  expect(await boundAgain).toBe(true);
  await bound;
});

test("a change whose answer is lost is made once, and reported as made", async () => {
  const relay = await etcdRelay(shared.urls[0]);
  const { nodes } = await embeddedCluster({ urls: [relay.url] }, 1, { httpPort: 0 });
  let sent = 0;
  relay.inspect = (text, send, dropAnswers) => {
    if (text.includes("request_put") && text.includes('"MOD"') && sent++ === 0) dropAnswers();
    send();
  };
  expect((await apiAt(nodes.a.httpUrl)("PUT vhosts/new", {})).status).toBe(201);
  expect(sent).toBe(1);
});

test("a change that was given up and made again cannot arrive late, to undo what followed", async () => {
  const relay = await etcdRelay(shared.urls[0]);
  const { nodes } = await embeddedCluster({ urls: [relay.url] }, 1);
  const client = await connect(nodes.a.amqpUrl);
  let late;
  relay.inspect = (text, send) => {
    if (late === undefined && text.includes('"MOD"')) late = text.slice(text.indexOf("{"));
    else send();
  };
  await client.channel.assertExchange("x", "topic");
  await client.channel.deleteExchange("x");
  expect((await clientOf(shared).transact(JSON.parse(late))).succeeded).toBe(false);
});
