import type { ReplicaHost } from "../../replication/host.ts";
import type { Origin } from "../forwarding/pending-publishes.ts";
import type { AskLeader } from "../forwarding/protocol.ts";
import type { Nodes } from "../nodes.ts";
import type { ClusterParts } from "../parts.ts";
import type { UnclaimedLogs } from "../unclaimed-logs.ts";
import type { Directory } from "./directory.ts";
import type { Rosters } from "./rosters.ts";
import type { ClosingNotices } from "./site-closing.ts";

/** What the `QueueSite`s of a node share. */
export interface SiteParts extends ClusterParts {
  readonly origin: Origin;
  readonly nodes: Nodes;
  readonly directory: Directory;
  readonly notices: ClosingNotices;
  readonly rosters: Rosters;
  readonly unclaimed: UnclaimedLogs;
  readonly replicaHost: ReplicaHost;
  readonly askLeader: AskLeader;
}
