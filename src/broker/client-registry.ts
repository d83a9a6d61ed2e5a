import type { Client } from "./client.ts";

/** The connections of one user on this node, and the number of their channels. */
export interface Usage {
  readonly clients: Set<Client>;
  sessionCount: number;
}

/** The clients of a node, in order of arrival. */
export class ClientRegistry {
  readonly #byId = new Map<string, Client>();
  readonly #byUser = new Map<string, Usage>();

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

  add(client: Client): Usage {
    const usage = this.#byUser.get(client.access.userName) ?? { clients: new Set(), sessionCount: 0 };
    this.#byUser.set(client.access.userName, usage);
    this.#byId.set(client.id, client);
    usage.clients.add(client);
    return usage;
  }

  delete(client: Client): void {
    const { clients } = this.#byUser.get(client.access.userName)!;
    this.#byId.delete(client.id);
    clients.delete(client);
    if (clients.size === 0) this.#byUser.delete(client.access.userName);
  }
}
