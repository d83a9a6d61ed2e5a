import { crc32 } from "node:zlib";
import { expect, test } from "vitest";
import { FORMAT_VERSION, NewerFormatError } from "../../../src/storage/files.ts";
import { numbered, StockedNode } from "./stocked-node.ts";

const left = { vhost: "/", queue: "left" };
const right = { vhost: "/", queue: "right" };
const LARGE = "large".padEnd(200_000);

/** Three batches in each queue. After a clean stop they are in a segment, and otherwise in the journal. */
async function stocked(ending: "stop" | "crash") {
  const node = await new StockedNode().start();
  for (const index of [0, 1, 2]) {
    await node.publish("left", `left ${index};`);
    if (index === 1) await node.publish(undefined, LARGE);
    await node.publish("right", `right ${index};`);
  }
  if (ending === "stop") await node.stop();
  else node.machine.cutPower();
  return node;
}

const WHOLE_LEFT = ["left 0;", "left 1;", LARGE, "left 2;"];
const WHOLE_RIGHT = ["right 0;", LARGE, "right 1;", "right 2;"];

/** The one report so far, with the bytes that it says were kept. */
function onlyReport({ machine }: StockedNode) {
  expect(machine.damage).toHaveLength(1);
  return { ...machine.damage[0], kept: machine.disk.snapshot().get(machine.damage[0].keptAs)?.toString() };
}

test("damage in the middle of a journal costs one entry of one queue", async () => {
  const node = await stocked("crash");
  const file = node.corrupt("left 1;");
  await node.start();
  expect(onlyReport(node)).toMatchObject({ file, queues: [left], kept: expect.stringContaining("meft 1;") });
  expect(await node.take("left")).toEqual(["left 0;", LARGE, "left 2;"]);
  expect(await node.take("right")).toEqual(WHOLE_RIGHT);
});

test("damage in a segment costs one chunk, and its queue carries on", async () => {
  const node = await stocked("stop");
  const file = node.corrupt("left 1;");
  await (await node.start()).publish("left", "later");
  expect(await node.take("left")).toEqual(["later"]);
  expect(await node.take("right")).toEqual(WHOLE_RIGHT);
  const kept = expect.stringContaining("left 2;");
  expect(onlyReport(node)).toMatchObject({ file, queues: [left], lostMessages: 4, kept });
});

test.for(["stop", "crash"] as const)("a damaged shared body names all its queues, after a %s", async (ending) => {
  const node = await stocked(ending);
  const file = node.corrupt("large");
  await node.start();
  expect(await node.take("left")).toEqual(numbered("left", 3));
  expect(await node.take("right")).toEqual(numbered("right", 3));
  expect(onlyReport(node)).toMatchObject({ file, queues: [left, right], kept: expect.stringContaining("marge") });
});

test.for(["checkpoint-a", "checkpoint-b"])("a damaged %s costs nothing, and is replaced", async (file) => {
  const node = await stocked("stop");
  const { disk } = node.machine;
  disk.tamper(file, disk.snapshot().get(file)!.fill(7, 60, 70));
  await (await node.start()).wait(3000);
  expect(onlyReport(node)).toMatchObject({ file, lostMessages: 0 });
  expect(disk.snapshot().get("checkpoint-a")).toEqual(disk.snapshot().get("checkpoint-b"));
  expect([await node.take("left"), await node.take("right")]).toEqual([WHOLE_LEFT, WHOLE_RIGHT]);
});

test("without any checkpoint the segments are kept aside whole", async () => {
  const node = await stocked("stop");
  const { disk } = node.machine;
  const segment = disk.snapshot().get("segment-0000000001")!;
  for (const file of ["checkpoint-a", "checkpoint-b"]) disk.tamper(file);
  await (await node.start()).publish("left", "later");
  await node.stop();
  expect(node.machine.damage).toMatchObject([{ file: "segment-0000000001" }]);
  expect(disk.snapshot().get(node.machine.damage[0].keptAs)!.equals(segment)).toBe(true);
  expect(await (await node.start()).take("left")).toEqual(["later"]);
});

test.for(["missing", "cut short"])("a segment that is %s is reported for each queue", async (fate) => {
  const node = await stocked("stop");
  const file = "segment-0000000001";
  const { disk } = node.machine;
  disk.tamper(file, fate === "missing" ? undefined : disk.snapshot().get(file)!.subarray(0, 40));
  await node.start();
  expect([await node.take("left"), await node.take("right")]).toEqual([[], []]);
  expect(node.machine.damage).toMatchObject([left, right].map((queue) => ({ file, queues: [queue], lostMessages: 4 })));
});

test("a missing journal is reported, even the last", async () => {
  const node = await stocked("stop");
  await (await node.start()).publish("left", "later");
  node.machine.process.kill();
  node.machine.disk.tamper("journal-0000000002");
  await node.start();
  expect(onlyReport(node)).toMatchObject({ file: "journal-0000000002", problem: "file is missing" });
  expect(await node.take("left")).toEqual(WHOLE_LEFT);
});

test("a journal that is cut short does not pass for a torn one when another follows it", async () => {
  const node = await stocked("crash");
  await (await node.start()).publish("right", "later");
  node.machine.cutPower();
  const file = "journal-0000000001";
  const bytes = node.machine.disk.snapshot().get(file)!;
  node.machine.disk.tamper(file, bytes.subarray(0, bytes.indexOf("right 2;")));
  await node.start();
  expect(onlyReport(node)).toMatchObject({ file, queues: [right] });
  expect(await node.take("right")).toEqual([...WHOLE_RIGHT.slice(0, -1), "later"]);
});

test("what a failed sync left only in the page cache is not built on after a restart", async () => {
  const node = await new StockedNode().start();
  const refused = "refused".padEnd(20_000);
  node.machine.disk.failingSyncs = /^journal/;
  expect(await node.publish("left", refused)).toBe(false);
  node.machine.disk.failingSyncs = undefined;
  await (await node.start()).publish("left", "later");
  node.machine.cutPower();
  expect(await (await node.start()).take("left")).toEqual([refused, "later"]);
  expect(node.machine.damage).toEqual([]);
});

test.for(["checkpoint-b", "segment-0000000001", "journal-0000000002"])(
  "a newer format in %s is refused, and nothing is touched",
  async (file) => {
    const node = await stocked("stop");
    await node.start();
    node.machine.cutPower();
    const { disk } = node.machine;
    const bytes = disk.snapshot().get(file)!;
    bytes.writeUInt32BE(FORMAT_VERSION + 1, 8);
    bytes.writeUInt32BE(crc32(bytes.subarray(0, 28)), 28);
    disk.tamper(file, bytes);
    const checksums = () => Array.from(disk.snapshot(), ([name, contents]) => [name, crc32(contents)]);
    const before = checksums();
    await expect(node.start()).rejects.toThrow(NewerFormatError);
    expect(checksums()).toEqual(before);
  },
);
