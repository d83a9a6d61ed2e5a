import { Block } from "../bytes/block.ts";
import { ByteReader, MalformedError } from "../bytes/byte-reader.ts";
import { type Checkpoint, CHECKPOINT_NAMES, decodeCheckpoint, restoreLogs } from "./checkpoint-format.ts";
import { addLabels, type Damage, keepAside } from "./damage.ts";
import { type Disk, type DiskFile, readFile, withFile } from "./disk.ts";
import { decodeFileHeader, FILE_HEADER_BYTES, numberedName, numbersOf } from "./files.ts";
import type { FoundJournal } from "./journal-files.ts";
import { Field, RecordKind } from "./journal-format.ts";
import { type JournalItem, JournalReader } from "./journal-reader.ts";
import { makeRoomToMerge, mergeRecords, readMerge, STAGING_SUFFIX } from "./merge.ts";
import type { SharedBody } from "./page.ts";
import { labelsHolding, type LogResources, QueueLog } from "./queue-log.ts";
import type { Segments } from "./segments.ts";

const REWRITE_BYTES = 2 ** 20;

/** `previousLength` is how much of the file before this one was synced. */
type JournalHeader = [salt: number, previousLength: number];

export interface Recovered extends FoundJournal {
  readonly logs: Map<string, QueueLog>;
  readonly nextGeneration: number;
  /** Why the replayed journal could not be made durable. If set, nothing may be added to it. */
  readonly syncFailure: unknown;
  readonly lacksCheckpointCopy: boolean;
  /** Whether the last run ended with a clean stop, or there was none. */
  readonly wasClean: boolean;
  readonly hadTornTail: boolean;
  readonly damage: Damage[];
}

/** Rebuilds a node's logs from the latest checkpoint and the journal after it. It deletes nothing. */
export function recover(disk: Disk, segments: Segments, resources: LogResources): Promise<Recovered> {
  return new Recovery(disk, segments, resources).run();
}

/** The state of one run of `recover`. Damage does not stop it: it keeps what it can read, and lists the rest. */
class Recovery {
  readonly #disk: Disk;
  readonly #segments: Segments;
  readonly #resources: LogResources;
  readonly #logs = new Map<string, QueueLog>();
  /**
   * Recovery holds a reference to every shared body until it ends. Otherwise one log's settlement could free a body
   * that a later entry of another log still refers to.
   */
  readonly #bodies = new Map<number, SharedBody>();
  readonly #damage: Damage[] = [];
  #lastLength = FILE_HEADER_BYTES;
  #hadTornTail = false;
  #syncFailure: unknown;

  constructor(disk: Disk, segments: Segments, resources: LogResources) {
    this.#disk = disk;
    this.#segments = segments;
    this.#resources = resources;
  }

  async run(): Promise<Recovered> {
    const names = await this.#disk.list();
    const generations = numbersOf("journal", names);
    // All headers are read first, so that a newer format is refused before anything is written.
    const checkpoint = await this.#readCheckpoints(names);
    const headers = new Map<number, JournalHeader | undefined>();
    for (const generation of generations) headers.set(generation, await this.#readJournalHeader(generation));
    for (const number of numbersOf("segment", names)) await this.#registerSegment(number);
    // A killed process may have created or renamed files without syncing the folder. Sync it before relying on them.
    await this.#disk.syncFolder();

    // Without a checkpoint, a journal that begins at generation 1 still holds everything. Otherwise nothing says what
    // the segments hold.
    if (checkpoint) this.#restore(checkpoint);
    else if (generations[0] !== 1) await this.#setSegmentsAside(names);

    const replayed = generations.filter((generation) => generation >= (checkpoint?.generation ?? 0));
    let expected = checkpoint?.generation ?? 1;
    for (const generation of replayed) {
      if (generation > expected) this.#report(numberedName("journal", expected), 0, 0, "file is missing");
      await this.#replay(generation, headers.get(generation)?.[0], headers.get(generation + 1)?.[1]);
      expected = generation + 1;
    }
    const markers = numbersOf("running", names);
    const latest = markers.at(-1) ?? 0;
    if (latest >= expected) {
      this.#report(numberedName("journal", latest), 0, 0, "file is missing");
      expected = latest + 1;
    }
    this.#releaseBodies();
    for (const damage of this.#damage) if (!damage.keptAs) await keepAside(this.#disk, damage);

    const wasClean = replayed.length === 0 && markers.length === 0 && (checkpoint?.isFinal ?? true);
    if (!wasClean) {
      for (const log of this.#logs.values()) for (const lane of log.lanes.values()) lane.reset();
    }
    return {
      logs: this.#logs,
      generations,
      lastLength: this.#lastLength,
      markers,
      nextGeneration: expected,
      syncFailure: this.#syncFailure,
      lacksCheckpointCopy: checkpoint !== undefined && !CHECKPOINT_NAMES.every((name) => names.includes(name)),
      wasClean,
      hadTornTail: this.#hadTornTail,
      damage: this.#damage,
    };
  }

  async #readCheckpoints(names: readonly string[]): Promise<Checkpoint | undefined> {
    let latest: Checkpoint | undefined;
    for (const name of CHECKPOINT_NAMES.filter((each) => names.includes(each))) {
      const bytes = await readFile(this.#disk, name);
      const checkpoint = decodeCheckpoint(name, bytes);
      if (!checkpoint) this.#report(name, 0, bytes.length, "checksum does not match");
      else if (!latest || checkpoint.generation > latest.generation) latest = checkpoint;
    }
    // If one copy of the checkpoint is intact, damage to the other loses nothing.
    if (latest) for (const damage of this.#damage) damage.lostMessages = 0;
    return latest;
  }

  async #readJournalHeader(generation: number): Promise<JournalHeader | undefined> {
    const name = numberedName("journal", generation);
    return decodeFileHeader(name, await readFile(this.#disk, name, 0, FILE_HEADER_BYTES));
  }

  /**
   * A bad segment header is not reported: a crash may have cut the file short, and each page has its own checksum. The
   * header is decoded only to refuse a newer format.
   */
  async #registerSegment(number: number): Promise<void> {
    const segment = this.#segments.get(number);
    segment.markInCheckpoint();
    await withFile(this.#disk, segment.name, "read", async (file) => {
      const header = Buffer.alloc(FILE_HEADER_BYTES);
      [segment.size] = await Promise.all([file.size(), file.read(header, 0)]);
      decodeFileHeader(segment.name, header);
    });
  }

  /** Segments that no checkpoint refers to are deleted as unused. When the checkpoint is lost, rename them instead. */
  async #setSegmentsAside(names: readonly string[]): Promise<void> {
    for (const number of numbersOf("segment", names)) {
      const { name, size } = this.#segments.get(number);
      const damage = this.#report(name, 0, size, "no intact checkpoint says what it holds");
      damage.keptAs = `damaged-${name}`;
      await this.#disk.rename(name, damage.keptAs);
    }
  }

  #restore(checkpoint: Checkpoint): void {
    this.#resources.bodies.restoreNextId(checkpoint.nextBodyId);
    restoreLogs(checkpoint.logs, {
      segments: this.#segments,
      log: (id, label) => this.#log(id, label),
      body: (id) => this.#body(id),
    });
  }

  async #replay(generation: number, salt: number | undefined, syncedLength: number | undefined): Promise<void> {
    const name = numberedName("journal", generation);
    if (salt === undefined) this.#report(name, 0, FILE_HEADER_BYTES, "header is unreadable");
    await withFile(this.#disk, name, "write", async (file) => {
      const reader = new JournalReader(file, generation);
      for await (const item of reader.items(salt, syncedLength)) {
        if (item.type !== "damage" && item.kind === RecordKind.merged) await this.#merge(name, item);
        else this.#apply(name, item);
        if (this.#resources.cache.isOverfull) await this.#resources.cache.idle();
      }
      this.#lastLength = reader.length;
      this.#hadTornTail = reader.isTorn;
      if (syncedLength !== undefined) return;
      await writeAgain(file, reader.lastBatchStart, reader.length).catch(
        (error: unknown) => (this.#syncFailure = error),
      );
    });
  }

  /**
   * Drops recovery's own references to shared bodies. One that never turned up was in a damaged part of the journal, so
   * its queues are added to that report.
   */
  #releaseBodies(): void {
    const damage = this.#damage.findLast(({ file }) => file.startsWith("journal"));
    for (const body of this.#bodies.values()) {
      if (body.isDamaged && damage) addLabels(damage, labelsHolding(body, this.#logs.values()));
      this.#resources.bodies.release(body, false);
    }
  }

  #apply(file: string, item: JournalItem): void {
    if (item.type === "damage") {
      const damage = this.#report(file, item.offset, item.length, "checksum does not match");
      // The record's log id may have survived.
      const log = this.#logs.get(
        item.remains.toString("utf8", Field.payload + 1).slice(0, item.remains[Field.payload]),
      );
      if (log) damage.labels.push(log.label);
      return;
    }
    try {
      this.#applyRecord(item.kind, item.payload);
    } catch (error) {
      this.#reportMalformed(file, item, error);
    }
  }

  #reportMalformed(file: string, { offset, length }: JournalItem, error: unknown): void {
    if (!(error instanceof MalformedError)) throw error;
    this.#report(file, offset, length, `record ${error.message}`);
  }

  /**
   * Replays a merge. Chunk boundaries may differ from those before the restart, so chunks may have to be loaded and
   * split again.
   */
  async #merge(file: string, item: Exclude<JournalItem, { type: "damage" }>): Promise<void> {
    try {
      const { payload } = item;
      const log = this.#log(payload.shortText(), "");
      const staging = this.#log(log.id + STAGING_SUFFIX, "");
      this.#logs.delete(staging.id);
      const merge = readMerge(payload);
      const { liveCount } = log;
      for (let loading; (loading = makeRoomToMerge(log, staging, merge.keptBelow));) await loading;
      if (log.liveCount < liveCount)
        this.#report(file, item.offset, item.length, "record needs damaged messages").labels.push(log.label);
      mergeRecords(log, staging, merge);
      log.apply(payload, (bodyId) => this.#body(bodyId));
    } catch (error) {
      this.#reportMalformed(file, item, error);
    }
  }

  #applyRecord(kind: number, payload: ByteReader): void {
    if (kind === RecordKind.body) {
      const id = payload.uint64();
      const known = this.#bodies.get(id);
      if (known && !known.isDamaged) return;
      const block = Block.allocate(payload.remaining);
      payload.block.copyTo(block, 0, payload.position, block.length);
      if (known) this.#resources.bodies.release(known, false);
      this.#bodies.set(id, this.#resources.bodies.share(block, id));
      return;
    }
    const id = payload.shortText();
    if (kind === RecordKind.opened) {
      this.#log(id, payload.longBytes().toString());
    } else if (kind === RecordKind.dropped) {
      this.#logs.get(id)?.clear();
      this.#logs.delete(id);
    } else if (kind === RecordKind.hardState) {
      this.#log(id, "").setHardState(payload.longBytes().toString());
    } else if (kind === RecordKind.replaced) {
      const successor = this.#log(payload.shortText(), "");
      this.#logs.delete(successor.id);
      successor.takePlaceOf(this.#log(id, ""));
      this.#logs.set(id, successor);
    } else if (kind === RecordKind.entry) {
      const log = this.#log(id, "");
      const term = payload.uint64();
      const index = payload.uint64();
      const lastDamage = this.#damage.at(-1);
      if (index > log.index + 1 && lastDamage) addLabels(lastDamage, [log.label]);
      log.moveTo(term, index);
      log.apply(payload, (bodyId) => this.#body(bodyId));
    } else {
      throw new MalformedError(`is of unknown kind ${kind}`);
    }
  }

  #log(id: string, label: string): QueueLog {
    let log = this.#logs.get(id);
    if (!log) this.#logs.set(id, (log = new QueueLog(id, label, this.#resources)));
    return log;
  }

  /** A body counts as damaged until its bytes or its extent turn up. */
  #body(id: number): SharedBody {
    let body = this.#bodies.get(id);
    if (!body) {
      this.#bodies.set(id, (body = this.#resources.bodies.restore(id)));
      body.isDamaged = true;
    }
    return body;
  }

  #report(file: string, offset: number, length: number, problem: string): Damage {
    const damage: Damage = { file, offset, length, problem, labels: [] };
    this.#damage.push(damage);
    return damage;
  }
}

/**
 * Rewrites and syncs the journal's last batch, which may be only in the kernel's cache although new entries will depend
 * on it. A sync alone is not enough: if one failed in the last process, Linux counts those pages as clean.
 */
async function writeAgain(file: DiskFile, start: number, end: number): Promise<void> {
  const buffer = Buffer.allocUnsafe(Math.max(0, Math.min(end - start, REWRITE_BYTES)));
  for (let position = start; position < end; position += buffer.length) {
    const bytes = buffer.subarray(0, end - position);
    await file.write([bytes.subarray(0, await file.read(bytes, position))], position);
  }
  await file.sync();
}
