import { describe, expect, test } from "vitest";
import { QUEUE } from "./clients.ts";
import type { ClusterNode } from "./node.ts";
import { castOf, expectRecovery } from "./scripts.ts";
import type { World } from "./world.ts";

/** Slow disks leave time for a link to come or go before the leader decides. */
function deleteIfUnused(world: World, leader: ClusterNode): Promise<string> {
  for (const node of world.nodes) node.diskDelay = 400;
  return leader.clients!.client.topology.deleteQueue(QUEUE, { ifUnused: true, ifEmpty: false }).then(
    () => "deleted",
    ({ message }) => message,
  );
}

describe.for(["quorum", "mirrored"] as const)("a %s queue is in use", (type) => {
  test("if its consumer's node comes back after the nodes were asked", () =>
    expectRecovery(type, 3, async (world) => {
      const [leader, user] = castOf(world);
      user.clients!.consume();
      await world.pass(100);
      world.network.split([leader.name], [user.name]);
      await world.pass(4000);
      const answer = deleteIfUnused(world, leader);
      await world.pass(10);
      world.heal();
      expect(await world.clock.run(answer)).toContain("in use");
    }));

  test("if a consumer was on its way when its node was asked, and then loses its link", () =>
    expectRecovery(type, 3, async (world) => {
      const [leader, user] = castOf(world);
      world.network.delay = () => 20;
      user.clients!.consume();
      await world.pass(5);
      const answer = deleteIfUnused(world, leader);
      await world.pass(60);
      world.network.cut(leader.name, user.name);
      expect(await world.clock.run(answer)).toContain("in use");
    }));
});
