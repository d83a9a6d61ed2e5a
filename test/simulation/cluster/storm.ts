import { expect, test } from "vitest";
import { ClusterScenario } from "./scenario.ts";
import type { QueueType, Shape } from "./world.ts";
import { forEachSeed } from "../world/seeds.ts";

const print = process.env.TRACE ? (line: string) => void process.stdout.write(`${line}\n`) : undefined;

/** The seed also chooses the type of the main queue, so that it alone repeats a run. */
export const typeOf = (seed: number): QueueType => (seed % 2 === 1 ? "quorum" : "mirrored");

export function runStorm(seed: number, onTrace?: (line: string) => void, shape: Shape = {}): Promise<void> {
  const scenario = new ClusterScenario(typeOf(seed), seed, shape);
  scenario.world.onTrace = onTrace;
  return scenario.run();
}

/** Every third storm has a queue that is ordered by key. */
function runTestStorm(seed: number, shape: Shape = {}): Promise<void> {
  return runStorm(seed, print, { ...shape, hasOrderedQueue: seed % 3 === 0 });
}

/** The main queue changes its type again and again, with faults in the middle. */
export function testChangingStorm(): void {
  test("a queue that changes its type keeps its promises through a storm of faults, and recovers", async () => {
    expect(await forEachSeed(20, (seed) => runTestStorm(seed, { changesType: true }))).toBeGreaterThan(0);
  });
}

export function testStreamStorm(): void {
  test("a stream keeps its promises through a storm of faults, and its copies end equal", async () => {
    expect(await forEachSeed(25, (seed) => runStorm(seed, print, { hasStream: true }))).toBeGreaterThan(0);
  });
}

/** Each type has a test file of its own, so that they run side by side. With TRACE set, all that happens is printed. */
export function testStorm(type: QueueType): void {
  test(`a cluster whose main queue is ${type} keeps its promises through a storm of faults, and recovers`, async () => {
    const count = await forEachSeed(100, (seed) => typeOf(seed) === type && runTestStorm(seed));
    expect(count).toBeGreaterThan(0);
  });
}
