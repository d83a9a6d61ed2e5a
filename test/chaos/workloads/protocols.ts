import * as amqp091 from "../clients/amqp091.ts";
import * as amqp10 from "../clients/amqp10.ts";
import * as http from "../clients/http.ts";
import * as stomp from "../clients/stomp.ts";
import { declare, ONE_CONSUMER, QUEUE_TYPES } from "../definitions.ts";
import type { Traffic } from "../traffic.ts";

/** Each protocol publishes to each type of queue, and one of them consumes. */
export default async function protocols(traffic: Traffic) {
  const clients = Object.entries({ amqp091, amqp10, stomp });
  for (const type of QUEUE_TYPES) {
    const shift = traffic.random.between(0, clients.length - 1);
    for (const [index, [from, publisher]] of clients.entries()) {
      const [to, consumer] = clients[(index + shift) % clients.length];
      const isSingle = traffic.random.chance(0.5);
      const queue = await declare(traffic, `${from}-${type}-${to}`, type, isSingle ? ONE_CONSUMER : {});
      const ledger = traffic.ledger(queue, { repeats: "marked", order: isSingle ? "strict" : "unless-marked" });
      publisher.publish(traffic, ledger, queue);
      consumer.consume(traffic, ledger, queue);
    }
  }
  const type = traffic.random.pick(QUEUE_TYPES);
  const queue = await declare(traffic, `http-${type}`, type, ONE_CONSUMER);
  const ledger = traffic.ledger(queue, { repeats: "marked", order: "strict" });
  http.publish(traffic, ledger, queue);
  amqp091.consume(traffic, ledger, queue);
}
