import { expect, test } from "vitest";
import { readClusterRecord, removeClusterRecord, writeClusterRecord } from "../../../src/server/cluster/record.ts";
import { SimulatedClock } from "../world/clock.ts";
import { SimulatedDisk } from "../world/disk.ts";
import { Random } from "../world/random.ts";

test.for([1, 2, 3, 4, 5])("a data folder knows its cluster after a power cut (seed %i)", async (seed) => {
  const [clock, disk] = [new SimulatedClock(), new SimulatedDisk(new Random(seed))];
  const record = { nodeName: "a", clusterId: "first", isFounding: true };
  await clock.run(writeClusterRecord(disk.mount(clock), record));
  disk.cutPower();
  expect(await clock.run(readClusterRecord(disk.mount(clock)))).toEqual(record);
  await clock.run(removeClusterRecord(disk.mount(clock)));
  disk.cutPower();
  expect(await clock.run(readClusterRecord(disk.mount(clock)))).toBeUndefined();
});
