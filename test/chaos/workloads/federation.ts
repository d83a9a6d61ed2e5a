import { FULL_RIGHTS } from "../../support/http.ts";
import { consume, publish } from "../clients/amqp091.ts";
import { ask, declare, define, ONE_CONSUMER, QUEUE_TYPES, untilBound, urisOf } from "../definitions.ts";
import type { Traffic } from "../traffic.ts";

const PROMISES = { repeats: "allowed", order: "strict" } as const;

/** An exchange and a queue have their upstream in another vhost, which they reach over the network. */
export default async function federation(traffic: Traffic) {
  const vhost = "upstream";
  const policy = { "federation-upstream": vhost };
  const anyType = () => traffic.random.pick(QUEUE_TYPES);
  await define(traffic, `vhosts/${vhost}`, {});
  await define(traffic, `permissions/${vhost}/guest`, FULL_RIGHTS);
  const value = { uri: urisOf(traffic, vhost), "reconnect-delay": 1, "queue-type": "quorum" };
  await define(traffic, `parameters/federation-upstream/%2F/${vhost}`, { value });

  const exchange = "federated-exchange";
  for (const each of [vhost, "%2F"])
    await define(traffic, `exchanges/${each}/${exchange}`, { type: "fanout", durable: true });
  const bound = await declare(traffic, `${exchange}-end`, anyType(), ONE_CONSUMER);
  await ask(traffic.nodes[0], `POST bindings/%2F/e/${exchange}/q/${bound}`, {});
  await define(traffic, `policies/%2F/${exchange}`, { pattern: `^${exchange}$`, definition: policy });
  await untilBound(traffic, vhost, exchange);
  const ofExchange = traffic.ledger(exchange, PROMISES);
  publish(traffic, ofExchange, "", { vhost, exchange });
  consume(traffic, ofExchange, bound);

  const queue = await declare(traffic, "federated-queue", anyType(), {}, { vhost });
  await declare(traffic, queue, anyType(), ONE_CONSUMER, { policy });
  const ofQueue = traffic.ledger(queue, PROMISES);
  publish(traffic, ofQueue, queue, { vhost });
  consume(traffic, ofQueue, queue);
}
