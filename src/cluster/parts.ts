import type { BlockPool } from "../bytes/block-pool.ts";
import type { Catalog } from "../catalog/catalog.ts";
import type { ReplicationSizes } from "../replication/host.ts";
import type { Logger } from "../runtime/logger.ts";
import type { Turn } from "../runtime/turn.ts";
import type { MessageStore } from "../storage/message-store.ts";
import type { Fence } from "../vhost/fence.ts";
import type { Flow } from "../vhost/flow.ts";
import type { Calls } from "./calls.ts";
import type { Membership } from "./membership.ts";
import type { Network } from "./network.ts";

/** What a node of a cluster is made of, below its queues. */
export interface ClusterParts {
  readonly turn: Turn;
  readonly pool: BlockPool;
  readonly logger: Logger;
  readonly store: MessageStore;
  readonly catalog: Catalog;
  readonly flow: Flow;
  readonly fence: Fence;
  readonly network: Network;
  readonly calls: Calls;
  readonly membership: Membership;
  readonly sizes: ReplicationSizes;
  /** Where a new queue goes if neither its arguments nor a policy say. */
  readonly defaultLocator: string;
}

export const DEFAULT_REPLICATION_SIZES: ReplicationSizes = {
  windowBytes: 24 * 2 ** 20,
  uncommittedBytes: 4 * 2 ** 20,
  pieceBytes: 2 ** 20,
};
