import { BrokerError } from "../runtime/broker-error.ts";
import type { Eventually } from "../runtime/eventually.ts";
import {
  type GuardedVhost,
  type Permissions,
  type ResourceKind,
  type Right,
  StoredPermissions,
  type TopicRight,
} from "./permissions.ts";
import { type Principal, refresh } from "./principal.ts";
import { ScopePermissions } from "./scopes.ts";
import { whenDecided } from "./undecided.ts";

interface GuardedExchange {
  readonly name: string;
  readonly routingType: string;
}

/** The user lacks a right. Other refusals of access are those that no user could overcome. */
export class PermissionError extends BrokerError {}

/**
 * What one principal may do in one vhost. Once its token has expired, that is nothing. If its rights come from an HTTP
 * service a check may throw `Undecided`, so a gateway runs its requests through `whenDecided`.
 */
export class Access {
  readonly userName: string;
  readonly #vhost: GuardedVhost;
  #principal: Principal;
  #permissions: Permissions;

  constructor(principal: Principal, vhost: GuardedVhost) {
    this.userName = principal.name;
    this.#vhost = vhost;
    this.#principal = principal;
    this.#permissions = this.#permissionsOf(principal);
  }

  get principal(): Principal {
    return this.#principal;
  }

  get mayEnter(): boolean {
    return this.#current() !== undefined && this.#permissions.mayEnter();
  }

  /** Takes the permissions of a later login by the same user. */
  renew(principal: Principal): void {
    this.#principal = principal;
    this.#permissions = this.#permissionsOf(principal);
  }

  /** Runs an operation that makes checks, and again if they had to wait for the service. */
  whenDecided<Value>(operation: () => Eventually<Value>): Eventually<Value> {
    return this.#principal.grant.kind === "service" ? whenDecided(operation) : operation();
  }

  hasTag(tag: string): boolean {
    return this.#current()?.tags.includes(tag) ?? false;
  }

  allows(right: Right, kind: ResourceKind, name: string): boolean {
    return !this.#hasExpired && this.#permissions.allows(right, kind, checkedName(kind, name));
  }

  check(right: Right, kind: ResourceKind, name: string): void {
    if (!this.allows(right, kind, name)) throw this.#refusal(this.#vhost.describe(kind, checkedName(kind, name)));
  }

  allowsTopic(right: TopicRight, { name, routingType }: GuardedExchange, key: string): boolean {
    return routingType !== "topic" || this.#permissions.allowsTopic(right, name, key);
  }

  checkTopic(right: TopicRight, exchange: GuardedExchange, key: string): void {
    if (this.allowsTopic(right, exchange, key)) return;
    throw this.#refusal(`topic '${key}' in ${this.#vhost.describe("exchange", exchange.name)}`);
  }

  /** For an operation that reaches messages of any key. */
  checkEveryTopic(right: TopicRight, { name, routingType }: GuardedExchange): void {
    if (routingType !== "topic" || this.#permissions.allowsTopic(right, name, undefined)) return;
    throw this.#refusal(`all topics in ${this.#vhost.describe("exchange", name)}`);
  }

  get #hasExpired(): boolean {
    const { expiresAt } = this.#principal;
    return expiresAt !== undefined && this.#vhost.context.turn.now >= expiresAt;
  }

  #current(): Principal | undefined {
    const { catalog, turn } = this.#vhost.context;
    return refresh(this.#principal, catalog, turn.now);
  }

  #permissionsOf(principal: Principal): Permissions {
    const { name, grant } = principal;
    const vhost = this.#vhost;
    if (grant.kind === "stored") return new StoredPermissions(name, grant.userId, vhost, principal.clientId);
    if (grant.kind === "scopes") return new ScopePermissions(grant.scopes, vhost.name);
    // A job may reach a node that has not been told of the service.
    const service =
      grant.kind === "service" && vhost.context.permissionService?.permissionsOf(principal, grant, vhost.name);
    return service || new ScopePermissions([], vhost.name);
  }

  #refusal(resource: string): BrokerError {
    const cause = this.#hasExpired ? ": the token has expired" : "";
    return new PermissionError("access-refused", `access to ${resource} refused for user '${this.userName}'${cause}`);
  }
}

function checkedName(kind: ResourceKind, name: string): string {
  return kind === "exchange" && name === "" ? "amq.default" : name;
}
