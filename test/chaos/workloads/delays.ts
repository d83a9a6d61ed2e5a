import { consume, publish } from "../clients/amqp091.ts";
import { ask, declare, define, QUEUE_TYPES } from "../definitions.ts";
import type { Traffic } from "../traffic.ts";

const DELAY_MILLISECONDS = 1500;

/** One delayed exchange holds the messages of a queue of each type. */
export default async function delays(traffic: Traffic) {
  const exchange = "later";
  const table = { "x-delayed-type": "direct" };
  await define(traffic, `exchanges/%2F/${exchange}`, { type: "x-delayed-message", durable: true, arguments: table });
  for (const type of QUEUE_TYPES) {
    const queue = await declare(traffic, `delayed-${type}`, type);
    await ask(traffic.nodes[0], `POST bindings/%2F/e/${exchange}/q/${queue}`, { routing_key: queue });
    const ledger = traffic.ledger(queue, { repeats: "marked", order: "none", delayMilliseconds: DELAY_MILLISECONDS });
    publish(traffic, ledger, queue, { exchange, headersOf: () => ({ "x-delay": DELAY_MILLISECONDS }) });
    consume(traffic, ledger, queue);
  }
}
