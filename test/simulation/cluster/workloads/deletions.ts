import assert from "node:assert/strict";
import type { DropReason } from "../../../../src/queue/settings.ts";
import type { Route } from "../ledger.ts";
import type { ClusterNode } from "../node.ts";
import type { QueueRecord } from "../queues.ts";
import type { World } from "../world.ts";
import { SideQueue } from "./side-queue.ts";
import type { Workload } from "./workload.ts";

export const DELETION_CAUSES = ["plain", "if-empty", "if-unused", "expires", "auto-delete"] as const;
type Cause = (typeof DELETION_CAUSES)[number];

/** A queue that is deleted for one cause, and declared anew, while mandatory publishes race with both. */
export class Deleting implements Workload {
  readonly #world: World;
  readonly #cause: Cause;
  readonly #queue: SideQueue;
  readonly #route: Route;
  readonly #expiresAfter: number;
  /** By queue, when the latest declare that has been answered was sent. */
  readonly #declaredAt = new Map<string, number>();
  /** By queue, how many messages a client or the counter of drops was told had gone with it. */
  readonly #told = new Map<string, number>();
  /** The queues that were deleted before any fault, which leaves no excuse for telling nobody. */
  readonly #deletedCalmly = new Set<string>();
  /** How eager consumers are. With many, the queue is never unused. */
  readonly #appetite: number;
  #hasHadConsumer = false;
  #isFinished = false;

  constructor(world: World, cause: Cause) {
    this.#world = world;
    this.#cause = cause;
    this.#appetite = world.random.pick([0.03, 0.15, 0.5]);
    this.#expiresAfter = world.random.pick([100, 1000, 3000]);
    const queueArguments = cause === "expires" ? { "x-expires": this.#expiresAfter } : {};
    this.#queue = new SideQueue(world, cause, queueArguments, cause === "auto-delete");
    this.#route = { queue: this.#queue.name, deletionTakes: cause === "if-empty" ? "dispatched" : "all" };
  }

  setUp(): Promise<void> {
    return this.#world.insist((node) => this.#declare(node));
  }

  step(node: ClusterNode): void {
    const world = this.#world;
    const { random } = world;
    const consumer = node.clients!.consumers.get(this.#queue.name);
    const isCommanded = this.#cause !== "expires" && this.#cause !== "auto-delete";
    if (random.chance(node.siteOf(this.#queue.name) ? 0.15 : 0.7)) {
      world.attempt(this.#declare(node));
    } else if (consumer?.isClosed === false && random.chance(0.25)) {
      consumer.close();
    } else if (random.chance(consumer?.isClosed === false ? 0.5 : this.#appetite)) {
      this.#hasHadConsumer = true;
      node.clients!.consume(this.#route);
    } else if (isCommanded && random.chance(0.35)) {
      this.#delete(node);
    } else {
      this.#publish(node);
    }
  }

  async finish(): Promise<void> {
    await this.#queue.drain();
    if (this.#cause !== "expires" && this.#cause !== "auto-delete") return;
    // It could go in the middle of the audit.
    this.#isFinished = true;
    await this.#world.insist((node) => this.#queue.delete(node));
  }

  audit(): void {
    const { ledger, queues } = this.#world;
    for (const { id, name, isDeleted } of queues.all) {
      const told = this.#told.get(id) ?? 0;
      if (name !== this.#queue.name || !isDeleted || (told === 0 && !this.#deletedCalmly.has(id))) continue;
      const { length } = ledger.outstanding.filter(
        ({ takenBy, mustSurvive, wasDispatched }) => takenBy?.id === id && mustSurvive && !wasDispatched,
      );
      assert(length <= told, `${name} was deleted with ${length} messages, of which ${told} were reported`);
    }
  }

  dropped({ id }: QueueRecord, reason: DropReason, count: number): void {
    if (reason === "queue_deleted") this.#tell(id, count);
  }

  deleted({ id, name, isWrittenOff }: QueueRecord): void {
    const world = this.#world;
    if (name !== this.#queue.name || isWrittenOff || this.#isFinished) return;
    if (world.faultCount === 0) world.clock.after(100, () => world.faultCount === 0 && this.#deletedCalmly.add(id));
    if (this.#cause === "plain" || this.#cause === "if-empty") return;

    const user = world.nodes.find(
      (node) => node.clients?.consumers.get(name)?.queueId === id && this.#counts(node, id),
    );
    assert(!user, `${name} was deleted while it had a consumer on ${user?.name}`);
    assert(this.#cause !== "auto-delete" || this.#hasHadConsumer, `${name} was deleted before it had a consumer`);
    const unusedFor = world.clock.now() - (this.#declaredAt.get(id) ?? 0);
    assert(this.#cause !== "expires" || unusedFor >= this.#expiresAfter, `${name} expired ${unusedFor} ms after a use`);
  }

  /** A node without a lease may be taken for dead. The consumers of a queue without copies end with their link. */
  #counts(node: ClusterNode, id: string): boolean {
    const { etcd, nodes } = this.#world;
    const site = node.core!.multiNode!.sites.get(id)!;
    const home = nodes.find(({ name }) => name === site.leader);
    const isLinked = home === node || home?.core?.multiNode!.parts.network.peers.has(node.name) === true;
    return etcd.history.at(-1)!.leaseHolders.includes(node.name) && (site.isReplicated || isLinked);
  }

  async #declare(node: ClusterNode): Promise<void> {
    const sentAt = this.#world.clock.now();
    const { id } = (await this.#queue.declare(node)).definition;
    this.#world.trace(`${node.name} has declared ${this.#queue.name}`);
    this.#declaredAt.set(id, Math.max(sentAt, this.#declaredAt.get(id) ?? 0));
  }

  #publish(node: ClusterNode): void {
    if (node.clients && !node.isFenced) node.clients.publisherFor(this.#route).publish(true);
  }

  #delete(node: ClusterNode): void {
    const world = this.#world;
    const { random } = world;
    const site = node.siteOf(this.#queue.name);
    if (!site) return;
    world.trace(`${node.name} deletes ${this.#queue.name}`);
    const conditions = { ifEmpty: this.#cause === "if-empty", ifUnused: this.#cause === "if-unused" };
    world.attempt(this.#queue.delete(node, conditions).then((count) => this.#tell(site.id, count)));
    const rival = random.pick(world.running);
    rival.process!.after(random.fraction() * random.pick([2, 10, 300]), () => this.#publish(rival));
  }

  #tell(id: string, count: number): void {
    this.#told.set(id, (this.#told.get(id) ?? 0) + count);
  }
}
