import { WATERMARK_MILLISECONDS } from "./disk-harm.ts";
import type { Publish } from "./ledger.ts";
import type { ClusterNode } from "./node.ts";
import { ClusterScenario } from "./scenario.ts";
import type { QueueType, World } from "./world.ts";
import { SimulatedDisk } from "../world/disk.ts";

/** After the script the cluster must recover by itself, with every confirmed message. */
export async function expectRecovery(
  type: QueueType,
  groupSize: number,
  script: (world: World) => Promise<void>,
  seedCount = 5,
): Promise<void> {
  for (let seed = 1; seed <= seedCount; seed++) {
    const scenario = new ClusterScenario(type, seed, { nodeCount: 3, groupSize });
    const { world } = scenario;
    await scenario.run(async () => {
      const policy: Record<string, string | number> =
        groupSize === 3 ? { "ha-mode": "all" } : { "ha-mode": "exactly", "ha-params": groupSize };
      if (type === "mirrored") await world.clock.run(world.setPolicy(world.nodes[0], policy));
      await awaitMembers(world, groupSize);
      await confirmOne(world);
      await script(world);
    });
  }
}

export function awaitMembers(world: World, count: number): Promise<void> {
  return world.waitOut(() => world.leader?.site!.replica?.policy.members.length !== count && "members are missing");
}

export async function confirmOne(world: World): Promise<void> {
  await world.waitOut(() => !world.leader?.clients && "there is no leader");
  const publish = world.leader!.clients!.publish(true)!;
  await awaitConfirm(world, publish);
  await world.pass(WATERMARK_MILLISECONDS);
}

export function awaitConfirm(world: World, publish: Publish): Promise<void> {
  return world.waitOut(() => publish.outcome !== "confirmed" && `the publish is ${publish.outcome ?? "not confirmed"}`);
}

export function awaitSuccessor(world: World, former: ClusterNode): Promise<void> {
  return world.waitOut(() => (world.leader ?? former) === former && "nobody has taken over");
}

/** The leader comes first. */
export function castOf({ leader, nodes }: World): ClusterNode[] {
  return [leader!, ...nodes.filter((node) => node !== leader)];
}

export function loseDisk(world: World, node: ClusterNode): void {
  node.kill();
  node.disk = new SimulatedDisk(world.random);
}
