import type { Writable } from "node:stream";
import type { BlockPool } from "../bytes/block-pool.ts";
import { ByteWriter } from "../bytes/byte-writer.ts";
import { Phase, Task, type Turn } from "../runtime/turn.ts";

/** A batch of this size is written without waiting for the end of the turn. */
const BATCH_BYTES = 224 * 1024;
/** With this much refused by the kernel, deliveries stop. */
const CONGESTED_BYTES = 256 * 1024;
/** With this much more added after they stopped, the peer is asking for replies that it does not read. */
const OVERFLOW_BYTES = 8 * 2 ** 20;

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
  /** Whether anything has been sent since this was last cleared. */
  hasSpoken = false;
  events!: OutboxEvents;
  readonly #socket: Writable;
  readonly #pool: BlockPool;
  readonly #writer: ByteWriter;
  readonly #task: Task;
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
    if (writer.length >= BATCH_BYTES) this.flush();
    if (writer.length === 0) {
      if (writer.block.length < this.#lastBatchBytes) writer.grow(this.#lastBatchBytes);
      this.#task.schedule();
    }
    return writer;
  }

  /** Sends one message's worth of buffers after what has been appended, without copying. They must never change. */
  lend(parts: readonly Uint8Array[]): void {
    const wasCongested = this.isCongested;
    this.flush();
    if (!this.#socket.writable) return;
    this.#socket.cork();
    parts.forEach((part, index) => this.#socket.write(part, index === parts.length - 1 ? this.#written : undefined));
    this.#socket.uncork();
    this.#wrote(wasCongested ? parts.reduce((sum, part) => sum + part.length, 0) : 0);
  }

  flush(): void {
    const writer = this.#writer;
    const { length } = writer;
    if (length === 0 || !this.#socket.writable) return writer.release();
    const bytes = writer.written();
    const block = writer.detach();
    let isBorrowed = true;
    this.#lastBatchBytes = Math.min(length, BATCH_BYTES);
    this.#socket.write(bytes, () => {
      if (isBorrowed) this.#pool.give(block);
      this.#written();
    });
    // The kernel took it all, so the next batch can have the same block while it is still in the processor's cache.
    if (this.#socket.writableLength === 0) {
      isBorrowed = false;
      this.#pool.give(block);
    }
    this.#wrote(this.isCongested ? length : 0);
  }

  #wrote(bytesWhileCongested: number): void {
    this.hasSpoken = true;
    this.isCongested ||= this.#socket.writableLength >= CONGESTED_BYTES;
    this.#bytesWhileCongested += bytesWhileCongested;
    if (this.isOverflowing || this.#bytesWhileCongested < OVERFLOW_BYTES) return;
    this.isOverflowing = true;
    this.events.overflowChanged();
  }

  readonly #written = (): void => {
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
