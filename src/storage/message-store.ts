import { randomInt } from "node:crypto";
import type { BlockPool } from "../bytes/block-pool.ts";
import { ByteReader, MalformedError } from "../bytes/byte-reader.ts";
import { ByteWriter } from "../bytes/byte-writer.ts";
import type { Distribution } from "../runtime/distribution.ts";
import type { Turn } from "../runtime/turn.ts";
import { Archiver } from "./archiver.ts";
import { Checkpointer } from "./checkpointer.ts";
import type { CommitRule } from "./commit-rule.ts";
import type { Commit } from "./commit.ts";
import { addLabels, type Damage } from "./damage.ts";
import { discardingWrites, type Disk } from "./disk.ts";
import { JournalFiles } from "./journal-files.ts";
import { beginRecord, RecordKind } from "./journal-format.ts";
import { Journal } from "./journal.ts";
import { STREAM_LANE } from "./lane.ts";
import { type Merge, mergeRecords, STAGING_SUFFIX, writeMerge } from "./merge.ts";
import { PageCache } from "./page-cache.ts";
import { type Page, SharedBody } from "./page.ts";
import { labelsHolding, type LogResources, QueueLog } from "./queue-log.ts";
import { recover, type Recovered } from "./recovery.ts";
import { Segments } from "./segments.ts";
import { SharedBodies } from "./shared-bodies.ts";
import { Span } from "./span.ts";
import { WriteTimer } from "./write-timer.ts";

export interface StorageSizes {
  /** Memory for the messages of all queues. */
  readonly cacheBytes: number;
  /** How far the journal grows between checkpoints. */
  readonly journalBytes: number;
  readonly segmentBytes: number;
  /** Wasted disk space that is not worth a checkpoint. */
  readonly slackBytes: number;
}

const MEBIBYTE = 2 ** 20;

export const DEFAULT_STORAGE_SIZES: StorageSizes = {
  cacheBytes: 24 * MEBIBYTE,
  journalBytes: 64 * MEBIBYTE,
  segmentBytes: 32 * MEBIBYTE,
  slackBytes: 4 * MEBIBYTE,
};

export interface StoreEvents {
  damaged(damage: Damage): void;
  /** A read or write failed, and will be tried again. */
  failed(error: unknown): void;
  /** Called with true when the journal has failed and nothing can be committed, and with false when it resumes. */
  halted(isHalted: boolean): void;
}

export interface StoreOptions {
  readonly disk: Disk;
  readonly turn: Turn;
  readonly pool: BlockPool;
  readonly sizes: StorageSizes;
  readonly events: StoreEvents;
}

export type VerifyOptions = Omit<StoreOptions, "events"> & { readonly events: Pick<StoreEvents, "damaged"> };

/**
 * The entry point to storage. It owns a node's queue logs and the journal, page cache and checkpoints that they share.
 * It is also the `CommitRule` of unreplicated logs: an entry is committed once it is synced in the local journal.
 */
export class MessageStore implements CommitRule {
  readonly bodies: SharedBodies;
  readonly mayDeliver = true;
  readonly committedBelow = Infinity;
  readonly pendingSince = Infinity;
  readonly #options: StoreOptions;
  readonly #segments: Segments;
  readonly #resources: LogResources;
  readonly #archiver: Archiver;
  /**
   * The logs that have stored something. A queue that never held a persistent message is not here, and costs no disk.
   */
  #logs = new Map<string, QueueLog>();
  #files!: JournalFiles;
  #journal!: Journal;
  #checkpointer: Checkpointer | undefined;
  #reliefListeners: (() => void)[] = [];
  #reportedHalt = false;

  private constructor(options: StoreOptions) {
    const { disk, turn, pool, sizes, events } = options;
    this.#options = options;
    this.#segments = new Segments(disk, sizes.segmentBytes);
    const cache = new PageCache(disk, this.#segments, pool, turn.clock, sizes.cacheBytes, {
      damaged: (damage, page) => this.#reportDamage(damage, page),
      failed: (error) => events.failed(error),
      changed: () => this.#onProgress(),
    });
    this.bodies = new SharedBodies(cache);
    const { clock } = turn;
    const finished = (error: unknown): void => this.#reportOutcome(error);
    const archiver = new Archiver({ ...sizes, disk, segments: this.#segments, cache, pool, clock, finished });
    this.#archiver = archiver;
    this.#resources = { turn, pool, cache, archiver, bodies: this.bodies, writeTimer: new WriteTimer(clock) };
  }

  /** Recovers what the disk holds. Resolves once a new journal file is durable. */
  static async open(options: StoreOptions): Promise<{ store: MessageStore; recovered: Recovered }> {
    const store = new MessageStore(options);
    try {
      const recovered = await recover(options.disk, store.#segments, store.#resources);
      for (const damage of recovered.damage) options.events.damaged(damage);
      await store.#start(recovered);
      return { store, recovered };
    } catch (error) {
      await store.#checkpointer?.stop();
      await store.#resources.cache.close();
      throw error;
    }
  }

  /** Recovers and reads every stored page, without changing the disk, so that all damage is reported. */
  static async verify(options: VerifyOptions): Promise<Recovered> {
    const disk = discardingWrites(options.disk);
    const readErrors: unknown[] = [];
    const events = { ...options.events, failed: (error: unknown) => readErrors.push(error), halted() {} };
    const store = new MessageStore({ ...options, disk, events });
    const { cache } = store.#resources;
    const read = async (into: PageCache, page: Page): Promise<void> => {
      if (into.isOverfull) await into.idle();
      await into.load(page);
      if (readErrors.length > 0) throw readErrors[0];
    };
    try {
      const recovered = await recover(disk, store.#segments, store.#resources);
      store.#logs = recovered.logs;
      for (const damage of recovered.damage) options.events.damaged(damage);
      // Skip the segments that this recovery made by evicting pages: their writes were discarded.
      const segments = store.#segments.all().filter((segment) => segment.mayBeInCheckpoint);
      for (const page of segments.flatMap((segment) => [...segment.pages])) {
        await read(cache, page);
        if (!(page instanceof Span && page.isResident)) continue;
        for (const chunk of Array.from(page.chunksFrom(page.first))) await read(cache.forReplay, chunk);
      }
      return recovered;
    } finally {
      await cache.close();
    }
  }

  /** The recovered logs, and the newer ones that have recorded something. */
  get storedLogs(): ReadonlyMap<string, QueueLog> {
    return this.#logs;
  }

  get commit(): Commit {
    return this.#journal.commit;
  }

  get syncSeconds(): Distribution {
    return this.#journal.syncSeconds;
  }

  /** The disk is not keeping up. Publishers should wait for `whenUncongested`. */
  get isCongested(): boolean {
    const isJournalBehind = this.#journal.pendingBytes > this.#options.sizes.cacheBytes / 3;
    return isJournalBehind || this.#resources.cache.isOverfull || this.#archiver.isBehind;
  }

  /** At most this much is in memory and still to be written. */
  get unwrittenBytes(): number {
    return this.#resources.cache.residentBytes + this.#journal.pendingBytes;
  }

  /** Gives up cached messages, in the background. It takes several calls to give up all that it can. */
  shrinkCache(): void {
    this.#resources.cache.shrink();
  }

  /** Calls `listener` once, the next time that storage makes progress and is not congested. */
  whenUncongested(listener: () => void): void {
    this.#reliefListeners.push(listener);
  }

  /** The log with this id, recovered or new. Only a durable one may use its durable lanes. */
  openLog(id: string, label: string, isDurable: boolean): QueueLog {
    const log = this.#logs.get(id) ?? new QueueLog(id, label, this.#resources);
    log.relabel(label);
    if (isDurable) log.lead(this);
    return log;
  }

  dropStagingOf(log: QueueLog): void {
    const staging = this.#logs.get(log.id + STAGING_SUFFIX);
    if (staging) this.dropLog(staging);
  }

  /** Deletes a log's messages, and records that decision. */
  dropLog(log: QueueLog): void {
    log.clear();
    if (this.#logs.delete(log.id)) this.#journal.append(this.#record(RecordKind.dropped).shortText(log.id));
    this.dropStagingOf(log);
  }

  /** Finishes when all sealed entries and all drops so far are durable. */
  barrier(): Commit {
    return this.#journal.barrier();
  }

  saveHardState(log: QueueLog, hardState: string): void {
    this.#register(log);
    log.setHardState(hardState);
    this.#journal.append(this.#record(RecordKind.hardState).shortText(log.id).longBytes(Buffer.from(hardState)));
  }

  /** Stores and applies an entry that another copy of the log wrote. */
  copyEntry(log: QueueLog, term: number, index: number, facts: Buffer): void {
    const writer = new ByteWriter(this.#options.pool);
    log.moveTo(term, index);
    this.beginEntry(log, writer);
    this.#journal.append(writer.bytes(facts));
    log.apply(ByteReader.of(facts), noSharedBody);
  }

  /**
   * Merges a staging log into its copy and applies `facts`. One journal record holds all of that, so a crash leaves the
   * log either unchanged or fully merged.
   */
  mergeLog(log: QueueLog, staging: QueueLog, merge: Merge, facts: Buffer): void {
    this.#register(log);
    this.#journal.append(writeMerge(this.#record(RecordKind.merged).shortText(log.id), merge).bytes(facts));
    this.#logs.delete(staging.id);
    mergeRecords(log, staging, merge);
    log.apply(ByteReader.of(facts), noSharedBody);
  }

  /** Resolves once a checkpoint that began after this call is durable. */
  checkpoint(): Promise<void> {
    return this.#checkpointer!.requestAndWait();
  }

  /** A checkpoint must find the log, to write its records first. */
  expectEntry(log: QueueLog): void {
    this.#register(log);
  }

  beginEntry(log: QueueLog, writer: ByteWriter): void {
    this.#register(log);
    beginRecord(writer, RecordKind.entry).shortText(log.id).uint64(log.term).uint64(log.index);
  }

  appendEntry(writer: ByteWriter): void {
    this.#journal.append(writer);
  }

  /** No log may change after this is called. If the last checkpoint fails, the journal still has what was confirmed. */
  async close(): Promise<void> {
    for (const log of this.#logs.values()) log.seal();
    await this.#archiver.stop();
    await this.#checkpointer!.stop();
    await this.#resources.cache.close();
    await this.#journal.barrier().outcome();
    this.#journal.stop();
    await this.#checkpointer!.takeFinal().catch((error: unknown) => this.#options.events.failed(error));
    await this.#files.close();
  }

  async #start(recovered: Recovered): Promise<void> {
    const { disk, turn, pool, sizes } = this.#options;
    const salt = randomInt(2 ** 32);
    this.#logs = recovered.logs;
    this.#files = new JournalFiles(disk, salt, recovered);
    let journalError: unknown;
    this.#journal = new Journal(this.#files, salt, recovered.nextGeneration, turn, pool, {
      synced: () => this.#onProgress(),
      failed: (error) => this.#reportOutcome((journalError = error)),
    });
    this.#checkpointer = new Checkpointer({
      ...sizes,
      disk,
      journal: this.#journal,
      files: this.#files,
      segments: this.#segments,
      resources: this.#resources,
      logs: this.#logs,
      finished: (error) => this.#reportOutcome(error),
    });
    this.bodies.journalWith((body) => this.#journal.append(this.#record(RecordKind.body).uint64(body.id), body.block));
    if (recovered.syncFailure !== undefined) {
      this.#journal.stop();
      this.#reportOutcome(recovered.syncFailure);
    }

    // A new journal file tells the next recovery that this run may have delivered messages. If a full disk refuses the
    // file, an empty marker says the same, so that the node can still start and serve consumers.
    if (!(await this.#journal.barrier().outcome())) {
      // A new folder has nothing to serve, and without its first journal a crash would look like a lost checkpoint.
      if (recovered.nextGeneration === 1) throw journalError;
      await this.#files.markRunning();
    }
    if (!recovered.wasClean || recovered.damage.length > 0 || recovered.lacksCheckpointCopy)
      this.#checkpointer.request();
    this.#archiver.start();
  }

  #reportDamage(damage: Damage, page: Page): void {
    const logs = [...this.#logs.values()];
    if (page instanceof SharedBody) {
      addLabels(damage, labelsHolding(page, logs));
      damage.lostMessages = page.references;
    } else if (logs.some(({ label, lanes }) => lanes.has(STREAM_LANE) && damage.labels.includes(label))) {
      // A record of a stream can hold any number of messages.
      delete damage.lostMessages;
    }
    this.#options.events.damaged(damage);
  }

  /** Journals a log's id and label before its first record. */
  #register(log: QueueLog): void {
    if (this.#logs.has(log.id)) return;
    this.#logs.set(log.id, log);
    this.#journal.append(this.#record(RecordKind.opened).shortText(log.id).longBytes(Buffer.from(log.label)));
  }

  #record(kind: number): ByteWriter {
    return beginRecord(new ByteWriter(this.#options.pool), kind);
  }

  #reportOutcome(error: unknown): void {
    if (error !== undefined) this.#options.events.failed(error);
    if (this.#journal.isHalted !== this.#reportedHalt) {
      this.#reportedHalt = this.#journal.isHalted;
      this.#options.events.halted(this.#reportedHalt);
    }
    this.#onProgress();
  }

  #onProgress(): void {
    if (!this.#checkpointer) return;
    this.#checkpointer.schedule();
    if (this.#reliefListeners.length === 0 || this.isCongested) return;
    for (const listener of this.#reliefListeners.splice(0)) listener();
  }
}

function noSharedBody(): never {
  throw new MalformedError("a replicated entry names a shared body");
}
