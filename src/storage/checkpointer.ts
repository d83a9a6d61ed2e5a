import { Budget, Cost } from "../runtime/budget.ts";
import { type Clock, type Timer, yieldTurn } from "../runtime/clock.ts";
import { CHECKPOINT_NAMES, encodeCheckpoint } from "./checkpoint-format.ts";
import { type Disk, isDiskFull, replaceFile, withFile } from "./disk.ts";
import type { JournalFiles } from "./journal-files.ts";
import type { Journal } from "./journal.ts";
import type { Page } from "./page.ts";
import type { LogResources, QueueLog } from "./queue-log.ts";
import type { Segments } from "./segments.ts";

const REVIEW_MILLISECONDS = 1000;
/**
 * A checkpoint stores a lane's last chunk again whenever it has grown, so one of this size is sealed instead. Shorter
 * ones stay open, or a slow queue would get a chunk for each message.
 */
const SEALED_TAIL_BYTES = 16 * 1024;

/**
 * A file that only takes up space. A checkpoint frees disk space but needs some first, so this file is removed when the
 * disk is full.
 */
const RESERVE_NAME = "reserve";

export interface CheckpointerParts {
  readonly disk: Disk;
  readonly journal: Journal;
  readonly files: JournalFiles;
  readonly segments: Segments;
  readonly resources: LogResources;
  /** The logs that have records in the journal or in a checkpoint. */
  readonly logs: ReadonlyMap<string, QueueLog>;
  /** A checkpoint is taken each time the journal has grown by this much. */
  readonly journalBytes: number;
  /** Less wasted space than this is left alone. */
  readonly slackBytes: number;
  /** Called after each checkpoint but the final one, and with the error whenever background work fails. */
  readonly finished: (error?: unknown) => void;
}

/**
 * Decides when to take a checkpoint, takes it, and frees the disk space that it makes obsolete. A checkpoint is a
 * snapshot of all logs that points into segment files, and replaces the journal before it. One job runs at a time, and
 * no file that recovery needs is removed until the checkpoint that replaces it is durable.
 */
export class Checkpointer {
  readonly #parts: CheckpointerParts;
  readonly #clock: Clock;
  #running: Promise<void> | undefined;
  #review: Timer | undefined;
  #isRequested = false;
  readonly #waiters: (() => void)[] = [];
  #lastFailed = false;
  #isStopped = false;
  #lastCheckpointBytes = 0;
  #lengthAtLastReview = 0;
  #mayHaveSpareJournal = false;
  #reserveBytes = 0;

  constructor(parts: CheckpointerParts) {
    this.#parts = parts;
    this.#clock = parts.resources.turn.clock;
  }

  /**
   * Starts a checkpoint if the journal is long, and plans a review of disk space. Call it whenever the journal has
   * grown or stored pages were dropped.
   */
  schedule(): void {
    if (this.#isStopped) return;
    // A deep backlog makes checkpoints large, so they are spaced out to keep their cost in proportion.
    const limit = Math.max(this.#parts.journalBytes, this.#lastCheckpointBytes * 16);
    if (this.#parts.journal.length >= limit && !this.#lastFailed) this.#run(() => this.#checkpoint("busy"));
    this.#review ??= this.#clock.after(REVIEW_MILLISECONDS, () => {
      this.#review = undefined;
      if (this.#running) this.schedule();
      else this.#run(() => this.#reviewSpace());
    });
  }

  /** Asks for a checkpoint soon, whatever the journal's length. */
  request(): void {
    this.#isRequested = true;
    this.schedule();
  }

  /** Resolves once a checkpoint that began after this call is durable. */
  requestAndWait(): Promise<void> {
    if (!this.#isStopped && !this.#lastFailed) this.#run(() => this.#checkpoint("busy"));
    this.request();
    return new Promise((resolve) => this.#waiters.push(resolve));
  }

  /** Waits for the work under way, and starts no more. */
  async stop(): Promise<void> {
    this.#isStopped = true;
    this.#review?.cancel();
    await this.#running;
  }

  /** Takes the checkpoint of a clean stop, so the next start has no journal to replay. Stop the journal first. */
  async takeFinal(): Promise<void> {
    await this.#removeReserve();
    await this.#checkpoint("final");
    await this.#parts.files.markStopped();
  }

  #run(job: () => Promise<void>): void {
    this.#running ??= job()
      .catch(async (error: unknown) => {
        this.#lastFailed = true;
        if (isDiskFull(error)) await this.#removeReserve().catch(() => {});
        this.#parts.finished(error);
        this.request();
      })
      .finally(() => (this.#running = undefined));
  }

  /** Runs once a second while storage changes: compacts segments, and takes a checkpoint if one is due or pays off. */
  async #reviewSpace(): Promise<void> {
    const { journal, segments, slackBytes } = this.#parts;
    const isIdle = journal.length === this.#lengthAtLastReview;
    this.#lengthAtLastReview = journal.length;

    await segments.removeUnreferenced();
    const mayCompactMore = !this.#lastFailed && !journal.isHalted && (await this.#compact());
    const freeBytes = segments.all().reduce((sum, segment) => sum + (segment.isUnused ? segment.size : 0), 0);
    const hasJournalToFree = isIdle && (journal.length > slackBytes || this.#mayHaveSpareJournal);
    if (this.#isRequested || journal.isHalted || freeBytes > slackBytes || hasJournalToFree) {
      await this.#checkpoint(isIdle ? "idle" : "busy");
      this.schedule();
    } else if (!isIdle || mayCompactMore) {
      this.schedule();
    }
    if (journal.length > slackBytes || segments.all().length > 0) await this.#keepReserve();
  }

  /**
   * Reads the live pages of the sparsest segments back into memory and forgets their extents. They are then stored
   * again like any new page, and the checkpoint that follows removes the emptied files. Says whether it moved any.
   */
  async #compact(): Promise<boolean> {
    const { disk, segments, resources, slackBytes } = this.#parts;
    const used = segments.all().filter((segment) => segment.pages.size > 0 && !segment.isArchive);
    const surveyed = used.map((segment) => ({ segment, useful: segment.usefulBytes() }));
    const usefulBytes = surveyed.reduce((sum, { useful }) => sum + useful, 0);
    const wastedBytes = used.reduce((sum, { size }) => sum + size, 0) - usefulBytes;
    if (wastedBytes <= Math.max(slackBytes, usefulBytes)) return false;

    const sparse = surveyed.filter(({ segment, useful }) => useful < segment.size / 2);
    // Moved pages are on disk twice until the next checkpoint, so one round may use only part of the free space.
    let allowance = Math.min(this.#parts.journalBytes * 4, (await disk.freeBytes()) / 4);
    let hasMoved = false;
    for (const { segment } of sparse.toSorted((left, right) => left.useful - right.useful)) {
      segments.retire(segment);
      for (const page of segment.pages) {
        if (this.#isStopped || allowance <= 0) return hasMoved;
        if (page.isDamaged) continue;
        allowance -= (page.extent!.length * page.imageCount) / page.extent!.count;
        await resources.cache.load(page);
        if (page.isResident && page.pendingWrites === 0) {
          segments.forget(page);
          hasMoved = true;
        }
        if (resources.cache.isOverfull) await resources.cache.idle();
      }
      if (segment.pages.size === 0) this.#isRequested = true;
    }
    return hasMoved;
  }

  async #keepReserve(): Promise<void> {
    const { disk, slackBytes } = this.#parts;
    const bytes = Math.ceil(slackBytes / 4 + this.#lastCheckpointBytes * 2);
    if (bytes <= this.#reserveBytes * 1.5 || (await disk.freeBytes()) < bytes * 4) return;
    await withFile(disk, RESERVE_NAME, "write", (file) => file.write([Buffer.alloc(bytes)], 0));
    this.#reserveBytes = bytes;
  }

  #removeReserve(): Promise<void> {
    this.#reserveBytes = 0;
    return this.#parts.disk.remove(RESERVE_NAME);
  }

  async #checkpoint(occasion: "busy" | "idle" | "final"): Promise<void> {
    const { disk, journal, files, segments, resources, logs } = this.#parts;
    // `schedule` can be called in the middle of a change to a lane, so always wait before looking at the logs.
    await (occasion === "busy" ? yieldTurn(this.#clock) : files.removeSpare());
    if (occasion !== "final") await this.#storeAhead();

    // Nothing else runs until the next await, so the snapshot is exactly the state at which the journal is cut.
    for (const log of logs.values()) log.seal();
    const waiterCount = this.#waiters.length;
    const wasHalted = journal.isHalted;
    const generation = journal.cut();
    const journalSynced = journal.barrier();
    for (const log of logs.values())
      for (const page of this.#newPagesOf(log)) if (isUnstored(page)) segments.store(page);
    const head = { generation, isFinal: occasion === "final", nextBodyId: resources.bodies.nextId };
    const contents = encodeCheckpoint(head, logs.values());
    const unused = segments.all().filter((segment) => segment.isUnused);
    const referenced = segments.all().filter((segment) => segment.pages.size > 0);
    for (const segment of unused) segments.retire(segment);
    this.#isRequested = false;

    await segments.flush();
    await journalSynced.outcome();
    for (const segment of referenced) segment.markInCheckpoint();
    for (const name of CHECKPOINT_NAMES) await replaceFile(disk, name, contents);
    await disk.syncFolder();

    await files.retire(generation, occasion === "busy" && !wasHalted);
    if (wasHalted && occasion !== "final") journal.resume();
    for (const segment of unused) await segments.remove(segment);
    this.#lastCheckpointBytes = contents[1]!.length;
    this.#mayHaveSpareJournal = occasion === "busy";
    this.#lastFailed = false;
    for (const resolve of this.#waiters.splice(0, waiterCount)) resolve();
    if (occasion !== "final") this.#parts.finished();
  }

  /** Stores new pages in slices, so that the snapshot, which must be taken in one turn, finds few. */
  async #storeAhead(): Promise<void> {
    const { logs, segments } = this.#parts;
    const budget = new Budget();
    // Logs that are added meanwhile are left to the snapshot, so that this ends.
    const present = [...logs.values()];
    for (const log of present) {
      budget.spend(Cost.storedPage / 8);
      for (const page of this.#newPagesOf(log)) {
        if (budget.isSpent) await this.#pause(budget);
        if (!isUnstored(page)) continue;
        segments.store(page);
        budget.spend(Cost.storedPage + page.extent!.length * Cost.checksummedByte);
      }
      if (budget.isSpent) await this.#pause(budget);
    }
  }

  #pause(budget: Budget): Promise<void> {
    budget.reset();
    return yieldTurn(this.#clock);
  }

  /** The pages of the log's durable lanes that no segment holds. A shared body can be listed twice. */
  #newPagesOf(log: QueueLog): Page[] {
    const pages: Page[] = [];
    for (const lane of log.lanes.values()) {
      if (!lane.isDurable) continue;
      for (const chunk of lane.chunks) {
        if (chunk.length >= SEALED_TAIL_BYTES) this.#parts.resources.cache.seal(chunk);
        if (isUnstored(chunk)) pages.push(chunk);
        if (chunk.bodies) for (const body of chunk.bodies.values()) if (isUnstored(body)) pages.push(body);
      }
    }
    return pages;
  }
}

function isUnstored(page: Page): boolean {
  return page.extent === undefined && page.isResident;
}
