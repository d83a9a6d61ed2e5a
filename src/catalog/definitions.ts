import { createHash, randomUUID } from "node:crypto";
import { decodeTable, encodeTable, type FieldTable } from "../protocols/amqp091/field-table.ts";
import { type Json, tableFingerprint } from "../protocols/amqp091/field-value.ts";
import type { QueueType, QueueTypeTraits } from "./queue-types.ts";

/** A field table in base64, so that every value keeps its type. */
export type StoredTable = string;

export interface VhostDefinition {
  readonly kind: "vhost";
  readonly id: string;
  readonly name: string;
  readonly description: string;
  readonly tags: readonly string[];
  readonly defaultQueueType?: string | undefined;
  /** It cannot be deleted until this is lifted. */
  readonly isProtected?: true | undefined;
  /** Whether its publishes and deliveries are copied to `amq.rabbitmq.trace`. */
  readonly isTracing?: true | undefined;
  /** Unset for no limit. */
  readonly maxConnections?: number | undefined;
  readonly maxQueues?: number | undefined;
}

export interface UserDefinition {
  readonly kind: "user";
  readonly id: string;
  readonly name: string;
  /** Empty if the user cannot log in with a password. */
  readonly passwordHash: string;
  readonly hashingAlgorithm: "sha256" | "sha512" | "md5";
  readonly tags: readonly string[];
  readonly maxConnections?: number | undefined;
  readonly maxChannels?: number | undefined;
}

export interface PermissionDefinition {
  readonly kind: "permission";
  readonly vhostId: string;
  readonly userId: string;
  readonly configure: string;
  readonly write: string;
  readonly read: string;
}

export interface TopicPermissionDefinition {
  readonly kind: "topic-permission";
  readonly vhostId: string;
  readonly userId: string;
  readonly exchange: string;
  readonly write: string;
  readonly read: string;
}

export interface ExchangeDefinition {
  readonly kind: "exchange";
  readonly id: string;
  readonly vhostId: string;
  readonly name: string;
  readonly type: string;
  readonly durable: boolean;
  readonly autoDelete: boolean;
  readonly internal: boolean;
  readonly arguments: StoredTable;
}

export interface QueueDefinition {
  readonly kind: "queue";
  readonly id: string;
  readonly vhostId: string;
  readonly name: string;
  readonly type: QueueType;
  readonly durable: boolean;
  readonly autoDelete: boolean;
  /** The id of the connection that an exclusive queue belongs to. */
  readonly owner?: string | undefined;
  /** In a cluster, the node that first led the queue, and still does unless a placement says otherwise. */
  readonly node?: string | undefined;
  /** A leader's deletion of the queue commits only if this is unchanged, so raising it cancels one in flight. */
  readonly deletionEpoch?: number | undefined;
  /** The exchange whose messages are stored here. Such a queue is hidden: no name reaches it, and no list shows it. */
  readonly exchangeId?: string | undefined;
  readonly arguments: StoredTable;
  /** What it was before it was changed in place, latest first. A declare that matches one of these still succeeds. */
  readonly formerly?: readonly Declaration[] | undefined;
}

/** The part of a queue's definition that can be changed in place. */
export type Declaration = Pick<QueueDefinition, "type" | "arguments">;

export interface BindingDefinition {
  readonly kind: "binding";
  readonly vhostId: string;
  readonly sourceId: string;
  readonly destinationId: string;
  readonly routingKey: string;
  readonly arguments: StoredTable;
  /** Whether both ends survive a restart. */
  readonly durable: boolean;
}

export interface PolicyDefinition {
  readonly kind: "policy" | "operator-policy";
  readonly vhostId: string;
  readonly name: string;
  readonly pattern: string;
  readonly applyTo: "all" | "queues" | "classic_queues" | "quorum_queues" | "streams" | "exchanges";
  readonly priority: number;
  readonly definition: { readonly [key: string]: Json };
}

/** Kept for other tools and for export. Global parameters have an empty `vhostId` and `component`. */
export interface ParameterDefinition {
  readonly kind: "parameter";
  readonly vhostId: string;
  readonly component: string;
  readonly name: string;
  readonly value: Json;
}

/** A member of a cluster, whether it is running or not. */
export interface NodeDefinition {
  readonly kind: "node";
  readonly name: string;
  /** Where its peers reach it, as `host:port`. */
  readonly address: string;
  /** Placement fills a node up to its minimum first, and never past its maximum. */
  readonly minLeaders?: number | undefined;
  readonly maxLeaders?: number | undefined;
  /** Whether it should lead no queue that another node could lead. */
  readonly isDrained?: boolean | undefined;
  /** Unset while it runs a version that has none. */
  readonly hasStreams?: boolean | undefined;
}

/**
 * A counter that a node raises in its journal, and then here. If the journal's value is lower than this one, the node's
 * disk has gone back in time, as after a restore from backup.
 */
export interface Watermark {
  readonly kind: "watermark";
  /** The node's name. */
  readonly name: string;
  readonly height: number;
  /** The id of the process that raised it. A restored disk may reach the same height again, but in another run. */
  readonly run: string;
  /** Set when an operator has removed the node, until another node joins under that name. */
  readonly isForgotten?: true;
}

/** One copy of a replicated queue. `copy` is its id: a copy that is lost or damaged is rebuilt under a new one. */
export interface Member {
  readonly node: string;
  readonly copy: string;
}

/**
 * The leader and members of a queue that has been replicated. For a quorum queue it only records that the Raft group
 * was founded.
 */
export interface Placement {
  readonly kind: "placement";
  readonly queueId: string;
  readonly leader: string;
  readonly term: number;
  /** The leader and its mirrors that are in sync, oldest first. Empty for a queue that is no longer mirrored. */
  readonly members: readonly Member[];
  /** Set once the queue's type has been changed. */
  readonly conversion?: Conversion | undefined;
}

/**
 * How a queue whose type has been changed is replicated now. This follows the type only when the leader finds it safe.
 * Under Raft, the rest of the placement is the roster that Raft began with.
 */
export interface Conversion {
  readonly replication: QueueTypeTraits["replication"];
  /** Rises with each change of `replication`, and with each attempt at one that is called off. */
  readonly epoch: number;
  /** The epoch at which `replication` last changed. */
  readonly since: number;
}

/** The recorded decision to delete something. It stays until all that belonged to that thing is gone too. */
export interface Tombstone {
  readonly kind: "tombstone";
  readonly deletedId: string;
  /** In a cluster, the nodes that may still have its messages. */
  readonly holders?: readonly string[] | undefined;
  readonly durable: boolean;
}

/** Records that something has been done, such as creating the default user, or a login from a browser. */
export interface Milestone {
  readonly kind: "milestone";
  readonly name: string;
  /** A hash of the input that was used, for work that must be done again when its input changes. */
  readonly digest?: string;
  /** Sessions have no kind of their own, since nodes of version 0.1.0 may share the etcd, and stop at an unknown kind. */
  readonly session?: StoredSession;
}

export interface StoredSession {
  readonly user: string;
  readonly endsAt: number;
  /** The rest, encrypted with secrets that only the browser has. */
  readonly sealed: string;
  /** Until this time, one node is getting the session a new token, and no other should try. */
  readonly renewingUntil?: number | undefined;
}

export function isSession(item: Definition): boolean {
  return item.kind === "milestone" && item.session !== undefined;
}

export interface Definitions {
  vhost: VhostDefinition;
  user: UserDefinition;
  permission: PermissionDefinition;
  "topic-permission": TopicPermissionDefinition;
  exchange: ExchangeDefinition;
  queue: QueueDefinition;
  binding: BindingDefinition;
  policy: PolicyDefinition;
  "operator-policy": PolicyDefinition;
  parameter: ParameterDefinition;
  node: NodeDefinition;
  watermark: Watermark;
  placement: Placement;
  tombstone: Tombstone;
  milestone: Milestone;
}

export type Kind = keyof Definitions;
export type Definition = Definitions[Kind];

/** Every kind comes after the kinds that it can belong to. */
// oxfmt-ignore
export const KINDS: readonly Kind[] = [
  "milestone", "node", "watermark", "vhost", "user", "permission", "topic-permission", "parameter", "policy",
  "operator-policy", "exchange", "queue", "binding", "placement", "tombstone",
];

/** What tells the definitions of one kind apart. */
export interface Identities {
  vhost: [name: string];
  user: [name: string];
  permission: [vhostId: string, userId: string];
  "topic-permission": [vhostId: string, userId: string, exchange: string];
  exchange: [vhostId: string, name: string];
  queue: [vhostId: string, name: string];
  binding: [sourceId: string, destinationId: string, routingKey: string, argumentsHash: string];
  policy: [vhostId: string, name: string];
  "operator-policy": [vhostId: string, name: string];
  parameter: [vhostId: string, component: string, name: string];
  node: [name: string];
  watermark: [name: string];
  placement: [queueId: string];
  tombstone: [deletedId: string];
  milestone: [name: string];
}

export function keyFor<Of extends Kind>(kind: Of, ...identity: Identities[Of]): string {
  return `${kind}/${JSON.stringify(identity)}`;
}

export function keyOf(item: Definition): string {
  switch (item.kind) {
    case "vhost":
    case "user":
    case "node":
    case "watermark":
    case "milestone":
      return keyFor(item.kind, item.name);
    case "permission":
      return keyFor(item.kind, item.vhostId, item.userId);
    case "topic-permission":
      return keyFor(item.kind, item.vhostId, item.userId, item.exchange);
    case "binding":
      return keyFor(item.kind, item.sourceId, item.destinationId, item.routingKey, hashOfTable(item.arguments));
    case "parameter":
      return keyFor(item.kind, item.vhostId, item.component, item.name);
    case "placement":
      return keyFor(item.kind, item.queueId);
    case "tombstone":
      return keyFor(item.kind, item.deletedId);
    default:
      return keyFor(item.kind, item.vhostId, item.name);
  }
}

/** The ids of the things that a definition cannot outlive. */
export function ownersOf(item: Definition): string[] {
  if (item.kind === "placement") return [item.queueId];
  if (!("vhostId" in item) || item.vhostId === "") return [];
  if ("userId" in item) return [item.vhostId, item.userId];
  if (item.kind === "queue" && item.exchangeId !== undefined) return [item.vhostId, item.exchangeId];
  return item.kind === "binding" ? [item.vhostId, item.sourceId, item.destinationId] : [item.vhostId];
}

export function survivesRestart(item: Definition): boolean {
  return !("durable" in item) || item.durable;
}

/**
 * 22 URL-safe characters. Ids are never reused, so old data or a late clean-up cannot affect a newer object that has
 * the same name.
 */
export function newId(): string {
  // Each connection needs an id, and `randomUUID` draws its bytes in bulk, unlike `randomBytes`.
  return Buffer.from(randomUUID().replaceAll("-", ""), "hex").toString("base64url");
}

export function storeTable(table: FieldTable): StoredTable {
  return table.size === 0 ? "" : encodeTable(table).toString("base64");
}

export function loadTable(stored: StoredTable): FieldTable {
  return decodeTable(Buffer.from(stored, "base64"));
}

/** The same for equivalent tables, and empty for an empty one. */
export function hashOfTable(stored: StoredTable): string {
  if (stored === "") return "";
  return createHash("sha256")
    .update(tableFingerprint(loadTable(stored)))
    .digest("base64url")
    .slice(0, 22);
}
