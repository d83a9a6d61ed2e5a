import { expect, test } from "vitest";
import { seedAllChance } from "./patches.ts";
import { type QueueType, World } from "./world.ts";
import { Random } from "../world/random.ts";
import { RedriveWorkload } from "../queue/redrive.ts";
import { forEachSeed } from "../world/seeds.ts";
import { createLedger, WaitingWorkload } from "../queue/waiting-workload.ts";

/** Delays, retries, deduplication and redrive on replicated queues, while nodes are killed and cut off. */
async function run(type: QueueType, random: Random): Promise<void> {
  const world = new World(type, random, { groupSize: 3 });
  const { clock, nodes, network } = world;
  const ledger = createLedger();
  const parcels = new Map();
  const workloads = ({ core, clients } = random.pick(world.running)) => [
    new WaitingWorkload(clients!.client, clock, random, ledger),
    new RedriveWorkload(core!, clients!.client, random, parcels),
  ];
  const mend = async () => {
    network.heal();
    while (world.running.length < nodes.length) {
      for (const node of nodes) await node.start();
      await world.pass(100);
    }
  };

  await mend();
  const setUp = nodes[0].core!.broker.context.catalog.change((change) => {
    for (const { name } of nodes) change.put({ kind: "node", name, address: `${name}:1` });
    if (type === "quorum") change.put({ ...change.get("vhost", "/")!, defaultQueueType: "quorum" });
  });
  await clock.run(setUp);
  if (type === "mirrored") await clock.run(world.setPolicy(nodes[0], { "ha-mode": "all" }));
  for (const workload of workloads()) await clock.run(workload.declare());
  await world.pass(2500);

  for (let rounds = random.between(2, 6); rounds > 0; rounds--) {
    for (let steps = 6; steps > 0; steps--) {
      world.attempt(random.pick(workloads()).step());
      await world.pass(random.fraction() * 20);
      if (steps !== 3) continue;
      if (random.chance(0.7)) random.pick(nodes).kill();
      else network.partition(nodes.map(({ name }) => name));
    }
    await world.pass(random.pick([10, 400, 3000]));
    await mend();
    await world.pass(random.pick([10, 1000]));
  }
  await world.pass(10_000);
  for (const workload of workloads()) await clock.run(workload.drain());
}

test.for(["quorum", "mirrored"] as const)(
  "what waits in %s queues, or is being moved, outlasts failovers",
  async (type) => {
    const count = await forEachSeed(15, (seed) => {
      const random = new Random(seed);
      const undo = seedAllChance(random);
      return run(type, random).finally(undo);
    });
    expect(count).toBeGreaterThan(0);
  },
);
