import type { BlockPool } from "../bytes/block-pool.ts";
import { Block } from "../bytes/block.ts";
import { checksumInSlices } from "../bytes/checksum.ts";
import { type Clock, type Timer, yieldTurn } from "../runtime/clock.ts";
import { type Damage, keepAside } from "./damage.ts";
import { type Disk, isMissingFile, withFile } from "./disk.ts";
import type { Page } from "./page.ts";
import type { Extent, Segments } from "./segments.ts";

const CONCURRENT_READS = 8;
const RETRY_MILLISECONDS = 1000;
const PIN_MILLISECONDS = 500;
/** What a resident page costs besides its block. */
const PAGE_OVERHEAD_BYTES = 256;
/**
 * A growing page is spared up to this share of the budget, 8 KiB by default, and all of them up to a multiple of it.
 * Otherwise thousands of queues that fill at once would each be written out in pieces of a few messages.
 */
const EXEMPT_PAGE_FRACTION = 1 / 3072;
const EXEMPT_TOTAL_IN_BUDGETS = 8;

export interface PageCacheEvents {
  damaged(damage: Damage, page: Page): void;
  failed(error: unknown): void;
  /** Memory was freed, or disk space could be. */
  changed(): void;
}

interface Load {
  readonly done: Promise<void>;
  readonly finish: () => void;
}

/** Keeps the resident pages of a whole node within one budget, by writing them to segments and reading them back. */
export class PageCache {
  residentBytes = 0;
  readonly #disk: Disk;
  readonly #segments: Segments;
  readonly #pool: BlockPool;
  readonly #clock: Clock;
  readonly #budgetBytes: number;
  readonly #events: PageCacheEvents;
  readonly #resident = new Set<Page>();
  readonly #loads = new Map<Page, Load>();
  readonly #readQueue = new Set<Page>();
  readonly #running = new Set<Promise<void>>();
  readonly #retries = new Set<Timer>();
  /**
   * One body that was just read stays for a moment, outside the budget. Otherwise a large one would push out the chunks
   * that are needed with it, and be pushed out while they are read again, without end.
   */
  #pinnedBody: Page | undefined;
  #unpinTimer: Timer | undefined;
  #exemptBytes = 0;
  #readers = 0;
  #isEvicting = false;
  #isClosed = false;

  constructor(disk: Disk, segments: Segments, pool: BlockPool, clock: Clock, budget: number, events: PageCacheEvents) {
    this.#disk = disk;
    this.#segments = segments;
    this.#pool = pool;
    this.#clock = clock;
    this.#budgetBytes = budget;
    this.#events = events;
  }

  /** Eviction is not keeping up, so publishers should wait. */
  get isOverfull(): boolean {
    return this.#chargedBytes > this.#budgetBytes * 1.25;
  }

  get #chargedBytes(): number {
    return this.residentBytes - this.#exemptBytes - (this.#pinnedBody?.block.length ?? 0);
  }

  /** Makes a new page resident. */
  admit(page: Page, block: Block, length: number): void {
    if (!page.isPooled) block.loans++;
    page.loaded(block, length);
    page.wasUsed = true;
    this.#resident.add(page);
    this.#account(block.length + PAGE_OVERHEAD_BYTES);
  }

  allocate(page: Page, capacity: number): void {
    const block = this.#pool.take(capacity);
    if (!this.#mayExempt(block)) return this.admit(page, block, 0);
    page.loaded(block, 0);
    page.isExempt = true;
    this.#exemptBytes += block.length + PAGE_OVERHEAD_BYTES;
    this.residentBytes += block.length + PAGE_OVERHEAD_BYTES;
  }

  /** Nothing more will be added to the page. */
  seal(page: Page): void {
    page.seal();
    this.#endExemption(page);
  }

  /** Moves the first `length` bytes of a page to a larger block. */
  grow(page: Page, length: number, capacity: number): void {
    const previous = page.block;
    page.block = this.#pool.take(capacity);
    previous.copyTo(page.block, 0, 0, length);
    if (page.pendingWrites === 0) this.#pool.give(previous);
    if (page.isExempt) this.#exemptBytes += page.block.length - previous.length;
    this.#account(page.block.length - previous.length);
    if (!this.#mayExempt(page.block)) this.#endExemption(page);
  }

  /** The page's contents have changed, so its stored copy is out of date. */
  markDirty(page: Page): void {
    this.#segments.forget(page);
  }

  drop(page: Page): void {
    page.isDropped = true;
    if (page.isResident) this.#unload(page);
    if (page.extent) this.#segments.forget(page);
    this.#events.changed();
  }

  /** Resolves when the page is resident, dropped or found damaged. After a failed read it resolves when it is time to ask again. */
  load(page: Page): Promise<void> {
    if (page.isResident || page.isDropped || page.isDamaged) return Promise.resolve();
    let load = this.#loads.get(page);
    if (!load) {
      let finish!: () => void;
      load = { done: new Promise((resolve) => (finish = resolve)), finish };
      this.#loads.set(page, load);
      this.#requestRead(page);
    }
    return load.done;
  }

  /** Resolves when no reading or eviction is under way. */
  async idle(): Promise<void> {
    while (this.#running.size > 0) await Promise.all(this.#running);
  }

  /** Loads that have not finished never will. */
  async close(): Promise<void> {
    this.#isClosed = true;
    this.#unpinTimer?.cancel();
    for (const retry of this.#retries) retry.cancel();
    await this.idle();
  }

  #mayExempt({ length }: Block): boolean {
    return (
      length <= this.#budgetBytes * EXEMPT_PAGE_FRACTION &&
      this.#exemptBytes < this.#budgetBytes * EXEMPT_TOTAL_IN_BUDGETS
    );
  }

  #endExemption(page: Page): void {
    if (!page.isExempt) return;
    page.isExempt = false;
    this.#exemptBytes -= page.block.length + PAGE_OVERHEAD_BYTES;
    this.#resident.add(page);
    this.#account(0);
  }

  #account(bytes: number): void {
    this.residentBytes += bytes;
    if (this.#chargedBytes <= this.#budgetBytes || this.#isEvicting) return;
    this.#isEvicting = true;
    this.#run(() => this.#evict());
  }

  #unload(page: Page): void {
    this.residentBytes -= page.block.length + PAGE_OVERHEAD_BYTES;
    if (page.isExempt) this.#exemptBytes -= page.block.length + PAGE_OVERHEAD_BYTES;
    else this.#resident.delete(page);
    page.isExempt = false;
    if (page === this.#pinnedBody) this.#pinnedBody = undefined;
    if (page.pendingWrites === 0) {
      if (page.isPooled) this.#pool.give(page.block);
      else this.#pool.endLoan(page.block);
    }
    page.unloaded();
  }

  async #evict(): Promise<void> {
    try {
      do {
        await yieldTurn(this.#clock);
        const victims = this.#chooseVictims();
        for (const page of victims) {
          page.seal();
          if (!page.extent) this.#segments.store(page);
          else if (isEvictable(page)) this.#unload(page);
        }
        await this.#segments.flush();
        for (const page of victims) if (isEvictable(page)) this.#unload(page);
        this.#events.changed();
      } while (this.#chargedBytes > this.#budgetBytes && !this.#isClosed);
      this.#isEvicting = false;
    } catch (error) {
      this.#events.failed(error);
      this.#retry(() => this.#run(() => this.#evict()));
    }
  }

  /** The oldest pages that have not been used since the last look, enough to leave some room under the budget. */
  #chooseVictims(): Page[] {
    const victims: Page[] = [];
    let excessBytes = Math.min(this.#chargedBytes - this.#budgetBytes * 0.75, this.#budgetBytes / 2);
    for (const page of this.#resident) {
      if (excessBytes <= 0) break;
      if (page === this.#pinnedBody) continue;
      if (page.wasUsed) {
        page.wasUsed = false;
      } else {
        victims.push(page);
        excessBytes -= page.block.length + PAGE_OVERHEAD_BYTES;
      }
    }
    return victims;
  }

  #requestRead(page: Page): void {
    this.#readQueue.add(page);
    if (this.#readers >= CONCURRENT_READS) return;
    this.#readers++;
    this.#run(async () => {
      for (const next of this.#readQueue) {
        if (this.#isClosed) break;
        this.#readQueue.delete(next);
        try {
          if (next.extent) await this.#read(next, next.extent);
          this.#finishLoad(next);
        } catch (error) {
          this.#events.failed(error);
          this.#retry(() => this.#finishLoad(next));
        }
      }
      this.#readers--;
    });
  }

  #finishLoad(page: Page): void {
    if (!this.#isClosed) this.#loads.get(page)!.finish();
    this.#loads.delete(page);
  }

  async #read(page: Page, { segment, offset, length, checksum }: Extent): Promise<void> {
    const block = page.isPooled ? this.#pool.take(length) : Block.allocate(length);
    const bytes = block.bytes.subarray(0, length);
    const found = await withFile(this.#disk, segment.name, "read", (file) => file.read(bytes, offset)).catch(
      (error: unknown) => {
        if (isMissingFile(error)) return 0;
        throw error;
      },
    );
    const isIntact = found === length && (await checksumInSlices(bytes, () => yieldTurn(this.#clock))) === checksum;
    if (page.isDropped) return;
    if (isIntact && !page.isPooled) block.checksum = checksum;
    if (isIntact) {
      if (!page.isPooled && this.#pinnedBody === undefined) this.#pin(page);
      return this.admit(page, block, length);
    }

    const damage: Damage = {
      file: segment.name,
      offset,
      length,
      problem: found === length ? "checksum does not match" : "file is missing or cut short",
      labels: page.label === undefined ? [] : [page.label],
      lostMessages: page.liveCount,
    };
    await keepAside(this.#disk, damage);
    page.isDamaged = true;
    this.#events.damaged(damage, page);
  }

  #pin(page: Page): void {
    this.#pinnedBody = page;
    this.#unpinTimer?.cancel();
    if (this.#isClosed) return;
    this.#unpinTimer = this.#clock.after(PIN_MILLISECONDS, () => {
      this.#pinnedBody = undefined;
      this.#account(0);
    });
  }

  #run(job: () => Promise<void>): void {
    if (this.#isClosed) return;
    const running = job().finally(() => this.#running.delete(running));
    this.#running.add(running);
  }

  #retry(action: () => void): void {
    if (this.#isClosed) return;
    const timer = this.#clock.after(RETRY_MILLISECONDS, () => {
      this.#retries.delete(timer);
      action();
    });
    this.#retries.add(timer);
  }
}

function isEvictable(page: Page): boolean {
  return page.isResident && page.extent !== undefined && page.pendingWrites === 0 && !page.isAwaitingEntry;
}
