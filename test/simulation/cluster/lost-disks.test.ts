import { describe, expect, onTestFinished, test } from "vitest";
import { Watermarks } from "../../../src/cluster/watermarks.ts";
import type { Raft } from "../../../src/replication/raft.ts";
import { QUEUE } from "./clients.ts";
import { Consumer } from "./consumer.ts";
import { WATERMARK_MILLISECONDS } from "./disk-harm.ts";
import type { ClusterNode } from "./node.ts";
import { forget } from "./operator.ts";
import { patch } from "./patches.ts";
import { awaitConfirm, awaitMembers, awaitSuccessor, castOf, confirmOne, expectRecovery, loseDisk } from "./scripts.ts";
import type { World } from "./world.ts";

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

  test("marks a message that its publisher's node sends again, if the backups have forgotten its delivery", () =>
    expectRecovery(type, 2, async (world) => {
      const leader = world.leader!;
      const holders = world.nodes.filter(({ site }) => site!.replica);
      const origin = world.nodes.find((node) => !holders.includes(node))!;
      await awaitConfirm(world, origin.clients!.publish(true)!);
      await new Consumer(leader, world, QUEUE).drain();
      await world.pass(WATERMARK_MILLISECONDS);
      const backups = holders.map(({ disk }) => disk.snapshot());
      world.network.block(leader.name, origin.name);
      const publish = origin.clients!.publish(true)!;
      await world.pass(100);
      expect(await new Consumer(leader, world, QUEUE).drain()).toEqual([publish]);
      expect(publish.outcome).toBeUndefined();
      for (const node of holders) node.kill();
      for (const [index, node] of holders.entries()) node.restore(backups[index]);
    }));

  test("says why it waits when all its copies are lost, refuses in time, and can be deleted", () =>
    expectRecovery(type, type === "quorum" ? 1 : 2, async (world) => {
      const { nodes, clock } = world;
      const { leader } = world;
      const holders = nodes.filter(({ site }) => site!.replica);
      const other = nodes.find((node) => !holders.includes(node))!;
      const warnings = (node: ClusterNode) =>
        world.logs.filter((line) => line.startsWith(`${node.name}: a queue has no leader`));
      for (const node of holders) loseDisk(world, node);
      await world.pass(25_000);
      expect(warnings(other)).toEqual([expect.stringContaining("waits for nodes that are down")]);
      for (const node of holders) await node.start();
      await world.pass(25_000);
      expect(warnings(leader!)).toEqual([expect.stringContaining("copies are lost or damaged")]);

      const remove = (ifEmpty: boolean) =>
        clock.run(other.clients!.client.topology.deleteQueue(QUEUE, { ifUnused: false, ifEmpty }), 40_000);
      await expect(remove(true)).rejects.toThrow("has no leader");
      expect(await remove(false)).toBe(0);
    }));

  test("is deleted from a node that was away, and does not haunt its namesake", () =>
    expectRecovery(type, 3, async (world) => {
      const [away, other] = castOf(world);
      away.kill();
      await world.clock.run(
        other.clients!.client.topology.deleteQueue(QUEUE, { ifUnused: false, ifEmpty: false }),
        20_000,
      );
      await world.clock.run(world.declare(other), 20_000);
      await confirmOne(world);
    }));

  test("goes on from a restored copy once the other member is forgotten", () =>
    expectRecovery(type, 2, async (world) => {
      const [restored, lost] = world.nodes.filter(({ site }) => site!.replica);
      const backup = restored.disk.snapshot();
      await confirmOne(world);
      world.ledger.publishes.at(-1)!.mustSurvive = false;
      for (const node of [restored, lost]) node.kill();
      restored.restore(backup);
      await restored.start();
      await forget(world, lost);
      expect(world.nodes).not.toContain(lost);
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
      loseDisk(world, lost);
    }),
  );

  test("does not take a backup that turns up late for a copy of the log that went on without it", () =>
    expectRecovery("quorum", 3, async (world) => {
      const older = world.nodes.map(({ disk }) => disk.snapshot());
      const [first] = castOf(world);
      first.site!.replica!.handOver(castOf(world)[1].name);
      await awaitSuccessor(world, first);
      for (let count = 0; count < 12; count++) await confirmOne(world);
      const newer = first.disk.snapshot();
      await confirmOne(world);
      for (const publish of world.ledger.publishes.slice(1)) publish.mustSurvive = false;
      for (const [index, node] of world.nodes.entries()) {
        loseDisk(world, node);
        if (node !== first) node.restore(older[index]);
      }
      for (const node of world.nodes) await node.start();
      await confirmOne(world);
      first.kill();
      first.restore(newer);
    }));

  test("does not give up members just because its catalog lacks their nodes", () =>
    expectRecovery("quorum", 3, async (world) => {
      const [leader, ...others] = castOf(world);
      const { catalog } = leader.core!.broker.context;
      const definitions = others.map(({ name }) => catalog.get("node", name)!);
      await world.clock.run(catalog.change((change) => definitions.forEach((each) => change.remove(each))));
      world.isolate([leader.name]);
      await world.pass(4000);
      const publish = leader.clients!.publish()!;
      await world.pass(1000);
      expect(publish.outcome).toBeUndefined();
      await world.clock.run(catalog.change((change) => definitions.forEach((each) => change.put(each))));
    }));

  test("is deleted with its only member, if the copy that was joining has nothing yet", () =>
    expectRecovery("quorum", 1, async (world) => {
      const [only, joining] = castOf(world);
      world.network.block(joining.name, only.name);
      (only.site!.replica!.policy as Raft).plan(joining.name, true);
      await world.waitOut(() => !joining.site!.replica && "it has no copy");
      await forget(world, only);
      expect(world.definitions.map(({ kind }) => kind)).not.toContain("queue");
    }));

  test("does not go on from a member that has missed the joining of another, once the leader is forgotten", () =>
    expectRecovery("quorum", 2, async (world) => {
      const [leader, ...others] = castOf(world);
      const stale = others.find(({ site }) => site!.replica)!;
      const newcomer = others.find((node) => node !== stale)!;
      stale.disk.failureRate = 1;
      (leader.site!.replica!.policy as Raft).plan(newcomer.name, true);
      await awaitMembers(world, 3);
      await confirmOne(world);
      stale.cutPower();
      stale.disk.failureRate = 0;
      await forget(world, leader);
      newcomer.kill();
      await stale.start();
      await world.pass(6000);
      await newcomer.start();
      await world.waitOut(() => !world.leader && "there is no leader");
      expect(world.leader!.site!.served!.queue.counts().ready).toBe(2);
    }));

  test("waits for the disks of a majority, which may only be unmounted", () =>
    expectRecovery("quorum", 3, async (world) => {
      const laggard = world.nodes.find((node) => node !== world.leader)!;
      const others = world.nodes.filter((node) => node !== laggard);
      const disks = others.map(({ disk }) => disk);
      laggard.kill();
      await confirmOne(world);
      for (const node of others) loseDisk(world, node);
      for (const node of world.nodes) await node.start();
      await world.pass(8000);
      expect(world.leader).toBeUndefined();
      for (const [index, node] of others.entries()) {
        node.kill();
        node.disk = disks[index];
      }
    }));
});

describe("a mirror that is out of sync, and may always be promoted,", () => {
  /** Returns the leader and the mirror that is in sync. The third node is down, and has missed a message. */
  async function leaveOneBehind(world: World): Promise<ClusterNode[]> {
    const [leader, mirror, stale] = castOf(world);
    await world.clock.run(world.setPolicy(leader, { "ha-mode": "all", "ha-promote-on-failure": "always" }));
    stale.kill();
    await confirmOne(world);
    return [leader, mirror, stale];
  }

  async function expectPromotion(world: World, stale: ClusterNode): Promise<void> {
    await stale.start();
    await world.waitOut(() => world.leader !== stale && "it has not taken over", 60_000);
    expect(world.logs).toContainEqual(expect.stringMatching(`${stale.name}: promoting a mirror .* are lost`));
    expect(stale.site!.served!.log.liveCount).toBe(1);
  }

  test("logs the loss even if etcd never says that it has taken over", () =>
    expectRecovery("mirrored", 3, async (world) => {
      const [leader, mirror, stale] = await leaveOneBehind(world);
      for (const node of [leader, mirror]) node.kill();
      await stale.start();
      await world.pass(500);
      world.etcd.unknownOutcomeRate = 1;
      await expectPromotion(world, stale);
    }));

  test("takes over if the only member that is running has lost its copy", () =>
    expectRecovery("mirrored", 3, async (world) => {
      const [leader, mirror, stale] = await leaveOneBehind(world);
      leader.kill();
      loseDisk(world, mirror);
      await mirror.start();
      await expectPromotion(world, stale);
    }));
});

test("an only member that is damaged hands over to a returning mirror that has what it lost", () =>
  expectRecovery("mirrored", 2, async (world) => {
    const [only] = castOf(world);
    const mirror = world.nodes.find((node) => node !== only && node.site!.replica)!;
    await world.clock.run(world.setPolicy(only, { "ha-mode": "nodes", "ha-params": [only.name, mirror.name] }));
    mirror.kill();
    await awaitMembers(world, 1);
    await world.clock.run(only.core!.store.checkpoint());
    await world.clock.run(only.stop());
    for (const [name] of only.disk.snapshot()) if (name.startsWith("segment")) only.disk.tamper(name, undefined);
    await only.start();
    await world.waitOut(() => !world.leader && "there is no leader");
    const lanes = [...only.site!.served!.log.lanes.values()];
    await world.clock.run(Promise.all(lanes.flatMap((lane) => lane.chunks.map(async (chunk) => lane.load(chunk)))));
    await mirror.start();
    await awaitSuccessor(world, only);
    expect(mirror.site!.served!.queue.counts().ready).toBe(1);
  }));

test("a quorum queue whose election waits for slow disks does not call its copies lost", () =>
  expectRecovery("quorum", 3, async (world) => {
    const { leader, nodes } = world;
    for (const node of nodes) if (node !== leader) node.diskDelay = 20_000;
    leader!.kill();
    await leader!.start();
    await world.pass(15_000);
    expect(world.logs.findLast((line) => line.includes("a queue has no leader"))).toContain("full or slow disks");
    for (const node of nodes) node.diskDelay = 0;
  }));

test("nor does one whose nodes have only just come back", () =>
  expectRecovery("quorum", 3, async (world) => {
    const [one, two, three] = world.nodes.map(({ name }) => name);
    world.network.split([one], [two, three]);
    world.network.split([two], [three]);
    await world.pass(8000);
    for (const node of world.nodes) node.diskDelay = 2000;
    world.heal();
    await world.pass(6000);
    expect(world.logs.filter((line) => line.includes("although its nodes run"))).toEqual([]);
    for (const node of world.nodes) node.diskDelay = 0;
  }));
