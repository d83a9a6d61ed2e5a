import type { FieldTable, FieldValue } from "../protocols/amqp091/field-table.ts";
import { display, field, fingerprint, tableFingerprint, typeName } from "../protocols/amqp091/field-value.ts";
import { BrokerError } from "../runtime/broker-error.ts";
import {
  type Declaration,
  type ExchangeDefinition,
  hashOfTable,
  loadTable,
  type QueueDefinition,
} from "./definitions.ts";
import { DELAYED_EXCHANGE_TYPE } from "./hidden-queue.ts";
import { QUEUE_ARGUMENTS, type QueueRequest, statedType } from "./queue-arguments.ts";

export interface ExchangeRequest {
  readonly type: string;
  readonly durable: boolean;
  readonly autoDelete: boolean;
  readonly internal: boolean;
  readonly arguments: FieldTable;
}

export const EXCHANGE_ARGUMENTS = [
  "alternate-exchange",
  "hash-header",
  "hash-property",
  "x-delayed-type",
  "x-cache-size",
  "x-cache-ttl",
  "x-cache-persistence",
  "x-internal-purpose",
  "x-max-hops",
  "x-downstream-name",
  "x-downstream-vhost",
];

/**
 * Throws `BrokerError` unless the request describes the queue that exists, as it is or as it was before a change in
 * place. In the latter case it returns that former declaration. `resource` names the queue in the error.
 */
export function checkSameQueue(
  current: QueueDefinition,
  request: QueueRequest,
  type: string,
  resource: string,
): Declaration | undefined {
  checkFlag("durable", request.durable, current.durable, resource);
  checkFlag("auto_delete", request.autoDelete, current.autoDelete, resource);
  const matching = [current, ...(current.formerly ?? [])].filter((declaration) => {
    try {
      checkDeclaration(declaration, request, type, resource);
      return true;
    } catch (error) {
      if (error instanceof BrokerError) return false;
      throw error;
    }
  });
  if (matching.length === 0) checkDeclaration(current, request, type, resource);
  // Several match if they differ only in arguments that a declare need not repeat.
  const isExact = (declaration: Declaration): boolean =>
    tableFingerprint(loadTable(declaration.arguments)) === tableFingerprint(request.arguments);
  const best = (matching.length > 1 && matching.find(isExact)) || matching[0];
  return best === current ? undefined : best;
}

/** The same for equivalent declarations. */
export function declarationKey(declaration: Declaration): string {
  return `${declaration.type}/${hashOfTable(declaration.arguments)}`;
}

export function isSameDeclaration(one: Declaration, other: Declaration): boolean {
  return declarationKey(one) === declarationKey(other);
}

function checkDeclaration(current: Declaration, request: QueueRequest, type: string, resource: string): void {
  const table = loadTable(current.arguments);
  for (const [name, { mayDiffer }] of QUEUE_ARGUMENTS) {
    if (!mayDiffer) checkArgument(name, request.arguments.get(name), table.get(name), resource);
  }
  if (type !== current.type) {
    const stated = statedType(table) ?? (current.type === "classic" ? undefined : field.text(current.type));
    const received = statedType(request.arguments);
    // A classic queue may be older than its vhost's default type. Declaring it again with no type must still work.
    if (received || stated) checkArgument("x-queue-type", received, stated, resource);
  }
}

export function checkSameExchange(current: ExchangeDefinition, request: ExchangeRequest, resource: string): void {
  checkFlag("type", request.type, current.type, resource);
  checkFlag("durable", request.durable, current.durable, resource);
  checkFlag("auto_delete", request.autoDelete, current.autoDelete, resource);
  checkFlag("internal", request.internal, current.internal, resource);
  for (const name of ["alternate-exchange", ...(current.type === DELAYED_EXCHANGE_TYPE ? ["x-delayed-type"] : [])]) {
    checkArgument(name, request.arguments.get(name), loadTable(current.arguments).get(name), resource);
  }
}

function checkFlag(name: string, received: string | boolean, current: string | boolean, resource: string): void {
  if (received !== current) throw inequivalent(name, `'${received}'`, `'${current}'`, resource);
}

function checkArgument(
  name: string,
  received: FieldValue | undefined,
  current: FieldValue | undefined,
  resource: string,
): void {
  if ((received && fingerprint(received)) === (current && fingerprint(current))) return;
  const describe = (value: FieldValue | undefined): string => {
    if (!value) return "none";
    return received && current ? `'${display(value)}'` : `the value '${display(value)}' of type '${typeName(value)}'`;
  };
  throw inequivalent(name, describe(received), describe(current), resource);
}

/** A declaration contradicts what exists. */
export class InequivalentError extends BrokerError {}

function inequivalent(name: string, received: string, current: string, resource: string): BrokerError {
  const detail = `inequivalent arg '${name}' for ${resource}: received ${received} but current is ${current}`;
  return new InequivalentError("precondition-failed", detail);
}
