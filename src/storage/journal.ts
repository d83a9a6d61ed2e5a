import type { BlockPool } from "../bytes/block-pool.ts";
import type { Block } from "../bytes/block.ts";
import type { ByteWriter } from "../bytes/byte-writer.ts";
import { addSample, createDistribution } from "../runtime/distribution.ts";
import { Phase, Task, type Turn } from "../runtime/turn.ts";
import { Commit } from "./commit.ts";
import { FILE_HEADER_BYTES } from "./files.ts";
import type { JournalFiles } from "./journal-files.ts";
import { finishRecord, type RecordPlace } from "./journal-format.ts";

/** The records that one sync covers, and their shared commit. It keeps their blocks from the pool until then. */
class Batch implements RecordPlace {
  readonly salt: number;
  readonly generation: number;
  readonly batchStart: number;
  readonly parts: Buffer[] = [];
  readonly blocks: Block[] = [];
  readonly loans: Block[] = [];
  commit = new Commit();
  length = 0;
  /** The first batch of a generation creates its file, so it is written even when it has no records. */
  hasWork: boolean;

  constructor(salt: number, generation: number, previous?: Batch) {
    this.salt = salt;
    this.generation = generation;
    this.batchStart = previous ? previous.batchStart + previous.length : FILE_HEADER_BYTES;
    this.hasWork = !previous;
  }
}

export interface JournalEvents {
  synced(): void;
  failed(error: unknown): void;
}

/**
 * The write-ahead log that all queue logs of a node append to. One sync runs at a time, and covers all that was
 * appended during the one before it.
 *
 * After a failed write or sync the journal is halted: the kernel may have dropped the pages, so no later success would
 * prove anything. Every commit is in doubt until a checkpoint has stored the whole state anew and `resume` is called.
 */
export class Journal {
  isHalted = false;
  /** Appended and not yet synced. */
  pendingBytes = 0;
  /** How long each batch took to write and sync. */
  readonly syncSeconds = createDistribution([0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2]);
  readonly #files: JournalFiles;
  readonly #pool: BlockPool;
  readonly #events: JournalEvents;
  readonly #writeTask: Task;
  /** Batches that take no more records, oldest first. The first is being written if `#isWriting`. */
  #closed: Batch[] = [];
  #open: Batch;
  /** The first commit after the journal resumes. It is the `resolution` of every commit that fails during the halt. */
  #commitAfterHalt = new Commit();
  #isWriting = false;

  constructor(files: JournalFiles, salt: number, generation: number, turn: Turn, pool: BlockPool, on: JournalEvents) {
    this.#files = files;
    this.#pool = pool;
    this.#events = on;
    this.#open = new Batch(salt, generation);
    // This phase runs after every log has sealed its entry. So a publisher that was given the open batch's commit
    // earlier in the turn has its messages in that batch.
    this.#writeTask = new Task(turn, Phase.journal, () => this.#writeNext());
  }

  /** The commit of whatever is appended during this turn. */
  get commit(): Commit {
    return this.#open.commit;
  }

  /** The length in bytes of the current generation's file, counting what is not yet written. */
  get length(): number {
    return this.#open.batchStart + this.#open.length;
  }

  /**
   * Appends a record and takes over the writer's block, which holds its start. `tail` is the rest of the record: it is
   * not copied, and must not change.
   */
  append(writer: ByteWriter, tail?: Block): void {
    const batch = this.#open;
    finishRecord(writer, tail, batch);
    const length = writer.length + (tail?.length ?? 0);
    batch.parts.push(writer.written());
    if (tail) {
      tail.loans++;
      batch.loans.push(tail);
      batch.parts.push(tail.bytes);
    }
    batch.blocks.push(writer.detach());
    batch.length += length;
    batch.hasWork = true;
    this.pendingBytes += length;
    this.#writeTask.schedule();
  }

  /** Finishes when all that has been appended is durable. */
  barrier(): Commit {
    if (this.isHalted) return this.#open.commit;
    this.#writeTask.schedule();
    return this.#open.hasWork ? this.#open.commit : (this.#closed.at(-1)?.commit ?? Commit.DONE);
  }

  /** Begins a new generation and returns its number. All logs must be sealed. */
  cut(): number {
    const batch = this.#open;
    if (this.isHalted) this.#discard(batch);
    else if (batch.hasWork) this.#closed.push(batch);
    this.#open = new Batch(batch.salt, batch.generation + 1);
    if (this.isHalted) this.#fail(this.#open);
    this.#writeTask.schedule();
    return this.#open.generation;
  }

  /** Ends a halt. Call it once a checkpoint that began during the halt is durable. */
  resume(): void {
    this.isHalted = false;
    this.#open.commit = this.#commitAfterHalt;
    this.#commitAfterHalt = new Commit();
    this.#writeTask.schedule();
  }

  /** Writes nothing more, unless it is resumed. All that was appended must have been synced or have failed. */
  stop(): void {
    this.isHalted = true;
    this.#fail(this.#open);
  }

  #writeNext(): void {
    if (this.#isWriting || this.isHalted) return;
    if (this.#closed.length === 0) {
      const batch = this.#open;
      if (!batch.hasWork) return;
      this.#closed.push(batch);
      this.#open = new Batch(batch.salt, batch.generation, batch);
    }
    this.#isWriting = true;
    void this.#write(this.#closed[0]!);
  }

  async #write(batch: Batch): Promise<void> {
    const startedAt = performance.now();
    try {
      await this.#files.writeAndSync(batch.generation, batch.batchStart, batch.parts, batch.length);
    } catch (error) {
      this.isHalted = true;
      this.#isWriting = false;
      // Fail the open batch first. A listener of an earlier batch may call `barrier`, and must get a failed commit.
      this.#fail(this.#open);
      for (const failed of this.#closed.splice(0)) this.#discard(failed);
      this.#events.failed(error);
      return;
    }
    addSample(this.syncSeconds, (performance.now() - startedAt) / 1000);
    this.#closed.shift();
    this.#isWriting = false;
    this.#writeTask.schedule();
    batch.commit.finish("stored");
    this.#discard(batch);
    this.#events.synced();
  }

  #discard(batch: Batch): void {
    this.pendingBytes -= batch.length;
    for (const block of batch.blocks.splice(0)) this.#pool.give(block);
    for (const block of batch.loans.splice(0)) this.#pool.endLoan(block);
    batch.parts.length = 0;
    this.#fail(batch);
  }

  #fail({ commit }: Batch): void {
    commit.finish("in-doubt", this.#commitAfterHalt);
  }
}
