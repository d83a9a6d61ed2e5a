import type { Message } from "../../../../src/queue/message.ts";
import type { Publish, Route } from "../ledger.ts";
import type { ClusterNode } from "../node.ts";
import type { QueueRecord } from "../queues.ts";
import type { World } from "../world.ts";
import { declareExchange } from "../../world/user.ts";
import type { Place } from "./arrivals.ts";
import { Forwarding } from "./forwarding.ts";
import { SideQueue } from "./side-queue.ts";

/** How a source's messages die. The last source also expires, which it must not do while it holds letters. */
const DEATHS = {
  rejected: {},
  expired: { "x-message-ttl": 40 },
  maxlen: { "x-max-length": 0 },
  "maxlen and unused": { "x-max-length": 0, "x-expires": 1500 },
};

/** A queue whose messages all become dead letters. */
export class DeadLettering extends Forwarding {
  readonly #death: keyof typeof DEATHS;
  readonly #source: SideQueue;
  /** Null for a message that came back, since it is not known which of its rejections took effect. */
  readonly #rejections = new Map<Publish, Place | null>();

  constructor(world: World) {
    super(world, "dead", world.random.pick(["none", "full", "full", "missing", "unbound"]));
    const deaths = ["rejected", "rejected", "expired", "maxlen"] as const;
    this.#death = !world.mayHarmDisk && world.random.chance(0.25) ? "maxlen and unused" : world.random.pick(deaths);
    this.#source = new SideQueue(world, "dying", {
      ...DEATHS[this.#death],
      "x-dead-letter-exchange": this.exchange,
      "x-dead-letter-routing-key": this.target.name,
    });
  }

  rejected(publish: Publish, consumer: object): void {
    const place = { by: consumer, number: this.#rejections.size };
    this.#rejections.set(publish, this.#rejections.has(publish) ? null : place);
  }

  override dispatched(publish: Publish, queue: QueueRecord, message: Message): void {
    if (queue.name === this.#source.name && message.isRedelivered) this.#rejections.set(publish, null);
    super.dispatched(publish, queue, message);
  }

  override async finish(): Promise<void> {
    await super.finish();
    if (this.#death === "maxlen and unused") await this.world.insist((node) => this.#source.delete(node));
  }

  protected async declareSource(): Promise<Route> {
    const { world, exchange } = this;
    if (exchange !== "") await world.insist(({ clients }) => declareExchange(clients!.client, exchange, "fanout"));
    await world.insist(this.#source.declare);
    return { queue: this.#source.name, deletionTakes: "none" };
  }

  protected stepAtSource(node: ClusterNode): void {
    const { world, route } = this;
    const { random } = world;
    if (!node.siteOf(route.queue)) world.attempt(this.#source.declare(node));
    else if (this.#death === "rejected" && random.chance(0.5)) node.clients!.consume(route);
    else if (this.#death !== "rejected" && !world.mayHarmDisk && random.chance(0.05))
      world.attempt(this.#source.delete(node, { ifEmpty: true }));
    else for (let count = random.between(1, 3); count > 0; count--) node.clients!.publisherFor(route).publish(true);
  }

  protected placeOf(publish: Publish): Place | undefined {
    if (this.#death === "rejected") return this.#rejections.get(publish) ?? undefined;
    if (this.#death === "expired" && this.world.hasMovedClock) return undefined;
    return { by: publish.publisher, number: publish.id };
  }

  protected override async flushSource(): Promise<void> {
    if (this.#death === "rejected") await this.#source.drain();
  }
}
