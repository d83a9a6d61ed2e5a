// A super stream is a direct exchange, and its partitions are the streams that are bound to it. Clients choose among
// them by themselves, so all must get the same list in the same order.

import type { Access } from "../../access/access.ts";
import { loadTable } from "../../catalog/definitions.ts";
import type { FieldTable } from "../../protocols/amqp091/field-table.ts";
import { asInteger, asText, tableFromJson } from "../../protocols/amqp091/field-value.ts";
import { BrokerError } from "../../runtime/broker-error.ts";
import type { Binding, Exchange } from "../../vhost/exchange.ts";
import type { Topology } from "../../vhost/topology.ts";
import type { VirtualHost } from "../../vhost/virtual-host.ts";
import { checkLength, checkName, declareStream, findStream } from "./streams.ts";

const ORDER = "x-stream-partition-order";
const DEFAULT_MAX_PARTITIONS = 1000;

/** One user in one vhost. */
interface User {
  readonly vhost: VirtualHost;
  readonly access: Access;
  readonly topology: Topology;
}

export interface Partition {
  readonly stream: string;
  readonly bindingKey: string;
}

/** One that was made by hand, or has lost its partitions, may lack either mark. */
export function isSuperStream({ definition, outgoing }: Exchange): boolean {
  for (const binding of outgoing) if (!binding.arguments.has(ORDER)) return false;
  return outgoing.size > 0 || loadTable(definition.arguments).has("x-super-stream");
}

export function partitionsOf(vhost: VirtualHost, name: string): Partition[] {
  return [...vhost.requireExchange(name).outgoing]
    .filter(({ destination }) => destination === findStream(vhost, destination.name))
    .map((binding) => ({ order: orderOf(binding), stream: binding.destination.name, bindingKey: binding.routingKey }))
    .sort((left, right) => left.order - right.order || (left.stream < right.stream ? -1 : 1));
}

export function checkPartitionCount({ context }: VirtualHost, count: number): void {
  const limit = context.settings.maxSuperStreamPartitions ?? DEFAULT_MAX_PARTITIONS;
  if (count < 1 || count > limit)
    throw new BrokerError("precondition-failed", `a super stream must have 1 to ${limit} partitions, not ${count}`);
}

/** Resolves to false if it exists. The exchange comes after its streams, so a failed attempt can be made again. */
export async function createSuperStream(
  { vhost, access, topology }: User,
  name: string,
  partitions: readonly Partition[],
  table: FieldTable,
): Promise<boolean> {
  checkName(name);
  checkPartitionCount(vhost, partitions.length);
  if (new Set(partitions.map(({ stream }) => stream)).size < partitions.length)
    throw new BrokerError("precondition-failed", "the partitions of a super stream must differ");
  for (const right of ["configure", "read"] as const) access.check(right, "exchange", name);
  for (const { stream, bindingKey } of partitions) {
    checkName(stream);
    checkLength("a binding key", bindingKey);
    for (const right of ["configure", "write"] as const) access.check(right, "queue", stream);
  }
  if (vhost.exchanges.has(name)) return false;

  for (const { stream } of partitions) await declareStream(topology, stream, table);
  const exchange = { type: "direct", durable: true, autoDelete: false, internal: false };
  await topology.declareExchange(name, { ...exchange, arguments: tableFromJson({ "x-super-stream": true }) });
  const bindings = partitions.map(({ stream, bindingKey }, order) =>
    topology.bind({
      source: name,
      destinationKind: "queue",
      destination: stream,
      routingKey: bindingKey,
      arguments: tableFromJson({ [ORDER]: order }),
    }),
  );
  const failure = (await Promise.allSettled(bindings)).find((result) => result.status === "rejected");
  if (!failure) return true;
  await topology.deleteExchange(name, { ifUnused: false });
  throw failure.reason;
}

/** The exchange goes last, so a failed attempt can be made again. */
export async function deleteSuperStream({ vhost, access, topology }: User, name: string): Promise<void> {
  checkName(name);
  access.check("configure", "exchange", name);
  const partitions = partitionsOf(vhost, name);
  // An ordinary exchange that feeds streams is not one, and its streams must not go with it.
  if ([...vhost.requireExchange(name).outgoing].some((binding) => !binding.arguments.has(ORDER)))
    throw new BrokerError("precondition-failed", `${vhost.describe("exchange", name)} is not a super stream`);
  for (const { stream } of partitions) access.check("configure", "queue", stream);
  for (const { stream } of partitions) await topology.deleteQueue(stream, { ifUnused: false, ifEmpty: false });
  await topology.deleteExchange(name, { ifUnused: false });
}

/** Bindings that are made by hand may have it as text, or not at all. */
function orderOf(binding: Binding): number {
  const value = binding.arguments.get(ORDER);
  return asInteger(value) ?? (Number(asText(value)) || 0);
}
