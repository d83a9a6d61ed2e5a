/** Which nodes hold a lease in etcd, as far as this node knows. */
export interface Membership {
  /** This node is among them only while it is sure of its own lease. */
  readonly leaseHolders: ReadonlySet<string>;
  observe(listener: () => void): void;
}
