import assert from "node:assert/strict";
import { setImmediate } from "node:timers/promises";
import { Audit } from "./audit.ts";
import { beginChange } from "./changes.ts";
import { Faults } from "./faults.ts";
import type { Publish } from "./ledger.ts";
import type { ClusterNode } from "./node.ts";
import { deleteIfCopyless } from "./operator.ts";
import { seedAllChance } from "./patches.ts";
import { attachProbes } from "./probes.ts";
import { type QueueType, type Shape, World } from "./world.ts";
import { Random } from "../world/random.ts";
import { chooseWorkloads } from "./workloads/choose.ts";

/** A cluster under load goes through a storm of faults. Then it must recover by itself, and account for every message. */
export class ClusterScenario {
  readonly world: World;
  readonly #faults: Faults;

  constructor(type: QueueType, seed: number, shape: Shape = {}) {
    this.world = new World(type, new Random(seed), shape);
    this.#faults = new Faults(this.world);
  }

  /** A script takes the place of the storm. */
  async run(script?: () => Promise<void>): Promise<void> {
    const { world } = this;
    const fail = (error) => world.fail(error);
    process.on("unhandledRejection", fail);
    const undos = [seedAllChance(world.random), ...attachProbes(world)];
    try {
      await this.#found(script ? {} : this.#faults.promotion);
      await (script ? script() : this.#storm());
      await this.#recover();
      await new Audit(world).run();
    } catch (error) {
      await setImmediate();
      throw world.failure ?? error;
    } finally {
      for (const undo of undos) undo();
      await setImmediate();
      process.off("unhandledRejection", fail);
    }
    if (world.failure) throw world.failure;
  }

  async #found(promotion: Faults["promotion"]): Promise<void> {
    const { world } = this;
    const { random, nodes, clock } = world;
    await this.#startAll();
    const registration = nodes[0].core!.broker.context.catalog.change((change) => {
      for (const { name } of nodes) change.put({ kind: "node", name, address: `${name}:1`, hasStreams: true });
    });
    await clock.run(registration);
    if ((world.type === "mirrored" || world.changesType) && random.chance(0.8))
      await clock.run(world.setPolicy(nodes[0], { "ha-mode": "all", ...promotion }));
    await clock.run(world.declare(random.pick(nodes)));
    await world.pass(random.pick([0, 50, 600]));
    this.#faults.harm?.takeBackup();
  }

  async #startWorkloads(): Promise<void> {
    const { world } = this;
    const { random } = world;
    world.transactionShare = random.pick([0, 0.5, 1]);
    await world.insist((node) => world.putPolicy(node, "policy", "^_mirrored", { "ha-mode": "all" }));
    for (const workload of chooseWorkloads(world)) {
      await workload.setUp();
      world.workloads.push(workload);
    }
    for (let rounds = random.pick([0, 3, 10]); rounds > 0; rounds--) {
      await world.work();
      await world.pass(random.pick([5, 120]));
    }
  }

  async #storm(): Promise<void> {
    const { world } = this;
    const { random } = world;
    await this.#startWorkloads();
    const pace = random.pick([
      [2, 30],
      [2, 30, 300],
      [2, 30, 300, 300, 3500],
    ]);
    for (let steps = random.between(3, 16); steps > 0; steps--) {
      await world.work();
      if (world.changesType && random.chance(0.7)) await beginChange(world);
      await this.#faults.strike();
      await world.work();
      // Now and then for longer than a publish waits for a leader.
      await world.pass(random.chance(0.002) ? 35_000 : random.fraction() * random.pick(pace));
      await this.#faults.mend(random.pick([0.1, 0.5, 1]));
      await world.pass(random.fraction() * random.pick(pace));
    }
  }

  async #startAll(): Promise<void> {
    const { world } = this;
    for (let attempts = 0; world.running.length < world.nodes.length; attempts++) {
      assert(attempts < 300, "no recovery: a node does not start");
      for (const node of world.nodes) await node.start();
      await world.pass(Math.min(10 * (attempts + 1), 200));
    }
  }

  /** Every publish gets its outcome, and then a new one is confirmed through each node. */
  async #recover(): Promise<void> {
    const { world } = this;
    const { nodes } = world;
    await this.#faults.mend(1);
    await this.#startAll();
    await deleteIfCopyless(world);
    await this.#startAll();
    for (const { clients } of nodes) clients!.stopConsuming();
    const probes = new Map<ClusterNode, Publish | undefined>();
    const isServed = (node: ClusterNode) => {
      const probe = probes.get(node);
      if (!node.site) world.attempt(world.declare(node));
      else if (!probe || probe.outcome === "nacked" || (probe.outcome && probe.takenBy?.id !== node.site.id))
        probes.set(node, node.clients!.publish());
      return probes.get(node)?.outcome === "confirmed" && node.clients!.hasAllOutcomes && node.site !== undefined;
    };
    await world.waitOut(() => nodes.map(isServed).includes(false) && "publishes are not confirmed");
  }
}
