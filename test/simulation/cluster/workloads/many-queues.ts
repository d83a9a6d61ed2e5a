import type { Route } from "../ledger.ts";
import type { ClusterNode } from "../node.ts";
import type { World } from "../world.ts";
import { SideQueue } from "./side-queue.ts";
import type { Workload } from "./workload.ts";

/** More queues than a node catches up at once, so that their transfers compete for each link and disk. */
export class ManyQueues implements Workload {
  readonly #world: World;
  readonly #queues: SideQueue[];
  readonly #routes: Route[];

  constructor(world: World) {
    this.#world = world;
    this.#queues = Array.from(
      { length: world.random.between(6, 14) },
      (_, index) => new SideQueue(world, `many-${index}`),
    );
    this.#routes = this.#queues.map(({ name }) => ({ queue: name, deletionTakes: "none" }));
  }

  async setUp(): Promise<void> {
    for (const queue of this.#queues) await this.#world.insist(queue.declare);
  }

  step({ clients }: ClusterNode): void {
    const { random } = this.#world;
    for (const route of this.#routes) {
      if (random.chance(0.05)) clients!.consume(route);
      else if (random.chance(0.4)) clients!.publisherFor(route).publish(true);
    }
  }

  async finish(): Promise<void> {}
}
