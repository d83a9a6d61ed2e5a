import type { Client } from "../../../src/session/client.ts";
import type { Session } from "../../../src/session/session.ts";
import type { Message } from "../../../src/queue/message.ts";
import type { Publish } from "./ledger.ts";
import type { ClusterNode } from "./node.ts";
import type { World } from "./world.ts";
import { connect, messageFor, openSession } from "../world/user.ts";

export const QUEUE = "work";

/** A publisher and a consumer on one node, for the life of its process. */
export class Clients {
  readonly client: Client;
  readonly publishes: Publish[] = [];
  readonly #node: ClusterNode;
  readonly #world: World;
  readonly #publisher: Session;
  #consumer: { session: Session; held: Map<number, Publish> } | undefined;

  constructor(node: ClusterNode, world: World) {
    this.#node = node;
    this.#world = world;
    this.client = connect(node.core!.broker);
    this.#publisher = openSession(this.client, (message) => (world.ledger.identify(message).mustSurvive = false));
    this.#publisher.selectConfirms((first, last, isStored) => {
      for (const publish of this.publishes.slice(first - 1, last)) world.concluded(node, publish, isStored);
    });
  }

  get hasAllOutcomes(): boolean {
    return this.publishes.every(({ outcome }) => outcome);
  }

  publish(isPersistent = this.#world.random.chance(0.9)): Publish | undefined {
    const { random, ledger, type } = this.#world;
    const { site } = this.#node;
    if (!site) return undefined;
    const size = random.between(8, random.pick([20, 200, 1500]));
    const publish = ledger.add(this, site.id, size, isPersistent || type === "quorum");
    this.#world.trace(`${this.#node.name} publishes ${publish.id}`);
    this.publishes.push(publish);
    this.#publisher.publish(messageFor(QUEUE, publish.body, { deliveryMode: isPersistent ? 2 : 1 }), true);
    return publish;
  }

  /** Starts consuming, settles some deliveries, whose leader may be long gone, or dies with them. */
  consume(): void {
    const { random } = this.#world;
    if (!this.#consumer) return this.#subscribe();
    if (random.chance(0.15)) return this.stopConsuming();
    const { session, held } = this.#consumer;
    for (const [tag, publish] of Array.from(held)) {
      if (random.chance(0.3)) continue;
      const outcome = random.chance(0.75) ? "ack" : "requeue";
      publish.wasAcked ||= outcome === "ack";
      held.delete(tag);
      session.settle(tag, false, outcome);
    }
  }

  /** Resolves to whether it was carried out. */
  async purge(): Promise<boolean> {
    const world = this.#world;
    const { site, name } = this.#node;
    if (!site) return false;
    const conclude = world.ledger.beginPurge(site.id);
    const purging = this.client.topology.purgeQueue(QUEUE).then((count) => {
      world.trace(`${name} has purged ${count}`);
      conclude(!world.hasDoomedLeader);
    });
    world.attempt(purging);
    return purging.then(
      () => true,
      () => false,
    );
  }

  stopConsuming(): void {
    void this.#consumer?.session.close();
    this.#consumer = undefined;
  }

  close(): Promise<void> {
    return this.client.close();
  }

  #subscribe(): void {
    const world = this.#world;
    const consumer = (this.#consumer = { session: openSession(this.client), held: new Map() });
    const latest = new Map();
    const deliver = (tag: number, message: Message) =>
      world.check(() => {
        consumer.held.set(tag, world.ledger.delivered(message, latest));
        world.trace(`${this.#node.name} gets ${consumer.held.get(tag).id}`);
      });
    const cancelled = () => this.#node.process?.soon(() => this.#consumer === consumer && this.stopConsuming());
    consumer.session.setPrefetch(world.random.between(1, 5), 0, false);
    const request = { queue: QUEUE, tag: "reader", isAutoAck: false, isExclusive: false, arguments: new Map() };
    const consuming = consumer.session.consume({
      ...request,
      accepted() {},
      createOutput: () => ({ deliver, cancelled }),
    });
    world.attempt(consuming, cancelled);
  }
}
