import assert from "node:assert/strict";
import { expect, onTestFinished, test, vi } from "vitest";
import { BlockPool } from "../../../src/bytes/block-pool.ts";
import { BrokerError } from "../../../src/runtime/broker-error.ts";
import { Turn } from "../../../src/runtime/turn.ts";
import { STREAM_LANE } from "../../../src/storage/lane.ts";
import { MessageStore } from "../../../src/storage/message-store.ts";
import { Span } from "../../../src/storage/span.ts";
import { Stream } from "../../../src/stream/stream.ts";
import { sleep } from "../world/clock.ts";
import { Machine } from "../world/machine.ts";
import { Random } from "../world/random.ts";
import { forEachSeed } from "../world/seeds.ts";
import { connect } from "../world/user.ts";
import { STREAM, StreamTraffic } from "./traffic.ts";

function ignoreRefusal(error): void {
  if (!(error instanceof BrokerError) && error.code !== "EIO") throw error;
}

/** Several lives of a node that writes and reads one stream, and a last one that checks it. Returns its spans. */
async function runScenario(seed: number, ignoredSyncs?: RegExp): Promise<number> {
  const random = new Random(seed);
  const sizes = {
    cacheBytes: random.pick([8192, 32_768]),
    journalBytes: random.pick([2048, 16_384, 131_072]),
    segmentBytes: random.pick([1024, 65_536, 262_144]),
    slackBytes: 4096,
  };
  const machine = new Machine(random, { storage: sizes });
  const { clock, disk } = machine;
  let failure: Error | undefined;
  const fail = (error) => (failure ??= error);
  const traffic = new StreamTraffic(random, fail);
  disk.ignoredSyncs = ignoredSyncs;

  const live = async () => {
    const core = await machine.start();
    const client = connect(core.broker);
    await traffic.declare(client);
    for (let steps = random.between(1, 120); steps > 0; steps--) {
      traffic.step(client).catch(ignoreRefusal).catch(fail);
      await sleep(machine.process, random.fraction() * random.pick([1, 1, 5, 5, 400]));
    }
    await client.close();
    await core.close();
  };
  for (let lives = random.between(2, 5); lives > 0; lives--) {
    disk.failureRate = random.pick([0, 0, 0.01]);
    let events = random.between(1, random.pick([300, 3000]));
    void live()
      .catch(ignoreRefusal)
      .catch(fail)
      .finally(() => (events = 0));
    await clock.runUntil(() => events-- <= 0 || failure !== undefined);
    if (random.chance(0.7)) machine.cutPower();
  }

  const check = async () => {
    disk.failureRate = 0;
    machine.process.kill();
    const events = { damaged: ({ file }) => assert.fail(`a crash was taken for damage, by a check of ${file}`) };
    await MessageStore.verify({ disk: disk.mount(clock), turn: new Turn(clock), pool: new BlockPool(), sizes, events });
    const client = connect((await machine.start()).broker);
    const { handle } = await traffic.declare(client).then(() => client.vhost.requireQueue(STREAM));
    await sleep(machine.process, 10_000);
    const held = await traffic.read(client, "first");
    await sleep(machine.process, 10_000);
    await traffic.audit(client, held);
    const lane = handle.local!.log.lane(STREAM_LANE);
    const files = Array.from(disk.snapshot(), ([name, bytes]) => `${name} ${bytes.length}`).join(", ");
    // An archive may have a tail from before a crash, which goes with the file.
    const limit = traffic.maxBytes * 3 + sizes.segmentBytes / 2 + 60_000;
    assert(disk.usedBytes < limit, `disk space did not return: ${files}`);
    return lane.chunks.filter((chunk) => chunk instanceof Span).length;
  };
  const spanCount = failure ? 0 : await clock.run(check());
  if (failure) throw failure;
  assert.deepEqual(machine.damage, [], "a crash was taken for damage");
  return spanCount;
}

test("a stream loses nothing confirmed or delivered to a power cut, and no offset changes", async () => {
  let spanCount = 0;
  await forEachSeed(60, async (seed) => void (spanCount += await runScenario(seed)));
  expect(spanCount).toBeGreaterThan(0);
});

async function search(ignoredSyncs?: RegExp): Promise<void> {
  for (let seed = 1; seed <= 100; seed++) await runScenario(seed, ignoredSyncs);
}

test("the simulation notices when archives are not synced", async () => {
  await expect(search(/^segment/)).rejects.toThrow(/was lost|taken for damage|in place of/);
});

test("the simulation notices when consumers see what is not committed", async () => {
  const bug = vi.spyOn(Stream.prototype, "committedBelow", "get").mockImplementation(function () {
    return this.log.nextSequence;
  });
  onTestFinished(() => bug.mockRestore());
  await expect(search()).rejects.toThrow(/was lost/);
});
