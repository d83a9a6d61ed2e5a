import type { Timer } from "../../runtime/clock.ts";
import type { QueueSite } from "./queue-site.ts";
import type { SiteParts } from "./site-parts.ts";

/** Longer than any failover takes. */
const PATIENCE_MILLISECONDS = 10_000;

const ADVICE = {
  etcd: "a queue has no leader, and its mirrors cannot choose one without etcd: bring etcd back",
  nodes:
    "a queue has no leader, and waits for nodes that are down or out of reach: bring them back, or run `leveret cluster forget` for those that are lost for good",
  disks:
    "a queue has no leader although its nodes run: look in their logs for full or slow disks. Only if too many of its copies are lost or damaged, put their data folders back, or stop and forget the nodes that lost them, or delete the queue",
};

/** Tells the operator why a replicated queue stays without a leader: once, and again only if the reason changes. */
export class LeaderlessWarning {
  readonly #site: QueueSite;
  readonly #parts: SiteParts;
  #timer: Timer | undefined = undefined;
  #told: string | undefined = undefined;
  #lackedNodes = false;

  constructor(site: QueueSite, parts: SiteParts) {
    this.#site = site;
    this.#parts = parts;
  }

  review(): void {
    const { network, turn } = this.#parts;
    const { isClosed, isReplicated, served, leader } = this.#site;
    if (isClosed || !isReplicated || served || (leader !== undefined && network.peers.has(leader))) {
      this.#timer?.cancel();
      this.#timer = this.#told = undefined;
      return;
    }
    // Nodes that have just come back need time for an election, before their disks are suspected.
    const lacksNodes = this.#downNodes().length > 0;
    if (this.#lackedNodes && !lacksNodes) {
      this.#timer?.cancel();
      this.#timer = undefined;
    }
    this.#lackedNodes = lacksNodes;
    this.#timer ??= turn.clock.after(PATIENCE_MILLISECONDS, () => {
      this.#timer = undefined;
      this.#tell();
      this.review();
    });
  }

  #downNodes(): string[] {
    const { nodes } = this.#parts;
    const { group, roster } = this.#site;
    // Only its members know who a quorum queue's members are, and to recover from lost disks it needs every node.
    const needed = group.electsLeader ? nodes.all : roster.members.map(({ node }) => node);
    return needed.filter((node) => !nodes.isUp(node) && nodes.exists(node));
  }

  #tell(): void {
    const { nodes, network, logger } = this.#parts;
    const { group, hosted } = this.#site;
    const down = this.#downNodes();
    const lacksEtcd = !group.electsLeader && !nodes.hasLease(network.self);
    const advice = ADVICE[lacksEtcd ? "etcd" : down.length > 0 ? "nodes" : "disks"];
    if (advice !== this.#told) logger.warn({ vhost: hosted.vhost.name, queue: hosted.name, down }, advice);
    this.#told = advice;
  }
}
