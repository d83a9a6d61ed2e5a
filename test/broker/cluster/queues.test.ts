import { readdir, stat } from "node:fs/promises";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { methodCode } from "../../../src/protocols/amqp091/methods.ts";
import { PeerConnection } from "../../../src/cluster/links/connection.ts";
import { startBroker } from "../../../src/index.ts";
import { catalogView } from "../../support/catalog-view.ts";
import { atLength, deadLettersTo, deaths, eventually, numbers, text } from "../../support/client.ts";
import { embeddedCluster } from "../../support/cluster.ts";
import { ownEtcd, sharedEtcd } from "../../support/etcd.ts";
import { apiAt, connect } from "../../support/http.ts";
import { RawStomp } from "../../support/raw-stomp.ts";

const etcd = sharedEtcd();
const PERSISTENT = { persistent: true };
const QUORUM = { "x-queue-type": "quorum" };

async function startCluster(count: number, common = {}) {
  const cluster = await embeddedCluster(etcd, count, { httpPort: 0, ...common });
  const api = (line: string, body?: unknown) => apiAt(cluster.nodes.a.httpUrl!)(line, body);
  const setPolicy = async (pattern: string, definition) =>
    expect((await api("PUT policies/%2F/policy", { pattern, definition })).status).toBeLessThan(300);
  const clientOf = (name: string) => connect(cluster.nodes[name].amqpUrl);
  return { ...cluster, ...catalogView(etcd, cluster.options.etcdPrefix), api, setPolicy, clientOf };
}

async function place(client, holders, prefix: string, count: number, queueArguments = {}) {
  const homes: string[] = [];
  for (const number of numbers(count))
    homes.push(...(await holders(await client.declare(prefix + number, queueArguments))));
  return homes.sort().join("");
}

test("a queue lives where its argument or its policy puts it", async () => {
  const { clientOf, holders, setPolicy } = await startCluster(3);
  const client = await clientOf("b");
  expect(await place(client, holders, "plain", 2)).toBe("bb");
  expect(await place(client, holders, "fewest", 4, { "x-queue-master-locator": "min-masters" })).toBe("aacc");
  expect(await place(client, holders, "even", 3, { "x-queue-leader-locator": "balanced" })).toBe("abc");
  await setPolicy("^ruled", { "queue-master-locator": "min-masters" });
  expect(await place(client, holders, "ruled", 3)).toBe("abc");
  expect(await place(client, holders, "ruled-local", 2, { "x-queue-master-locator": "client-local" })).toBe("bb");
  expect(await place(client, holders, "any", 36, { "x-queue-master-locator": "random" })).toMatch(/^a+b+c+$/);
});

test("placement fills a node to its minimum first, and none past its maximum", async () => {
  const { start, clientOf, holders } = await startCluster(1, { maxLeaders: 3 });
  await start("b", { minLeaders: 2 });
  const client = await clientOf("a");
  expect(await place(client, holders, "first", 2)).toBe("bb");
  expect(await place(client, holders, "next", 3)).toBe("aaa");
  expect(await place(client, holders, "last", 1)).toBe("b");
  expect(await client.refusal((channel) => channel.assertQueue("surplus"))).toMatch(/^channel 406 .* maximum/);
});

test("bindings, direct replies and dead letters cross between nodes", async () => {
  const { clientOf } = await startCluster(3);
  const [a, b, c] = await Promise.all(["a", "b", "c"].map(clientOf));
  await b.declare("dead");
  await a.declare("work", deadLettersTo("dead"));
  for (const key of numbers(20)) {
    await b.channel.bindQueue("work", "amq.direct", key);
    await c.publish("amq.direct", key, key);
  }
  expect(await b.drain("work")).toEqual(numbers(20));

  const replies = await c.consume("amq.rabbitmq.reply-to", { noAck: true });
  await c.send("work", ["question"], { replyTo: "amq.rabbitmq.reply-to" });
  const question = await b.take("work");
  await b.send(question.properties.replyTo, ["answer"]);
  await eventually(() => expect(replies.messages.map(text)).toEqual(["answer"]));
  b.channel.reject(question, false);
  expect(deaths(await c.take("dead"))).toEqual(["work rejected 1"]);
});

test("an alarm on any node blocks publishers on the others, until the last one is over", async () => {
  const { nodes, start, clientOf } = await startCluster(1);
  const client = await clientOf("a");
  const events: string[] = [];
  for (const event of ["blocked", "unblocked"]) client.connection.on(event, () => events.push(event));
  await client.declare("q");
  for (const name of ["b", "c"]) await start(name, { diskFreeLimit: Number.MAX_SAFE_INTEGER });
  const verdicts = [];
  await eventually(() => {
    if (events.length === 0) verdicts.push(client.publish("", "q", "held"));
    expect(events).toEqual(["blocked"]);
  });
  await nodes.b.close();
  expect(await (await clientOf("a")).count("q")).toBeLessThan(verdicts.length);
  expect(events).toEqual(["blocked"]);
  await nodes.c.close();
  expect(new Set(await Promise.all(verdicts))).toEqual(new Set(["ack"]));
  await eventually(() => expect(events).toEqual(["blocked", "unblocked"]));
});

test("a queue that is deleted while a node is away stays deleted, and frees that node's disk", async () => {
  const { nodes, start, clientOf, dataDirOf } = await startCluster(3);
  const megabytes = async () => {
    const folder = join(dataDirOf("c"), "messages");
    const names = (await readdir(folder, { recursive: true })).filter((name) => !name.startsWith("journal"));
    const sizes = await Promise.all(names.map(async (name) => (await stat(join(folder, name))).size));
    return sizes.reduce((sum, size) => sum + size) / 1e6;
  };
  const [client, away] = [await clientOf("a"), await clientOf("c")];
  await away.declare("q", QUORUM);
  await away.send("q", Array(40).fill(Buffer.alloc(1e6)), PERSISTENT);
  await nodes.c.close();
  expect(await megabytes()).toBeGreaterThan(30);
  expect(await client.channel.deleteQueue("q")).toEqual({ messageCount: 40 });
  await client.declare("q", QUORUM);
  await client.send("q", ["new"]);
  await start("c");
  expect(await (await clientOf("c")).drain("q")).toEqual(["new"]);
  await atLength(async () => expect(await megabytes()).toBeLessThan(5));
});

test("without etcd, messages flow between nodes, and a stopped node's queues are not deleted", async () => {
  const ailing = await ownEtcd();
  const { nodes, logs } = await embeddedCluster(ailing, 2);
  const [a, b] = [await connect(nodes.a.amqpUrl), await connect(nodes.b.amqpUrl)];
  await a.declare("transient", {}, { durable: false });
  await a.declare("exclusive", {}, { exclusive: true });
  await ailing.stop();
  await atLength(() => expect(logs.b.join()).toContain("out of touch with etcd"));
  for (const queue of ["transient", "exclusive"]) expect(await b.send(queue, ["during"])).toEqual(["ack"]);
  await ailing.start();
  await atLength(async () => (await connect(nodes.b.amqpUrl)).declare("later"));
  for (const queue of ["transient", "exclusive"]) expect(await a.drain(queue)).toEqual(["during"]);
});

test("a single node founds a cluster with its messages, and its quorum queue grows as nodes join", async () => {
  const { nodes, start, api, clientOf, dataDirOf } = await startCluster(0);
  const single = await startBroker({ nodeName: "a", dataDir: dataDirOf("a") });
  const founder = await connect(single.amqpUrl);
  await founder.declare("classic");
  await founder.declare("quorum", QUORUM);
  for (const queue of ["classic", "quorum"]) await founder.send(queue, numbers(50), PERSISTENT);
  await single.close();

  for (const name of ["a", "b", "c"]) await start(name);
  const client = await clientOf("c");
  expect(await client.drain("classic")).toEqual(numbers(50));
  await client.send("quorum", numbers(50, 50));
  await atLength(async () => expect((await api("GET queues/%2F/quorum")).body.members).toHaveLength(3));
  await nodes.a.close();
  expect(await client.drain("quorum")).toEqual(numbers(100));
});

test("mirroring follows a policy that changes under a backlog and a publisher", async () => {
  const { nodes, api, setPolicy, clientOf, holders, untilHeldBy, untilCopies } = await startCluster(3);
  const [owner, client] = [await clientOf("a"), await clientOf("b")];
  await owner.declare("q");
  await owner.declare("q.exclusive", {}, { exclusive: true });
  await owner.declare("q.transient", {}, { durable: false });
  let sent = 0;
  async function publishDuring(change: () => Promise<unknown>) {
    let isDone = false;
    const done = change().finally(() => (isDone = true));
    do {
      const bodies = numbers(20, sent);
      const options = { persistent: (sent += 20) % 40 === 0 };
      const verdicts = await Promise.all(["q", "q.transient"].map((queue) => client.send(queue, bodies, options)));
      expect(new Set(verdicts.flat())).toEqual(new Set(["ack"]));
      await new Promise((resolve) => setTimeout(resolve, 10));
    } while (!isDone);
    await done;
  }
  const moveTo = (definition, check: (queue: string) => Promise<unknown>) =>
    publishDuring(async () => {
      await (definition ? setPolicy("^q", definition) : api("DELETE policies/%2F/policy"));
      await Promise.all(["q", "q.transient"].map(check));
    });

  await publishDuring(async () => {});
  await moveTo({ "ha-mode": "all" }, (queue) => untilHeldBy(queue, ["a", "b", "c"]));
  expect(await holders("q.exclusive")).toEqual(["a"]);
  await moveTo({ "ha-mode": "exactly", "ha-params": 2 }, (queue) => untilCopies(queue, 2));
  await moveTo(undefined, (queue) => untilHeldBy(queue, ["a"]));
  await moveTo({ "ha-mode": "nodes", "ha-params": ["c"] }, (queue) => untilHeldBy(queue, ["c"]));
  await moveTo(undefined, (queue) => untilHeldBy(queue, ["c"]));
  await nodes.a.close();
  for (const queue of ["q", "q.transient"]) {
    const consumer = await client.consume(queue, { noAck: true });
    expect(await consumer.received(sent)).toEqual(numbers(sent));
  }
});

test("a new mirrored queue has its mirrors by the time that its declare is answered", async () => {
  const { start, setPolicy, clientOf, holders } = await startCluster(2);
  await start("c", { minLeaders: 1 });
  await setPolicy("", { "ha-mode": "all" });
  const client = await clientOf("a");
  expect(await holders(await client.declare("far"))).toEqual(["c", "a", "b"]);
  expect(await holders(await client.declare("near"))).toEqual(["a", "b", "c"]);
});

test("after a clean stop, a mirror that is not in sync takes over only if the policy for that says so", async () => {
  const { nodes, api, clientOf, holders, untilHeldBy, logs } = await startCluster(2);
  const client = await clientOf("a");
  for (const event of ["failure", "shutdown"]) {
    await client.send(await client.declare(event), ["old"], PERSISTENT);
    const definition = { "ha-mode": "all", "ha-sync-mode": "manual", [`ha-promote-on-${event}`]: "always" };
    await api(`PUT policies/%2F/${event}`, { pattern: event, definition });
  }
  // By the time that this one is mirrored, node b has heard of the others.
  await client.declare("shutdown.later");
  await nodes.a.close();
  await untilHeldBy("shutdown", ["b"]);
  await eventually(() => expect(logs.b.filter((line) => line.includes("not in sync"))).toHaveLength(1));
  expect(await holders("failure")).toEqual(["a"]);
});

test("under manual sync, a mirror counts only once the backlog that it lacks is gone", async () => {
  const { setPolicy, clientOf, holders, untilHeldBy } = await startCluster(2);
  const client = await clientOf("a");
  await client.declare("q");
  await client.send("q", ["old"], PERSISTENT);
  await client.declare("q.empty");
  await setPolicy("^q", { "ha-mode": "all", "ha-sync-mode": "manual" });
  await untilHeldBy("q.empty", ["a", "b"]);
  await client.send("q", ["new"], PERSISTENT);
  expect(await holders("q")).toEqual(["a"]);
  expect(await client.drain("q")).toEqual(["old", "new"]);
  await untilHeldBy("q", ["a", "b"]);
});

test("a queue that STOMP or HTTP declares has its mirrors by the time of the answer", async () => {
  const { nodes, api, holders, setPolicy } = await startCluster(3, { stompPort: 0 });
  await setPolicy("", { "ha-mode": "all" });
  const stomp = await RawStomp.logIn(nodes.a.stompUrl!);
  await stomp.exchange("SEND|destination:/queue/sent||body");
  expect(await holders("sent")).toEqual(["a", "b", "c"]);
  await stomp.exchange("SUBSCRIBE|id:1|destination:/topic/news|x-queue-name:subscribed");
  expect(await holders("subscribed")).toEqual(["a", "b", "c"]);
  await api("PUT queues/%2F/put", { durable: true });
  expect(await holders("put")).toEqual(["a", "b", "c"]);
});

test("what one turn publishes is replicated in pieces, since a link limits the size of each", async () => {
  const { clientOf } = await startCluster(2);
  const client = await clientOf("a");
  await client.declare("q", QUORUM);
  const send = vi.spyOn(PeerConnection.prototype, "send");
  onTestFinished(() => send.mockRestore());
  const channel = await client.openChannel();
  await channel.rpc(methodCode("tx.select"), {}, methodCode("tx.select-ok"));
  for (const _ of numbers(24)) channel.sendToQueue("q", Buffer.alloc(2 ** 20));
  await channel.rpc(methodCode("tx.commit"), {}, methodCode("tx.commit-ok"));
  expect(await client.count("q")).toBe(24);
  expect(Math.max(...send.mock.calls.map(([, payload]) => payload?.length ?? 0))).toBeLessThan(20 * 2 ** 20);
});
