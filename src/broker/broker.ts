import { AmqpError } from "../amqp/errors.ts";
import type { Catalog } from "../catalog/catalog.ts";
import type { Definition, UserDefinition } from "../catalog/definitions.ts";
import { isPasswordOf } from "../catalog/passwords.ts";
import { Patterns } from "../catalog/pattern.ts";
import type { Logger } from "../runtime/logger.ts";
import type { Turn } from "../runtime/turn.ts";
import type { SharedBodies } from "../storage/shared-bodies.ts";
import { Access } from "./access.ts";
import { ArgumentAdvice } from "./argument-advice.ts";
import { Browser } from "./browsing/browser.ts";
import { ClientRegistry } from "./client-registry.ts";
import { Client, type Transport } from "./client.ts";
import type { Cluster } from "./cluster.ts";
import { type BrokerSettings, type Context, unclaimedKey } from "./context.ts";
import type { Fence } from "./fence.ts";
import type { Flow } from "./flow.ts";
import { isLoopbackUser, LoginGate } from "./logins.ts";
import { Sweeper } from "./sweeper.ts";
import { VirtualHost } from "./virtual-host.ts";

export interface BrokerParts {
  readonly settings: BrokerSettings;
  readonly turn: Turn;
  readonly logger: Logger;
  readonly catalog: Catalog;
  readonly cluster: Cluster;
  readonly bodies: SharedBodies;
  readonly flow: Flow;
  readonly fence: Fence;
}

export interface Login {
  readonly userName: string;
  /** Unset if the transport has already proved who the user is, with a certificate. */
  readonly password: string | Buffer | undefined;
  readonly address: string;
  /** Whether the client is on the broker's own machine. */
  readonly isLocal: boolean;
}

/** One node's broker: it keeps its vhosts in step with the catalog, and lets clients in. */
export class Broker {
  readonly context: Context;
  readonly browser: Browser;
  readonly clients = new ClientRegistry();
  readonly logins = new LoginGate(this);
  /** By id. A deleted vhost stays until all that was in it is gone. */
  readonly #vhosts = new Map<string, VirtualHost>();
  readonly #sweeper: Sweeper;

  constructor(parts: BrokerParts) {
    this.context = {
      ...parts,
      patterns: new Patterns(parts.turn.clock, parts.logger),
      advice: new ArgumentAdvice(parts.logger),
      dropped: {
        unroutable: 0,
        expired: 0,
        maxlen: 0,
        rejected: 0,
        delivery_limit: 0,
        cycle: 0,
        duplicate: 0,
        queue_deleted: 0,
      },
      churn: { connectionsOpened: 0, channelsOpened: 0, queuesDeclared: 0, queuesCreated: 0, queuesDeleted: 0 },
      unclaimedQueues: new Map(),
      version: 0,
    };
    this.#sweeper = new Sweeper(this.context);
    this.browser = new Browser(this);
    parts.fence.observe(() => this.#resume());
  }

  async open(): Promise<void> {
    const { catalog, cluster, logger, unclaimedQueues } = this.context;
    catalog.holdersOf = cluster.holdersOf?.bind(cluster);
    await catalog.open((next, previous) => {
      this.#follow(next, previous);
      cluster.catalogChanged?.((next ?? previous)!);
    });
    cluster.start?.(this);
    for (const [id, address] of cluster.storedQueues()) {
      const definition = catalog.byId(id);
      const isKnown = definition?.kind === "queue" && this.#isAccountedFor(definition.vhostId);
      if (isKnown || catalog.get("tombstone", id)) continue;
      if (address) unclaimedQueues.set(unclaimedKey(address.vhost, address.queue), id);
      logger.error({ id, ...address }, "a queue has messages but no definition: declare it again to get them back");
    }
  }

  get vhosts(): VirtualHost[] {
    return [...this.#vhosts.values()].filter((vhost) => !vhost.isClosed);
  }

  get clusterName(): string {
    const name = this.context.catalog.get("parameter", "", "", "cluster_name")?.value;
    return typeof name === "string" ? name : this.context.cluster.nodeName;
  }

  findVhost(name: string): VirtualHost | undefined {
    const definition = this.context.catalog.get("vhost", name);
    return definition && this.#vhosts.get(definition.id);
  }

  /** Returns the user, or else the reason for the log. Gateways use `logins`, which also slows guessing. */
  authenticate({ userName, password, isLocal }: Login): UserDefinition | string {
    const user = this.context.catalog.get("user", userName);
    if (!user) return "no such user";
    if (password !== undefined && !isPasswordOf(user, password)) return "wrong password";
    const isConfined = !isLocal && isLoopbackUser(user, this.context.settings.loopbackUsers);
    return isConfined ? "this user, or this password, may log in only from the broker's own machine" : user;
  }

  /** Throws `AmqpError` unless the user may enter the vhost. */
  connect(user: UserDefinition, vhostName: string, transport: Transport): Client {
    this.context.fence.check();
    const vhost = this.findVhost(vhostName);
    if (!vhost) throw new AmqpError("NOT_ALLOWED", `vhost ${vhostName} not found`);
    if (vhost.isClosed) throw new AmqpError("CONNECTION_FORCED", "the broker is stopping");
    const access = new Access(user, vhost);
    const refusal = `access to vhost '${vhostName}' refused for user '${user.name}'`;
    if (!access.mayEnter || !this.context.catalog.byId(user.id)) throw new AmqpError("NOT_ALLOWED", refusal);
    const { maxConnections } = vhost.definition;
    if (maxConnections !== undefined && vhost.connectionCount >= maxConnections) {
      throw new AmqpError("NOT_ALLOWED", `${refusal}: connection limit (${maxConnections}) is reached`);
    }
    if (user.maxConnections !== undefined && this.clients.of(user.name).size >= user.maxConnections) {
      const limit = `user connection limit (${user.maxConnections}) is reached`;
      throw new AmqpError("NOT_ALLOWED", `connection refused for user '${user.name}': ${limit}`);
    }
    return new Client(this.clients, vhost, access, transport);
  }

  /** From now on nothing is deleted for want of a consumer or an owner: it is the broker that is leaving. */
  beginClosing(): void {
    this.context.fence.stop();
    for (const vhost of this.#vhosts.values()) vhost.isClosed = true;
  }

  /** All clients must have been closed. */
  async close(): Promise<void> {
    this.beginClosing();
    await this.#sweeper.stop();
    await this.context.catalog.close();
    for (const vhost of this.#vhosts.values()) vhost.stopQueues();
  }

  /** Takes up all that the fence has stopped. */
  #resume(): void {
    if (this.context.fence.isRaised) return;
    for (const client of this.clients) client.drained();
    for (const vhost of this.vhosts) for (const queue of vhost.allQueues()) queue.resume();
  }

  #isAccountedFor(vhostId: string): boolean {
    return this.#vhosts.has(vhostId) || this.context.catalog.get("tombstone", vhostId) !== undefined;
  }

  #follow(next: Definition | undefined, previous: Definition | undefined): void {
    const { context } = this;
    context.version++;
    const definition = (next ?? previous)!;
    switch (definition.kind) {
      case "vhost": {
        const vhost = this.#vhosts.get(definition.id);
        if (!vhost) this.#vhosts.set(definition.id, new VirtualHost(context, definition));
        else if (next) vhost.definition = definition;
        else this.#closeVhost(vhost);
        return;
      }
      case "user":
        if (!next) this.#expel([...this.clients.of(definition.name)], `user '${definition.name}' is deleted`);
        return;
      case "tombstone":
        if (next) this.#sweeper.add(definition);
        else this.#vhosts.delete(definition.deletedId);
        return;
      case "node":
      case "watermark":
      case "placement":
      case "milestone":
        return;
      case "permission": {
        // The clients of a deleted user have been closed.
        const user = context.catalog.byId(definition.userId);
        for (const client of user?.kind === "user" ? this.clients.of(user.name) : []) {
          if (client.vhost.id === definition.vhostId) client.reviewRights();
        }
        return;
      }
      default: {
        const vhost = this.#vhosts.get(definition.vhostId);
        if (next) vhost?.put(next);
        else vhost?.remove(definition);
        if (vhost && next?.kind === "queue") context.unclaimedQueues.delete(unclaimedKey(vhost.name, next.name));
      }
    }
  }

  #closeVhost(vhost: VirtualHost): void {
    vhost.isClosed = true;
    const clients = [...this.clients].filter((client) => client.vhost === vhost);
    this.#expel(clients, `broker forced connection closure with reason 'vhost '${vhost.name}' is deleted'`);
  }

  #expel(clients: readonly Client[], reason: string): void {
    for (const client of clients) client.transport.fail(new AmqpError("CONNECTION_FORCED", reason));
  }
}
