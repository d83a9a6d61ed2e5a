import { crc32 } from "@node-rs/crc32";
import type { NodeDefinition } from "../catalog/definitions.ts";
import type { Timer } from "../runtime/clock.ts";
import type { Alarm } from "../vhost/flow.ts";
import type { ClusterParts } from "./parts.ts";

/** How long the clients of a node that may only be frozen or cut off are expected back. */
export const ABSENCE_MILLISECONDS = 60_000;

interface NodeStatus {
  readonly type: "condition";
  readonly alarms: Alarm[];
  readonly isLeaving: boolean;
  readonly isFenced: boolean;
}

/** The nodes of the cluster, and how each is doing. A memory or disk alarm on one blocks publishers on all. */
export class Nodes {
  /** The names of all members, running or not, in order. */
  all: string[] = [];
  readonly #parts: ClusterParts;
  #definitions = new Map<string, NodeDefinition>();
  /** Those that have said that they are stopping. */
  readonly #leaving = new Set<string>();
  readonly #stopped = new Set<string>();
  /** Those that have been fenced for so long that they give their queues away. */
  readonly #fenced = new Set<string>();
  /** Those whose link fell silent a short while ago, rather than being closed. */
  readonly #silent = new Map<string, Timer>();

  constructor(parts: ClusterParts, onChange: () => void, onStopped: (node: string) => void) {
    const { network, flow, fence, turn } = parts;
    this.#parts = parts;
    flow.onAlarm = () => this.#tell(network.peers);
    const update = (node: string, isLeaving: boolean, isFenced: boolean): boolean => {
      const hasChanged = isLeaving !== this.#leaving.has(node) || isFenced !== this.#fenced.has(node);
      this.#leaving[isLeaving ? "add" : "delete"](node);
      this.#fenced[isFenced ? "add" : "delete"](node);
      return hasChanged;
    };
    network.handle<NodeStatus>("condition", (from, { alarms, isLeaving, isFenced }) => {
      flow.setPeerAlarms(from, alarms);
      if (update(from, isLeaving, isFenced)) onChange();
    });
    network.handle("stopped", (from) => {
      this.#stopped.add(from);
      onStopped(from);
    });
    fence.observe(() => {
      if (!update(network.self, this.hasLeft(network.self), fence.isLasting)) return;
      this.#tell(network.peers);
      onChange();
    });
    network.observe({
      up: (node) => {
        this.#forgetSilence(node);
        this.#tell([node]);
      },
      down: (node, wasSilent) => {
        flow.setPeerAlarms(node, []);
        this.#stopped.delete(node);
        if (!wasSilent || this.hasLeft(network.self)) return;
        this.#silent.set(
          node,
          turn.clock.after(ABSENCE_MILLISECONDS, () => this.#forgetSilence(node)),
        );
      },
    });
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
   * False once an operator has forgotten the node. That it has no definition is no proof, because this node's view may
   * be older than its joining. A node that can be reached is never given up.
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

  /** Whether the node's process is taken to have ended, and its clients with it. */
  hasEnded(node: string): boolean {
    // One that has left and holds a lease may have started again, before it has linked with this one.
    if (this.isUp(node) || this.hasLease(node)) return false;
    return this.hasLeft(node) || (this.#parts.membership.hasLease && !this.#silent.has(node));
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

  /** Whether the node has closed its queues, though its link may stay up while it writes its last checkpoint. */
  hasStopped(node: string): boolean {
    return this.#stopped.has(node);
  }

  /** Tells the others not to wait for this node's copies any more. */
  stop(): void {
    const { network } = this.#parts;
    for (const node of network.peers) network.send(node, { type: "stopped" });
  }

  /** Whether the node may be given the lead of a queue. */
  mayLead(node: string): boolean {
    return (
      this.isUp(node) &&
      !this.hasLeft(node) &&
      !this.#fenced.has(node) &&
      this.#definitions.get(node)?.isDrained !== true
    );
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
    for (const node of this.#silent.keys()) this.#forgetSilence(node);
  }

  #forgetSilence(node: string): void {
    this.#silent.get(node)?.cancel();
    this.#silent.delete(node);
  }

  #tell(peers: Iterable<string>): void {
    const { network, flow } = this.#parts;
    // A failed journal is not passed on: its queues move to other nodes, which should carry on.
    const alarms = [...flow.alarms].filter((alarm) => alarm !== "journal");
    for (const node of peers)
      network.send<NodeStatus>(node, {
        type: "condition",
        alarms,
        isLeaving: this.hasLeft(network.self),
        isFenced: this.#fenced.has(network.self),
      });
  }
}
