import type { BlockPool } from "../../bytes/block-pool.ts";
import { ByteWriter } from "../../bytes/byte-writer.ts";
import type { Message } from "../../queue/message.ts";
import { Phase, Task, type Turn } from "../../runtime/turn.ts";
import { Commit } from "../../storage/commit.ts";
import { type BatchName, type BatchOutcome, writeMessage } from "./protocol.ts";

const BATCH_BYTES = 224 * 1024;
/** With this much waiting for its outcome, the queue's publishers are held back. */
const WINDOW_BYTES = 8 * 2 ** 20;
/** With this much waiting for all of a node's queues, each may have only one batch. */
const NODE_WINDOW_BYTES = 64 * 2 ** 20;

/** What the queues of one process share. */
export interface Origin {
  /** New for each process, whose batches are numbered from 1 for each queue. */
  readonly run: string;
  pendingBytes: number;
}

interface Batch {
  name: BatchName;
  readonly writer: ByteWriter;
  /** Clients' messages share one commit. A forwarder's have one each, since the queue may take only the first few. */
  readonly commits: Commit[];
  readonly backPressure: Commit | undefined;
  /** Set for a forwarder's messages, which must not overtake each other: see `Message.chain`. */
  readonly chain: object | undefined;
  /** Set if the queue was led here, and took the messages as they came: the commit of the entry that has them. */
  readonly entry: Commit | undefined;
  /** Whether any leader may have been given it. */
  wasSent: boolean;
}

export type BatchSender = (name: BatchName, payload: Buffer) => void;

/**
 * This node's publishes to one queue, kept in order until their outcome is known, so that any leader can be given them.
 * A client's batch is given up when its outcome is in doubt. A forwarder's is kept until a leader has resolved that.
 */
export class PendingPublishes {
  readonly #origin: Origin;
  readonly #pool: BlockPool;
  readonly #task: Task;
  /** The batches that are closed, oldest first. */
  readonly #batches = new Map<number, Batch>();
  /** The latest batch of each forwarder, while it has no outcome. */
  readonly #chainEnds = new Map<object, number>();
  /** Made on first use. */
  #refusedChains: WeakSet<object> | undefined = undefined;
  #open: Batch | undefined = undefined;
  #sender: BatchSender | undefined = undefined;
  #lastNumber = 0;
  /** The next batch is likely to be as long, so it gets room for that at once. */
  #lastBatchBytes = 0;
  #bytes = 0;

  constructor(origin: Origin, turn: Turn, pool: BlockPool) {
    this.#origin = origin;
    this.#pool = pool;
    this.#task = new Task(turn, Phase.seal, () => this.flush());
  }

  get isEmpty(): boolean {
    return this.#open === undefined && this.#batches.size === 0;
  }

  get lastNumber(): number {
    return this.#lastNumber;
  }

  /** Outcomes come out of order: a refusal or an ack can overtake a sync. */
  awaitsAnyUpTo(last: number): boolean {
    const batches = [...this.#batches.values(), ...(this.#open ? [this.#open] : [])];
    return batches.some(({ name, commits }) => name.number <= last && commits[0]!.isPending);
  }

  /** A client's batch has one outcome, so a message that may be refused on its own account goes alone. */
  add(message: Message, mayBeRefused: boolean): Commit {
    const isAlone = mayBeRefused && message.chain === undefined;
    if (isAlone || this.#open?.chain !== message.chain || this.#open?.entry) this.flush();
    const commit = this.#write((this.#open ??= this.#begin(message.chain, undefined)), message);
    if (isAlone) this.flush();
    return commit;
  }

  /**
   * Keeps a message that this node's own queue has put in an entry, in case another leader must be given it.
   * `onBatch` is told of each new batch, and must see to its outcome.
   */
  keep(message: Message, entry: Commit, onBatch: (name: BatchName) => void): Commit {
    let batch = this.#open;
    if (batch?.entry !== entry || batch.chain !== message.chain) {
      this.flush();
      batch = this.#open = this.#begin(message.chain, entry);
      // `onBatch` may conclude the batch at once, so the message must be in it before that.
      const commit = this.#write(batch, message);
      onBatch(batch.name);
      return commit;
    }
    return this.#write(batch, message);
  }

  flush(): void {
    const batch = this.#open;
    if (batch === undefined) return;
    this.#open = undefined;
    this.#batches.set(batch.name.number, batch);
    this.#lastBatchBytes = Math.min(batch.writer.length, 2 * BATCH_BYTES);
    this.#bytes += batch.writer.length;
    this.#origin.pendingBytes += batch.writer.length;
    if (!batch.entry) this.#send(batch);
  }

  /** Sends all that has no outcome yet, in order, and then each new batch, through `sender`. */
  redirect(sender: BatchSender | undefined): void {
    this.#sender = undefined;
    this.flush();
    this.#sender = sender;
    for (const batch of this.#batches.values()) {
      // While a forwarder's batch waited, its source queue may have got a new leader, which sent the same messages.
      // And a leader that was given a batch may have delivered it, unknown to a successor that was not in sync.
      if (batch.chain || batch.wasSent) batch.name = { ...batch.name, mayRepeat: true };
      this.#send(batch);
    }
  }

  /**
   * This node's own queue has refused the batch. Its forwarder hears of that only once it is committed, and what it
   * publishes meanwhile must not overtake.
   */
  recordRefusal(number: number): void {
    const chain = this.#batches.get(number)?.chain;
    if (chain) (this.#refusedChains ??= new WeakSet()).add(chain);
  }

  isRefused(chain: object): boolean {
    return this.#refusedChains?.has(chain) === true;
  }

  conclude(number: number, { result, taken = 0 }: BatchOutcome): void {
    if (this.#open?.name.number === number) this.flush();
    const batch = this.#batches.get(number);
    if (!batch) return;
    const { chain, commits, writer } = batch;
    if (chain && result === "in-doubt") {
      for (const commit of commits) commit.finish(result, new Commit());
      return;
    }
    this.#batches.delete(number);
    if (chain && this.#chainEnds.get(chain) === number) this.#chainEnds.delete(chain);
    this.#bytes -= writer.length;
    this.#origin.pendingBytes -= writer.length;
    writer.release();
    if (chain) commits.forEach((commit, index) => commit.latest.finish(index < taken ? "stored" : result));
    else commits[0]!.finish(taken > 0 ? "in-doubt" : result);
  }

  /**
   * No leader will answer for now, or ever if the queue `isGone`. Batches that were sent are in doubt, and the others
   * fail as unavailable.
   */
  giveUp(isGone: boolean): void {
    this.flush();
    for (const [number, { wasSent }] of this.#batches) {
      if (wasSent) this.conclude(number, { result: "in-doubt" });
      if (!wasSent || isGone) this.conclude(number, { result: "unavailable" });
    }
  }

  #begin(chain: object | undefined, entry: Commit | undefined): Batch {
    const number = ++this.#lastNumber;
    const oldest = this.#batches.values().next().value;
    const isFull = this.#bytes > WINDOW_BYTES || this.#origin.pendingBytes > NODE_WINDOW_BYTES;
    const after = chain && (this.#chainEnds.get(chain) ?? 0);
    if (chain) this.#chainEnds.set(chain, number);
    this.#task.schedule();
    const writer = new ByteWriter(this.#pool);
    writer.grow(this.#lastBatchBytes);
    return {
      name: { run: this.#origin.run, number, lowest: oldest?.name.number ?? number, after },
      writer,
      commits: [],
      backPressure: entry?.backPressure?.isPending || !isFull ? entry?.backPressure : oldest?.commits[0],
      chain,
      entry,
      wasSent: entry !== undefined,
    };
  }

  #write(batch: Batch, message: Message): Commit {
    const { commits, writer } = batch;
    if (commits.length === 0 || batch.chain !== undefined) {
      commits.push(new Commit());
      commits.at(-1)!.backPressure = batch.backPressure;
    }
    writeMessage(writer, message);
    if (writer.length >= BATCH_BYTES) this.flush();
    return commits[commits.length - 1]!;
  }

  #send(batch: Batch): void {
    if (!this.#sender) return;
    batch.wasSent = true;
    this.#sender(batch.name, batch.writer.written());
  }
}
