import type { Network } from "../network.ts";
import type { Lease } from "./lease.ts";
import type { Waiting } from "./waiting.ts";

/**
 * A full etcd still renews leases, so a node that writes nothing would not notice, and would go on telling its peers
 * that it can change definitions. Those without a lease would then stay fenced. So whoever finds etcd full tells the
 * others.
 */
export function shareFullEtcd(lease: Lease, waiting: Waiting, network: Network): void {
  const tell = (node: string): void => network.send(node, { type: "etcd-full" });
  let wasFull = false;
  waiting.observe(() => {
    if (lease.isEtcdFull && !wasFull) for (const node of network.peers) tell(node);
    wasFull = lease.isEtcdFull;
  });
  network.observe({ up: (node) => lease.isEtcdFull && tell(node) });
  // Claiming a new token is a write, so this node sees for itself.
  network.handle("etcd-full", () => lease.token !== undefined && lease.retire(lease.token));
}
