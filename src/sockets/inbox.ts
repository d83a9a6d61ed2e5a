import { Socket } from "node:net";
import type { BlockPool } from "../bytes/block-pool.ts";
import { Block } from "../bytes/block.ts";
import { ByteWriter } from "../bytes/byte-writer.ts";
import { Budget } from "../runtime/budget.ts";
import type { Turn } from "../runtime/turn.ts";
import { InputAccount } from "./input-account.ts";
import { InputBudget } from "./input-budget.ts";

export const READ_BYTES = 512 * 1024;
/**
 * The size of a read for a socket that is not busy, and for every socket while the input budget is spent. If the reader
 * stops, the rest of a read must be kept in memory, so short reads limit that.
 */
const SHORT_READ_BYTES = 64 * 1024;

export interface InboxReader {
  /** Returns how far it read, which may be short of `end` only if the inbox is held. The block is reused afterwards. */
  read(block: Block, start: number, end: number): number;
}

/** What all plain sockets of one listener read into, one at a time. */
export class ReadBuffer {
  readonly block = Block.allocate(READ_BYTES);
  readonly short = this.block.bytes.subarray(0, SHORT_READ_BYTES);
}

/**
 * Makes an accepted, paused socket read into `buffer` and not into a new one each time, which doubles what a socket can
 * carry. Node offers that only as a constructor option, so the socket is made anew around its private handle. The
 * result is paused too. The caller must destroy what is left of the original.
 */
export function readInto(accepted: Socket, buffer: ReadBuffer, inbox: Inbox): Socket {
  const original = accepted as Socket & { _handle: unknown };
  let isBusy = false;
  const onread = {
    // Node asks for this after each read, for the next one.
    buffer: () => (isBusy && !inbox.account.budget.isSpent ? buffer.block.bytes : buffer.short),
    callback(length: number): boolean {
      isBusy = length >= SHORT_READ_BYTES;
      return inbox.receive(buffer.block, length);
    },
  };
  const options = { handle: original._handle, allowHalfOpen: true, pauseOnCreate: true, onread };
  original._handle = null;
  return new Socket(options);
}

/**
 * The receiving half of a connection, which passes the socket's bytes to `reader` in order. While it is held (paused,
 * until each `hold` has its `release`) the socket is not read, so TCP slows the peer down.
 */
export class Inbox {
  /** Whether anything has arrived since the heartbeat check last cleared this. */
  hasReceived = false;
  reader!: InboxReader;
  /** Set by a reader that goes on working through its input after the socket closes. Resolves when it is done. */
  finished: Promise<void> | undefined = undefined;
  socket!: { pause(): void; resume(): void };
  readonly account: InputAccount;
  /** The processor time that this connection has used since it last yielded. `account` is for its memory. */
  readonly budget = new Budget();
  readonly #turn: Turn;
  /** Bytes from the socket that the reader has not consumed yet, from `#unreadStart` on. */
  readonly #unread: ByteWriter;
  #unreadStart = 0;
  #holds = 0;
  #isResuming = false;
  #onEmpty: (() => void) | undefined = undefined;

  /** The default budget has no limit. It is for links between nodes, whose acks and confirms are what frees memory. */
  constructor(turn: Turn, pool: BlockPool, memory = new InputBudget(turn.clock, Infinity, 0)) {
    this.#turn = turn;
    this.account = new InputAccount(memory, pool, () => this.#resumeSoon());
    this.#unread = new ByteWriter(this.account);
  }

  get isHeld(): boolean {
    return this.#holds > 0;
  }

  /** Calls `action` once all that has arrived has been given to the reader. */
  whenEmpty(action: () => void): void {
    if (this.#unread.length === 0) action();
    else this.#onEmpty = action;
  }

  /** Returns whether the socket should go on reading. */
  receive(block: Block, length: number): boolean {
    this.hasReceived = true;
    this.account.receivedBytes += length;
    const position = this.#holds > 0 || this.#unread.length > 0 ? 0 : this.reader.read(block, 0, length);
    if (position < length) this.#unread.copy(block, position, length - position);
    // A full read means that more is waiting. Finish the turn first, so that these messages are delivered while they
    // are still in the processor's cache.
    if (length === READ_BYTES) this.#turn.finish();
    return this.#holds === 0 && this.#unread.length === 0 && this.account.mayRead();
  }

  /** Counts work done for this peer. After its share, the inbox is held until other connections have had their turn. */
  spend(cost: number): void {
    if (!this.budget.mustYieldAfter(cost)) return;
    this.hold();
    this.#turn.clock.soon(() => {
      this.#holds--;
      this.#resume();
    });
  }

  hold(): void {
    this.#holds++;
  }

  release(): void {
    if (--this.#holds === 0) this.#resumeSoon();
  }

  #resumeSoon(): void {
    if (this.#isResuming) return;
    this.#isResuming = true;
    this.#turn.clock.soon(() => {
      this.#isResuming = false;
      this.#resume();
    });
  }

  #resume(): void {
    const unread = this.#unread;
    if (this.#holds > 0) return;
    if (unread.length > 0) {
      this.#unreadStart = this.reader.read(unread.block, this.#unreadStart, unread.length);
      if (this.#unreadStart < unread.length) return;
      this.#unreadStart = 0;
      unread.release();
      this.#onEmpty?.();
    }
    if (this.#holds === 0 && this.account.mayRead()) this.socket.resume();
  }
}
