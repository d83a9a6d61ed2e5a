/** How far a node has followed the cluster's definitions. A restored etcd begins a generation that sorts later. */
export interface Progress {
  readonly generation: string;
  readonly revision: number;
}

/** Which nodes hold a lease in etcd, as far as this node knows. */
export interface Membership {
  /** This node is among them only while it is sure of its own lease. */
  readonly leaseHolders: ReadonlySet<string>;
  /** Whether this node is sure of its own lease, at this very moment. */
  readonly hasLease: boolean;
  /** Whether it has tried to reach etcd and failed, as opposed to not having tried for a while. */
  readonly isCutOff: boolean;
  readonly progress: Progress;
  /** Called when `leaseHolders` has changed. */
  observe(listener: () => void): void;
}
