import { loadTable, type QueueDefinition, storeTable } from "../../catalog/definitions.ts";
import { isSameDeclaration } from "../../catalog/equivalence.ts";
import { checkNewQueue, QUEUE_ARGUMENTS } from "../../catalog/queue-arguments.ts";
import { isQueueType, CONSUMED_TYPE_NAMES, QUEUE_TYPES } from "../../catalog/queue-types.ts";
import { nearestSpelling } from "../../catalog/spelling.ts";
import { field, fromJson, type Json } from "../../protocols/amqp091/field-value.ts";
import { BrokerError } from "../../runtime/broker-error.ts";

/** A queue keeps this many former declarations, and forgets the oldest. */
export const MAX_FORMER_DECLARATIONS = 16;
const TYPE_ARGUMENT = "x-queue-type";

export interface QueueChange {
  readonly type?: string | undefined;
  /** `null` removes an argument. Those that are not named stay. */
  readonly arguments: Readonly<Record<string, Json>>;
  /** From now on, only the resulting declaration is accepted. */
  readonly forgetsFormer?: boolean | undefined;
}

/** The definition that a change gives. Throws `BrokerError` if it cannot be made. `resource` names the queue. */
export function redefine(current: QueueDefinition, change: QueueChange, resource: string): QueueDefinition {
  const { [TYPE_ARGUMENT]: typeArgument, ...edits } = change.arguments;
  const type = change.type ?? typeArgument ?? current.type;
  if (type !== current.type && current.type === "stream") refuse(`${resource} is a stream, and must stay one`);
  if (typeof type !== "string" || !isQueueType(type) || (type === "stream" && current.type !== type)) {
    return refuse(`a queue can be changed to ${CONSUMED_TYPE_NAMES.join(" or ")}, and not to ${JSON.stringify(type)}`);
  }
  if (typeArgument === null) refuse(`'${TYPE_ARGUMENT}' cannot be removed: name the type that the queue is to have`);
  if ((typeArgument ?? type) !== type)
    refuse(`the type is given twice, as '${type}' and ${JSON.stringify(typeArgument)}`);
  const { durable, autoDelete } = current;
  if (!QUEUE_TYPES[type].mayBeTemporary && (!durable || autoDelete)) {
    refuse(`${resource} is ${durable ? "auto-delete" : "not durable"}, which a ${type} queue cannot be`);
  }

  const table = new Map(loadTable(current.arguments));
  if (type !== current.type) {
    for (const name of table.keys()) if ((QUEUE_ARGUMENTS.get(name)?.only ?? type) !== type) table.delete(name);
    table.set(TYPE_ARGUMENT, field.text(type));
  }
  for (const [name, value] of Object.entries(edits)) {
    if (!QUEUE_ARGUMENTS.has(name) && !table.has(name)) {
      refuse(
        `'${name}' is not a queue argument; the nearest is '${nearestSpelling(name, [...QUEUE_ARGUMENTS.keys()])}'`,
      );
    }
    if (value === null) table.delete(name);
    else table.set(name, fromJson(value));
  }
  checkNewQueue({ durable, autoDelete, exclusive: false, arguments: table }, type, resource);

  const next = { type, arguments: storeTable(table) };
  const formerly = [{ type: current.type, arguments: current.arguments }, ...(current.formerly ?? [])]
    .filter((former) => !change.forgetsFormer && !isSameDeclaration(former, next))
    .slice(0, MAX_FORMER_DECLARATIONS);
  return { ...current, ...next, formerly: formerly.length > 0 ? formerly : undefined };
}

function refuse(problem: string): never {
  throw new BrokerError("precondition-failed", problem);
}
