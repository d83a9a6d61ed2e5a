import { setTimeout as sleep } from "node:timers/promises";
import { publish, subscribe } from "../clients/amqp091.ts";
import { declare, QUEUE_TYPES } from "../definitions.ts";
import type { Traffic } from "../traffic.ts";

const TABLE = { "x-order-by": "header:key", "x-delayed-retry-type": "all", "x-delayed-retry-min": 50 };

/** Two workers share a queue, and fail at some messages, which are retried after a pause and must hold up their keys. */
export default async function orderByKey(traffic: Traffic) {
  for (const type of QUEUE_TYPES) {
    const queue = await declare(traffic, `keyed-${type}`, type, TABLE);
    const ledger = traffic.ledger(queue, { repeats: "marked", order: "strict", keys: 7 });
    publish(traffic, ledger, queue, { headersOf: ({ key }) => ({ key }) });
    const work = async (message, channel) => {
      await sleep(traffic.random.between(0, 20));
      if (!message.fields.redelivered && traffic.random.chance(0.1)) return channel.nack(message);
      ledger.receive(message.content, message.fields.redelivered);
      channel.ack(message);
    };
    for (let worker = 0; worker < 2; worker++) subscribe(traffic, queue, work);
  }
}
