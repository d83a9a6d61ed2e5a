import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished, test } from "vitest";
import { catalogView } from "../support/catalog-view.ts";
import { atLength } from "../support/client.ts";
import { servedCluster } from "../support/cluster.ts";
import { ownEtcd } from "../support/etcd.ts";
import { apiAt, connect } from "../support/http.ts";
import { Ledger } from "../support/ledger.ts";
import { FaultyProxy } from "../support/proxy.ts";

const NAMES = ["a", "b", "c"];
const TYPES = { quorum: { "x-queue-type": "quorum" }, mirrored: {} };

const each = <Item>(items: Item[], action: (item: Item) => unknown) => Promise.all(items.map(action));

/** Three processes, whose links pass through proxies. */
async function startCluster() {
  const etcd = await ownEtcd();
  const cluster = await servedCluster(etcd, 0);
  const { nodes } = cluster;
  const view = catalogView(etcd, cluster.env.LEVERET_ETCD_PREFIX);
  const proxies: Record<string, FaultyProxy> = {};
  const logs: Record<string, unknown>[][] = [];
  async function start(name: string) {
    const node = await cluster.start(name, { flags: ["--advertise", proxies[name].address] });
    proxies[name].targetPort = node.ready.clustering as number;
    logs.push(node.logs);
  }
  for (const name of NAMES) {
    const proxy = (proxies[name] = await FaultyProxy.open(0));
    onTestFinished(() => proxy.close());
    await start(name);
  }
  const policy = { pattern: "^mirrored", definition: { "ha-mode": "all", "ha-promote-on-failure": "always" } };
  const api = (line: string, body?: unknown) => apiAt(`http://127.0.0.1:${nodes.a.ready.http}`)(line, body);
  await api("PUT policies/%2F/mirror", policy);

  const linkCount = (name: string, state: string) =>
    nodes[name].logs.filter(({ msg }) => msg === `the link to a node is ${state}`).length;
  const untilLinks = (name: string, count: number) =>
    atLength(() => expect(linkCount(name, "up") - linkCount(name, "down")).toBe(count));

  /**
   * New queues of both types, led by each node, so that any fault hits leaders and followers. Half are consumed all along.
   * The others are read only at the end, when a message that was stored twice cannot pass for a redelivery.
   */
  async function load(round: string, through: string, types = Object.keys(TYPES)) {
    await each(NAMES, (name) => untilLinks(name, 2));
    const ledgers: Ledger[] = [];
    await each(NAMES, async (name) => {
      const client = await connect(nodes[name].amqpUrl);
      for (const type of types) {
        for (const use of ["work", "backlog"])
          ledgers.push(new Ledger(await client.declare(`${type}.${round}.${name}.${use}`, TYPES[type])));
      }
      await client.close();
    });
    const named = (part: string) => ledgers.filter(({ queue }) => queue.includes(part));
    const untilMirrored = () => each(named("mirrored"), ({ queue }) => view.untilCopies(queue, 3));
    const untilFlowing = () => each(ledgers, (ledger) => ledger.untilFlowing());
    async function attach(name: string) {
      await each(ledgers, async (ledger) => {
        const client = await connect(nodes[name].amqpUrl);
        if (ledger.queue.endsWith("work")) await ledger.consumeThrough(client);
        ledger.publishThrough(client);
      });
      await untilFlowing();
    }
    /** Returns how many publishes were not confirmed. */
    async function audit(readThrough: string) {
      const inDoubt = await Promise.all(ledgers.map((ledger) => ledger.settle()));
      const reader = await connect(nodes[readThrough].amqpUrl);
      await each(named("backlog"), (ledger) => ledger.consumeThrough(reader, false));
      await each(ledgers, (ledger) => ledger.audit());
      expect(logs.flat().filter(({ level }) => level === "error")).toEqual([]);
      return inDoubt.reduce((sum, count) => sum + count);
    }
    await untilMirrored();
    await each(named("quorum"), ({ queue }) =>
      atLength(async () => expect((await api(`GET queues/%2F/${queue}`)).body.members).toHaveLength(3)),
    );
    await attach(through);
    return { ledgers, untilMirrored, untilFlowing, attach, audit };
  }

  return {
    etcd,
    nodes,
    start,
    load,
    untilLinks,
    isolate: (name: string) => {
      for (const other of NAMES) proxies[other].drop(undefined, other === name ? "" : `"from":"${name}"`);
    },
    cut: () => Object.values(proxies).forEach((proxy) => proxy.cut()),
    heal: () => Object.values(proxies).forEach((proxy) => proxy.pass()),
  };
}

test("clients of a surviving node need do nothing when others are killed, frozen or restarted", async () => {
  const { nodes, start, load } = await startCluster();
  const killed = await load("kill", "c");
  await nodes.a.stop("SIGKILL");
  await killed.untilFlowing();
  await start("a");
  await killed.untilMirrored();
  // Now the quorum queues need the copies that were killed.
  await nodes.b.stop("SIGKILL");
  await killed.untilFlowing();
  await start("b");
  expect(await killed.audit("b")).toBe(0);

  const frozen = await load("freeze", "c");
  nodes.b.child.kill("SIGSTOP");
  await frozen.untilFlowing();
  nodes.b.child.kill("SIGCONT");
  await frozen.untilMirrored();
  await frozen.untilFlowing();
  expect(await frozen.audit("b")).toBe(0);

  const rolling = await load("roll", "c");
  for (const name of ["a", "b"]) {
    expect(await nodes[name].stop()).toMatchObject({ code: 0 });
    await rolling.untilFlowing();
    await start(name);
    await rolling.untilMirrored();
  }
  expect(await nodes.c.stop()).toMatchObject({ code: 0 });
  await rolling.attach("a");
  await rolling.audit("b");

  // Nodes that stop together hand over to each other, and must still come to an end.
  await start("c");
  await load("together", "c", ["quorum"]);
  expect(await each(NAMES, (name) => nodes[name].stop())).toMatchObject(NAMES.map(() => ({ code: 0 })));
});

test("nothing confirmed is lost in partitions, when all nodes are killed, or without etcd", async () => {
  const { etcd, nodes, start, load, untilLinks, isolate, cut, heal } = await startCluster();
  const [majority, minority] = [await load("majority", "c"), await load("minority", "a")];
  isolate("a");
  await untilLinks("a", 0);
  const confirmedAlone = () => minority.ledgers.map(({ confirmed }) => confirmed.size);
  await majority.untilFlowing();
  const before = confirmedAlone();
  // Longer than a mirror waits before it takes over with loss.
  await sleep(4000);
  await majority.untilFlowing();
  expect(confirmedAlone()).toEqual(before);
  heal();
  for (const side of [majority, minority]) await side.untilFlowing();
  expect(await majority.audit("b")).toBe(0);
  await minority.audit("b");

  const flapping = await load("flapping", "b");
  for (const milliseconds of [0, 30, 300]) {
    cut();
    await sleep(milliseconds);
    heal();
    await flapping.untilFlowing();
  }
  await flapping.audit("c");

  const blackout = await load("blackout", "b");
  await each(NAMES, (name) => nodes[name].stop("SIGKILL"));
  await each(NAMES, start);
  await blackout.attach("c");
  await blackout.audit("a");

  const unaided = await load("unaided", "c", ["quorum"]);
  await etcd.stop();
  await nodes.a.stop("SIGKILL");
  await unaided.untilFlowing();
  expect(await unaided.audit("b")).toBe(0);
});
