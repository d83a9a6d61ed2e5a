import { crc32 } from "node:zlib";
import type { Alarm } from "../broker/flow.ts";
import type { NodeDefinition } from "../catalog/definitions.ts";
import type { ClusterParts } from "./parts.ts";

interface Condition {
  readonly type: "condition";
  readonly alarms: Alarm[];
  readonly isLeaving: boolean;
}

/** The nodes of the cluster, and how each is doing. A memory or disk alarm on one blocks publishers on all. */
export class Nodes {
  /** The names of all members, running or not, in order. */
  all: string[] = [];
  readonly #parts: ClusterParts;
  #definitions = new Map<string, NodeDefinition>();
  /** Those that have said that they are stopping. */
  readonly #leaving = new Set<string>();

  constructor(parts: ClusterParts, onChange: () => void) {
    const { network, flow } = parts;
    this.#parts = parts;
    flow.onAlarm = () => this.#tell(network.peers);
    network.handle<Condition>("condition", (from, { alarms, isLeaving }) => {
      flow.setPeerAlarms(from, alarms);
      if (isLeaving === this.#leaving.has(from)) return;
      if (isLeaving) this.#leaving.add(from);
      else this.#leaving.delete(from);
      onChange();
    });
    network.observe({ up: (node) => this.#tell([node]), down: (node) => flow.setPeerAlarms(node, []) });
  }

  /** Reads the members from the catalog again. */
  refresh(): void {
    this.#definitions = new Map(this.#parts.catalog.all("node").map((node) => [node.name, node]));
    this.all = [...new Set([this.#parts.network.self, ...this.#definitions.keys()])].sort();
  }

  definition(node: string): NodeDefinition | undefined {
    return this.#definitions.get(node);
  }

  /**
   * False once an operator has forgotten the node. That it has no definition is no proof, because this node's view may be
   * older than its joining. A node that can be reached is never given up.
   */
  exists(node: string): boolean {
    return this.#definitions.has(node) || this.isUp(node) || !this.#parts.catalog.get("watermark", node)?.isForgotten;
  }

  isUp(node: string): boolean {
    const { network } = this.#parts;
    return node === network.self || network.peers.has(node);
  }

  /** Whether the node is still in touch with etcd, and so running, whether or not this one can reach it. */
  hasLease(node: string): boolean {
    return this.#parts.membership.leaseHolders.has(node);
  }

  /** Whether this node has lost touch with most of those that are running. */
  get isInMinority(): boolean {
    const { network, membership } = this.#parts;
    const running = [...membership.leaseHolders];
    return running.filter((node) => node === network.self || network.isFresh(node)).length * 2 < running.length;
  }

  /** Whether the node has stopped cleanly, or is about to. */
  hasLeft(node: string): boolean {
    return this.#leaving.has(node);
  }

  /** Whether the node may be given the lead of a queue. */
  mayLead(node: string): boolean {
    return this.isUp(node) && !this.hasLeft(node) && this.#definitions.get(node)?.isDrained !== true;
  }

  /** The nodes that could take a copy of a queue. Each queue has its own order of them, which spreads the copies. */
  availableFor(queueId: string): string[] {
    const available = this.all.filter((node) => this.isUp(node) && !this.hasLeft(node));
    const start = crc32(queueId) % Math.max(1, available.length);
    return [...available.slice(start), ...available.slice(0, start)];
  }

  leave(): void {
    this.#leaving.add(this.#parts.network.self);
    this.#tell(this.#parts.network.peers);
  }

  #tell(peers: Iterable<string>): void {
    const { network, flow } = this.#parts;
    // A failed journal is not passed on: its queues move to other nodes, which should carry on.
    const alarms = [...flow.alarms].filter((alarm) => alarm !== "journal");
    for (const node of peers)
      network.send<Condition>(node, { type: "condition", alarms, isLeaving: this.hasLeft(network.self) });
  }
}
