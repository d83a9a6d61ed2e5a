import type { SecureContextOptions, TlsOptions } from "node:tls";

/** How a node takes part in a cluster. Without `etcd` it is on its own, and the rest has no effect. */
export interface ClusterSettings {
  /** The client URLs of etcd's members. */
  etcd: readonly string[];
  /** All of the cluster's keys start with this. */
  etcdPrefix: string;
  /** Node's options for `https` URLs: `ca`, and `cert` and `key` if etcd asks for them. */
  etcdTls: SecureContextOptions | undefined;
  etcdUser: string | undefined;
  etcdPassword: string | undefined;
  /** Others use this etcd too, so its history is theirs to compact. Unset to find out by looking for their keys. */
  etcdShared: boolean | undefined;
  /** The same on every node. Whoever has it has full control of the cluster. */
  clusterSecret: string | undefined;
  /** For links between nodes; 0 for a free one. */
  clusterPort: number;
  /** Where other nodes reach this one: a host, with a port if it is not `clusterPort`. */
  advertise: string | undefined;
  /** Encrypts the links between nodes on one machine too. Others always are. */
  clusterEncryptLoopback: boolean;
  /** Has nodes use certificates on their links, besides the secret. Takes Node's options: `key`, `cert` and `ca`. */
  clusterTls: TlsOptions | undefined;
  /** Placement fills this node up to its minimum of queue leaders first, and never past its maximum. */
  minLeaders: number | undefined;
  maxLeaders: number | undefined;
}

export const DEFAULT_CLUSTER_SETTINGS: ClusterSettings = {
  etcd: [],
  etcdPrefix: "/leveret",
  etcdTls: undefined,
  etcdUser: undefined,
  etcdPassword: undefined,
  etcdShared: undefined,
  clusterSecret: undefined,
  clusterPort: 25_672,
  advertise: undefined,
  clusterEncryptLoopback: false,
  clusterTls: undefined,
  minLeaders: undefined,
  maxLeaders: undefined,
};
