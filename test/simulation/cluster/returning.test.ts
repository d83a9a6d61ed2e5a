import { describe, expect, test } from "vitest";
import { RESTORED } from "../../../src/cluster/unclaimed-logs.ts";
import { declareQueue } from "../world/user.ts";
import { Audit } from "./audit.ts";
import type { Route } from "./ledger.ts";
import type { ClusterNode } from "./node.ts";
import { castOf, confirmOne, expectRecovery } from "./scripts.ts";
import type { World } from "./world.ts";

const QUORUM = { "x-queue-type": "quorum" };

/** Returns the size of their bodies. */
async function confirmOnEach(world: World, { clients }: ClusterNode, routes: Route[], count: number) {
  const publishes = routes.flatMap((route) =>
    Array.from({ length: count }, () => clients!.publisherFor(route).publish(true)),
  );
  await world.waitOut(() => publishes.some(({ outcome }) => outcome !== "confirmed") && "publishes are not confirmed");
  return publishes.reduce((sum, { body }) => sum + body.length, 0);
}

async function restart(world: World, node: ClusterNode) {
  await node.start();
  await world.waitOut(() => !node.clients && "the node does not start");
}

describe.for(["quorum", "mirrored"] as const)("a node with many %s queues", (type) => {
  test("catches up by what it missed, over a slow link and with no room for a second copy", () =>
    expectRecovery(
      type,
      3,
      async (world) => {
        const [first, , absent] = castOf(world);
        const routes: Route[] = Array.from({ length: 12 }, (_, index) => ({
          queue: `deep-${index}`,
          deletionTakes: "none",
        }));
        for (const { queue } of routes)
          await world.clock.run(declareQueue(first.clients!.client, queue, type === "quorum" ? QUORUM : {}));
        const backlogBytes = await confirmOnEach(world, first, routes, 150);
        await new Audit(world).awaitRest();
        await world.clock.run(absent.stop());
        const missedBytes = await confirmOnEach(world, first, routes, 3);

        absent.disk.capacity = absent.disk.usedBytes + backlogBytes / 2;
        world.network.bytesPerMillisecond = () => 20;
        const before = world.traffic.bytesTo(absent.name);
        await restart(world, absent);
        await new Audit(world).awaitRest();
        expect(world.traffic.bytesTo(absent.name) - before).toBeLessThan(missedBytes + routes.length * 3000);
        expect(world.logs.filter((line) => /storage failed|alarm/.test(line))).toEqual([]);
      },
      2,
    ));
});

test.for([
  ["is dropped, since its queue was deleted", false],
  ["is kept if etcd was restored after the backup, since its definition may have been lost", true],
] as const)("a backup's log that has no definition %s", ([, wasEtcdRestored]) =>
  expectRecovery(
    "quorum",
    3,
    async (world) => {
      const [first, restored] = castOf(world);
      const { client } = restored.clients!;
      const { definition } = await world.clock.run(declareQueue(client, "old"));
      await confirmOnEach(world, restored, [{ queue: "old", deletionTakes: "all" }], 1);
      const backup = restored.disk.snapshot();
      await world.clock.run(client.topology.deleteQueue("old", { ifUnused: false, ifEmpty: false }));
      await confirmOne(world);
      await confirmOne(world);
      restored.kill();
      const milestone = { kind: "milestone", name: RESTORED, digest: "later" } as const;
      if (wasEtcdRestored)
        await world.clock.run(first.core!.broker.context.catalog.change((change) => change.put(milestone), true));
      restored.restore(backup);
      await restart(world, restored);
      await world.pass(1000);

      const { store } = restored.core!;
      expect(store.storedLogs.get(definition.id)?.liveCount).toBe(wasEtcdRestored ? 1 : undefined);
      if (wasEtcdRestored) store.dropLog(store.storedLogs.get(definition.id)!);
    },
    2,
  ),
);

test("a node that is stopping leaves its mirrored queues while it still answers, and keeps its copies", () =>
  expectRecovery("mirrored", 3, async (world) => {
    const [leader, leaving] = castOf(world);
    await world.clock.run(leaving.core!.multiNode!.leave());
    await confirmOne(world);
    expect(leader.site!.roster.members.map(({ node }) => node)).not.toContain(leaving.name);
    expect(leaving.site!.storedLog!.liveCount).toBe(2);
    await world.clock.run(leaving.stop());
  }));
