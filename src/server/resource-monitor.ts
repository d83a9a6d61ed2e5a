import { readFile } from "node:fs/promises";
import { totalmem } from "node:os";
import { getHeapStatistics } from "node:v8";
import type { Timer } from "../runtime/clock.ts";
import { garbageCollector } from "../runtime/garbage.ts";
import { InputBudget } from "../sockets/input-budget.ts";
import type { Disk } from "../storage/disk.ts";
import { cgroupMemoryLimit } from "./cgroup-memory.ts";
import type { Core } from "./core.ts";
import { MemoryGauge } from "./memory-gauge.ts";
import type { Settings } from "./settings.ts";

/** No publisher fills memory or disk faster than this, so the nearer a limit is, the sooner it is looked at again. */
const FASTEST_BYTES_PER_MILLISECOND = 2_000_000;
const SHORTEST_INTERVAL_MILLISECONDS = 10;
const LONGEST_INTERVAL_MILLISECONDS = 1000;
/** An alarm clears only this far inside its limit, so that it does not flicker. */
const CLEARANCE = 0.02;
const HEAP_FRACTION = 0.8;
/** The share of the memory limit that clients' input may take. */
const INPUT_FRACTION = 1 / 8;
/** During an alarm garbage is collected this often, or less often if that would take over a twentieth of the time. */
const COLLECTION_INTERVAL_MILLISECONDS = 250;
const COLLECTION_PAUSE_FACTOR = 20;
/** For files, LMDB, Node itself and listening sockets. */
const RESERVED_DESCRIPTORS = 96;

/** The memory that the process may use: the least of the machine's and of the limits on its cgroups. */
export function availableMemory(): number {
  return Math.min(totalmem(), cgroupMemoryLimit());
}

/** The limit on open files. It is known only on Linux. */
export async function descriptorLimit(): Promise<number | undefined> {
  const limits = await readFile("/proc/self/limits", "utf8").catch(() => "");
  return Number(/^Max open files\s+(\d+)/m.exec(limits)?.[1]) || undefined;
}

/** How many sockets leave enough file descriptors for storage. */
export async function descriptorsForSockets(): Promise<number> {
  const limit = (await descriptorLimit()) ?? Infinity;
  return Math.max(limit - RESERVED_DESCRIPTORS, Math.floor(limit / 4));
}

/** Raises and clears the memory and disk alarms. It polls, and more often the nearer a limit is. */
export class ResourceMonitor {
  memoryLimit = 0;
  diskFreeLimit = 0;
  readonly inputBudget: InputBudget;
  diskFree = Infinity;
  readonly #core: Core;
  readonly #disk: Disk;
  readonly #gauge = new MemoryGauge();
  #collect: (() => void) | undefined;
  #nextCollectionAt = 0;
  #timer: Timer | undefined;
  #resident = 0;
  #isStopped = false;

  constructor(core: Core, disk: Disk, settings: Settings) {
    this.#core = core;
    this.#disk = disk;
    this.setLimits(settings);
    this.inputBudget = new InputBudget(
      core.broker.context.turn.clock,
      this.memoryLimit * INPUT_FRACTION,
      settings.maxMessageBytes,
    );
  }

  /** New limits apply from the next poll. The budget for input keeps the size that it had at the start. */
  setLimits({ memoryLimit, totalMemory = availableMemory(), diskFreeLimit }: Settings): void {
    this.memoryLimit = "bytes" in memoryLimit ? memoryLimit.bytes : Math.floor(memoryLimit.fraction * totalMemory);
    this.diskFreeLimit = diskFreeLimit;
  }

  /** Polls now, and goes on polling until stopped. */
  async start(): Promise<void> {
    const headroom = Math.min(this.#checkMemory(), await this.#checkDisk());
    if (this.#isStopped) return;
    const interval = headroom < 0 ? 10 * SHORTEST_INTERVAL_MILLISECONDS : headroom / FASTEST_BYTES_PER_MILLISECOND;
    const delay = Math.min(Math.max(interval, SHORTEST_INTERVAL_MILLISECONDS), LONGEST_INTERVAL_MILLISECONDS);
    this.#timer = this.#core.broker.context.turn.clock.after(delay, () => void this.start());
  }

  stop(): void {
    this.#isStopped = true;
    this.#timer?.cancel();
  }

  /** Returns the bytes left before the alarm. */
  #checkMemory(): number {
    let reading = this.#readMemory();
    // Garbage is no reason to block the publishers of a whole cluster.
    if (reading.headroom < 0) {
      this.#freeMemory();
      reading = this.#readMemory();
    }
    const { headroom, ...figures } = reading;
    this.#core.broker.context.flow.setAlarm("memory", headroom < 0, { ...figures, limit: this.memoryLimit });
    return headroom;
  }

  #readMemory(): { headroom: number; used: number; resident: number } {
    const { flow } = this.#core.broker.context;
    const resident = this.#measureResident();
    const heap = getHeapStatistics();
    const managed = heap.used_heap_size + heap.external_memory;
    const used = this.#gauge.measure({ resident, managed, input: this.inputBudget.usedBytes });
    const margin = flow.alarms.has("memory") ? 1 - CLEARANCE : 1;
    const headroom = Math.min(
      this.memoryLimit * margin - used,
      heap.heap_size_limit * HEAP_FRACTION * margin - heap.used_heap_size,
    );
    return { headroom, used, resident };
  }

  /** V8 collects only when something is allocated, so with all publishers blocked its garbage would stay for ever. */
  #freeMemory(): void {
    const { broker, pool, store } = this.#core;
    // Nor would anything push out the cache, which on a small node can be all that keeps the alarm raised.
    if (broker.context.flow.alarms.has("memory")) store.shrinkCache();
    pool.clear();
    const startedAt = performance.now();
    if (startedAt < this.#nextCollectionAt) return;
    (this.#collect ??= garbageCollector())();
    const pause = performance.now() - startedAt;
    this.#nextCollectionAt = startedAt + Math.max(COLLECTION_INTERVAL_MILLISECONDS, COLLECTION_PAUSE_FACTOR * pause);
  }

  /** On Linux this reads a file, which fails when descriptors have run out. The last reading then has to do. */
  #measureResident(): number {
    try {
      return (this.#resident = process.memoryUsage.rss());
    } catch {
      return this.#resident;
    }
  }

  async #checkDisk(): Promise<number> {
    const { flow } = this.#core.broker.context;
    this.diskFree = await this.#disk.freeBytes().catch(() => this.diskFree);
    const margin = flow.alarms.has("disk") ? 1 + CLEARANCE : 1;
    // What is in memory now may yet have to be written.
    const headroom = this.diskFree - this.#core.store.unwrittenBytes - this.diskFreeLimit * margin;
    if (!this.#isStopped) flow.setAlarm("disk", headroom < 0, { free: this.diskFree, limit: this.diskFreeLimit });
    return headroom;
  }
}
