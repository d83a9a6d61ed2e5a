import type { Block } from "../bytes/block.ts";
import { ByteWriter } from "../bytes/byte-writer.ts";
import type { Message } from "../queue/message.ts";
import { QueueUse } from "../queue/queue-use.ts";
import type { QueueCounts, QueueOwner } from "../queue/queue.ts";
import type { QueueSettings } from "../queue/settings.ts";
import { BrokerError } from "../runtime/broker-error.ts";
import type { Eventually } from "../runtime/eventually.ts";
import type { Turn } from "../runtime/turn.ts";
import { Commit } from "../storage/commit.ts";
import { writeMetadata, writeSum } from "../storage/entry.ts";
import { type Lane, STREAM_LANE } from "../storage/lane.ts";
import type { QueueLog } from "../storage/queue-log.ts";
import { BatchWriter } from "./batch-writer.ts";
import { isBatch, predecessorOf, publisherOf } from "./batch.ts";
import { Cursor, findOffsetAt } from "./cursor.ts";
import { Dispatcher } from "./dispatcher.ts";
import { ChunkFeed, MessageFeed } from "./feeds.ts";
import { Groups, NOTICE_LANE } from "./groups.ts";
import { IMPORT_STATE, Importer } from "./importer.ts";
import type { Reader, ReaderSubscription, Reading, StreamStart } from "./reading.ts";
import type { StreamAnswer, StreamReport, StreamRequest } from "./requests.ts";
import { Retention } from "./retention.ts";
import { FIRST_OFFSET } from "./stored.ts";
import { isTracked, Tracking } from "./tracking.ts";

/** The messages that share one commit. */
interface Append {
  readonly commit: Commit;
  firstOffset: number;
  nextOffset: number;
}

/**
 * The stream engine, on the node that leads the stream. Like a queue it keeps its messages in a log, and learns from the
 * log's `CommitRule` what is safe. But a delivery changes nothing: each consumer is a cursor that stops at what is
 * committed, and messages leave only by retention. A message's offset is its sequence number in the log.
 */
export class Stream {
  readonly name: string;
  readonly log: QueueLog;
  readonly use: QueueUse;
  readonly settlesSingly = false;
  readonly #lane: Lane;
  readonly #turn: Turn;
  readonly #batches: BatchWriter;
  readonly #tracking: Tracking;
  readonly #importer: Importer;
  readonly #dispatcher: Dispatcher;
  readonly #retention: Retention;
  readonly #groups: Groups;
  #latest: Append;
  /** What is committed, where the rule does not say. */
  #storedBelow: number;
  /** Times never fall, whatever the clock does, so that they can be searched. */
  #lastTime: number;
  #isClosed = false;

  constructor(name: string, log: QueueLog, settings: QueueSettings, turn: Turn, owner: QueueOwner) {
    const { nextSequence } = log;
    this.name = name;
    this.log = log;
    this.use = new QueueUse(turn.clock, () => owner.abandoned());
    this.#lane = log.lane(STREAM_LANE);
    this.#turn = turn;
    this.#latest = { commit: Commit.DONE, firstOffset: Math.max(0, nextSequence - 1), nextOffset: nextSequence };
    this.#storedBelow = nextSequence;
    this.#lastTime = this.#lane.tail?.earliestDeadline ?? 0;
    this.#batches = new BatchWriter(log);
    this.#tracking = new Tracking(log);
    this.#importer = new Importer(log, this.#tracking, (...chunk) => this.#appendImported(...chunk));
    this.#groups = new Groups(turn);
    this.#dispatcher = new Dispatcher(turn, () => this.committedBelow);
    this.#retention = new Retention(log, turn, {
      mayDrop: () => owner.mayDrop,
      committedBelow: () => this.committedBelow,
      lowestUnread: () => this.#feeds.reduce((lowest, { cursor }) => Math.min(lowest, cursor.offset), Infinity),
      dropped: (count) => owner.dropped("retention", count),
    });
    this.configure(settings);
  }

  get local(): this {
    return this;
  }

  /** Only messages below this offset are shown to anybody, since a crash or a new leader could undo the others. */
  get committedBelow(): number {
    const below = this.log.rule?.committedBelow ?? 0;
    return below === Infinity ? this.#storedBelow : below;
  }

  get firstOffset(): number {
    return this.#retention.firstOffset;
  }

  /** Call this when more of the log is committed, or after a fence. */
  wake(): void {
    this.#dispatcher.wakeCaughtUp();
    this.#retention.review();
  }

  configure(settings: QueueSettings): void {
    this.#retention.configure(settings);
  }

  publish(message: Message): Commit {
    if (this.#isClosed) return Commit.UNAVAILABLE;
    const { log } = this;
    const firstOffset = log.nextSequence;
    const time = (this.#lastTime = Math.max(this.#lastTime, this.#turn.now));
    if (!isBatch(message)) message.appendTo(this.#lane, log.takeSequence(), time, time);
    else if (!this.#appendBatch(message, time)) return Commit.REFUSED;
    // A duplicate is confirmed when its original is safe.
    if (log.nextSequence === firstOffset) return log.isReplicated ? this.#commitAgain() : log.barrier();
    return this.#commitFrom(firstOffset);
  }

  /** Returns nothing if an exclusive consumer is in the way, or the stream has stopped here meanwhile. */
  subscribe(reader: Reader): Eventually<ReaderSubscription | undefined> {
    if (reader.membership) return this.#groups.join(reader, reader.membership);
    const reading = reader.reading ?? { start: "next" };
    const offset = this.resolve(reading.start);
    if (typeof offset === "number") return this.#addFeed(reader, reading, offset);
    return offset.then((resolved) => this.#addFeed(reader, reading, resolved));
  }

  /** The offset that a start stands for now. */
  resolve(start: StreamStart): Eventually<number> {
    if (start === "first") return this.firstOffset;
    if (typeof start === "object" && "offset" in start) return start.offset;
    return this.#resolveCommitted(start);
  }

  async ask<Request extends StreamRequest>(request: Request): Promise<StreamAnswer<Request>> {
    const answer = this.#answer(request);
    // A publisher numbers its next messages by the answer, so a deposed leader must not give one: it fails to commit.
    if (request.kind !== "report" && !this.log.rule!.mayDeliver) this.#commitAgain();
    const isCommitted = request.kind === "report" || (await this.log.barrier().outcome());
    if (!isCommitted) throw new BrokerError("unavailable", `stream '${this.name}' cannot store anything now`);
    return answer as StreamAnswer<Request>;
  }

  report(): StreamReport {
    const nextOffset = Math.max(this.committedBelow, this.firstOffset);
    return {
      firstOffset: this.firstOffset,
      nextOffset,
      lastBatchOffset: this.#lastBatchOffset,
      readers: this.#feeds.map(({ subscriber, cursor }) => ({ id: subscriber.id ?? "", offset: cursor.offset })),
    };
  }

  /** For a backup: the facts that give a log with the same records this stream's offsets and tracking. */
  stateAsFacts(): Buffer {
    const writer = new ByteWriter();
    writeSum(writer, STREAM_LANE, 0, this.#lane.liveSize, this.log.nextSequence);
    for (const [key, value] of this.log.metadata)
      if (key === FIRST_OFFSET.name || key === IMPORT_STATE.name || isTracked(key)) writeMetadata(writer, key, value);
    return writer.written();
  }

  /** Acks, nacks and rejections only give a consumer room again. */
  settle(lane: number, first: number, count: number): void {
    if (lane === NOTICE_LANE) this.#groups.answered(first, count);
  }

  get(): Promise<boolean> {
    return Promise.reject(new BrokerError("unsupported", `basic.get not supported by stream queues '${this.name}'`));
  }

  purge(): Promise<number> {
    return Promise.reject(new BrokerError("unsupported", `queue.purge not supported by stream queues '${this.name}'`));
  }

  barrier(): Commit {
    return this.log.barrier();
  }

  counts(): QueueCounts {
    return {
      ready: this.log.nextSequence - this.firstOffset,
      readyBytes: this.#lane.liveSize,
      unacked: 0,
      unackedBytes: 0,
      heldDeadLetters: 0,
      delayed: 0,
      duplicates: 0,
      consumers: this.#dispatcher.feeds.size,
    };
  }

  /** A stream does not expire. */
  touch(): void {}

  /** Stops all work and cancels the consumers. The log is left as it is. */
  close(): void {
    this.#isClosed = true;
    this.#retention.close();
    this.#groups.close();
    for (const feed of this.#feeds) {
      this.#dispatcher.remove(feed);
      feed.subscriber.cancelled();
    }
  }

  get #lastBatchOffset(): number {
    return Math.max(this.firstOffset, Math.min(this.#latest.firstOffset, this.committedBelow - 1));
  }

  get #feeds() {
    return [...this.#dispatcher.feeds];
  }

  /** Returns false if an earlier batch of the publisher is missing, which this one would hide as a duplicate. */
  #appendBatch(batch: Message, time: number): boolean {
    const publisher = publisherOf(batch);
    const known = publisher === "" ? undefined : BigInt(this.#tracking.sequenceOf(publisher) ?? -1);
    if (known !== undefined && predecessorOf(batch) > (known < 0n ? 0n : known)) return false;
    const highest = this.#batches.append(batch, time, known);
    if (highest !== known) this.#tracking.storeSequence(publisher, highest!);
    return true;
  }

  #appendImported(offset: number, time: number, filter: number, block: Block, start: number, end: number): void {
    const { log } = this;
    // The record's own sequence number tells recovery and the followers of the offsets that are passed over.
    if (offset > log.nextSequence && this.#lane.liveCount === 0) this.#retention.beginAt(offset);
    log.takeSequence(offset - log.nextSequence);
    this.#lastTime = Math.max(this.#lastTime, Math.min(time, this.#turn.now));
    this.#batches.appendEntries(block, start, end, filter, this.#lastTime);
    this.#commitFrom(offset);
    this.#latest.firstOffset = offset;
  }

  /** The commit of the messages that have just been appended. */
  #commitFrom(firstOffset: number): Commit {
    const { rule, nextSequence: nextOffset } = this.log;
    const { commit } = rule!;
    if (commit === this.#latest.commit) this.#latest.nextOffset = nextOffset;
    else this.#awaitCommit((this.#latest = { commit, firstOffset, nextOffset }));
    return commit;
  }

  /** An entry with nothing in it. Its commit shows that all before it is committed, and that this node still leads. */
  #commitAgain(): Commit {
    this.log.setMetadata("", "");
    return this.log.rule!.commit;
  }

  #awaitCommit(append: Append): void {
    if (this.log.isReplicated) return;
    append.commit.whenEachFinishes((result) => {
      if (result !== "stored" || this.#isClosed) return;
      this.#storedBelow = Math.max(this.#storedBelow, append.nextOffset);
      this.wake();
    });
  }

  /** What was published before the request counts, so this waits for its commit. A time yet to come means `next`. */
  async #resolveCommitted(start: "last" | "next" | { time: number }): Promise<number> {
    const { firstOffset: lastBatch, nextOffset } = this.#latest;
    const isCommitted = this.committedBelow >= nextOffset || (await this.log.barrier().outcome());
    if (!isCommitted && this.log.isReplicated && !this.#isClosed)
      throw new BrokerError("unavailable", `stream '${this.name}' cannot store anything now`);
    if (this.#isClosed) return nextOffset;
    const end = Math.min(nextOffset, this.committedBelow);
    if (start === "next") return end;
    return Math.min(end, start === "last" ? lastBatch : ((await findOffsetAt(this.#lane, start.time)) ?? end));
  }

  #addFeed(reader: Reader, reading: Reading, startOffset: number): ReaderSubscription | undefined {
    const dispatcher = this.#dispatcher;
    const [first] = dispatcher.feeds;
    if (this.#isClosed || (first && (reader.isExclusive || first.subscriber.isExclusive))) return undefined;
    const cursor = new Cursor(this.#lane, Math.max(startOffset, this.firstOffset), !reading.inChunks);
    const parts = [reader, cursor, reading, this.name, this.log.resources.pool] as const;
    const feed = reading.inChunks ? new ChunkFeed(() => this.#lastBatchOffset, ...parts) : new MessageFeed(...parts);
    dispatcher.feeds.add(feed);
    return {
      isActive: true,
      startOffset,
      wake: () => dispatcher.wake(feed),

      catchUp: () => dispatcher.catchUp(feed),
      cancel: () => dispatcher.remove(feed),
    };
  }

  #answer(request: StreamRequest): StreamAnswer<StreamRequest> {
    if (this.#isClosed) throw new BrokerError("unavailable", `stream '${this.name}' has stopped on this node`);
    switch (request.kind) {
      case "store-offset":
        this.#tracking.storeOffset(request.name, request.offset);
        return null;
      case "stored-offset":
        return this.#tracking.offsetOf(request.name) ?? null;
      case "sequence":
        return this.#tracking.sequenceOf(request.name) ?? null;
      case "tracking":
        return this.#tracking.list();
      case "import-state":
        return IMPORT_STATE.read(this.log) ?? null;
      case "import":
        return this.#importer.take(request);
      case "report":
        return this.report();
    }
  }
}
