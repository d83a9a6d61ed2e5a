import type { Catalog } from "../catalog/catalog.ts";
import type { PermissionDefinition, TopicPermissionDefinition } from "../catalog/definitions.ts";
import { fillPattern, type Patterns } from "../catalog/pattern.ts";
import type { Turn } from "../runtime/turn.ts";
import type { Principal, ServiceGrant } from "./principal.ts";

export type Right = "configure" | "write" | "read";
export type TopicRight = "write" | "read";
export type ResourceKind = "queue" | "exchange";

/** What permissions need to know of a vhost. `version` rises with every change of definitions. */
export interface GuardedVhost {
  readonly id: string;
  readonly name: string;
  readonly context: {
    readonly catalog: Catalog;
    readonly patterns: Patterns;
    readonly turn: Turn;
    readonly permissionService?: PermissionService | undefined;
    readonly version: number;
  };
  describe(kind: ResourceKind, name: string): string;
}

/** Decides for the principals whose rights come from an HTTP service. */
export interface PermissionService {
  /** How often an open connection must check its rights again, for the service's changes to reach it. */
  readonly reviewMilliseconds: number;
  permissionsOf(principal: Principal, grant: ServiceGrant, vhostName: string): Permissions;
  close(): void;
}

/** What one grant allows in one vhost. Those of an HTTP service may throw `Undecided`. */
export interface Permissions {
  mayEnter(): boolean;
  allows(right: Right, kind: ResourceKind, name: string): boolean;
  /** For a topic exchange. Without a key, it asks for all keys. */
  allowsTopic(right: TopicRight, exchange: string, key: string | undefined): boolean;
}

/**
 * A stored user's permissions. They are cached only until the definitions' version changes, so a change holds from the
 * next operation.
 */
export class StoredPermissions implements Permissions {
  readonly #userName: string;
  readonly #userId: string;
  readonly #clientId: string | undefined;
  readonly #vhost: GuardedVhost;
  #version = -1;
  #permission: PermissionDefinition | undefined = undefined;
  /** The first exchange that was found to have no topic permission. Most clients use no other, and so need no map. */
  #unrestricted: string | undefined = undefined;
  /** Null for an exchange that has none. */
  #topicPermissions: Map<string, TopicPermissionDefinition | null> | undefined = undefined;

  constructor(userName: string, userId: string, vhost: GuardedVhost, clientId?: string) {
    this.#clientId = clientId;
    this.#userName = userName;
    this.#userId = userId;
    this.#vhost = vhost;
  }

  mayEnter(): boolean {
    return this.#currentPermission() !== undefined;
  }

  allows(right: Right, _kind: ResourceKind, name: string): boolean {
    return this.#matches(this.#currentPermission()?.[right] ?? "", name);
  }

  /** A topic exchange with no topic permission of its own allows every key. */
  allowsTopic(right: TopicRight, exchange: string, key: string | undefined): boolean {
    const pattern = this.#topicPermission(exchange)?.[right];
    return pattern === undefined || (key === undefined ? pattern === ".*" : this.#matches(pattern, key));
  }

  #topicPermission(exchange: string): TopicPermissionDefinition | undefined {
    this.#currentPermission();
    if (exchange === this.#unrestricted) return undefined;
    const known = this.#topicPermissions?.get(exchange);
    if (known !== undefined) return known ?? undefined;
    const permission = this.#readTopicPermission(exchange);
    if (!permission && this.#unrestricted === undefined) this.#unrestricted = exchange;
    else (this.#topicPermissions ??= new Map()).set(exchange, permission ?? null);
    return permission;
  }

  /** With its variables filled in. */
  #readTopicPermission(exchange: string): TopicPermissionDefinition | undefined {
    const stored = this.#vhost.context.catalog.get("topic-permission", this.#vhost.id, this.#userId, exchange);
    if (!stored) return undefined;
    const values = new Map(Object.entries({ username: this.#userName, vhost: this.#vhost.name }));
    if (this.#clientId !== undefined) values.set("client_id", this.#clientId);
    return { ...stored, write: fillPattern(stored.write, values), read: fillPattern(stored.read, values) };
  }

  #currentPermission(): PermissionDefinition | undefined {
    const { version, catalog } = this.#vhost.context;
    if (version !== this.#version) {
      this.#version = version;
      this.#permission = catalog.get("permission", this.#vhost.id, this.#userId);
      this.#topicPermissions = this.#unrestricted = undefined;
    }
    return this.#permission;
  }

  #matches(source: string, name: string): boolean {
    return source !== "" && this.#vhost.context.patterns.get(source)(name);
  }
}
