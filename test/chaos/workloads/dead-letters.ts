import { deadLettersTo } from "../../support/client.ts";
import { consume, publish, subscribe } from "../clients/amqp091.ts";
import { declare, ONE_CONSUMER, QUEUE_TYPES } from "../definitions.ts";
import type { Traffic } from "../traffic.ts";

const NARROW = { "x-max-length": 20, "x-overflow": "reject-publish", ...ONE_CONSUMER };

/** Messages expire or are rejected, and go on to a queue that is often full. */
export default async function deadLetters(traffic: Traffic) {
  for (const type of QUEUE_TYPES) {
    const death = traffic.random.pick(["expired", "rejected"]);
    const name = `${death}-${type}`;
    const target = await declare(traffic, `${name}-end`, traffic.random.pick(QUEUE_TYPES), NARROW);
    const rule = death === "expired" ? { "x-message-ttl": 100 } : ONE_CONSUMER;
    await declare(traffic, name, type, { ...deadLettersTo(target), ...rule });
    const ledger = traffic.ledger(name, { repeats: "marked", order: "strict" });
    publish(traffic, ledger, name);
    if (death === "rejected") subscribe(traffic, name, (message, channel) => channel.reject(message, false));
    consume(traffic, ledger, target);
  }
}
