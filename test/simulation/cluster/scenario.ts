import assert from "node:assert/strict";
import { setImmediate } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { wantedNodes } from "../../../src/cluster/queues/mirror-policy.ts";
import { Dispatcher } from "../../../src/queue/dispatcher.ts";
import { Message } from "../../../src/queue/message.ts";
import { Replica } from "../../../src/replication/replica.ts";
import { State } from "../../../src/storage/chunk.ts";
import { STAGING_SUFFIX } from "../../../src/storage/merge.ts";
import type { QueueLog } from "../../../src/storage/queue-log.ts";
import { QUEUE } from "./clients.ts";
import { Faults } from "./faults.ts";
import type { Publish } from "./ledger.ts";
import type { ClusterNode } from "./node.ts";
import { deleteIfCopyless } from "./operator.ts";
import { patch, seedAllChance } from "./patches.ts";
import { type QueueType, type Shape, World } from "./world.ts";
import { Random } from "../world/random.ts";
import { openSession } from "../world/user.ts";

const idsOf = (publishes: Publish[]) => publishes.map(({ id }) => id);

/** Logs that are no queue's have ids that begin with a tilde. */
const keepsDeletedQueue = ({ core }: ClusterNode) =>
  [...core!.store.storedLogs.keys()].some(
    (id) => !id.startsWith("~") && !core!.broker.context.catalog.byId(id.replace(STAGING_SUFFIX, "")),
  );

/** A cluster under load goes through a storm of faults. Then it must recover by itself, and account for every message. */
export class ClusterScenario {
  readonly world: World;
  readonly #faults: Faults;

  constructor(type: QueueType, seed: number, shape: Shape = {}) {
    this.world = new World(type, new Random(seed), shape);
    this.#faults = new Faults(this.world);
  }

  /** A script takes the place of the storm. */
  async run(script?: () => Promise<void>): Promise<void> {
    const { world } = this;
    const fail = (error) => world.fail(error);
    process.on("unhandledRejection", fail);
    const undos = [
      seedAllChance(world.random),
      patch(
        Replica.prototype,
        "lead",
        (lead) =>
          function (this: Replica) {
            world.leaders.leads(this);
            lead.call(this);
          },
      ),
      patch(
        Dispatcher.prototype,
        "read",
        (read) =>
          function (this: Dispatcher, ...record: Parameters<Dispatcher["read"]>) {
            const message = read.apply(this, record);
            world.dispatched(record[0], message);
            return message;
          },
      ),
    ];
    try {
      await this.#found(script ? {} : this.#faults.promotion);
      await (script ? script() : this.#storm());
      await this.#recover();
      await this.#audit();
    } catch (error) {
      await setImmediate();
      if (!world.hasLostOnlyCopy || !(error instanceof assert.AssertionError)) throw world.failure ?? error;
    } finally {
      for (const undo of undos) undo();
      await setImmediate();
      process.off("unhandledRejection", fail);
    }
    if (world.failure && !world.hasLostOnlyCopy) throw world.failure;
  }

  async #found(promotion: Faults["promotion"]): Promise<void> {
    const { world } = this;
    const { random, nodes, clock } = world;
    await this.#startAll();
    const registration = nodes[0].core!.broker.context.catalog.change((change) => {
      for (const { name } of nodes) change.put({ kind: "node", name, address: `${name}:1` });
    });
    await clock.run(registration);
    if (world.type === "mirrored" && random.chance(0.8))
      await clock.run(world.setPolicy(nodes[0], { "ha-mode": "all", ...promotion }));
    await clock.run(world.declare(random.pick(nodes)));
    await world.pass(random.pick([0, 50, 600]));
    this.#faults.harm?.takeBackup();
  }

  async #storm(): Promise<void> {
    const { world } = this;
    const { random } = world;
    const pace = random.pick([
      [2, 30],
      [2, 30, 300],
      [2, 30, 300, 300, 3500],
    ]);
    for (let steps = random.between(3, 16); steps > 0; steps--) {
      await world.work();
      await this.#faults.strike();
      await world.work();
      // Now and then for longer than a publish waits for a leader.
      await world.pass(random.chance(0.002) ? 35_000 : random.fraction() * random.pick(pace));
      await this.#faults.mend(random.pick([0.1, 0.5, 1]));
      await world.pass(random.fraction() * random.pick(pace));
    }
  }

  async #startAll(): Promise<void> {
    const { world } = this;
    for (let attempts = 0; world.running.length < world.nodes.length; attempts++) {
      assert(attempts < 300, "no recovery: a node does not start");
      for (const node of world.nodes) await node.start();
      await world.pass(Math.min(10 * (attempts + 1), 200));
    }
  }

  /** Every publish gets its outcome, and then a new one is confirmed through each node. */
  async #recover(): Promise<void> {
    const { world } = this;
    const { nodes } = world;
    await this.#faults.mend(1);
    await this.#startAll();
    await deleteIfCopyless(world);
    await this.#startAll();
    for (const { clients } of nodes) clients!.stopConsuming();
    const probes = new Map<ClusterNode, Publish | undefined>();
    const isServed = (node: ClusterNode) => {
      const probe = probes.get(node);
      if (!node.site) world.attempt(world.declare(node));
      else if (!probe || probe.outcome === "nacked" || probe.queueId !== node.site.id)
        probes.set(node, node.clients!.publish());
      return probes.get(node)?.outcome === "confirmed" && node.clients!.hasAllOutcomes && node.site !== undefined;
    };
    await world.waitOut(() => nodes.map(isServed).includes(false) && "publishes are not confirmed");
    await world.waitOut(() => this.#unrest());
  }

  /** What keeps the queue from being at rest, with all the copies that it should have. */
  #unrest(): string | undefined {
    const { nodes, leader, type } = this.world;
    this.#faults.syncMirrors();
    if (!leader || nodes.some(({ site }) => site?.leader !== leader.name)) return "there is no agreed leader";
    const { replica, hosted } = leader.site!;
    const members = replica?.policy.members ?? [];
    const holders = [leader.name, ...members.map(({ node }) => node)];
    const all = nodes.map(({ name }) => name);
    if (type === "mirrored") {
      const wanted = wantedNodes(hosted.policies.settings, { holders, all, available: all });
      if (String(wanted.sort()) !== String(holders.slice(1).sort())) return "the mirrors are not those of the policy";
    } else {
      const { size = this.world.groupSize, excluded = [] } = JSON.parse(replica!.log.metadata.get("plan") ?? "{}");
      if (members.length < Math.min(size, all.filter((node) => !excluded.includes(node)).length))
        return "the group is too small";
      if (holders.some((node) => excluded.includes(node))) return "a member was not removed";
    }
    for (const { node, copy } of members) {
      const theirs = nodes.find(({ name }) => name === node)!.site!.replica;
      if (theirs?.hardState.copy !== copy || !isDeepStrictEqual(theirs.position, replica!.position))
        return `${node} is not level`;
    }
    return replica && (replica!.log.rule?.pendingSince ?? Infinity) !== Infinity
      ? "an entry is not committed"
      : undefined;
  }

  async #audit(): Promise<void> {
    const { world } = this;
    await this.#awaitSilence();
    const held = await this.#compareCopies();
    const node = world.random.pick(world.nodes);
    const session = openSession(node.clients!.client);
    world.ledger.audit(node.site!.id, held);
    // A late change of leader may bring a message again.
    const received = new Set<Publish>();
    const receive = (_tag, message) => received.add(world.ledger.identify(message));
    while (await world.clock.run(session.get(QUEUE, true, receive), 20_000));
    assert.deepEqual(idsOf([...received]), idsOf(held), "the queue does not deliver what it holds");
    await world.pass(5);
    await world.waitOut(() => this.#unrest());
    await this.#compareCopies();
    if (world.hasHalfForgotten) return;
    await world.waitOut(() => world.nodes.some(keepsDeletedQueue) && "a node keeps the log of a deleted queue");
  }

  /** Longer than a leader's tick, and than the longest wait between two elections. */
  async #awaitSilence(): Promise<void> {
    const { world } = this;
    for (let rounds = 0, count = -1; count !== world.messageCount; rounds++) {
      assert(rounds < 12, "an idle group keeps sending");
      await world.waitOut(() => this.#unrest());
      await world.pass(100);
      count = world.messageCount;
      await world.pass(world.random.chance(0.1) ? 5500 : 1100);
    }
  }

  /** Returns the messages that they all have. */
  async #compareCopies(): Promise<Publish[]> {
    const { world } = this;
    const { damageCount } = world;
    const members = world.leader!.site!.replica?.policy.members ?? [{ node: world.leader!.name }];
    const logs = members.map(({ node }) => {
      const { replica, served } = world.nodes.find(({ name }) => name === node)!.site!;
      return (replica ?? served)!.log;
    });
    const contents = await world.clock.run(Promise.all(logs.map((log) => this.#read(log))));
    if (world.damageCount === damageCount) {
      for (const { lines } of contents) assert.deepEqual(lines, contents[0].lines, "the copies differ");
      return contents[0].held;
    }
    // Reading has brought damage to light, so that copy must be rebuilt first.
    await this.#awaitSilence();
    return this.#compareCopies();
  }

  async #read(log: QueueLog): Promise<{ lines: string[]; held: Publish[] }> {
    const bySequence: Publish[] = [];
    const lines = [`${log.term} ${log.index}`, ...Array.from(log.metadata, String)];
    const { damageCount } = this.world;
    for (const lane of log.lanes.values()) {
      if (lane.liveCount > 0) lines.push(`lane ${lane.id}: ${lane.liveSize} bytes, next ${lane.nextPosition}`);
      for (const chunk of lane.chunks) {
        for (let slot = 0; slot < chunk.count; slot++) {
          if (chunk.state(slot) === State.settled) continue;
          for (let loading; (loading = lane.fetch(chunk, slot, true));) {
            await loading;
            if (this.world.damageCount !== damageCount || chunk.isDamaged) return { lines, held: [] };
          }
          const publish = this.world.ledger.identify(new Message().readFrom(lane, chunk, slot));
          assert(!bySequence[chunk.sequence(slot)], "two messages have one sequence number");
          bySequence[chunk.sequence(slot)] = publish;
          lines.push(`${lane.id} ${chunk.first + slot}: ${publish.id}, returned ${chunk.deliveryCount(slot)}`);
        }
      }
    }
    return { lines: lines.sort(), held: bySequence.filter(Boolean) };
  }
}
