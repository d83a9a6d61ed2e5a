import assert from "node:assert/strict";
import { AmqpError } from "../../src/amqp/errors.ts";
import type { Placement } from "../../src/catalog/definitions.ts";
import type { PeerMessage } from "../../src/cluster/network.ts";
import type { Roster } from "../../src/replication/mirroring.ts";
import type { Replica } from "../../src/replication/replica.ts";
import type { Settings } from "../../src/server/settings.ts";
import { SimulatedClock } from "./clock.ts";
import { QUEUE } from "./cluster-clients.ts";
import { Ledger, type Publish } from "./cluster-ledger.ts";
import { ClusterNode } from "./cluster-node.ts";
import { SimulatedEtcd } from "./etcd.ts";
import { SimulatedNetwork } from "./network.ts";
import type { Random } from "./random.ts";
import { declareQueue } from "./user.ts";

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
  readonly settings: Partial<Settings>;
  /** How many members a quorum queue is declared with. */
  readonly groupSize: number;
  /** The first broken rule. Thrown where it is seen, it could end up in a promise that nobody awaits. */
  failure: Error | undefined;
  /** Set if damage hit a queue that had no other copy, after which nothing is promised. */
  hasLostOnlyCopy = false;
  hasUpsetEtcd = false;
  damageCount = 0;
  messageCount = 0;
  /** While nothing at all passes between two sides: one of them, and the first publish since. */
  split: { side: string[]; firstId: number } | undefined;
  /** Gets a line for each thing that happens. */
  onTrace: ((line: string) => void) | undefined;
  /** How eager consumers are. Without any, all that went wrong is still there to see in the end. */
  readonly #appetite: number;
  readonly #startedAt = this.clock.now();
  readonly #leaders = new Map<string, string>();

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
        historyBytes: random.pick([512, 4096, 262_144]),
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

  /** As etcd has it, which may be ahead of every node. */
  get placement(): Placement | undefined {
    const rows = Array.from(this.etcd.entries.values(), ({ value }) => JSON.parse(value!));
    const queueId = rows.find(({ kind }) => kind === "queue")?.id;
    return rows.find((row) => row.kind === "placement" && row.queueId === queueId);
  }

  declare({ clients }: ClusterNode): Promise<unknown> {
    const quorum = { "x-queue-type": "quorum", "x-quorum-initial-group-size": this.groupSize };
    return declareQueue(clients!.client, QUEUE, this.type === "quorum" ? quorum : {});
  }

  /** With no definition, it removes the policy. */
  setPolicy({ core }: ClusterNode, definition?: Record<string, string | number | string[]>): Promise<unknown> {
    const { catalog } = core!.broker.context;
    const vhostId = catalog.get("vhost", "/")!.id;
    const policy = { kind: "policy", vhostId, name: "mirror", pattern: "", applyTo: "all", priority: 0 } as const;
    return catalog.change((change) => {
      const current = change.get("policy", vhostId, policy.name);
      if (definition) change.put({ ...policy, definition });
      else if (current) change.remove(current);
    });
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

  /** `obstacle` says what is still wrong, if anything is. */
  async waitOut(obstacle: () => string | undefined | false, limitMilliseconds = 20_000): Promise<void> {
    for (let waited = 0, step = 5; obstacle(); waited += step, step = Math.min(step * 2, 200)) {
      assert(waited < limitMilliseconds, `no recovery: ${obstacle()}`);
      await this.pass(step);
    }
  }

  /** A request may be refused, but only with a proper error. */
  attempt(request: Promise<unknown>, onRefusal?: () => void): void {
    request.catch((error) => (error instanceof AmqpError ? onRefusal?.() : this.fail(error)));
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
    if (message !== "stored data is damaged") return;
    this.damageCount++;
    const isAlone = (roster?: Roster) => (roster?.members ?? []).every(({ node }) => node === name);
    if (this.type === "mirrored" && isAlone(site?.roster ?? this.placement)) this.hasLostOnlyCopy = true;
  }

  /** A founder that crashed before it had stored or shared anything may found its group again. */
  leads({ host, log, memo, policy }: Replica): void {
    this.trace(`${host.self} leads term ${memo.term} with ${JSON.stringify(policy.members)}`);
    const key = `${log.id} ${memo.term}`;
    const rival = this.#leaders.get(key);
    if (rival && (rival !== host.self || policy.members.length > 1))
      this.fail(new Error(`term ${memo.term} had two leaders: ${rival} and ${host.self}`));
    this.#leaders.set(key, host.self);
  }

  concluded({ name }: ClusterNode, publish: Publish, isStored: boolean): void {
    publish.outcome = isStored ? "confirmed" : "nacked";
    this.trace(`${name} has ${publish.id} ${publish.outcome}`);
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
