import assert from "node:assert/strict";
import { BlockPool } from "../../../src/bytes/block-pool.ts";
import { Turn } from "../../../src/runtime/turn.ts";
import { MessageStore, type StorageSizes } from "../../../src/storage/message-store.ts";
import { sleep } from "../world/clock.ts";
import { Machine } from "../world/machine.ts";
import { Random } from "../world/random.ts";
import { createLedger } from "../queue/waiting-workload.ts";
import { createModels, type History, LARGEST_BODY_BYTES, Workload } from "./workload.ts";

/** So small that eviction, checkpoints, recycling and compaction happen all the time. */
function tinySizes(random: Random): StorageSizes {
  return {
    cacheBytes: random.pick([8192, 32_768, 262_144]),
    journalBytes: random.pick([2048, 16_384, 131_072]),
    segmentBytes: random.pick([1024, 8192, 65_536]),
    slackBytes: random.pick([512, 4096]),
  };
}

/** Several lives of one node, each with random work and most with a sudden end, and then a last one that checks it all. */
export class PowerCutScenario {
  readonly machine: Machine;
  readonly #random: Random;
  readonly #sizes: StorageSizes;
  readonly #history: History = { models: createModels(), parcels: new Map(), ledger: createLedger(), lastId: 0 };

  constructor(seed: number) {
    this.#random = new Random(seed);
    this.#sizes = tinySizes(this.#random);
    this.machine = new Machine(this.#random, { storage: this.#sizes });
  }

  async run(): Promise<void> {
    const { machine } = this;
    const random = this.#random;
    const hasFaults = random.chance(0.5);
    await machine.clock.run(machine.start());
    for (let lives = random.between(2, 6); lives > 0; lives--) {
      this.#setFaults(hasFaults);
      // Counting events, not time, puts most ends where the node is busy. The short lives end during recovery.
      let events = random.between(1, random.pick([40, 300, 1500, 1500]));
      const life = this.#live(hasFaults);
      void life.finally(() => (events = 0)).catch(() => {});
      await machine.clock.runUntil(() => events-- <= 0 || this.#history.failure !== undefined);
      if (this.#history.failure) throw this.#history.failure;
      await Promise.race([life, Promise.resolve()]);
      if (random.chance(0.7)) machine.cutPower();
      for (const model of this.#history.models) model.restarted();
      assert.deepEqual(machine.damage, [], "a crash was taken for damage");
    }
    this.#setFaults(false);
    await machine.clock.run(this.#liveLast());
    if (this.#history.failure) throw this.#history.failure;
    assert.deepEqual(machine.damage, [], "a crash was taken for damage");
  }

  #setFaults(arePossible: boolean): void {
    const { disk, persistence } = this.machine;
    const fault = arePossible ? this.#random.pick(["none", "none", "errors", "errors", "full"]) : "none";
    disk.failureRate = persistence.failureRate = fault === "errors" ? this.#random.pick([0.01, 0.05]) : 0;
    disk.capacity = fault === "full" ? disk.usedBytes + this.#random.pick([0, 2000, 50_000]) : Infinity;
  }

  async #live(hasFaults: boolean): Promise<void> {
    const { machine } = this;
    const random = this.#random;
    const core = await machine.start().catch((error) => assert.equal(error.code, "EIO", error));
    if (!core) return;
    const workload = new Workload(core, machine.process, random, this.#history);
    await workload.declare();
    if (random.chance(0.2) && machine.disk.failureRate === 0) await workload.audit();
    for (let steps = random.between(1, 120); steps > 0; steps--) {
      if (random.chance(0.03)) this.#setFaults(hasFaults);
      await workload.step();
    }

    workload.requeueAll();
    await workload.client.close();
    const commits = this.#history.models.map((model) => model.beginCommit());
    const logged = machine.logs.length;
    await core.close();
    if (machine.logs.slice(logged).every(({ level }) => level !== "error")) for (const commit of commits) commit();
    assert.equal(machine.disk.openFiles, 0, "a file was left open");
  }

  /** As `leveret check` does. */
  async #verify(): Promise<void> {
    const { clock, disk } = this.machine;
    this.machine.process.kill();
    const before = disk.snapshot();
    const events = { damaged: (damage) => assert.fail(`a crash was taken for damage, by a check of ${damage.file}`) };
    const parts = { disk: disk.mount(clock), turn: new Turn(clock), pool: new BlockPool(), sizes: this.#sizes };
    await MessageStore.verify({ ...parts, events });
    assert.deepEqual(disk.snapshot(), before, "a check changed the disk");
  }

  async #liveLast(): Promise<void> {
    const { machine } = this;
    await this.#verify();
    const workload = new Workload(await machine.start(), machine.process, this.#random, this.#history);
    await workload.declare();
    await workload.audit();
    await workload.drain();
    await sleep(machine.process, 20_000);
    // One message is still unacked. It may take twice its size, and the rest is slack, keys and bookkeeping.
    const limit = 2 * LARGEST_BODY_BYTES * Number(this.#holdsLargeBody()) + 4 * this.#sizes.slackBytes + 24_576;
    const files = Array.from(machine.disk.snapshot(), ([name, bytes]) => `${name} ${bytes.length}`);
    assert(machine.disk.usedBytes < limit, `disk space did not return: ${files.join(", ")}`);
  }

  #holdsLargeBody(): boolean {
    const copies = this.#history.models.flatMap((model) => [...model.copies.values()]);
    return copies.some((copy) => copy.isOut && copy.size === LARGEST_BODY_BYTES);
  }
}
