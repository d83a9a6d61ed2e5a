import { tableFromJson } from "../../../../src/protocols/amqp091/field-value.ts";
import { Consumer } from "../consumer.ts";
import type { ClusterNode } from "../node.ts";
import type { World } from "../world.ts";

/** A workload's queue. Its name says its kind, and begins with an underscore, which the main queue's policy leaves out. */
export class SideQueue {
  readonly name: string;
  readonly #world: World;
  readonly #arguments: Record<string, string | number>;
  readonly #autoDelete: boolean;

  constructor(world: World, purpose: string, queueArguments = {}, autoDelete = false) {
    this.#world = world;
    const kinds = ["mirrored", ...(autoDelete ? [] : ["quorum"]), ...(world.mayHarmDisk ? [] : ["unreplicated"])];
    const kind = world.random.pick(kinds);
    this.name = `_${kind}.${purpose}`;
    this.#arguments = { ...queueArguments, ...(kind === "quorum" && { "x-queue-type": "quorum" }) };
    this.#autoDelete = autoDelete;
  }

  readonly declare = ({ clients }: ClusterNode) =>
    clients!.client.declareQueue(this.name, {
      durable: true,
      exclusive: false,
      autoDelete: this.#autoDelete,
      arguments: tableFromJson(this.#arguments),
    });

  delete({ clients }: ClusterNode, { ifEmpty = false, ifUnused = false } = {}): Promise<number> {
    return clients!.client.topology.deleteQueue(this.name, { ifEmpty, ifUnused });
  }

  /** Settles all that it has, if it exists. */
  drain(): Promise<void> {
    const world = this.#world;
    return world.insist(async (node) => {
      if (!world.queues.named(this.name)) return;
      const consumer = new Consumer(node, world, this.name);
      await consumer.drain().finally(() => consumer.close());
    }, "runs the clock");
  }
}
