import type { Membership, Progress } from "../membership.ts";
import type { Lease } from "./lease.ts";
import type { EtcdContext, View } from "./view.ts";

/** Which nodes hold a lease, by this node's view of etcd. This node counts only while it is sure of its own. */
export class EtcdMembership implements Membership {
  readonly #self: string;
  readonly #view: View;
  readonly #lease: Lease;
  readonly #listeners: (() => void)[] = [];
  #holders = new Set<string>();

  constructor({ waiting, nodeName }: EtcdContext, view: View, lease: Lease) {
    this.#self = nodeName;
    this.#view = view;
    this.#lease = lease;
    waiting.observe(() => this.#review());
  }

  get leaseHolders(): ReadonlySet<string> {
    // The lease can have run out while this process stood still, before any timer has said so.
    if (this.#lease.isSure || !this.#holders.has(this.#self)) return this.#holders;
    return new Set([...this.#holders].filter((node) => node !== this.#self));
  }

  get hasLease(): boolean {
    return this.#lease.isSure;
  }

  get isCutOff(): boolean {
    return this.#lease.isCutOff;
  }

  get progress(): Progress {
    const { generation = "", revision = 0 } = this.#view.position ?? {};
    return { generation, revision };
  }

  observe(listener: () => void): void {
    this.#listeners.push(listener);
  }

  #review(): void {
    const previous = this.#holders;
    const holders = [...this.#view.leases.keys()].filter((node) => node !== this.#self || this.#lease.isSure);
    if (holders.length === previous.size && holders.every((node) => previous.has(node))) return;
    this.#holders = new Set(holders);
    for (const listener of this.#listeners) listener();
  }
}
