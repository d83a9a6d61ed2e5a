import type { ExchangeRequest } from "../../catalog/equivalence.ts";
import type { FieldTable } from "../../protocols/amqp091/field-table.ts";
import type { BindingRequest } from "../../vhost/topology.ts";

export interface InspectedQueue {
  readonly messages: number;
  readonly consumers: number;
  /** These two are known only of a queue in Leveret. */
  readonly isStream?: boolean;
  readonly id?: string;
}

/** Queues, exchanges and bindings. All that it makes is durable. */
export interface EndpointTopology {
  /** Nothing if there is no such queue. */
  inspectQueue(name: string): Promise<InspectedQueue | undefined>;
  declareQueue(name: string, table: FieldTable): Promise<unknown>;
  deleteQueue(name: string): Promise<unknown>;
  hasExchange(name: string): Promise<boolean>;
  declareExchange(name: string, request: ExchangeRequest): Promise<unknown>;
  /** Like `declareExchange`, but resolves to false if the broker does not know the type. */
  tryExchangeType(name: string, request: ExchangeRequest): Promise<boolean>;
  deleteExchange(name: string): Promise<unknown>;
  bind(request: BindingRequest): Promise<void>;
  unbind(request: BindingRequest): Promise<void>;
}

/** Declares the queue only if it is missing, since one that exists may have any arguments.  */
export async function ensureQueue(topology: EndpointTopology, name: string, table: FieldTable, mayDeclare = true) {
  const found = await topology.inspectQueue(name);
  if (found) return { ...found, isNew: false };
  if (!mayDeclare) throw new Error(`there is no queue '${name}', and the shovel is set not to declare it`);
  await topology.declareQueue(name, table);
  return { messages: 0, consumers: 0, ...(await topology.inspectQueue(name)), isNew: true };
}
