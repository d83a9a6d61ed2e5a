import { expect, test } from "vitest";
import { ResourceMonitor } from "../../../src/server/resource-monitor.ts";
import { withDefaults } from "../../../src/server/settings.ts";
import { numbered, StockedNode } from "./stocked-node.ts";

const SIZES = { cacheBytes: 64_000, journalBytes: 128_000, segmentBytes: 64_000, slackBytes: 16_000 };

const alarmsOf = (node: StockedNode) => [...node.core.broker.context.flow.alarms];

async function fill(node: StockedNode, count: number) {
  const bodies = numbered("old", count, 1000);
  for (let start = 0; start < count; start += 20) await node.publish("left", ...bodies.slice(start, start + 20));
  await node.wait(3000);
  return bodies;
}

test("space returns as messages are consumed, though a few old ones stay unacked", async () => {
  const node = await new StockedNode(SIZES).start();
  await fill(node, 2000);
  expect(node.machine.disk.usedBytes).toBeGreaterThan(2_000_000);
  const held: string[] = [];
  for (let round = 0; round < 20; round++) {
    held.push(...(await node.take("left", 1, false)));
    await node.take("left", 99);
  }
  await node.wait(10_000);
  expect(node.machine.disk.usedBytes).toBeLessThan(80_000);
  node.machine.cutPower();
  expect(await (await node.start()).take("left")).toEqual(held);
});

test("publishers are blocked before the disk is full, and go on once consumers have made room", async () => {
  const node = await new StockedNode(SIZES).start();
  const { disk, process, clock, logs } = node.machine;
  disk.capacity = 2_000_000;
  const settings = withDefaults({ diskFreeLimit: 500_000, memoryLimit: { bytes: Infinity } });
  await clock.run(new ResourceMonitor(node.core, disk.mount(process), settings).start());
  const sent: string[] = [];
  while (alarmsOf(node).length === 0) {
    const batch = numbered(`batch ${sent.length}`, 5, 1000);
    expect(await node.publish("left", ...batch)).toBe(true);
    sent.push(...batch);
  }
  expect(alarmsOf(node)).toEqual(["disk"]);
  expect(await node.take("left")).toEqual(sent);
  await node.wait(3000);
  expect(alarmsOf(node)).toEqual([]);
  expect(logs.filter(({ level }) => level === "error")).toEqual([]);
});

test("when somebody else fills the disk, nothing is confirmed until they make room", async () => {
  const node = await new StockedNode(SIZES).start();
  const bodies = await fill(node, 200);
  const { disk } = node.machine;
  disk.capacity = 0;
  expect(await node.publish("right", "refused".padEnd(100_000))).toBe(false);
  await node.wait(60_000);
  expect(alarmsOf(node)).toEqual(["journal"]);
  expect(disk.snapshot().size, "failed attempts leave no files behind").toBeLessThan(15);
  expect(await node.take("left", 100)).toEqual(bodies.slice(0, 100));

  disk.capacity = Infinity;
  await node.wait(3000);
  expect(alarmsOf(node)).toEqual([]);
  expect(await node.publish("left", "later")).toBe(true);
  node.machine.cutPower();
  expect(await (await node.start()).take("left")).toEqual([...bodies.slice(100), "later"]);
});

test("on a disk with no byte free, consuming still makes room", async () => {
  const node = await new StockedNode(SIZES).start();
  await fill(node, 200);
  const { disk } = node.machine;
  disk.capacity = disk.usedBytes;
  expect(await node.publish("left", "refused".padEnd(100_000))).toBe(false);
  await node.wait(5000);
  expect(alarmsOf(node)).toEqual(["journal"]);
  await node.take("left");
  await node.wait(5000);
  expect(alarmsOf(node)).toEqual([]);
  expect(await node.publish("left", "accepted".padEnd(50_000))).toBe(true);
});

test("a node starts on a full disk, serves consumers, and remembers that it did", async () => {
  const node = await new StockedNode(SIZES).start();
  await node.publish("left", "waiting");
  await node.stop();
  node.machine.disk.capacity = 0;
  expect(await (await node.start()).take("left", 1, false)).toEqual(["waiting"]);
  node.machine.cutPower();
  await node.start();
  const flags: boolean[] = [];
  await node.machine.clock.run(node.session.get("left", true, (_tag, message) => flags.push(message.isRedelivered)));
  expect(flags).toEqual([true]);
});
