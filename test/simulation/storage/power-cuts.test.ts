import { expect, test } from "vitest";
import { PowerCutScenario } from "./power-cuts.ts";
import { forEachSeed } from "../world/seeds.ts";

test("nothing confirmed is lost, corrupted or reordered, and nothing durably removed comes back", async () => {
  expect(await forEachSeed(400, (seed) => new PowerCutScenario(seed).run())).toBeGreaterThan(0);
});

test.for([
  ["the journal", /^journal/],
  ["a segment", /^segment/],
  ["a checkpoint", /^draft-checkpoint/],
  ["the folder", /^\.$/],
] as const)("the simulation notices when %s is not synced", async ([, ignoredSyncs]) => {
  const search = async () => {
    for (let seed = 1; seed <= 100; seed++) {
      const scenario = new PowerCutScenario(seed);
      scenario.machine.disk.ignoredSyncs = ignoredSyncs;
      await scenario.run();
    }
  };
  await expect(search()).rejects.toThrow(/was lost|came back|taken for damage/);
});
