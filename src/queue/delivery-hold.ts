import type { Commit } from "../storage/commit.ts";

interface Batch {
  readonly commit: Commit;
  readonly firstSequence: number;
  readonly begunAt: number;
}

/**
 * Keeps chosen messages of an unreplicated queue, and those behind them, from consumers until they are on disk. Its two
 * fields mean what those of a `CommitRule` do.
 */
export class DeliveryHold {
  committedBelow = Infinity;
  pendingSince = Infinity;
  readonly #batches: Batch[] = [];
  readonly #deliver: () => void;

  constructor(deliver: () => void) {
    this.#deliver = deliver;
  }

  /** Holds the record with this sequence number until its commit has succeeded. */
  add(commit: Commit, sequence: number, now: number): void {
    if (commit.succeeded || this.#batches.at(-1)?.commit === commit) return;
    const batch = { commit, firstSequence: sequence, begunAt: now };
    this.#batches.push(batch);
    this.committedBelow = Math.min(this.committedBelow, sequence);
    this.pendingSince = Math.min(this.pendingSince, now);
    commit.whenEachFinishes((result) => result === "stored" && this.#release(batch));
  }

  #release(batch: Batch): void {
    const batches = this.#batches;
    batches.splice(0, batches.indexOf(batch) + 1);
    this.committedBelow = batches[0]?.firstSequence ?? Infinity;
    // Deliver before `pendingSince` moves on, or a message with a TTL of 0 would expire while a consumer waits for it.
    this.#deliver();
    this.pendingSince = batches[0]?.begunAt ?? Infinity;
  }
}
