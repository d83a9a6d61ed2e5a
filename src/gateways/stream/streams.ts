import type { FieldTable } from "../../protocols/amqp091/field-table.ts";
import { field } from "../../protocols/amqp091/field-value.ts";
import type { Properties } from "../../protocols/stream/fields.ts";
import { BrokerError } from "../../runtime/broker-error.ts";
import type { HostedQueue } from "../../vhost/hosted-queue.ts";
import type { Topology } from "../../vhost/topology.ts";
import type { VirtualHost } from "../../vhost/virtual-host.ts";

const MAX_NAME_BYTES = 255;

/** The protocol gives all arguments as text. */
// oxfmt-ignore
const NUMERIC_ARGUMENTS = [
  "max-length-bytes", "stream-max-segment-size-bytes", "stream-filter-size-bytes", "initial-cluster-size",
];
const TEXT_ARGUMENTS = ["max-age", "queue-leader-locator"];

/** A queue of another type is not found. */
export function findStream(vhost: VirtualHost, name: string): HostedQueue | undefined {
  const queue = vhost.findQueue(name);
  return queue?.definition.type === "stream" ? queue : undefined;
}

export function requireStream(vhost: VirtualHost, name: string): HostedQueue {
  const stream = findStream(vhost, name);
  if (!stream) throw new BrokerError("not-found", `no stream '${name}' in vhost '${vhost.name}'`);
  return stream;
}

/** For the names of publishers, consumers and binding keys. */
export function checkLength(kind: string, name: string): void {
  if (Buffer.byteLength(name) > MAX_NAME_BYTES)
    throw new BrokerError("precondition-failed", `${kind} may have at most ${MAX_NAME_BYTES} bytes`);
}

/** For a new stream or super stream, which the other protocols must be able to name too. */
export function checkName(name: string): void {
  checkLength("a name", name);
  if (name === "" || name.startsWith("amq.") || /[\r\n]/.test(name))
    throw new BrokerError("precondition-failed", "a name may not be empty, begin with 'amq.' or hold a line break");
}

/** The queue arguments that a request's properties stand for. As in RabbitMQ, unknown ones are left out. */
export function argumentsOf(properties: Properties): FieldTable {
  const table = new Map([["x-queue-type", field.text("stream")]]);
  for (const [key, text] of properties) {
    if (TEXT_ARGUMENTS.includes(key)) table.set(`x-${key}`, field.text(text));
    if (!NUMERIC_ARGUMENTS.includes(key)) continue;
    if (!/^\d{1,19}$/.test(text)) throw new BrokerError("precondition-failed", `${key} must be a whole number`);
    table.set(`x-${key}`, field.integer(Math.min(Number(text), Number.MAX_SAFE_INTEGER)));
  }
  return table;
}

export function declareStream(topology: Topology, name: string, table: FieldTable): Promise<HostedQueue> {
  return topology.declareQueue(name, { durable: true, exclusive: false, autoDelete: false, arguments: table });
}
