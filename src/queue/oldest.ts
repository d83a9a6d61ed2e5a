import type { Chunk } from "../storage/chunk.ts";
import type { Lane } from "../storage/lane.ts";
import type { Backlog } from "./backlog.ts";
import { enqueuedAtOf } from "./message.ts";

/**
 * Finds when the longest-waiting message of a backlog was enqueued, for monitoring. It remembers the time of each
 * lane's head, so the answer stays known after that chunk has left the cache.
 */
export class Oldest {
  readonly #backlog: Backlog;
  #heads: Map<Lane, { position: number; enqueuedAt: number }> | undefined = undefined;

  constructor(backlog: Backlog) {
    this.#backlog = backlog;
  }

  /** Never reads the disk. Returns `Infinity` if no message waits, and nothing if `learn` must be called first. */
  enqueuedAt(): number | undefined {
    const times = this.#backlog.lanes.map((lane) => this.#dateHead(lane));
    return times.includes(undefined) ? undefined : Math.min(...(times as number[]));
  }

  async learn(): Promise<void> {
    for (const lane of this.#backlog.lanes) {
      if (this.#dateHead(lane) !== undefined) continue;
      const chunk = headOf(lane)!;
      await lane.fetch(chunk, chunk.firstWaitingSlot(), false);
      this.#dateHead(lane);
    }
  }

  #dateHead(lane: Lane): number | undefined {
    const chunk = headOf(lane);
    if (!chunk) return Infinity;
    const slot = chunk.firstWaitingSlot();
    const position = chunk.first + slot;
    if (chunk.isResident) (this.#heads ??= new Map()).set(lane, { position, enqueuedAt: enqueuedAtOf(chunk, slot) });
    const head = this.#heads?.get(lane);
    return head?.position === position ? head.enqueuedAt : undefined;
  }
}

/** Unlike `Lane.head`, this starts no reading ahead. */
function headOf(lane: Lane): Chunk | undefined {
  return lane.waitingCount === 0 ? undefined : lane.chunks.find((chunk) => chunk.waitingCount > 0);
}
