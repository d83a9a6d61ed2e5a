import { setTimeout as sleep } from "node:timers/promises";
import { publish, subscribe } from "../clients/amqp091.ts";
import { declare, ONE_CONSUMER, QUEUE_TYPES } from "../definitions.ts";
import { MEMORY_CAP_BYTES } from "../machine.ts";
import type { Traffic } from "../traffic.ts";

const BODY_BYTES = 512 * 1024;
const COUNT = Math.ceil((1.25 * MEMORY_CAP_BYTES) / BODY_BYTES);

/** A queue is given more than fits under the memory cap, and its consumer takes next to nothing until it has all. */
export default async function backlog(traffic: Traffic) {
  const type = traffic.random.pick(QUEUE_TYPES);
  const queue = await declare(traffic, `backlog-${type}`, type, ONE_CONSUMER);
  const ledger = traffic.ledger(queue, { repeats: "marked", order: "strict" }, (id) => (id < COUNT ? BODY_BYTES : 60));
  publish(traffic, ledger, queue);
  const filled = (async () => {
    while (ledger.sentCount < COUNT && traffic.phase !== "draining") await sleep(100);
  })();
  subscribe(traffic, queue, async (message, channel) => {
    ledger.receive(message.content, message.fields.redelivered);
    await filled;
    channel.ack(message);
  });
}
