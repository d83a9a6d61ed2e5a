import type { Catalog } from "../catalog/catalog.ts";
import type { PermissionDefinition, TopicPermissionDefinition, UserDefinition } from "../catalog/definitions.ts";
import { fillPattern, type Patterns } from "../catalog/pattern.ts";
import { BrokerError } from "../runtime/broker-error.ts";

export type Right = "configure" | "write" | "read";

/** What permissions need to know of a vhost. `version` rises with every change of definitions. */
export interface GuardedVhost {
  readonly id: string;
  readonly name: string;
  readonly context: { readonly catalog: Catalog; readonly patterns: Patterns; readonly version: number };
  describe(kind: "queue" | "exchange", name: string): string;
}

interface GuardedExchange {
  readonly name: string;
  readonly routingType: string;
}

/**
 * What one user may do in one vhost. It caches permissions only until the definitions' version changes, so a change
 * holds from the next operation.
 */
export class Access {
  readonly userName: string;
  readonly #userId: string;
  readonly #vhost: GuardedVhost;
  #version = -1;
  #permission: PermissionDefinition | undefined = undefined;
  #topicPermissions: Map<string, TopicPermissionDefinition | undefined> | undefined = undefined;

  constructor(user: UserDefinition, vhost: GuardedVhost) {
    this.userName = user.name;
    this.#userId = user.id;
    this.#vhost = vhost;
  }

  get mayEnter(): boolean {
    return this.#currentPermission() !== undefined;
  }

  hasTag(tag: string): boolean {
    return this.#vhost.context.catalog.get("user", this.userName)?.tags.includes(tag) ?? false;
  }

  allows(right: Right, name: string): boolean {
    return this.#matches(this.#currentPermission()?.[right] ?? "", name);
  }

  check(right: Right, kind: "queue" | "exchange", name: string): void {
    const checkedName = kind === "exchange" && name === "" ? "amq.default" : name;
    if (!this.allows(right, checkedName)) throw this.#refusal(this.#vhost.describe(kind, checkedName));
  }

  /** A topic exchange with no topic permission of its own allows every key. */
  checkTopic(right: "write" | "read", exchange: GuardedExchange, key: string): void {
    const permission = this.#topicPermission(exchange);
    if (!permission) return;
    if (!this.#matches(permission[right], key)) {
      throw this.#refusal(`topic '${key}' in ${this.#vhost.describe("exchange", exchange.name)}`);
    }
  }

  /** For an operation that reaches messages of any key. */
  checkEveryTopic(right: "write" | "read", exchange: GuardedExchange): void {
    if ((this.#topicPermission(exchange)?.[right] ?? ".*") === ".*") return;
    throw this.#refusal(`all topics in ${this.#vhost.describe("exchange", exchange.name)}`);
  }

  #topicPermission({ name, routingType }: GuardedExchange): TopicPermissionDefinition | undefined {
    if (routingType !== "topic") return undefined;
    this.#currentPermission();
    const known = (this.#topicPermissions ??= new Map());
    if (!known.has(name)) known.set(name, this.#readTopicPermission(name));
    return known.get(name);
  }

  /** With its variables filled in. */
  #readTopicPermission(exchange: string): TopicPermissionDefinition | undefined {
    const stored = this.#vhost.context.catalog.get("topic-permission", this.#vhost.id, this.#userId, exchange);
    const values = new Map(Object.entries({ username: this.userName, vhost: this.#vhost.name }));
    return stored && { ...stored, write: fillPattern(stored.write, values), read: fillPattern(stored.read, values) };
  }

  #currentPermission(): PermissionDefinition | undefined {
    const { version, catalog } = this.#vhost.context;
    if (version !== this.#version) {
      this.#version = version;
      this.#permission = catalog.get("permission", this.#vhost.id, this.#userId);
      this.#topicPermissions = undefined;
    }
    return this.#permission;
  }

  #matches(source: string, name: string): boolean {
    return source !== "" && this.#vhost.context.patterns.get(source)(name);
  }

  #refusal(resource: string): BrokerError {
    return new BrokerError("access-refused", `access to ${resource} refused for user '${this.userName}'`);
  }
}
