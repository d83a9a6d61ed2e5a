import { expect, test } from "vitest";
import type { Message } from "../../../src/queue/message.ts";
import { Audit } from "./audit.ts";
import { QUEUE } from "./clients.ts";
import { Consumer } from "./consumer.ts";
import type { Route } from "./ledger.ts";
import type { ClusterNode } from "./node.ts";
import { awaitConfirm, awaitSuccessor, castOf, expectRecovery } from "./scripts.ts";
import type { World } from "./world.ts";
import { declareQueue } from "../world/user.ts";

const PLAIN = { ifUnused: false, ifEmpty: false };
/** Each message of the source becomes a dead letter at once. */
const ROUTE: Route = { queue: "source", target: "target", deletionTakes: "none" };
const SOURCE = { "x-max-length": 0, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "target" };

const declare = (world: World, { clients }: ClusterNode, name: string, queueArguments = {}) =>
  world.clock.run(declareQueue(clients!.client, name, queueArguments));

async function drainTarget(world: World, node: ClusterNode, count: number): Promise<number[]> {
  const consumer = new Consumer(node, world, "target");
  const ids: number[] = [];
  for (let rounds = 0; rounds < 30 && ids.length < count; rounds++) {
    await world.pass(300);
    ids.push(...(await consumer.drain()).map(({ id }) => id));
  }
  return ids;
}

test("dead letters stay in order when their target is deleted and declared again", () =>
  expectRecovery("quorum", 3, async (world) => {
    const [home, other] = world.nodes;
    await declare(world, home, "source", SOURCE);
    await declare(world, other, "target", { "x-max-length": 0, "x-overflow": "reject-publish" });
    const publisher = home.clients!.publisherFor(ROUTE);
    const older = publisher.publish(true);
    // Its retries are far apart by then.
    await world.pass(1400);
    await world.clock.run(other.clients!.client.topology.deleteQueue("target", PLAIN));
    const newer = publisher.publish(true);
    await world.pass(1000);
    await declare(world, other, "target");
    expect(await drainTarget(world, other, 2)).toEqual([older.id, newer.id]);
  }));

test("a former leader's dead letter is marked if it arrives after its successor's copy", () =>
  expectRecovery("quorum", 3, async (world) => {
    const [former, successor, home] = world.nodes;
    await declare(world, former, "source", { ...SOURCE, "x-queue-type": "quorum" });
    await declare(world, home, "target");
    await new Audit(world).awaitRest();
    world.network.block(former.name, home.name);
    await awaitConfirm(world, former.clients!.publisherFor(ROUTE).publish(true));
    await world.pass(50);
    expect(former.siteOf("source")!.replica!.handOver(successor.name)).toBe(true);
    const target = home.siteOf("target")!.served!.queue;
    await world.waitOut(() => target.counts().ready < 1 && "the successor's copy does not arrive");
    world.heal();
    await world.waitOut(() => target.counts().ready < 2 && "the former leader's copy does not arrive");
    const marks: boolean[] = [];
    while (await world.clock.run(target.get(({ isRedelivered }) => void marks.push(isRedelivered))));
    expect(marks).toEqual([true, true]);
    for (const lane of target.log.lanes.values()) lane.reset();
  }));

test("a deposed leader resends a publish with the time to live of its queue, which a fenced successor would not apply", () =>
  expectRecovery("quorum", 3, async (world) => {
    const [former, ...others] = castOf(world);
    await world.clock.run(world.setLimit(former, QUEUE, { "message-ttl": 60_000 }));
    world.isolate([former.name]);
    const publish = former.clients!.publish(true)!;
    await awaitSuccessor(world, former);
    const { queue } = world.leader!.site!.served!;
    const original = queue.publish.bind(queue);
    const timesToLive: number[] = [];
    queue.publish = (message: Message) => (timesToLive.push(message.timeToLive), original(message));
    world.heal();
    await awaitConfirm(world, publish);
    expect(timesToLive).toEqual([60_000]);
    await world.clock.run(world.setLimit(others[0], QUEUE));
  }));

test("what is unacked on one node is not delivered again while its queue's deletion spreads", () =>
  expectRecovery("quorum", 3, async (world) => {
    const [leader, holder] = castOf(world);
    holder.clients!.consume();
    await world.pass(100);
    leader.clients!.consume();
    await world.pass(100);
    const deliveries: string[] = [];
    world.onTrace = (line) => line.includes(" gets ") && deliveries.push(line);
    world.etcd.delays.set(leader.name, 500);
    await world.clock.run(leader.clients!.client.topology.deleteQueue(QUEUE, PLAIN));
    expect(deliveries).toEqual([]);
  }));

test("dead letters stay in order when their node takes over their full target", () =>
  expectRecovery("quorum", 3, async (world) => {
    const [former, ...others] = world.nodes;
    await world.clock.run(world.setLimit(former, "target", { "max-length": 0, overflow: "reject-publish" }));
    await declare(world, former, "target", { "x-queue-type": "quorum" });
    for (const node of others) await declare(world, node, `source-${node.name}`, SOURCE);
    await world.pass(1000);
    former.pause();
    const publishers = others.map(({ name, clients }) => clients!.publisherFor({ ...ROUTE, queue: `source-${name}` }));
    const older = publishers.map((publisher) => publisher.publish(true));
    await world.clock.runUntil(() => world.leaderOf("target") !== former);
    // The successor has refused its own letter. That is not committed until there is room, and another letter.
    const winner = others.indexOf(world.leaderOf("target")!);
    others[1 - winner].diskDelay = 500;
    world.attempt(world.setLimit(others[winner], "target"));
    await world.pass(30);
    const newer = publishers[winner].publish(true);
    const ids = await drainTarget(world, others[winner], 3);
    expect(ids.filter((id) => id !== older[1 - winner].id)).toEqual([older[winner].id, newer.id]);
  }));
