import { type ExchangeDefinition, newId, type QueueDefinition } from "./definitions.ts";

export const DELAYED_EXCHANGE_TYPE = "x-delayed-message";

/** The hidden queue in which a new exchange is to keep its messages, if it is of the kind that does. */
export function delayQueueFor({ type, id, vhostId, durable }: ExchangeDefinition): QueueDefinition | undefined {
  if (type !== DELAYED_EXCHANGE_TYPE) return undefined;
  const identity = { kind: "queue", id: newId(), vhostId, name: `amq.delayed-${id}` } as const;
  return { ...identity, type: "quorum", durable, autoDelete: false, exchangeId: id, arguments: "" };
}
