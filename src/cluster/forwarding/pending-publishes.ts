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
}

export type Courier = (name: BatchName, payload: Buffer) => void;

/** This node's publishes to one queue that is led elsewhere, kept in order until their outcome is known. */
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

  flush(): void {
    const batch = this.#open;
    if (batch === undefined) return;
    this.#open = undefined;
    this.#batches.set(batch.number, batch);
    this.#bytes += batch.writer.length;
    this.#send(batch);
  }

  /** Sends all that has no outcome yet, in order, and then each new batch, through `courier`. */
  redirect(courier: Courier | undefined): void {
    this.#courier = undefined;
    this.flush();
    this.#courier = courier;
    for (const batch of this.#batches.values()) this.#send(batch);
  }

  conclude(number: number, isStored: boolean): void {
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

  #begin(): Batch {
    const batch = { number: ++this.#lastNumber, writer: new ByteWriter(this.#pool), commit: new Commit() };
    if (this.#bytes > WINDOW_BYTES) batch.commit.obstacle = this.#oldest().commit;
    this.#task.schedule();
    return batch;
  }

  #send({ number, writer }: Batch): void {
    this.#courier?.({ run: this.#run, number, lowest: this.#oldest().number }, writer.written());
  }

  #oldest(): Batch {
    return this.#batches.values().next().value!;
  }
}
