import { describe, expect, onTestFinished, test } from "vitest";

import { HAND_OVERS_AT_ONCE } from "../../../src/replication/hand-overs.ts";
import { Mirroring } from "../../../src/replication/mirroring.ts";
import { Raft } from "../../../src/replication/raft.ts";
import { Replica } from "../../../src/replication/replica.ts";
import { Commit } from "../../../src/storage/commit.ts";
import { QueueLog } from "../../../src/storage/queue-log.ts";
import type { ClusterNode } from "./node.ts";
import { patch } from "./patches.ts";
import { awaitConfirm, awaitSuccessor, castOf, expectRecovery } from "./scripts.ts";
import type { World } from "./world.ts";
import { declareQueue } from "../world/user.ts";

/** A consumer comes to a node that may still take itself for the leader. The queue holds a message. */
async function expectNoDelivery(world: World, node: ClusterNode): Promise<void> {
  node.clients!.consume();
  await world.pass(200);
  expect(world.ledger.publishes.filter(({ wasDispatched }) => wasDispatched)).toEqual([]);
}

/** It hears neither its peers nor etcd when it wakes. */
async function wakeAfterFailover(world: World): Promise<void> {
  const leader = world.leader!;
  leader.pause();
  world.network.split([leader.name], ["a", "b", "c"]);
  world.etcd.fail(leader.name);
  world.hasUpsetEtcd = true;
  await awaitSuccessor(world, leader);
  await world.pass(2000);
  leader.resume();
  await expectNoDelivery(world, leader);
}

/** Its links are still up, and nobody has taken over yet. */
async function consumeInMinority(world: World): Promise<void> {
  const leader = world.leader!;
  world.isolate([leader.name]);
  await world.pass(1550);
  await expectNoDelivery(world, leader);
}

async function purgeWhileDeposed(world: World): Promise<void> {
  const leader = world.leader!;
  world.isolate([leader.name]);
  const purging = leader.clients!.purge();
  await awaitSuccessor(world, leader);
  world.heal();
  expect(await world.clock.run(purging, 10_000)).toBe(true);
}

describe.for(["quorum", "mirrored"] as const)("the leader of a %s queue", (type) => {
  test("delivers nothing when it wakes after a failover", () => expectRecovery(type, 3, wakeAfterFailover));

  test("delivers nothing in a minority", () => expectRecovery(type, 3, consumeInMinority));

  test("would be caught at both if it trusted its links", async () => {
    onTestFinished(patch((type === "quorum" ? Raft : Mirroring).prototype, "hasLease", () => () => true));
    await expect(expectRecovery(type, 3, wakeAfterFailover)).rejects.toThrow("delivered after it was deposed");
    await expect(expectRecovery(type, 3, consumeInMinority)).rejects.toThrow("delivered in a minority");
  });

  test.for(["reached", "did not reach"])("has its successor confirm its own publishes, which %s the others", (fate) =>
    expectRecovery(type, 3, async (world) => {
      const [leader, ...others] = castOf(world);
      if (fate === "reached") for (const { name } of others) world.network.block(name, leader.name);
      else world.isolate([leader.name]);
      const publishes = [leader.clients!.publish(true)!, leader.clients!.publish(true)!];
      await world.pass(10);
      publishes.push(leader.clients!.publish(true)!);
      await awaitSuccessor(world, leader);
      world.heal();
      for (const publish of publishes) await awaitConfirm(world, publish);
    }),
  );

  test("has its successor carry out a purge that it could not commit", () =>
    expectRecovery(type, 3, purgeWhileDeposed));

  test("would be caught answering a purge too early", async () => {
    onTestFinished(patch(QueueLog.prototype, "barrier", () => () => Commit.DONE));
    await expect(expectRecovery(type, 3, purgeWhileDeposed)).rejects.toThrow("came back from a purge");
  });

  test("hands over many queues a few at a time when its node stops", () => {
    const count = 2 * HAND_OVERS_AT_ONCE + 10;
    const table = type === "quorum" ? { "x-queue-type": "quorum" } : {};
    const script = async (world: World) => {
      const [leader, ...others] = castOf(world);
      const names = Array.from({ length: count }, (_, index) => `q${index}`);
      await world.clock.run(Promise.all(names.map((name) => declareQueue(leader.clients!.client, name, table))));
      await world.pass(1000);
      const served = (...nodes: ClusterNode[]) =>
        nodes.flatMap(({ core }) => [...(core?.multiNode!.sites.values() ?? [])]).filter((site) => site.served).length;
      let fewest = Infinity;
      const watched = (handOver) =>
        function (this: Replica, successor: string) {
          fewest = Math.min(fewest, served(...world.nodes));
          return handOver.call(this, successor);
        };
      const undo = patch(Replica.prototype, "handOver", watched);
      await world.clock.run(leader.stop()).finally(undo);
      expect(fewest).toBeGreaterThanOrEqual(count - HAND_OVERS_AT_ONCE);
      expect(served(...others)).toBe(count + 1);
    };
    return expectRecovery(type, 3, script, 1);
  });
});

test("an idle leader that is cut off from its successor is told of it by the third member", () =>
  expectRecovery("quorum", 3, async (world) => {
    const { network } = world;
    const [leader, rival, bridge] = castOf(world).map(({ name }) => name);
    const former = world.leader!;
    // The bridge is without its leader just long enough to agree to an election, which is held after their link is back.
    network.delay = (from, to) => (from === bridge && to === rival ? 800 : 0.1);
    for (const node of [rival, bridge]) {
      network.block(node, leader);
      network.cut(node, leader);
    }
    await world.pass(60);
    network.delay = () => 0.1;
    network.heal();
    network.block(rival, leader);
    await awaitSuccessor(world, former);
    await world.pass(3000);
    await expectNoDelivery(world, former);
  }));

test("a leader that is paused just as its first mirror joins delivers nothing when it wakes after a failover", () =>
  expectRecovery("mirrored", 1, async (world) => {
    const leader = world.leader!;
    const { id } = leader.site!;
    const undo = patch(world.etcd, "onChange", (onChange) => (entry) => {
      onChange!(entry);
      if (world.placementOf(id)?.members.length === 2) leader.pause();
    });
    world.attempt(world.setPolicy(leader, { "ha-mode": "exactly", "ha-params": 2 }));
    await world.waitOut(() => !leader.isPaused && "no mirror joins");
    undo();
    await wakeAfterFailover(world);
  }));
