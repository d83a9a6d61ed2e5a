import { type Load, routeDigits } from "../load.ts";
import { ROUTE_SLOT, UNIQUE_SLOT } from "../message-batch.ts";

/** Every name starts with this, so a run cannot read or delete a queue that belongs to somebody else. */
const PREFIX = "leveret-perf";

export function queueName(load: Load, queue: number): string {
  return `${PREFIX}.${load.name}.${routeDigits(queue)}`;
}

export function exchangeName(load: Load): string {
  return load.exchange === "default" ? "" : `${PREFIX}.${load.name}.${load.exchange}`;
}

/** The routing key is a template: `MessageBatch` fills its slots for each message. */
export function publishRoute(load: Load): { exchange: string; routingKey: string } {
  const keys = {
    default: `${PREFIX}.${load.name}.${ROUTE_SLOT}`,
    direct: `key.${ROUTE_SLOT}`,
    fanout: "",
    topic: `key.${ROUTE_SLOT}.${UNIQUE_SLOT}.created`,
  };
  return { exchange: exchangeName(load), routingKey: keys[load.exchange] };
}

export function bindingsOf(load: Load): { queue: string; routingKey: string }[] {
  if (load.exchange === "default") return [];
  return Array.from({ length: Math.max(load.bindings, load.queues) }, (_, route) => ({
    queue: queueName(load, route % load.queues),
    routingKey: load.exchange === "topic" ? `*.${routeDigits(route)}.#` : `key.${routeDigits(route)}`,
  }));
}
