import { Access } from "../access/access.ts";
import type { BackendPair } from "../access/backends.ts";
import { LoginGate } from "../access/logins.ts";
import type { PermissionService } from "../access/permissions.ts";
import type { Principal } from "../access/principal.ts";
import type { Catalog } from "../catalog/catalog.ts";
import type { Definition } from "../catalog/definitions.ts";
import { Patterns } from "../catalog/pattern.ts";
import { BrokerError } from "../runtime/broker-error.ts";
import type { Logger } from "../runtime/logger.ts";
import type { Turn } from "../runtime/turn.ts";
import type { SharedBodies } from "../storage/shared-bodies.ts";
import { ArgumentAdvice } from "../vhost/argument-advice.ts";
import type { Cluster } from "../vhost/cluster.ts";
import { type BrokerSettings, type Context, unclaimedKey } from "../vhost/context.ts";
import { Events } from "../vhost/events.ts";
import type { Fence } from "../vhost/fence.ts";
import type { Flow } from "../vhost/flow.ts";
import type { HostedQueue, QueueServices } from "../vhost/hosted-queue.ts";
import { NodeCounters } from "../vhost/node-counters.ts";
import { deleteOnLeader } from "../vhost/queue-deletion.ts";
import type { QueueHandle } from "../vhost/queue-handle.ts";
import { Sweeper } from "../vhost/sweeper.ts";
import { VirtualHost } from "../vhost/virtual-host.ts";
import { ClientRegistry } from "./client-registry.ts";
import { Client } from "./client.ts";
import type { Transport } from "./transport.ts";

/** `SingleNode` or `MultiNode`, with the calls that only the broker makes. */
export interface BrokerCluster extends Cluster {
  openQueue(queue: HostedQueue): QueueHandle;
  /** The catalog has been loaded. */
  start?(broker: Broker): void;
  /** The broker has followed a change to this definition. */
  catalogChanged?(definition: Definition): void;
}

export interface BrokerParts {
  readonly settings: BrokerSettings;
  readonly turn: Turn;
  readonly logger: Logger;
  readonly catalog: Catalog;
  readonly cluster: BrokerCluster;
  readonly bodies: SharedBodies;
  readonly flow: Flow;
  readonly fence: Fence;
  /** By default, only stored users log in. */
  readonly backends?: readonly BackendPair[] | undefined;
  readonly apiBackends?: readonly BackendPair[] | undefined;
  readonly permissionService?: PermissionService | undefined;
}

/** One node's broker: it keeps its vhosts in step with the catalog, and lets clients in. */
export class Broker {
  readonly context: Context;
  readonly logins: LoginGate;
  /** For requests over HTTP. It is `logins`, unless they have backends of their own. */
  readonly apiLogins: LoginGate;
  readonly clients = new ClientRegistry<Client>();
  /** It is `serving` from when all of the node's ports are open until it begins to hand over its queues. */
  phase: "starting" | "serving" | "stopping" = "starting";

  /** By id. A deleted vhost stays until all that was in it is gone. */
  readonly #vhosts = new Map<string, VirtualHost>();
  readonly #observers: ((definition: Definition) => void)[] = [];
  readonly #sweeper: Sweeper;
  readonly #cluster: BrokerCluster;
  readonly #queueServices: QueueServices;

  constructor(parts: BrokerParts) {
    this.context = {
      ...parts,
      patterns: new Patterns(parts.turn.clock, parts.logger),
      events: new Events(parts.turn, parts.logger),
      advice: new ArgumentAdvice(parts.logger),
      counters: new NodeCounters(),
      dropped: {
        unroutable: 0,
        expired: 0,
        maxlen: 0,
        rejected: 0,
        delivery_limit: 0,
        cycle: 0,
        duplicate: 0,
        queue_deleted: 0,
        retention: 0,
      },
      churn: { connectionsOpened: 0, channelsOpened: 0, queuesDeclared: 0, queuesCreated: 0, queuesDeleted: 0 },
      unclaimedQueues: new Map(),
      version: 0,
    };
    this.#sweeper = new Sweeper(this.context);
    const openGate = (chain: BrokerParts["backends"]): LoginGate =>
      new LoginGate(parts.catalog, parts.turn.clock, parts.settings.loopbackUsers, chain);
    this.logins = openGate(parts.backends);
    this.apiLogins = parts.apiBackends ? openGate(parts.apiBackends) : this.logins;
    this.#cluster = parts.cluster;
    this.#queueServices = {
      open: (queue) => parts.cluster.openQueue(queue),
      deleteAbandoned: (queue) => deleteOnLeader(queue, "abandoned"),
    };
    parts.flow.onAlarmChanged = (source, isRaised) =>
      this.context.events.publish(isRaised ? "alarm.set" : "alarm.cleared", { source, node: parts.cluster.nodeName });
    parts.fence.observe(() => this.#resume());
  }

  async open(): Promise<void> {
    const { catalog, logger, unclaimedQueues } = this.context;
    const cluster = this.#cluster;
    catalog.holdersOf = cluster.holdersOf?.bind(cluster);
    await catalog.open((next, previous) => {
      this.#follow(next, previous);
      cluster.catalogChanged?.((next ?? previous)!);
      for (const observer of this.#observers) observer((next ?? previous)!);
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

  /** A cluster that has not been named goes by its first node's name, so that all its nodes give the same. */
  get clusterName(): string {
    const { catalog, cluster } = this.context;
    const name = catalog.get("parameter", "", "", "cluster_name")?.value;
    if (typeof name === "string") return name;
    const nodeNames = cluster.remote ? catalog.all("node").map((node) => node.name) : [];
    return nodeNames.sort()[0] ?? cluster.nodeName;
  }

  /** `observer` is called with each definition that has been added, changed or removed, once the broker has followed. */
  observe(observer: (definition: Definition) => void): void {
    this.#observers.push(observer);
  }

  findVhost(name: string): VirtualHost | undefined {
    const definition = this.context.catalog.get("vhost", name);
    return definition && this.#vhosts.get(definition.id);
  }

  /** Throws `BrokerError` unless the user may enter the vhost. */
  connect(user: Principal, vhostName: string, transport: Transport): Client {
    this.context.fence.check();
    const vhost = this.findVhost(vhostName);
    if (!vhost) throw new BrokerError("not-allowed", `vhost ${vhostName} not found`);
    if (vhost.isClosed) throw new BrokerError("disconnect", "the broker is stopping");
    const access = new Access(user, vhost);
    const refusal = `access to vhost '${vhostName}' refused for user '${user.name}'`;
    if (!access.mayEnter) throw new BrokerError("not-allowed", refusal);
    return this.clients.admit(user.name, vhost, (registration) => new Client(vhost, access, transport, registration));
  }

  /**
   * Call this before closing the clients at shutdown, so that their auto-delete and exclusive queues are not deleted.
   */
  beginClosing(): void {
    this.context.fence.stop();
    for (const vhost of this.#vhosts.values()) vhost.close();
  }

  /** All clients must have been closed. */
  async close(): Promise<void> {
    this.beginClosing();
    for (const gate of new Set([this.logins, this.apiLogins])) gate.close();
    this.context.permissionService?.close();
    await this.#sweeper.stop();
    await this.context.catalog.close();
    for (const vhost of this.#vhosts.values()) vhost.stopQueues();
  }

  /** Once the fence is lifted, restarts the deliveries and the queue work that it had stopped. */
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
        if (!vhost) this.#vhosts.set(definition.id, new VirtualHost(context, this.#queueServices, definition));
        else if (next) vhost.put(definition);
        else this.#closeVhost(vhost);
        return;
      }
      case "user":
        if (!next) this.#disconnect(this.#clientsOfStored(definition.name), `user '${definition.name}' is deleted`);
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
        // If the user is gone too, its clients have been disconnected already.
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

  /** A token or a service can name a user too, who has nothing to do with the stored one. */
  #clientsOfStored(userName: string): Client[] {
    return [...this.clients.of(userName)].filter(({ access }) => access.principal.grant.kind === "stored");
  }

  #closeVhost(vhost: VirtualHost): void {
    vhost.close();
    const clients = [...this.clients].filter((client) => client.vhost === vhost);
    this.#disconnect(clients, `broker forced connection closure with reason 'vhost '${vhost.name}' is deleted'`);
  }

  #disconnect(clients: readonly Client[], reason: string): void {
    for (const client of clients) client.transport.fail(new BrokerError("disconnect", reason));
  }
}
