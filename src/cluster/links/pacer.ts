import type { BlockPool } from "../../bytes/block-pool.ts";
import { ByteWriter } from "../../bytes/byte-writer.ts";
import { frameBytesOf, writeFrame } from "./frames.ts";

/** A receiver reports its total each time that has grown by this much. It is also the largest size of a part. */
export const CREDIT_BYTES = 128 * 1024;
const FIRST_WINDOW_BYTES = 2 ** 20;
const LEAST_WINDOW_BYTES = 4 * CREDIT_BYTES;
const MOST_WINDOW_BYTES = 8 * 2 ** 20;
const RUN_BYTES = 2 ** 20;

/** The header of a frame whose payload is a slice of the stream of other frames. */
export const PART_HEADER = '{"type":"link-part"}';

/**
 * Lets only as much onto a link as it carries in about one beat, so that a ping, which is not paced, never waits long
 * behind bulk data. The rest waits here in order, and goes in parts.
 */
export class Pacer {
  /** All that has been given to `send`. */
  sentBytes = 0;
  readonly #pool: BlockPool;
  readonly #open: () => ByteWriter;
  /** Whole frames, oldest first. The first has been written up to `#start`. */
  readonly #waiting: ByteWriter[] = [];
  #start = 0;
  #writtenBytes = 0;
  #receivedBytes = 0;
  #receivedAtLastBeat = 0;
  #windowBytes = FIRST_WINDOW_BYTES;
  #hasWaited = false;

  /** `open` returns the writer that goes to the socket. */
  constructor(pool: BlockPool, open: () => ByteWriter) {
    this.#pool = pool;
    this.#open = open;
  }

  get waitingBytes(): number {
    return this.sentBytes - this.#writtenBytes;
  }

  hasArrived(sentBytes: number): boolean {
    return sentBytes < this.#receivedBytes + CREDIT_BYTES;
  }

  send(header: string, payload: Uint8Array | undefined): void {
    const bytes = frameBytesOf(header, payload);
    if (this.#waiting.length === 0 && bytes <= this.#room) {
      writeFrame(this.#open(), header, payload);
      this.sentBytes = this.#writtenBytes += bytes;
      return;
    }
    if ((this.#waiting.at(-1)?.length ?? Infinity) + bytes > RUN_BYTES) this.#waiting.push(new ByteWriter(this.#pool));
    writeFrame(this.#waiting.at(-1)!, header, payload);
    this.sentBytes += bytes;
    this.#write();
  }

  /** The peer has received this many bytes in all. */
  credit(receivedBytes: number): void {
    this.#receivedBytes = receivedBytes;
    this.#write();
  }

  /**
   * Sizes the window to what the link carried since the last beat. That shows its capacity only if data had to wait.
   */
  beat(): void {
    const carried = this.#receivedBytes - this.#receivedAtLastBeat;
    this.#receivedAtLastBeat = this.#receivedBytes;
    if (this.#hasWaited) {
      this.#windowBytes = Math.min(Math.max(carried, this.#windowBytes / 2, LEAST_WINDOW_BYTES), MOST_WINDOW_BYTES);
    }
    this.#hasWaited = false;
    this.#write();
  }

  /** Writes all that waits, whatever the window, because the link is about to be closed. */
  flush(): void {
    this.#windowBytes = Infinity;
    this.#write();
  }

  get #room(): number {
    return this.#windowBytes - (this.#writtenBytes - this.#receivedBytes);
  }

  #write(): void {
    while (this.#waiting.length > 0 && this.#room > 0) {
      const run = this.#waiting[0]!;
      const end = Math.min(run.length, this.#start + CREDIT_BYTES);
      writeFrame(this.#open(), PART_HEADER, run.block.bytes.subarray(this.#start, end));
      this.#writtenBytes += end - this.#start;
      this.#start = end < run.length ? end : 0;
      if (end === run.length) this.#waiting.shift()!.release();
    }
    this.#hasWaited ||= this.#waiting.length > 0;
  }
}
