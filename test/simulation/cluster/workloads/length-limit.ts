import type { DropReason } from "../../../../src/queue/settings.ts";
import type { Route } from "../ledger.ts";
import type { ClusterNode } from "../node.ts";
import type { QueueRecord } from "../queues.ts";
import type { World } from "../world.ts";
import { DropRule } from "./drop-rule.ts";
import { SideQueue } from "./side-queue.ts";
import type { Workload } from "./workload.ts";

/** A queue that a policy keeps short by dropping its head, until the policy is removed. */
export class LengthLimit implements Workload {
  readonly #world: World;
  readonly #queue: SideQueue;
  readonly #route: Route;
  readonly #rule: DropRule;

  constructor(world: World) {
    this.#world = world;
    this.#queue = new SideQueue(world, "limited");
    this.#route = { queue: this.#queue.name, deletionTakes: "none" };
    this.#rule = new DropRule(world, this.#route, (node) => world.setLimit(node, this.#queue.name));
  }

  async setUp(): Promise<void> {
    const world = this.#world;
    await world.insist((node) => world.setLimit(node, this.#queue.name, { "max-length": world.random.between(1, 3) }));
    await world.insist(this.#queue.declare);
  }

  step(node: ClusterNode): void {
    const { random } = this.#world;
    if (random.chance(0.015)) this.redefine(node);
    else if (random.chance(0.15)) node.clients!.consume(this.#route);
    else node.clients!.publisherFor(this.#route).publish(true);
  }

  redefine(node: ClusterNode): void {
    this.#world.attempt(this.#rule.lift(node));
  }

  async finish(): Promise<void> {}

  audit(): void {
    this.#rule.audit();
  }

  dropped({ name }: QueueRecord, reason: DropReason, count: number): void {
    if (name === this.#queue.name && reason === "maxlen") this.#rule.dropped(count);
  }
}
