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
 * A page that is still growing is exempt from the budget while it is within this fraction of it, 8 KiB by default.
 * Otherwise thousands of queues that fill at once would each be written out in pieces of a few messages.
 */
const EXEMPT_PAGE_FRACTION = 1 / 3072;
/** All exempt pages together may take this many times the budget. */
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

/**
 * Keeps the in-memory (resident) pages of a whole node within one budget, by writing them to segments and reading them
 * back. Eviction runs in the background, so the budget can be exceeded for a while. A page is evicted only when a
 * segment holds its current contents.
 */
export class PageCache {
  residentBytes = 0;
  readonly #disk: Disk;
  readonly #segments: Segments;
  readonly #pool: BlockPool;
  readonly #clock: Clock;
  readonly #budgetBytes: number;
  readonly #events: PageCacheEvents;
  /** The pages that may be evicted, oldest first. Exempt pages are not among them. */
  readonly #resident = new Set<Page>();
  readonly #loads = new Map<Page, Load>();
  readonly #readQueue = new Set<Page>();
  readonly #running = new Set<Promise<void>>();
  readonly #retries = new Set<Timer>();
  /**
   * One shared body that was just read is pinned for a moment, outside the budget. Otherwise a large body and the chunk
   * that refers to it could evict each other forever, and the message would never be delivered.
   */
  #pinnedBody: Page | undefined;
  #unpinTimer: Timer | undefined;
  #forReplay: PageCache | undefined;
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

  /** A smaller cache for the chunks of archives, so that replaying a stream evicts nothing of the queues. */
  get forReplay(): PageCache {
    const budget = this.#budgetBytes / 3;
    this.#forReplay ??= new PageCache(this.#disk, this.#segments, this.#pool, this.#clock, budget, this.#events);
    this.#forReplay.#isClosed = this.#isClosed;
    return this.#forReplay;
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

  /** Makes a new page resident, with an empty block to append to. */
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

  /** Says where a page that has never been resident is stored. */
  place(page: Page, extent: Extent): void {
    this.#segments.place(page, extent);
  }

  /** The page's contents have changed, so its stored copy is out of date. */
  markDirty(page: Page): void {
    this.#segments.forget(page);
  }

  /** Frees a page that no message needs any more, in memory and in its segment. */
  drop(page: Page): void {
    page.isDropped = true;
    if (page.isInSnapshot) {
      page.isAwaitingEntry = false;
      return this.seal(page);
    }
    if (page.isResident) this.#unload(page);
    if (page.extent) this.#segments.forget(page);
    this.#events.changed();
  }

  /**
   * Resolves when the page is resident, dropped or found damaged. After a failed read it resolves a second later with
   * the page still absent, and the caller asks again.
   */
  load(page: Page): Promise<void> {
    if (page.isResident || page.isFreed || page.isDamaged) return Promise.resolve();
    let load = this.#loads.get(page);
    if (!load) {
      let finish!: () => void;
      load = { done: new Promise((resolve) => (finish = resolve)), finish };
      this.#loads.set(page, load);
      this.#requestRead(page);
    }
    return load.done;
  }

  /** Evicts a page that was read for one use, so that a long scan neither fills the cache nor holds up publishers. */
  evictIfStored(page: Page): void {
    if (isEvictable(page)) this.#unload(page);
  }

  /** Evicts pages that are not in use although they are within the budget, down to an eighth of it. */
  shrink(): void {
    this.#forReplay?.shrink();
    this.#evictAbove(this.#budgetBytes / 8);
  }

  /** Resolves when no reading or eviction is under way. */
  async idle(): Promise<void> {
    while (this.#running.size > 0) await Promise.all(this.#running);
  }

  /** Stops reading and evicting. The promises of unfinished loads never resolve. */
  async close(): Promise<void> {
    this.#isClosed = true;
    this.#unpinTimer?.cancel();
    for (const retry of this.#retries) retry.cancel();
    await Promise.all([this.idle(), this.#forReplay?.close()]);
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
    this.#evictAbove(this.#budgetBytes);
  }

  #evictAbove(limitBytes: number): void {
    if (this.#chargedBytes <= limitBytes || this.#isEvicting) return;
    this.#isEvicting = true;
    this.#run(() => this.#evict(limitBytes));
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

  async #evict(limitBytes: number): Promise<void> {
    try {
      do {
        await yieldTurn(this.#clock);
        const victims = this.#chooseVictims(limitBytes);
        for (const page of victims) {
          page.seal();
          if (!page.extent) this.#segments.store(page);
          else if (isEvictable(page)) this.#unload(page);
        }
        await this.#segments.flush();
        for (const page of victims) if (isEvictable(page)) this.#unload(page);
        this.#events.changed();
        limitBytes = this.#budgetBytes;
      } while (this.#chargedBytes > this.#budgetBytes && !this.#isClosed);
      this.#isEvicting = false;
    } catch (error) {
      this.#events.failed(error);
      this.#retry(() => this.#run(() => this.#evict(limitBytes)));
    }
  }

  /** Second-chance eviction: picks the oldest pages unused since the last pass, to get well under the limit. */
  #chooseVictims(limitBytes: number): Page[] {
    const victims: Page[] = [];
    let excessBytes = Math.min(this.#chargedBytes - limitBytes * 0.75, this.#budgetBytes / 2);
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

  async #read(page: Page, extent: Extent): Promise<void> {
    const { segment, copyOffset, length, checksum } = extent;
    const offset = (segment.isIndexDamaged ? copyOffset : undefined) ?? extent.offset;
    const block = page.isPooled ? this.#pool.take(length) : Block.allocate(length);
    const bytes = block.bytes.subarray(0, length);
    const found = await withFile(this.#disk, segment.name, "read", (file) => file.read(bytes, offset)).catch(
      (error: unknown) => {
        if (isMissingFile(error)) return 0;
        throw error;
      },
    );
    const isIntact = found === length && (await checksumInSlices(bytes, () => yieldTurn(this.#clock))) === checksum;
    if (page.isFreed || page.isResident) return;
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
    if (copyOffset !== undefined && offset !== copyOffset && found === length) {
      if (!segment.isIndexDamaged) this.#events.damaged({ ...damage, labels: [], lostMessages: 0 }, page);
      segment.isIndexDamaged = true;
      return this.#read(page, extent);
    }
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
