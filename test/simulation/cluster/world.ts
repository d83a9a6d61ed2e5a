import assert from "node:assert/strict";
import type { Definition, Placement, PolicyDefinition } from "../../../src/catalog/definitions.ts";
import type { PeerMessage } from "../../../src/cluster/network.ts";
import type { Message } from "../../../src/queue/message.ts";
import type { Queue } from "../../../src/queue/queue.ts";
import type { Roster } from "../../../src/replication/mirroring.ts";
import { BrokerError } from "../../../src/runtime/broker-error.ts";
import type { Settings } from "../../../src/server/settings.ts";
import type { Lane } from "../../../src/storage/lane.ts";
import { SimulatedClock } from "../world/clock.ts";
import { QUEUE } from "./clients.ts";
import { Leaders } from "./leaders.ts";
import { Ledger, type Publish } from "./ledger.ts";
import { ClusterNode } from "./node.ts";
import { QueueRecords } from "./queues.ts";
import { SimulatedEtcd } from "../world/etcd.ts";
import { SimulatedNetwork } from "../world/network.ts";
import type { Random } from "../world/random.ts";
import { declareQueue } from "../world/user.ts";
import { Traffic } from "./traffic.ts";
import type { Workload } from "./workloads/workload.ts";

/** Several times what the longest sound run takes. */
const MOST_EVENTS = 200_000;

export type QueueType = "quorum" | "mirrored";

/** What is left out is chosen at random. */
export interface Shape {
  readonly nodeCount?: number;
  readonly groupSize?: number;
  /** Whether a storm changes the main queue's type. It does not by default. */
  readonly changesType?: boolean;
  /** Whether a storm has a queue with `x-order-by`. It has none by default. */
  readonly hasOrderedQueue?: boolean;
  /** Whether a storm has a stream, in place of its other workloads. */
  readonly hasStream?: boolean;
}

/** A simulated cluster with a main queue of the given type, and the rules that must hold in it at every moment. */
export class World {
  readonly type: QueueType;
  readonly random: Random;
  readonly clock = new SimulatedClock();
  readonly network: SimulatedNetwork;
  readonly etcd: SimulatedEtcd;
  readonly nodes: ClusterNode[];
  readonly ledger = new Ledger();
  readonly queues = new QueueRecords();
  /** What goes on beside the main queue. */
  workloads: Workload[] = [];
  /**
   * Set if one node's disk may lose what it had synced. Workloads then use only queues with copies, and delete none,
   * since an old disk offers the messages of a deleted queue to its namesake.
   */
  mayHarmDisk = false;
  /** The share of consumers that work in transactions. */
  transactionShare = 0;
  readonly leaders = new Leaders(this);
  readonly traffic = new Traffic(this);
  /** Each warning and error, after the name of its node. */
  readonly logs: string[] = [];
  readonly settings: Partial<Settings>;
  /** How many members a quorum queue is declared with. */
  readonly groupSize: number;
  /** The first broken rule. Thrown where it is seen, it could end up in a promise that nobody awaits. */
  failure: Error | undefined;
  readonly changesType: boolean;
  readonly hasOrderedQueue: boolean;
  readonly hasStream: boolean;
  hasMovedClock = false;
  hasUpsetEtcd = false;
  /** The queues whose last copy may have been on a node that was forgotten. */
  endangered: string[] = [];
  /** Set while the operator may be deleting queues that were lost with a node. */
  isWritingOff = false;
  /** Set if a node came back from an attempt to forget it, which may have deleted queues without waiting for it. */
  hasHalfForgotten = false;
  /** Set once a policy has said `always`. Only then does a logged promotion excuse a loss. */
  promotesAnyMirror = false;
  faultCount = 0;
  damageCount = 0;
  messageCount = 0;
  /** While nothing at all passes between two sides: one of them, since when, and the first publish since. */
  split: { side: string[]; since: number; firstId: number } | undefined;
  /** Gets a line for each thing that happens. */
  onTrace: ((line: string) => void) | undefined;
  /** How eager consumers are. Without any, all that went wrong is still there to see in the end. */
  readonly #appetite: number;
  readonly #startedAt = this.clock.now();

  constructor(type: QueueType, random: Random, shape: Shape = {}) {
    const { nodeCount, groupSize, changesType = false, hasOrderedQueue = false } = shape;
    this.hasOrderedQueue = hasOrderedQueue;
    this.hasStream = shape.hasStream ?? false;
    this.changesType = changesType;
    this.type = type;
    this.random = random;
    this.#appetite = random.pick([0, 0.3, 0.7]);
    let events = 0;
    this.clock.settle = () => {
      if (++events > MOST_EVENTS) throw new Error("a node is spinning");
      // A tick that is asked for from a promise's callback comes after all other such callbacks.
      return new Promise((resolve) => queueMicrotask(() => process.nextTick(resolve)));
    };
    this.network = new SimulatedNetwork(this.clock, random);
    this.etcd = new SimulatedEtcd(this.clock, random);
    this.etcd.onChange = (entry) => {
      const deleted = this.queues.apply(entry);
      if (!deleted) return;
      this.trace(`etcd deletes ${deleted.name}`);
      deleted.isWrittenOff = this.isWritingOff;
      for (const workload of this.workloads) this.check(() => workload.deleted?.(deleted));
    };
    this.nodes = Array.from(
      "abcde".slice(0, nodeCount ?? (random.chance(0.75) ? 3 : 5)),
      (name) => new ClusterNode(name, this),
    );
    this.groupSize = groupSize ?? random.pick([1, 2, 3, 3, this.nodes.length, this.nodes.length]);
    this.settings = {
      storage: {
        cacheBytes: random.pick([8192, 262_144]),
        journalBytes: random.pick([4096, 32_768, 131_072]),
        segmentBytes: random.pick([2048, 65_536]),
        slackBytes: random.pick([4096, 65_536]),
      },
      replication: {
        windowBytes: random.pick([512, 65_536]),
        pieceBytes: random.pick([256, 4096]),
        uncommittedBytes: random.pick([512, 4096, 262_144]),
      },
    };
  }

  /** The nodes that serve clients now. */
  get running(): ClusterNode[] {
    return this.nodes.filter(({ clients, isPaused }) => clients && !isPaused);
  }

  /** Of the main queue. */
  get leader(): ClusterNode | undefined {
    return this.leaderOf(QUEUE);
  }

  /** As etcd has them, which may be ahead of every node. */
  get definitions(): Definition[] {
    return Array.from(this.etcd.entries.values(), ({ value }) => JSON.parse(value!));
  }

  /** The node that leads the queue in the latest term. */
  leaderOf(queue: string): ClusterNode | undefined {
    const term = (node: ClusterNode) => node.siteOf(queue)!.served!.log.term;
    return this.nodes.filter((node) => node.siteOf(queue)?.served).sort((left, right) => term(right) - term(left))[0];
  }

  placementOf(queueId: string | undefined): Placement | undefined {
    return this.definitions.filter((each) => each.kind === "placement").find((each) => each.queueId === queueId);
  }

  /** Whether a leader that has been given up is still at work. What it confirms is lost with it. */
  hasDoomedLeader(queue: string): boolean {
    const sites = this.nodes.map((node) => node.siteOf(queue));
    return sites.some((site) => site?.served && site.served.log.term < this.queues.byId(site.id).lossyTerm);
  }

  declare({ clients }: ClusterNode): Promise<unknown> {
    const quorum = { "x-queue-type": "quorum", "x-quorum-initial-group-size": this.groupSize };
    return declareQueue(clients!.client, QUEUE, this.type === "quorum" ? quorum : {});
  }

  /** For all queues but those of workloads. With no definition, it removes the policy. */
  setPolicy(node: ClusterNode, definition?: Record<string, string | number | string[]>): Promise<unknown> {
    this.promotesAnyMirror ||= Object.values(definition ?? {}).includes("always");
    return this.putPolicy(node, "policy", "^[^_]", definition);
  }

  /** As an operator policy, which leaves the queue's mirroring as it is. With no definition, it lifts the limit. */
  setLimit(node: ClusterNode, queue: string, definition?: Record<string, string | number>): Promise<unknown> {
    return this.putPolicy(node, "operator-policy", `^${queue}$`, definition);
  }

  /** A policy is named after its pattern. */
  putPolicy(
    { core }: ClusterNode,
    kind: PolicyDefinition["kind"],
    pattern: string,
    definition: PolicyDefinition["definition"] | undefined,
  ): Promise<unknown> {
    const { catalog } = core!.broker.context;
    const vhostId = catalog.get("vhost", "/")!.id;
    return catalog.change((change) => {
      const current = change.get(kind, vhostId, pattern);
      if (definition) change.put({ kind, vhostId, name: pattern, pattern, applyTo: "queues", priority: 0, definition });
      else if (current) change.remove(current);
    });
  }

  /** Nothing passes between these nodes and the others, and everything within each side. */
  isolate(side: string[]): void {
    const others = this.nodes.map(({ name }) => name).filter((name) => !side.includes(name));
    this.network.heal();
    this.network.split(side, others);
    this.split = { side, since: this.clock.now(), firstId: this.ledger.publishes.length };
  }

  heal(): void {
    this.network.heal();
    this.split = undefined;
  }

  /** Some clients publish, and some consume. */
  async work(): Promise<void> {
    const { random } = this;
    for (const { clients } of this.running) {
      const count = random.chance(1.2 / this.nodes.length) ? random.between(1, 2) : 0;
      for (let index = 0; index < count; index++) clients!.publish();
      if (random.chance(this.#appetite)) clients!.consume();
    }
    for (const workload of this.workloads) {
      for (const node of this.running)
        if (random.chance(1.5 / this.nodes.length) && !node.isFenced) workload.step(node);
    }
    await this.pass(random.fraction() * 2);
  }

  async pass(milliseconds: number): Promise<void> {
    let isOver = false;
    this.clock.after(milliseconds, () => (isOver = true));
    await this.clock.runUntil(() => isOver || this.failure !== undefined);
    if (this.failure) throw this.failure;
  }

  /** `problem` says what is still wrong, if anything is. */
  async waitOut(problem: () => string | undefined | false, limitMilliseconds = 20_000): Promise<void> {
    for (let waited = 0, step = 5; problem(); waited += step, step = Math.min(step * 2, 200)) {
      assert(waited < limitMilliseconds, `no recovery: ${problem()}`);
      await this.pass(step);
    }
  }

  /** Repeats a request, through any node, until it is not refused. The clock is run for it, unless it does that itself. */
  async insist(request: (node: ClusterNode) => Promise<unknown>, manner?: "runs the clock"): Promise<void> {
    for (let attempts = 1; ; attempts++) {
      try {
        const answer = request(this.random.pick(this.running));
        await (manner ? answer : this.clock.run(answer, 60_000));
        return;
      } catch (error) {
        if (!(error instanceof BrokerError)) throw error;
        assert(attempts < 40, `no recovery: ${error.message}`);
        await this.pass(250);
      }
    }
  }

  /** A request may be refused, but only with a proper error. */
  attempt(request: Promise<unknown>, onRefusal?: () => void): void {
    request.catch((error) => (error instanceof BrokerError ? onRefusal?.() : this.fail(error)));
  }

  check(rule: () => void): void {
    try {
      rule();
    } catch (error) {
      this.fail(error as Error);
    }
  }

  fail(error: Error): void {
    this.failure ??= error;
  }

  trace(line: string): void {
    this.onTrace?.(`${this.clock.now() - this.#startedAt} ${line}`);
  }

  sent(from: string, to: string, message: PeerMessage, payload?: Uint8Array): void {
    const { kind, queue } = message as { kind?: string; queue?: string };
    const record = queue === undefined ? undefined : this.queues.byId(queue);
    this.messageCount++;
    if (message.type === "group") this.check(() => this.traffic.sent(from, to, message as never, payload as Buffer));
    if (record && kind === "detached") record.interruptions++;
    if (this.onTrace) this.trace(`  ${from}>${to} ${JSON.stringify({ ...message, queue: record?.name })}`);
  }

  logged(
    node: ClusterNode,
    message: string,
    fields: { queue?: string; queues?: ({ queue: string } | undefined)[] },
  ): void {
    if (this.onTrace) this.trace(`${node.name} logs ${message} ${JSON.stringify(fields)}`);
    this.logs.push(`${node.name}: ${message}`);
    if (message.startsWith("promoting a mirror")) this.#promoted(node, fields.queue!);
    if (message === "stored data is damaged") this.#damaged(node, fields.queues!);
  }

  /** A queue is given a client's message. */
  taken({ log }: Queue, message: Message): void {
    const publish = this.ledger.identify(message);
    const queue = this.queues.byId(log.id);
    if (publish.takenBy !== queue) Object.assign(publish, { takenBy: queue, takenAtStart: queue.starts });
  }

  /** A queue is about to hand out a message. */
  dispatched(lane: Lane, message: Message): void {
    const publish = this.ledger.identify(message);
    for (const node of this.nodes) {
      for (const site of node.core?.multiNode!.sites.values() ?? []) {
        if (site.served?.log.lanes.get(lane.id) !== lane) continue;
        const queue = this.queues.byId(site.id);
        this.ledger.dispatched(publish, queue, this.leaders.isDeposed(site));
        this.leaders.delivers(node, site);
        for (const workload of this.workloads) workload.dispatched?.(publish, queue, message, site);
      }
    }
  }

  concluded({ name }: ClusterNode, publish: Publish, isStored: boolean): void {
    const { queue } = publish.route;
    publish.outcome = isStored ? "confirmed" : "nacked";
    this.trace(`${name} has ${publish.id} ${publish.outcome}`);
    if (this.hasDoomedLeader(queue)) publish.mustSurvive = false;
    if (!isStored || !publish.takenBy) return;
    if (publish.takenBy.isQuorum) return this.#checkMajority(name, publish);
    if (this.promotesAnyMirror) publish.copies = this.placementOf(publish.takenBy.id)?.members.map(({ copy }) => copy);
  }

  #checkMajority(publisherNode: string, { id, takenBy }: Publish): void {
    const { split } = this;
    if (!split || id < split.firstId) return;
    const isNear = (node: string) => split.side.includes(node) === split.side.includes(publisherNode);
    const couldCommit = ({ name, core }: ClusterNode) => {
      const site = core?.multiNode!.sites.get(takenBy!.id);
      const members = site?.replica?.policy.members ?? [];
      // A node that has stopped since, or whose queue is deleted, cannot be asked.
      return isNear(name) && (!site || members.filter((each) => isNear(each.node)).length * 2 > members.length);
    };
    if (!this.nodes.some(couldCommit)) this.fail(new Error(`a minority confirmed message ${id}`));
  }

  /** A mirror that is out of sync takes over. That excuses a loss only if a policy or the operator has allowed it. */
  #promoted(node: ClusterNode, queue: string): void {
    const site = node.siteOf(queue);
    if (!site || !this.promotesAnyMirror || queue !== QUEUE) return;
    const record = this.queues.byId(site.id);
    const { copy, needsRebuild } = site.replica!.hardState;
    record.lossyTerm = Math.max(record.lossyTerm, site.roster.term + 1);
    this.ledger.forgive(queue, needsRebuild ? undefined : copy);
  }

  /** Damage excuses a loss only in a queue that the report may mean, and that has no copy on another node. */
  #damaged(node: ClusterNode, named: ({ queue: string } | undefined)[]): void {
    this.damageCount++;
    const isVague = named.length === 0 || named.includes(undefined);
    for (const { id, name, isQuorum } of this.queues.live) {
      const roster: Roster | undefined = node.siteOf(name)?.roster ?? this.placementOf(id);
      const isAlone = !isQuorum && (roster?.members ?? []).every((member) => member.node === node.name);
      if (isAlone && (isVague || named.some((each) => each!.queue === name))) this.ledger.forgive(name);
    }
  }
}
