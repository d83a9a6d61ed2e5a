import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { atLength } from "../../support/client.ts";
import { faultyCluster, NAMES } from "../../support/faulty-cluster.ts";
import { connect } from "../../support/http.ts";
import { Ledger } from "../../support/ledger.ts";

const TYPES = { quorum: { "x-queue-type": "quorum" }, mirrored: {} };

const each = <Item>(items: Item[], action: (item: Item) => unknown) => Promise.all(items.map(action));

async function startCluster() {
  const cluster = await faultyCluster({ "ha-promote-on-failure": "always" });
  const { nodes, view, logs } = cluster;

  /**
   * New queues of both types, led by each node, so that any fault hits leaders and followers. Half are consumed all along.
   * The others are read only at the end, when a message that was stored twice cannot pass for a redelivery.
   */
  async function load(round: string, through: string, types = Object.keys(TYPES)) {
    await cluster.untilLinked();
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
      atLength(async () => expect((await cluster.apiOf("a")(`GET queues/%2F/${queue}`)).body.members).toHaveLength(3)),
    );
    await attach(through);
    return { ledgers, untilMirrored, untilFlowing, attach, audit };
  }

  return { ...cluster, load };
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
