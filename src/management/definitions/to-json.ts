import type { Catalog } from "../../catalog/catalog.ts";
import {
  type ExchangeDefinition,
  loadTable,
  type PermissionDefinition,
  type PolicyDefinition,
  type QueueDefinition,
  type StoredTable,
  type TopicPermissionDefinition,
  type UserDefinition,
  type VhostDefinition,
} from "../../catalog/definitions.ts";
import { type Json, tableToExactJson, tableToJson } from "../../protocols/amqp091/field-value.ts";
import type { Binding } from "../../vhost/exchange.ts";

// Definitions in the shapes of RabbitMQ's export and HTTP API. The caller adds `vhost`. The return types are
// inferred, so that the API's routes can check each field against the types of their answers.

export type JsonObject = { [name: string]: Json };

export function userToJson(user: UserDefinition) {
  return {
    name: user.name,
    password_hash: user.passwordHash,
    hashing_algorithm: `rabbit_password_hashing_${user.hashingAlgorithm}`,
    tags: user.tags,
    limits: limitsToJson(user),
  };
}

export function vhostToJson({ name, description, tags, defaultQueueType, isProtected }: VhostDefinition) {
  const metadata = { description, tags, ...(defaultQueueType && { default_queue_type: defaultQueueType }) };
  return { name, ...metadata, metadata: { ...metadata, ...(isProtected && { protected_from_deletion: true }) } };
}

export function limitsToJson(owner: UserDefinition | VhostDefinition): Record<string, number> {
  const limits = {
    "max-connections": owner.maxConnections,
    ...(owner.kind === "user" ? { "max-channels": owner.maxChannels } : { "max-queues": owner.maxQueues }),
  };
  return Object.fromEntries(
    Object.entries(limits).filter((entry): entry is [string, number] => entry[1] !== undefined),
  );
}

/** With the names of their owners. Those whose owner has just been deleted are left out. */
export function permissionsToJson(
  catalog: Catalog,
  permissions: readonly (PermissionDefinition | TopicPermissionDefinition)[],
) {
  return permissions.flatMap((permission) => {
    const user = catalog.byId(permission.userId);
    const vhost = catalog.byId(permission.vhostId);
    if (user?.kind !== "user" || vhost?.kind !== "vhost") return [];
    return { user: user.name, vhost: vhost.name, ...permissionToJson(permission) };
  });
}

function permissionToJson(
  permission: PermissionDefinition | TopicPermissionDefinition,
): Record<"configure" | "write" | "read", string> | Record<"exchange" | "write" | "read", string> {
  const { write, read } = permission;
  return permission.kind === "permission"
    ? { configure: permission.configure, write, read }
    : { exchange: permission.exchange, write, read };
}

export function policyToJson({ name, pattern, applyTo, definition, priority }: PolicyDefinition) {
  return { name, pattern, "apply-to": applyTo, definition, priority };
}

export function queueToJson(queue: QueueDefinition) {
  const { name, type, durable, autoDelete } = queue;
  return { name, type, durable, auto_delete: autoDelete, arguments: argumentsToJson(queue.arguments) };
}

export function exchangeToJson(exchange: ExchangeDefinition) {
  const { name, type, durable, autoDelete, internal } = exchange;
  return { name, type, durable, auto_delete: autoDelete, internal, arguments: argumentsToJson(exchange.arguments) };
}

export function bindingToJson(binding: Binding) {
  return {
    source: binding.source.name,
    destination: binding.destination.name,
    destination_type: binding.destination.kind,
    routing_key: binding.routingKey,
    arguments: tableToExactJson(binding.arguments),
  } as const;
}

function argumentsToJson(stored: StoredTable): JsonObject {
  return tableToJson(loadTable(stored));
}
