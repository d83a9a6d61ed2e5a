import type { Block } from "../../bytes/block.ts";
import { ByteWriter } from "../../bytes/byte-writer.ts";
import { Code } from "../../protocols/stream/commands.ts";
import { ID_BYTES, type Items } from "../../protocols/stream/items.ts";
import { Message } from "../../queue/message.ts";
import { Confirms } from "../../session/confirms.ts";
import { Commit } from "../../storage/commit.ts";
import { describePublisher, setBatch, setPredecessor } from "../../stream/batch.ts";
import type { HostedQueue } from "../../vhost/hosted-queue.ts";
import type { StreamContext } from "./context.ts";

/** A declared publisher. It passes each frame to its stream in one piece, and reports the outcome by publishing id. */
export class StreamPublisher {
  readonly id: number;
  /** Empty without deduplication. */
  readonly reference: string;
  readonly stream: HostedQueue;
  /** These count publishing ids, so a sub-batch is one. */
  published = 0;
  confirmed = 0;
  errored = 0;
  readonly #context: StreamContext;
  readonly #confirms: Confirms;
  /** The ids that have no outcome yet, in order. */
  readonly #ids = new ByteWriter();
  readonly #message = new Message();
  readonly #withoutFilterValues: Block;
  readonly #withFilterValues: Block;
  #lastCommit = Commit.DONE;
  /** Of a named publisher: the highest id with which a batch has ended. */
  #highestId = 0n;
  #hasWarned = false;

  constructor(context: StreamContext, id: number, reference: string, stream: HostedQueue) {
    this.id = id;
    this.reference = reference;
    this.stream = stream;
    this.#context = context;
    this.#withoutFilterValues = describePublisher(reference, false);
    this.#withFilterValues = describePublisher(reference, true);
    this.#confirms = new Confirms(stream.vhost.context.turn, (first, last, isStored) =>
      this.#report(last - first + 1, isStored),
    );
  }

  get unconfirmedCount(): number {
    return this.#confirms.unconfirmedCount;
  }

  /** The user must have been found to have the right. Throws `MalformedError`. */
  publish(block: Block, items: Items, hasFilterValues: boolean): void {
    const { session } = this.#context;
    const message = this.#message;
    const description = hasFilterValues ? this.#withFilterValues : this.#withoutFilterValues;
    do {
      items.readRun(block, this.#ids);
      if (items.count > 0) {
        if (this.reference !== "") this.#linkToPredecessor(description);
        setBatch(message, description, block, items.start, items.end - items.start);
        if (!this.#hasGap) this.#lastCommit = session.publisher.publishBatch(message, this.stream, items.messageCount);
        message.forget();
        this.#confirms.add(this.#lastCommit, items.count);
        this.published += items.count;
      }
      if (items.refusal !== undefined) this.#refuse(block, items.end, items.refusal);
    } while (items.refusal !== undefined);
  }

  /** Resolves when the latest publish has its outcome. */
  async settled(): Promise<void> {
    await this.#lastCommit.outcome();
  }

  /** Reports what is known, and nothing later: by then the id may be another publisher's. */
  close(): void {
    this.#confirms.close();
  }

  /** If a later id were stored after a failed one, the stream would take that for a duplicate when it is sent again. */
  get #hasGap(): boolean {
    return this.reference !== "" && !this.#lastCommit.isPending && !this.#lastCommit.succeeded;
  }

  /** An earlier batch may yet fail while this one is on its way, and only the stream can tell. */
  #linkToPredecessor(description: Block): void {
    setPredecessor(description, this.#lastCommit.isPending ? this.#highestId : 0n);
    const lastId = this.#ids.block.view.getBigUint64(this.#ids.length - ID_BYTES);
    if (lastId > this.#highestId) this.#highestId = lastId;
  }

  #refuse(block: Block, idStart: number, reason: string): void {
    const { output, connection } = this.#context;
    if (!this.#hasWarned) connection.log("warn", { stream: this.stream.name, reason }, "a publish was refused");
    this.#hasWarned = true;
    this.errored++;
    output.settle(this.id, block, idStart, 1, Code.preconditionFailed);
  }

  #report(count: number, isStored: boolean): void {
    const { output, session } = this.#context;
    const ids = this.#ids;
    output.settle(this.id, ids.block, 0, count, isStored ? undefined : Code.streamUnavailable);
    ids.block.bytes.copyWithin(0, count * ID_BYTES, ids.length);
    ids.length -= count * ID_BYTES;
    if (isStored) {
      this.confirmed += count;
      session.stats.confirmed += count;
      return;
    }
    this.errored += count;
    // The client declares it anew, and goes on from the last id that was stored.
    if (this.reference !== "") queueMicrotask(() => this.#context.lose(this.stream));
  }
}
