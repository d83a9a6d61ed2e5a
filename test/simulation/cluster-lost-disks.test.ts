import { describe, expect, onTestFinished, test } from "vitest";
import { Watermarks } from "../../src/cluster/watermarks.ts";
import type { Raft } from "../../src/replication/raft.ts";
import { WATERMARK_MILLISECONDS } from "./cluster-disk-harm.ts";
import type { ClusterNode } from "./cluster-node.ts";
import { patch } from "./cluster-patches.ts";
import { ClusterScenario } from "./cluster-scenario.ts";
import type { QueueType, World } from "./cluster-world.ts";
import { SimulatedDisk } from "./disk.ts";

/** After the script the cluster must recover by itself, with every confirmed message. */
async function expectRecovery(
  type: QueueType,
  groupSize: number,
  script: (world: World) => Promise<void>,
): Promise<void> {
  for (let seed = 1; seed <= 5; seed++) {
    const scenario = new ClusterScenario(type, seed, { nodeCount: 3, groupSize });
    const { world } = scenario;
    await scenario.run(async () => {
      if (type === "mirrored") await world.clock.run(world.setPolicy(world.nodes[0], { "ha-mode": "all" }));
      await awaitMembers(world, groupSize);
      await confirmOne(world);
      await script(world);
    });
  }
}

function awaitMembers(world: World, count: number): Promise<void> {
  return world.waitOut(() => world.leader?.site!.replica?.policy.members.length !== count && "members are missing");
}

async function confirmOne(world: World): Promise<void> {
  await world.waitOut(() => !world.leader?.clients && "there is no leader");
  const publish = world.leader!.clients!.publish(true)!;
  await world.waitOut(() => publish.outcome !== "confirmed" && "the publish is not confirmed");
  await world.pass(WATERMARK_MILLISECONDS);
}

function damageJournal({ disk }: ClusterNode): void {
  for (const [name, bytes] of disk.snapshot()) if (name.startsWith("journal")) disk.tamper(name, bytes.fill(1, 0, 8));
}

/** Only the leader has what the backup lacks, and it is away while the other two could choose a new one. */
function restoreBehindTheLeader(isEtcdDown: boolean) {
  return async (world: World) => {
    const leader = world.leader!;
    const [restored, laggard] = world.nodes.filter((node) => node !== leader);
    if (isEtcdDown) world.network.split([leader.name], [laggard.name]);
    else laggard.kill();
    const backup = restored.disk.snapshot();
    await confirmOne(world);
    leader.kill();
    restored.kill();
    restored.restore(backup);
    // Its view of etcd is then as old as its disk, as it would be if it had to start from its own copy.
    const undo = isEtcdDown ? patch(Watermarks.prototype, "review", () => () => {}) : undefined;
    await restored.start();
    await laggard.start();
    await world.pass(8000).finally(undo);
  };
}

describe.for(["quorum", "mirrored"] as const)("a %s queue", (type) => {
  test("does not follow a node that has come back with an old disk", () =>
    expectRecovery(type, 3, restoreBehindTheLeader(false)));

  test("would lose messages to that disk without watermarks", async () => {
    onTestFinished(patch(Watermarks.prototype, "raise", () => () => {}));
    await expect(expectRecovery(type, 3, restoreBehindTheLeader(false))).rejects.toThrow(/was lost/);
  });

  test("carries on from the newest backup if all nodes are restored", () =>
    expectRecovery(type, 3, async (world) => {
      const backups: Map<string, Buffer>[] = [];
      for (const node of world.nodes) {
        await confirmOne(world);
        backups.push(node.disk.snapshot());
      }
      await confirmOne(world);
      world.ledger.publishes.at(-1)!.mustSurvive = false;
      for (const node of world.nodes) node.kill();
      for (const [index, node] of world.nodes.entries()) node.restore(backups[index]);
    }));
});

describe("a quorum queue", () => {
  test("learns of an old disk from a peer, if etcd cannot tell it", () =>
    expectRecovery("quorum", 3, restoreBehindTheLeader(true)));

  test("does not trust a damaged member that it was declared with alone", () =>
    expectRecovery("quorum", 1, async (world) => {
      const founder = world.leader!;
      await world.clock.run(founder.core!.store.checkpoint());
      const beforeGrowth = founder.disk.snapshot();
      for (const { name } of world.nodes) (founder.site!.replica!.policy as Raft).plan(name, true);
      await awaitMembers(world, 3);
      await confirmOne(world);
      for (const node of world.nodes) node.kill();
      founder.restore(beforeGrowth);
      damageJournal(founder);
      const undo = patch(Watermarks.prototype, "review", () => () => {});
      await founder.start();
      await world.pass(5000).finally(undo);
      expect(world.leader).toBeUndefined();
    }));

  test("carries on from its only member after damage", () =>
    expectRecovery("quorum", 1, async (world) => {
      const only = world.leader!;
      await world.clock.run(only.core!.store.checkpoint());
      only.kill();
      damageJournal(only);
    }));

  test.for(["leader", "follower"])("of two members carries on when its %s loses its disk", (role) =>
    expectRecovery("quorum", 2, async (world) => {
      const lost = world.nodes.find((node) => node.site!.replica && (node === world.leader) === (role === "leader"))!;
      lost.kill();
      lost.disk = new SimulatedDisk(world.random);
    }),
  );

  test("waits for the disks of a majority, which may only be unmounted", () =>
    expectRecovery("quorum", 3, async (world) => {
      const laggard = world.nodes.find((node) => node !== world.leader)!;
      const others = world.nodes.filter((node) => node !== laggard);
      const disks = others.map(({ disk }) => disk);
      laggard.kill();
      await confirmOne(world);
      for (const node of others) {
        node.kill();
        node.disk = new SimulatedDisk(world.random);
      }
      for (const node of world.nodes) await node.start();
      await world.pass(8000);
      expect(world.leader).toBeUndefined();
      for (const [index, node] of others.entries()) {
        node.kill();
        node.disk = disks[index];
      }
    }));
});
