import assert from "node:assert/strict";
import { encodeTable } from "../../../../src/protocols/amqp091/field-table.ts";
import { tableFromJson } from "../../../../src/protocols/amqp091/field-value.ts";
import type { Message } from "../../../../src/queue/message.ts";
import type { Publish, Route } from "../ledger.ts";
import type { ClusterNode } from "../node.ts";
import type { QueueRecord } from "../queues.ts";
import type { World } from "../world.ts";
import { declareExchange } from "../../world/user.ts";
import { Forwarding } from "./forwarding.ts";

/** A delayed exchange, whose hidden queue is the source. */
export class Delaying extends Forwarding {
  readonly #dueAt = new Map<Publish, number>();

  constructor(world: World) {
    super(world, "delayed", world.random.pick(["none", "full", "unbound"]));
  }

  override dispatched(publish: Publish, queue: QueueRecord, message: Message): void {
    const { clock, hasMovedClock } = this.world;
    const isEarly = clock.now() < (this.#dueAt.get(publish) ?? 0);
    assert(!isEarly || hasMovedClock, `delayed message ${publish.id} came early`);
    super.dispatched(publish, queue, message);
  }

  protected async declareSource(): Promise<Route> {
    const { world, exchange } = this;
    await world.insist(({ clients }) =>
      declareExchange(clients!.client, exchange, "x-delayed-message", { "x-delayed-type": "fanout" }),
    );
    const { name } = world.queues.live.find((queue) => queue.name.startsWith("amq.delayed"))!;
    return { queue: name, exchange, deletionTakes: "none" };
  }

  protected stepAtSource({ clients }: ClusterNode): void {
    const { random, clock } = this.world;
    const delay = random.between(1, random.pick([20, 300, 3000]));
    const headers = encodeTable(tableFromJson({ "x-delay": delay }));
    const publish = clients!.publisherFor(this.route).publish(true, { headers });
    this.#dueAt.set(publish, clock.now() + delay);
  }

  protected placeOf(): undefined {
    return undefined;
  }
}
