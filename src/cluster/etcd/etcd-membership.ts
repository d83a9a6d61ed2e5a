import type { Membership } from "../membership.ts";
import type { Network } from "../network.ts";
import type { Lease } from "./lease.ts";
import type { EtcdContext, View } from "./view.ts";

/** A node without etcd can learn only from its peers that they still have it. */
interface LeaseNotice {
  readonly type: "lease";
  readonly isHeld: boolean;
}

/** Who holds a lease, and whether this node may route messages by its view. */
export class EtcdMembership implements Membership {
  readonly #view: View;
  readonly #lease: Lease;
  readonly #network: Network;
  readonly #listeners: (() => void)[] = [];
  readonly #peersWithLease = new Set<string>();
  #holders = new Set<string>();
  #wasFenced = true;

  constructor({ waiting }: EtcdContext, view: View, lease: Lease, network: Network) {
    this.#view = view;
    this.#lease = lease;
    this.#network = network;
    waiting.observe(() => this.#review());
    network.handle<LeaseNotice>("lease", (from, { isHeld }) => {
      if (isHeld) this.#peersWithLease.add(from);
      else this.#peersWithLease.delete(from);
      waiting.notify();
    });
    network.observe({
      up: (node) => {
        this.#announce(node);
        waiting.notify();
      },
      down: (node) => {
        this.#peersWithLease.delete(node);
        waiting.notify();
      },
    });
  }

  get leaseHolders(): ReadonlySet<string> {
    const { self } = this.#network;
    // The lease can have run out while this process stood still, before any timer has said so.
    if (this.#lease.isSure || !this.#holders.has(self)) return this.#holders;
    return new Set([...this.#holders].filter((node) => node !== self));
  }

  /** Others may be changing definitions without this node. If nobody has etcd, nobody can. */
  get isFenced(): boolean {
    return !this.#lease.isSure && (!this.#lease.isCutOff || this.#peersWithLease.size > 0);
  }

  /** Also called when `isFenced` changes. */
  observe(listener: () => void): void {
    this.#listeners.push(listener);
  }

  #review(): void {
    const { self, peers } = this.#network;
    const previous = this.#holders;
    const holders = [...this.#view.leases.keys()].filter((node) => node !== self || this.#lease.isSure);
    const isSame = holders.length === previous.size && holders.every((node) => previous.has(node));
    if (isSame && this.isFenced === this.#wasFenced) return;
    this.#holders = new Set(holders);
    this.#wasFenced = this.isFenced;
    if (previous.has(self) !== this.#holders.has(self)) for (const peer of peers) this.#announce(peer);
    for (const listener of this.#listeners) listener();
  }

  #announce(node: string): void {
    this.#network.send<LeaseNotice>(node, { type: "lease", isHeld: this.#holders.has(this.#network.self) });
  }
}
