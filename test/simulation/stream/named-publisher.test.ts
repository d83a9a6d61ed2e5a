import { expect, test } from "vitest";
import { Block } from "../../../src/bytes/block.ts";
import { ByteWriter } from "../../../src/bytes/byte-writer.ts";
import { StreamPublisher } from "../../../src/gateways/stream/publisher.ts";
import { Items } from "../../../src/protocols/stream/items.ts";
import { entryOf } from "../../support/streams.ts";
import type { ClusterNode } from "../cluster/node.ts";
import { expectRecovery } from "../cluster/scripts.ts";
import { declareQueue, openSession } from "../world/user.ts";

/** The gateway's publisher, without a socket. */
function declarePublisher({ clients }: ClusterNode) {
  const outcomes: string[] = [];
  const settle = (_id, _ids, _start, count: number, code?: number) =>
    outcomes.push(...Array(count).fill(code ? "error" : "confirm"));
  const context = { session: openSession(clients!.client), output: { settle }, lose: () => publisher.close() };
  const publisher = new StreamPublisher(context, 0, "till", clients!.client.vhost.requireQueue("events"));
  const send = (id: number) => {
    const item = new ByteWriter().uint64(id).bytes(entryOf("m")).written();
    const items = new Items(1000);
    items.begin(0, item.length, 1, false);
    publisher.publish(new Block(item), items, false);
  };
  return { outcomes, send };
}

test("a message that a crash took is not hidden as a duplicate by a later one that was on its way", () =>
  expectRecovery("quorum", 3, async (world) => {
    const [home, other] = world.nodes;
    const table = { "x-queue-type": "stream", "x-initial-cluster-size": 1 };
    await world.clock.run(declareQueue(home.clients!.client, "events", table));
    await world.pass(2000);

    const first = declarePublisher(other);
    home.diskDelay = 200;
    home.disk.failureRate = 1;
    first.send(1);
    await world.pass(100);
    world.network.block(other.name, home.name);
    first.send(2);
    await world.clock.runUntil(() => first.outcomes.length > 0);
    expect(first.outcomes).toEqual(["error"]);
    home.cutPower();
    home.diskDelay = home.disk.failureRate = 0;
    world.heal();
    await home.start();
    await world.pass(10_000);

    const second = declarePublisher(other);
    for (const id of [1, 2]) second.send(id);
    await world.pass(1000);
    expect(second.outcomes).toEqual(["confirm", "confirm"]);
    expect(home.siteOf("events")!.served!.queue.counts().ready).toBe(2);
  }));
