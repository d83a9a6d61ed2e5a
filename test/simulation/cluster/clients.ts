import type { Client } from "../../../src/session/client.ts";
import { Consumer } from "./consumer.ts";
import type { Publish, Route } from "./ledger.ts";
import type { ClusterNode } from "./node.ts";
import { Publisher } from "./publisher.ts";
import type { World } from "./world.ts";
import { connect } from "../world/user.ts";

/** The main queue, which every run has. */
export const QUEUE = "work";
const MAIN_ROUTE: Route = { queue: QUEUE, deletionTakes: "all" };

/** The publishers and consumers on one node, for the life of its process. */
export class Clients {
  readonly client: Client;
  /** By the name of their queue. */
  readonly consumers = new Map<string, Consumer>();
  readonly #node: ClusterNode;
  readonly #world: World;
  readonly #publishers = new Map<Route, Publisher>();

  constructor(node: ClusterNode, world: World) {
    this.#node = node;
    this.#world = world;
    this.client = connect(node.core!.broker);
  }

  get hasAllOutcomes(): boolean {
    return [...this.#publishers.values()].every(({ pending }) => pending.length === 0);
  }

  publisherFor(route: Route): Publisher {
    if (!this.#publishers.has(route))
      this.#publishers.set(route, new Publisher(this.#node, this.#world, route, "confirms"));
    return this.#publishers.get(route)!;
  }

  /** To the main queue. */
  publish(isPersistent = this.#world.random.chance(0.9)): Publish | undefined {
    return this.#node.site && this.publisherFor(MAIN_ROUTE).publish(isPersistent);
  }

  /** Starts a consumer, or lets the one that there is take a step. Some are transactional, unless the route has a target. */
  consume(route = MAIN_ROUTE, queue = route.queue): void {
    const world = this.#world;
    const consumer = this.consumers.get(queue);
    if (consumer && !consumer.isClosed) return consumer.step();
    const isTransactional = !route.target && world.random.chance(world.transactionShare);
    this.consumers.set(queue, new Consumer(this.#node, world, queue, isTransactional ? route : undefined).subscribe());
  }

  /** Resolves to whether it was carried out. */
  async purge(): Promise<boolean> {
    const world = this.#world;
    const { site, name } = this.#node;
    if (!site) return false;
    const conclude = world.ledger.beginPurge(world.queues.byId(site.id));
    const purging = this.client.topology.purgeQueue(QUEUE).then((count) => {
      world.trace(`${name} has purged ${count}`);
      conclude(!world.hasDoomedLeader(QUEUE));
    });
    world.attempt(purging);
    return purging.then(
      () => true,
      () => false,
    );
  }

  stopConsuming(): void {
    for (const consumer of this.consumers.values()) consumer.close();
  }

  close(): Promise<void> {
    return this.client.close();
  }
}
