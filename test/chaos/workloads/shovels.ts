import { consume, publish } from "../clients/amqp091.ts";
import { declare, define, ONE_CONSUMER, QUEUE_TYPES, urisOf } from "../definitions.ts";
import type { Traffic } from "../traffic.ts";

/** A shovel within the cluster, and one over each version of AMQP. */
export default async function shovels(traffic: Traffic) {
  const ends = {
    local: (end: string, queue: string) => ({ [`${end}-uri`]: "amqp://", [`${end}-queue`]: queue }),
    amqp091: (end: string, queue: string) => ({ [`${end}-uri`]: urisOf(traffic), [`${end}-queue`]: queue }),
    amqp10: (end: string, queue: string) => ({
      [`${end}-protocol`]: "amqp10",
      [`${end}-uri`]: urisOf(traffic),
      [`${end}-address`]: `/queues/${queue}`,
    }),
  };
  for (const [kind, endOf] of Object.entries(ends)) {
    const [from, to] = [traffic.random.pick(QUEUE_TYPES), traffic.random.pick(QUEUE_TYPES)];
    const source = await declare(traffic, `shovel-${kind}-${from}-${to}`, from);
    const target = await declare(traffic, `${source}-end`, to, ONE_CONSUMER);
    const value = { ...endOf("src", source), ...endOf("dest", target), "reconnect-delay": 1 };
    await define(traffic, `parameters/shovel/%2F/${source}`, { value });
    const ledger = traffic.ledger(source, { repeats: "allowed", order: "strict" });
    publish(traffic, ledger, source);
    consume(traffic, ledger, target);
  }
}
