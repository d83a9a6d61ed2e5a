import type { BlockPool } from "../../bytes/block-pool.ts";
import { ByteWriter } from "../../bytes/byte-writer.ts";
import type { Message } from "../../queue/message.ts";
import { Phase, Task, type Turn } from "../../runtime/turn.ts";
import { Commit } from "../../storage/commit.ts";
import { type BatchName, writeMessage } from "./protocol.ts";

const BATCH_BYTES = 224 * 1024;
/** With this much waiting for its outcome, the queue's publishers are held back. */
const WINDOW_BYTES = 8 * 2 ** 20;

interface Batch {
  readonly number: number;
  readonly writer: ByteWriter;
  readonly commit: Commit;
  /** Set if the queue was led here, and took the messages as they came: the commit of the entry that has them. */
  readonly entry: Commit | undefined;
}

export type Courier = (name: BatchName, payload: Buffer) => void;

/** This node's publishes to one queue, kept in order until their outcome is known, so that any leader can be given them. */
export class PendingPublishes {
  readonly #run: string;
  readonly #pool: BlockPool;
  readonly #task: Task;
  /** The batches that are closed, oldest first. */
  readonly #batches = new Map<number, Batch>();
  #open: Batch | undefined = undefined;
  #courier: Courier | undefined = undefined;
  #lastNumber = 0;
  #bytes = 0;

  /** `run` is new for each process, whose batches are numbered from 1. */
  constructor(run: string, turn: Turn, pool: BlockPool) {
    this.#run = run;
    this.#pool = pool;
    this.#task = new Task(turn, Phase.seal, () => this.flush());
  }

  get isEmpty(): boolean {
    return this.#open === undefined && this.#batches.size === 0;
  }

  /** A batch has one outcome, so a message that may be refused on its own account goes `isAlone`. */
  add(message: Message, isAlone: boolean): Commit {
    if (isAlone) this.flush();
    const batch = (this.#open ??= this.#begin());
    writeMessage(batch.writer, message);
    if (isAlone || batch.writer.length >= BATCH_BYTES) this.flush();
    return batch.commit;
  }

  /**
   * Keeps a message that this node's own queue has put in an entry, in case another leader must be given it.
   * `onBatch` is told of each new batch, and must see to its outcome.
   */
  keep(message: Message, entry: Commit, onBatch: (name: BatchName) => void): Commit {
    let batch = this.#open;
    if (batch?.entry !== entry) {
      this.flush();
      batch = this.#open = this.#begin(entry);
      onBatch(this.#nameOf(batch));
    }
    writeMessage(batch.writer, message);
    if (batch.writer.length >= BATCH_BYTES) this.flush();
    return batch.commit;
  }

  flush(): void {
    const batch = this.#open;
    if (batch === undefined) return;
    this.#open = undefined;
    this.#batches.set(batch.number, batch);
    this.#bytes += batch.writer.length;
    if (!batch.entry) this.#send(batch);
  }

  /** Sends all that has no outcome yet, in order, and then each new batch, through `courier`. */
  redirect(courier: Courier | undefined): void {
    this.#courier = undefined;
    this.flush();
    this.#courier = courier;
    for (const batch of this.#batches.values()) this.#send(batch);
  }

  conclude(number: number, isStored: boolean): void {
    if (this.#open?.number === number) this.flush();
    const batch = this.#batches.get(number);
    if (!batch) return;
    this.#batches.delete(number);
    this.#bytes -= batch.writer.length;
    batch.writer.release();
    batch.commit.finish(isStored);
  }

  concludeAll(isStored: boolean): void {
    this.flush();
    for (const number of this.#batches.keys()) this.conclude(number, isStored);
  }

  #begin(entry?: Commit): Batch {
    const batch = { number: ++this.#lastNumber, writer: new ByteWriter(this.#pool), commit: new Commit(), entry };
    batch.commit.obstacle = this.#bytes > WINDOW_BYTES ? this.#oldest()!.commit : entry?.obstacle;
    this.#task.schedule();
    return batch;
  }

  #send(batch: Batch): void {
    this.#courier?.(this.#nameOf(batch), batch.writer.written());
  }

  #nameOf({ number }: Batch): BatchName {
    return { run: this.#run, number, lowest: this.#oldest()?.number ?? number };
  }

  #oldest(): Batch | undefined {
    return this.#batches.values().next().value;
  }
}
