import type { UserDefinition } from "../catalog/definitions.ts";
import { BrokerError } from "../runtime/broker-error.ts";
import type { VirtualHost } from "../vhost/virtual-host.ts";

/** How a client keeps its entry in the registry up to date. */
export interface Registration {
  /** Throws `BrokerError` if the user may have no further channel. */
  sessionOpening(): void;
  sessionClosed(): void;
  closed(clientId: string): void;
}

/** The connections of one user on this node, and the number of their channels. */
interface Usage<Client> {
  readonly clients: Set<Client>;
  sessionCount: number;
  /** All its clients in one vhost share one. */
  readonly registrations: WeakMap<VirtualHost, Registration>;
}

/**
 * The clients of a node, in order of arrival. It holds users and vhosts to their limits on connections and channels.
 */
export class ClientRegistry<Client extends { readonly id: string }> {
  readonly #byId = new Map<string, Client>();
  readonly #byUser = new Map<string, Usage<Client>>();
  readonly #countsByVhost = new WeakMap<VirtualHost, number>();
  #sessionCount = 0;

  get size(): number {
    return this.#byId.size;
  }

  [Symbol.iterator](): Iterator<Client> {
    return this.#byId.values();
  }

  has(id: string): boolean {
    return this.#byId.has(id);
  }

  of(userName: string): ReadonlySet<Client> {
    return this.#byUser.get(userName)?.clients ?? new Set();
  }

  countIn(vhost: VirtualHost): number {
    return this.#countsByVhost.get(vhost) ?? 0;
  }

  /** Throws `BrokerError` if a limit is reached. */
  admit(userName: string, vhost: VirtualHost, create: (registration: Registration) => Client): Client {
    this.#checkConnectionLimits(userName, vhost);
    const usage = this.#byUser.get(userName) ?? { clients: new Set(), sessionCount: 0, registrations: new WeakMap() };
    if (!usage.registrations.has(vhost)) usage.registrations.set(vhost, this.#registrationFor(userName, vhost, usage));
    const client = create(usage.registrations.get(vhost)!);
    this.#byUser.set(userName, usage);
    this.#byId.set(client.id, client);
    this.#countsByVhost.set(vhost, this.countIn(vhost) + 1);
    usage.clients.add(client);
    vhost.context.churn.connectionsOpened++;
    return client;
  }

  #registrationFor(userName: string, vhost: VirtualHost, usage: Usage<Client>): Registration {
    const { catalog, churn, settings } = vhost.context;
    return {
      sessionOpening: () => {
        checkChannelLimit(catalog.get("user", userName), usage.sessionCount);
        if (this.#sessionCount >= (settings.maxChannelsPerNode ?? Infinity))
          throw new BrokerError(
            "not-allowed",
            `the node's limit on channels (${settings.maxChannelsPerNode}) is reached`,
          );
        this.#sessionCount++;
        usage.sessionCount++;
        churn.channelsOpened++;
      },
      sessionClosed: () => {
        this.#sessionCount--;
        usage.sessionCount--;
      },
      closed: (id) => {
        usage.clients.delete(this.#byId.get(id)!);
        this.#byId.delete(id);
        this.#countsByVhost.set(vhost, this.countIn(vhost) - 1);
        if (usage.clients.size === 0) this.#byUser.delete(userName);
      },
    };
  }

  #checkConnectionLimits(userName: string, vhost: VirtualHost): void {
    const { maxConnections } = vhost.definition;
    if (maxConnections !== undefined && this.countIn(vhost) >= maxConnections) {
      const refusal = `access to vhost '${vhost.name}' refused for user '${userName}'`;
      throw new BrokerError("not-allowed", `${refusal}: connection limit (${maxConnections}) is reached`);
    }
    const user = vhost.context.catalog.get("user", userName);
    if (user?.maxConnections !== undefined && this.of(user.name).size >= user.maxConnections) {
      const limit = `user connection limit (${user.maxConnections}) is reached`;
      throw new BrokerError("not-allowed", `connection refused for user '${user.name}': ${limit}`);
    }
  }
}

function checkChannelLimit(user: UserDefinition | undefined, openCount: number): void {
  if (user?.maxChannels === undefined || openCount < user.maxChannels) return;
  const problem = `number of channels opened for user '${user.name}' has reached the maximum allowed user limit`;
  throw new BrokerError("not-allowed", `${problem} of (${user.maxChannels})`);
}
