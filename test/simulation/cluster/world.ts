import assert from "node:assert/strict";
import { BrokerError } from "../../../src/runtime/broker-error.ts";
import type { Definition, Placement } from "../../../src/catalog/definitions.ts";
import type { PeerMessage } from "../../../src/cluster/network.ts";
import type { Roster } from "../../../src/replication/mirroring.ts";
import type { Message } from "../../../src/queue/message.ts";
import type { Lane } from "../../../src/storage/lane.ts";
import type { Settings } from "../../../src/server/settings.ts";
import { SimulatedClock } from "../world/clock.ts";
import { QUEUE } from "./clients.ts";
import { Leaders } from "./leaders.ts";
import { Ledger, type Publish } from "./ledger.ts";
import { ClusterNode } from "./node.ts";
import { SimulatedEtcd } from "../world/etcd.ts";
import { SimulatedNetwork } from "../world/network.ts";
import type { Random } from "../world/random.ts";
import { declareQueue } from "../world/user.ts";

/** Several times what the longest sound run takes. */
const MOST_EVENTS = 200_000;

export type QueueType = "quorum" | "mirrored";

/** What is left out is chosen at random. */
export interface Shape {
  readonly nodeCount?: number;
  readonly groupSize?: number;
}

/** A simulated cluster with one replicated queue, and the rules that must hold in it at every moment. */
export class World {
  readonly type: QueueType;
  readonly random: Random;
  readonly clock = new SimulatedClock();
  readonly network: SimulatedNetwork;
  readonly etcd: SimulatedEtcd;
  readonly nodes: ClusterNode[];
  readonly ledger = new Ledger();
  readonly leaders = new Leaders(this);
  /** Each warning and error, after the name of its node. */
  readonly logs: string[] = [];
  readonly settings: Partial<Settings>;
  /** How many members a quorum queue is declared with. */
  readonly groupSize: number;
  /** The first broken rule. Thrown where it is seen, it could end up in a promise that nobody awaits. */
  failure: Error | undefined;
  /** Set if damage hit a queue that had no other copy, after which nothing is promised. */
  hasLostOnlyCopy = false;
  hasUpsetEtcd = false;
  /** Set if a node was forgotten that may have had the last copy. */
  isEndangered = false;
  /** Set if a node came back from an attempt to forget it, which may have deleted queues without waiting for it. */
  hasHalfForgotten = false;
  /** Set once a policy has said `always`. Only then does a logged promotion excuse a loss. */
  promotesAnyMirror = false;
  damageCount = 0;
  messageCount = 0;
  /** While nothing at all passes between two sides: one of them, since when, and the first publish since. */
  split: { side: string[]; since: number; firstId: number } | undefined;
  /** Gets a line for each thing that happens. */
  onTrace: ((line: string) => void) | undefined;
  /** How eager consumers are. Without any, all that went wrong is still there to see in the end. */
  readonly #appetite: number;
  readonly #startedAt = this.clock.now();

  constructor(type: QueueType, random: Random, { nodeCount, groupSize }: Shape = {}) {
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

  /** The node that leads in the latest term. */
  get leader(): ClusterNode | undefined {
    const term = ({ site }: ClusterNode) => site!.served!.log.term;
    return this.nodes.filter(({ site }) => site?.served).sort((left, right) => term(right) - term(left))[0];
  }

  /** As etcd has them, which may be ahead of every node. */
  get definitions(): Definition[] {
    return Array.from(this.etcd.entries.values(), ({ value }) => JSON.parse(value!));
  }

  get placement(): Placement | undefined {
    const { definitions } = this;
    const queueId = definitions.find((each) => each.kind === "queue")?.id;
    return definitions.filter((each) => each.kind === "placement").find((each) => each.queueId === queueId);
  }

  /** Whether a leader that has been given up is still at work. What it confirms is lost with it. */
  get hasDoomedLeader(): boolean {
    return this.nodes.some(({ site }) => site?.served && site.served.log.term < this.leaders.lossyTerm);
  }

  declare({ clients }: ClusterNode): Promise<unknown> {
    const quorum = { "x-queue-type": "quorum", "x-quorum-initial-group-size": this.groupSize };
    return declareQueue(clients!.client, QUEUE, this.type === "quorum" ? quorum : {});
  }

  /** With no definition, it removes the policy. */
  setPolicy({ core }: ClusterNode, definition?: Record<string, string | number | string[]>): Promise<unknown> {
    const { catalog } = core!.broker.context;
    const vhostId = catalog.get("vhost", "/")!.id;
    this.promotesAnyMirror ||= Object.values(definition ?? {}).includes("always");
    const policy = { kind: "policy", vhostId, name: "mirror", pattern: "", applyTo: "all", priority: 0 } as const;
    return catalog.change((change) => {
      const current = change.get("policy", vhostId, policy.name);
      if (definition) change.put({ ...policy, definition });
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
    await this.pass(random.fraction() * 2);
  }

  async pass(milliseconds: number): Promise<void> {
    let isOver = false;
    this.clock.after(milliseconds, () => (isOver = true));
    await this.clock.runUntil(() => isOver || this.failure !== undefined);
    if (this.failure) throw this.failure;
  }

  /** `backPressure` says what is still wrong, if anything is. */
  async waitOut(backPressure: () => string | undefined | false, limitMilliseconds = 20_000): Promise<void> {
    for (let waited = 0, step = 5; backPressure(); waited += step, step = Math.min(step * 2, 200)) {
      assert(waited < limitMilliseconds, `no recovery: ${backPressure()}`);
      await this.pass(step);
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

  sent(from: string, to: string, message: PeerMessage): void {
    this.messageCount++;
    if (this.onTrace) this.trace(`  ${from}>${to} ${JSON.stringify({ ...message, queue: undefined })}`);
  }

  logged({ name, site }: ClusterNode, message: string, fields: object): void {
    if (this.onTrace) this.trace(`${name} logs ${message} ${JSON.stringify(fields)}`);
    this.logs.push(`${name}: ${message}`);
    if (message.startsWith("promoting a mirror") && this.promotesAnyMirror) {
      this.leaders.lossyTerm = Math.max(this.leaders.lossyTerm, site!.roster.term + 1);
      this.ledger.forgive();
    }
    if (message !== "stored data is damaged") return;
    this.damageCount++;
    const isAlone = (roster?: Roster) => (roster?.members ?? []).every(({ node }) => node === name);
    if (this.type === "mirrored" && isAlone(site?.roster ?? this.placement)) this.hasLostOnlyCopy = true;
  }

  /** A queue is about to hand out a message. */
  dispatched(lane: Lane, message: Message): void {
    const node = this.nodes.find(({ site }) => site?.served?.log.lanes.get(lane.id) === lane);
    this.check(() => {
      this.ledger.dispatched(message);
      if (node) this.leaders.delivers(node);
    });
  }

  concluded({ name }: ClusterNode, publish: Publish, isStored: boolean): void {
    publish.outcome = isStored ? "confirmed" : "nacked";
    this.trace(`${name} has ${publish.id} ${publish.outcome}`);
    if (this.hasDoomedLeader) publish.mustSurvive = false;
    const { split } = this;
    if (!isStored || this.type !== "quorum" || !split || publish.id < split.firstId) return;
    const isNear = (node: string) => split.side.includes(node) === split.side.includes(name);
    const couldCommit = ({ name: node, core, site }: ClusterNode) => {
      const members = site?.replica?.policy.members ?? [];
      // A node that has stopped since, or whose queue is deleted, cannot be asked.
      return (
        isNear(node) &&
        (!core ||
          site?.id !== publish.queueId ||
          members.filter((each) => isNear(each.node)).length * 2 > members.length)
      );
    };
    if (!this.nodes.some(couldCommit)) this.fail(new Error(`a minority confirmed message ${publish.id}`));
  }
}
