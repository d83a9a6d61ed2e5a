import { expect, test } from "vitest";
import { encodeTable } from "../../../src/protocols/amqp091/field-table.ts";
import { tableFromJson } from "../../../src/protocols/amqp091/field-value.ts";
import { StockedNode } from "../storage/stocked-node.ts";
import { declareQueue, messageFor } from "../world/user.ts";

const WINDOW = { "x-message-deduplication": true, "x-cache-size": 100 };
const SYNC_MILLISECONDS = 1000;

async function startWith(table: object, seed = 1) {
  const node = await new StockedNode({}, seed).start();
  await node.machine.clock.run(declareQueue(node.client, "work", table));
  await node.wait(100);
  node.machine.disk.syncMilliseconds = SYNC_MILLISECONDS;
  return node;
}

/** Notes each delivery's mark. */
function consume({ machine, session }: StockedNode, marks: boolean[]) {
  const output = { deliver: (_tag, { isRedelivered }) => marks.push(isRedelivered), cancelled() {} };
  const request = { queue: "work", tag: "", isAutoAck: false, accepted() {}, createOutput: () => output };
  return machine.clock.run(session.consume(request));
}

function publish({ session }: StockedNode, deliveryMode = 2) {
  const headers = encodeTable(tableFromJson({ "x-deduplication-header": "key" }));
  return session.publisher.publish(messageFor("work", Buffer.from("job"), { deliveryMode, headers }), true);
}

test.for([
  ["a window", WINDOW],
  ["a window and order by key", { ...WINDOW, "x-order-by": "routing-key" }],
] as const)("with %s, what is sent again after a crash reaches no consumer twice as new", async ([, table]) => {
  for (let seed = 1; seed <= 20; seed++) {
    const node = await startWith(table, seed);
    const marks: boolean[] = [];
    await consume(node, marks);
    publish(node);
    await node.wait([0.01, 1, SYNC_MILLISECONDS / 2, 3 * SYNC_MILLISECONDS][seed % 4]);
    node.machine.cutPower();
    await node.start();
    await consume(node, marks);
    expect(await node.machine.clock.run(publish(node).outcome())).toBe(true);
    await node.wait(5 * SYNC_MILLISECONDS);
    expect([[false], [true], [false, true]]).toContainEqual(marks);
  }
});

test("waiting for its sync does not make a message expire", async () => {
  const node = await startWith({ ...WINDOW, "x-message-ttl": 0 });
  const marks: boolean[] = [];
  await consume(node, marks);
  await node.machine.clock.run(publish(node).outcome());
  expect(marks).toEqual([false]);
});

test("a transient message waits for no sync", async () => {
  const node = await startWith(WINDOW);
  const marks: boolean[] = [];
  await consume(node, marks);
  publish(node, 1);
  await node.wait(1);
  expect(marks).toEqual([false]);
});

test("a message whose write has failed is delivered once the disk works again", async () => {
  const node = await startWith(WINDOW);
  const marks: boolean[] = [];
  await consume(node, marks);
  node.machine.disk.failingSyncs = /./;
  expect(await node.machine.clock.run(publish(node).outcome())).toBe(false);
  expect(marks).toEqual([]);
  node.machine.disk.failingSyncs = undefined;
  await node.wait(30 * SYNC_MILLISECONDS);
  expect(marks).toEqual([false]);
});
