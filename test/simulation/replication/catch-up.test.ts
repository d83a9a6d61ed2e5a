import { describe, expect, onTestFinished, test } from "vitest";
import { CatchUp } from "../../../src/replication/catch-up.ts";
import { Lane } from "../../../src/storage/lane.ts";
import { CatchUpScenario } from "./catch-up-scenario.ts";
import { patch } from "../cluster/patches.ts";
import { forEachSeed } from "../world/seeds.ts";

const QUICK_SEEDS = 40;

test("a copy is its old self until it equals its leader, and is sent only what it lacks", { timeout: 0 }, async () => {
  const runs = await forEachSeed(QUICK_SEEDS, (seed) => new CatchUpScenario(seed).run());
  expect(runs).toBeGreaterThan(0);
});

describe("the check would notice", () => {
  async function runQuickSeeds(): Promise<void> {
    for (let seed = 1; seed <= QUICK_SEEDS; seed++) await new CatchUpScenario(seed).run();
  }

  test("a strayed tail that is kept", async () => {
    onTestFinished(patch(Lane.prototype, "truncate", () => () => {}));
    await expect(runQuickSeeds()).rejects.toThrow(/other records|another summary/);
  });

  test("a transfer that forgets what it has brought", async () => {
    onTestFinished(patch(CatchUp.prototype, "interrupt", () => Reflect.get(CatchUp.prototype, "discard")));
    await expect(runQuickSeeds()).rejects.toThrow("is sent a record that it has");
  });
});

describe("a trimmed copy that comes to lead", () => {
  /** The second copy has dropped most of its records. The third has them all, and one entry more. */
  async function trimOne(seed: number): Promise<CatchUpScenario> {
    const scenario = new CatchUpScenario(seed);
    const [, trimmed, ahead] = scenario.copies;
    await scenario.begin();
    scenario.append(60);
    scenario.seal();
    await scenario.sync(trimmed);
    scenario.append(1);
    scenario.seal();
    await scenario.sync(ahead);
    const end = scenario.leader.log.nextSequence - 5;
    scenario.settle(({ sequence }) => sequence < end);
    scenario.append(100);
    scenario.seal();
    await scenario.clock.run(scenario.leader.log.barrier().outcome());
    scenario.link(trimmed);
    await scenario.clock.runUntil(() => trimmed.replica.hardState.isTrimmed === true);
    scenario.unlink(trimmed);
    await scenario.clock.run(trimmed.store.barrier().outcome());
    return scenario;
  }

  test("does not take a copy that is one entry ahead for its equal", async () => {
    const scenario = await trimOne(1);
    const [, trimmed, ahead] = scenario.copies;
    await scenario.elect(trimmed, ahead);
    await scenario.finishTransfer(ahead);
    expect(await scenario.check(ahead)).toHaveLength(4);
  });

  test("does not pass for whole if the power fails before its first entry is stored", async () => {
    const scenario = await trimOne(1);
    const [, trimmed, ahead] = scenario.copies;
    const { store } = trimmed;
    // The journal loses that entry, and so all that follows it.
    store.appendEntry = (writer) => {
      writer.release();
      store.saveHardState = () => {};
    };
    await scenario.elect(trimmed);
    await scenario.clock.run(store.barrier().outcome());
    await scenario.restart(trimmed);
    await scenario.elect(trimmed);
    await scenario.sync(ahead);
    expect(ahead.log.liveCount).toBe(4);
  });

  test("does not count what it has dropped towards its queue's size", async () => {
    const scenario = await trimOne(1);
    const [, trimmed] = scenario.copies;
    await scenario.restart(trimmed);
    await scenario.elect(trimmed);
    const size = [...trimmed.log.lanes.values()].reduce((sum, { liveSize }) => sum + liveSize, 0);
    // Four are left, of at most 300 bytes each.
    expect(size).toBeGreaterThan(0);
    expect(size).toBeLessThanOrEqual(4 * 300);
  });
});
