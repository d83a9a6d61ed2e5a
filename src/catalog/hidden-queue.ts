import type { FieldTable } from "../protocols/amqp091/field-table.ts";
import { asInteger, asText, tableFromJson } from "../protocols/amqp091/field-value.ts";
import { type ExchangeDefinition, loadTable, newId, type QueueDefinition, storeTable } from "./definitions.ts";
import { checkNewQueue } from "./queue-arguments.ts";

export const DELAYED_EXCHANGE_TYPE = "x-delayed-message";
export const DEDUPLICATING_EXCHANGE_TYPE = "x-message-deduplication";

/** The hidden queue in which a new exchange is to keep its messages, if it is of a kind that does. */
export function hiddenQueueFor(exchange: ExchangeDefinition): QueueDefinition | undefined {
  const { type, id, vhostId, durable } = exchange;
  if (type !== DELAYED_EXCHANGE_TYPE && type !== DEDUPLICATING_EXCHANGE_TYPE) return undefined;
  const isDelayed = type === DELAYED_EXCHANGE_TYPE;
  const name = `amq.${isDelayed ? "delayed" : "deduplicated"}-${id}`;
  const table = isDelayed ? "" : storeTable(deduplicationArguments(exchange));
  return {
    kind: "queue",
    id: newId(),
    vhostId,
    name,
    type: "quorum",
    durable,
    autoDelete: false,
    exchangeId: id,
    arguments: table,
  };
}

/**
 * The arguments for a deduplicating exchange's hidden queue, taken from the exchange's own, where numbers may be given
 * as text. Throws `BrokerError` if they are invalid.
 */
function deduplicationArguments(exchange: ExchangeDefinition): FieldTable {
  const exchangeArguments = loadTable(exchange.arguments);
  const given = ["x-cache-size", "x-cache-ttl"].flatMap((name) => {
    const value = exchangeArguments.get(name);
    if (!value) return [];
    const text = asText(value) ?? "";
    return [[name, asInteger(value) ?? (/^\d+$/.test(text) ? Number(text) : text)] as const];
  });
  const table = tableFromJson({ "x-message-deduplication": true, ...Object.fromEntries(given) });
  checkNewQueue(
    { durable: true, exclusive: false, autoDelete: false, arguments: table },
    "quorum",
    `exchange '${exchange.name}'`,
  );
  return table;
}
