import type { Writable } from "node:stream";
import type { BlockPool } from "../bytes/block-pool.ts";
import type { Block } from "../bytes/block.ts";
import { ByteWriter } from "../bytes/byte-writer.ts";
import { Phase, Task, type Turn } from "../runtime/turn.ts";

/** A batch of this size is written without waiting for the end of the turn. */
const BATCH_BYTES = 224 * 1024;
/** When this much is waiting for the kernel to take it, the outbox is congested and deliveries stop. */
const CONGESTED_BYTES = 256 * 1024;
/** When this much more is sent during congestion, the outbox overflows: the peer asks for replies and reads none. */
const OVERFLOW_BYTES = 8 * 2 ** 20;

/** Bytes that are sent from their own block without a copy, at offset `at` of the batch. */
interface Loan {
  readonly at: number;
  readonly block: Block;
  readonly bytes: Buffer;
}

const NO_LOANS: readonly Loan[] = [];

export interface OutboxEvents {
  /** `isCongested` has become false. */
  drained(): void;
  /** `isOverflowing` has changed. */
  overflowChanged(): void;
}

/** The sending half of a connection. It gathers a turn's frames into one write, and holds no buffer when idle. */
export class Outbox {
  isCongested = false;
  isOverflowing = false;
  /** Whether anything has been sent since the heartbeat check last cleared this. */
  hasSent = false;
  events!: OutboxEvents;
  readonly #socket: Writable;
  readonly #pool: BlockPool;
  readonly #writer: ByteWriter;
  readonly #task: Task;
  #loans: Loan[] | undefined = undefined;
  #lentBytes = 0;
  #lastBatchBytes = 0;
  #bytesWhileCongested = 0;

  constructor(socket: Writable, turn: Turn, pool: BlockPool) {
    this.#socket = socket;
    this.#pool = pool;
    this.#writer = new ByteWriter(pool);
    this.#task = new Task(turn, Phase.write, () => this.flush());
  }

  /** The writer to append frames to. Ask again for each frame or message. */
  open(): ByteWriter {
    const writer = this.#writer;
    if (writer.length + this.#lentBytes >= BATCH_BYTES) this.flush();
    if (writer.length === 0) {
      if (writer.block.length < this.#lastBatchBytes) writer.grow(this.#lastBatchBytes);
      this.#task.schedule();
    }
    return writer;
  }

  /** Appends a range of a block without copying it. The bytes must not change until the write ends the block's loan. */
  lend(block: Block, start: number, length: number): void {
    block.loans++;
    (this.#loans ??= []).push({ at: this.#writer.length, block, bytes: block.bytes.subarray(start, start + length) });
    this.#lentBytes += length;
  }

  flush(): void {
    const writer = this.#writer;
    const socket = this.#socket;
    const loans = this.#loans ?? NO_LOANS;
    const { length } = writer;
    if (length === 0) return writer.release();
    const totalBytes = length + this.#lentBytes;
    const block = writer.detach();
    let isBorrowed = true;
    const giveBack = (): void => {
      if (!isBorrowed) return;
      isBorrowed = false;
      this.#pool.give(block);
      for (const loan of loans) this.#pool.endLoan(loan.block);
    };
    this.#loans = undefined;
    this.#lentBytes = 0;
    this.#lastBatchBytes = Math.min(length, BATCH_BYTES);
    if (!socket.writable) return giveBack();

    let start = 0;
    if (loans.length > 0) socket.cork();
    for (const { at, bytes } of loans) {
      socket.write(block.bytes.subarray(start, at));
      socket.write(bytes);
      start = at;
    }
    socket.write(block.bytes.subarray(start, length), () => {
      giveBack();
      this.#checkDrained();
    });
    if (loans.length > 0) socket.uncork();
    // If the kernel took everything, free the blocks at once: the next batch reuses them from the processor's cache.
    if (socket.writableLength === 0) giveBack();
    this.#checkCongestion(this.isCongested ? totalBytes : 0);
  }

  #checkCongestion(bytesWhileCongested: number): void {
    this.hasSent = true;
    this.isCongested ||= this.#socket.writableLength >= CONGESTED_BYTES;
    this.#bytesWhileCongested += bytesWhileCongested;
    if (this.isOverflowing || this.#bytesWhileCongested < OVERFLOW_BYTES) return;
    this.isOverflowing = true;
    this.events.overflowChanged();
  }

  readonly #checkDrained = (): void => {
    if (!this.isCongested || this.#socket.writableLength >= CONGESTED_BYTES) return;
    this.isCongested = false;
    this.#bytesWhileCongested = 0;
    if (this.isOverflowing) {
      this.isOverflowing = false;
      this.events.overflowChanged();
    }
    this.events.drained();
  };
}
