import { describe, expect, onTestFinished, test } from "vitest";
import { Nodes } from "../../../src/cluster/nodes.ts";
import { Raft } from "../../../src/replication/raft.ts";
import { Replica } from "../../../src/replication/replica.ts";
import { patch } from "./patches.ts";
import { ClusterScenario } from "./scenario.ts";
import type { QueueType } from "./world.ts";
import { forEachSeed } from "../world/seeds.ts";

async function traceOf(type: QueueType, seed: number): Promise<string[]> {
  const scenario = new ClusterScenario(type, seed);
  const lines: string[] = [];
  scenario.world.onTrace = (line) => lines.push(line);
  await scenario.run();
  return lines;
}

async function search(type: QueueType): Promise<void> {
  for (let seed = 1; seed <= 1000; seed++) await new ClusterScenario(type, seed).run();
}

describe.for(["quorum", "mirrored"] as const)("a %s queue", (type) => {
  // With TRACE set, each fault, message and outcome is printed.
  test("keeps its promises through a storm of faults, and recovers", async () => {
    const count = await forEachSeed(100, (seed) => {
      const scenario = new ClusterScenario(type, seed);
      if (process.env.TRACE) scenario.world.onTrace = (line) => process.stdout.write(`${line}\n`);
      return scenario.run();
    });
    expect(count).toBeGreaterThan(0);
  });

  test("does exactly the same again from the same seed", async () => {
    const trace = await traceOf(type, 1);
    expect(await traceOf(type, 2)).not.toEqual(trace);
    expect(await traceOf(type, 1)).toEqual(trace);
  });
});

describe("the simulation notices", () => {
  test("a commit without a majority", async () => {
    const onAnyCopy = function (this: Raft, syncedIndex) {
      return Math.max(0, ...this.members.map(syncedIndex));
    };
    onTestFinished(patch(Raft.prototype, "committedIndex", () => onAnyCopy));
    await expect(search("quorum")).rejects.toThrow(/a minority confirmed|was lost/);
  });

  test("a forgotten vote", async () => {
    const forgetful = (remember) =>
      function (this: Replica, changes) {
        remember.call(this, { ...changes, votedFor: undefined });
      };
    onTestFinished(patch(Replica.prototype, "remember", forgetful));
    await expect(search("quorum")).rejects.toThrow(/had two leaders/);
  });

  test("the promotion of a stale mirror", async () => {
    // Members that are only down are taken to be gone for good, so a copy that is out of sync steps in.
    const whileUp = function (this: Nodes, node) {
      return this.isUp(node);
    };
    onTestFinished(patch(Nodes.prototype, "exists", () => whileUp));
    await expect(search("mirrored")).rejects.toThrow(/was lost/);
  });
});
