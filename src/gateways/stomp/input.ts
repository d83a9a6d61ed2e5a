import type { Block } from "../../bytes/block.ts";
import { FrameReader, type FrameReaderOptions, type Limits } from "../../protocols/stomp/frame-reader.ts";
import type { TextHeaders, Version } from "../../protocols/stomp/frame.ts";
import { Cost } from "../../runtime/budget.ts";
import type { Inbox } from "../../sockets/inbox.ts";
import { withoutPadding } from "./headers.ts";
import { type HeldFrame, HeldFrames, mayOvertake } from "./held-frames.ts";
import type { Replies } from "./replies.ts";

/** What the input needs of its connection. */
export interface InputHost {
  /** Carries out one frame. If that takes time, it calls `Input.wait`. */
  apply(command: string, text: TextHeaders, body: Uint8Array): void;
  /** `text` is the headers of the frame to blame. */
  refuse(error: unknown, text?: TextHeaders): void;
  /** Whether the unfinished frame is a SEND that an alarm blocks. */
  isBlocked(): boolean;
  /** The buffer that frames came in is about to be reused. */
  release(): void;
  /** A frame that took time is finished, and the frames behind it have been taken up. */
  waitEnded(): void;
}

/**
 * Reads a connection's frames, and has them applied one at a time, in order. Only an ACK or a NACK may overtake, and
 * only a SEND that an alarm blocks.
 */
export class Input {
  readonly #inbox: Inbox;
  readonly #replies: Replies;
  readonly #host: InputHost;
  readonly #reader: FrameReader;
  readonly #held: HeldFrames;
  #isLoggedIn = false;
  /** How many frames are unfinished: 0 or 1, or 2 when a settlement that overtook a blocked SEND has to wait too. */
  #waits = 0;
  #isPaused = false;
  /** The current frame is passing a blocked SEND. */
  #isOvertaking = false;
  /** How much the input budget has been charged for the reader's buffer. */
  #readerBytes = 0;

  constructor(inbox: Inbox, replies: Replies, options: FrameReaderOptions, host: InputHost) {
    this.#inbox = inbox;
    this.#replies = replies;
    this.#host = host;
    this.#reader = new FrameReader(this.#take, options);
    this.#held = new HeldFrames(inbox.account);
  }

  /** A frame is unfinished. */
  get isWaiting(): boolean {
    return this.#waits > 0;
  }

  /** Nothing is being read, not even to find settlements. */
  get isPaused(): boolean {
    return this.#isPaused;
  }

  setVersion(version: Version): void {
    this.#reader.version = version;
  }

  loggedIn(limits: Partial<Limits>): void {
    this.#isLoggedIn = true;
    Object.assign(this.#reader.limits, limits);
  }

  read(block: Block, start: number, end: number): void {
    this.#readFrames(() => this.#reader.push(block.bytes.subarray(start, end)));
  }

  /** Keeps a frame until those before it are finished. */
  hold(command: string, text: TextHeaders, body: Uint8Array): void {
    this.#held.add(command, text, body);
  }

  /** A receipt confirms all earlier frames too. So the receipt of a settlement waits for the SEND that it overtook. */
  sendReceipt(receipt: string | undefined): void {
    if (!this.#isOvertaking) this.#replies.receipt(receipt);
    else if (receipt !== undefined) this.#held.add(undefined, { receipt });
  }

  /** Holds back later frames until `work` is done. If it fails, the frame with these headers is refused. */
  wait(work: Promise<void>, text: TextHeaders): void {
    this.#waits++;
    this.#pauseOrRead();
    void work
      .catch((error: unknown) => this.#host.refuse(error, text))
      .then(() => {
        this.#waits--;
        this.#inbox.spend(Cost.request);
        this.resume();
        this.#host.waitEnded();
      });
  }

  /** Works off the frames that were held back, as far as is possible now. */
  resume(): void {
    this.#pauseOrRead();
    this.#readFrames(() => {
      while (this.#waits === 0 && this.#held.takeFirst(this.#applyHeld));
      this.#pauseOrRead();
      if (!this.#isPaused) this.#reader.resume();
    });
  }

  /** Drops the frames that have not been applied, and all that come later. */
  stop(): void {
    this.#reader.stop();
    this.#held.clear();
    this.#chargeReader();
  }

  #readFrames(read: () => void): void {
    try {
      read();
    } catch (error) {
      this.#host.refuse(error);
    }
    this.#host.release();
    this.#chargeReader();
  }

  #chargeReader(): void {
    const { account } = this.#inbox;
    if (account.budget.isSpent) this.#reader.shrink();
    const growth = this.#reader.capacity - this.#readerBytes;
    this.#readerBytes += growth;
    account.charge(growth);
  }

  /** Gets each frame from the reader. Any unfinished frame pauses the reader, except a SEND that an alarm blocks. */
  readonly #take = (command: string, sent: TextHeaders, body: Uint8Array): void => {
    const isVersion10 = this.#isLoggedIn ? this.#reader.version === "1.0" : sent["accept-version"] === undefined;
    const text = isVersion10 ? withoutPadding(command, sent) : sent;
    if (this.#waits === 0) return this.#apply(command, text, body);
    if (mayOvertake(command, text)) this.#apply(command, text, body);
    else this.#held.add(command, text, body);
    this.#pauseOrRead();
  };

  readonly #applyHeld = ({ command, text, body }: HeldFrame): void => {
    if (command === undefined) this.#replies.receipt(text.receipt);
    else this.#apply(command, text, body);
  };

  #apply(command: string, text: TextHeaders, body: Uint8Array): void {
    this.#isOvertaking = this.#waits > 0;
    this.#host.apply(command, text, body);
  }

  /** Reading stops while a frame waits. It goes on past a SEND that an alarm blocks, to find settlements. */
  #pauseOrRead(): void {
    const inbox = this.#inbox;
    const readsAhead = this.#waits === 1 && this.#host.isBlocked() && !this.#held.isFull;
    const mustPause = this.#waits > 0 && !readsAhead;
    inbox.account.isBackedUp = this.#waits > 0;
    if (mustPause === this.#isPaused) return;
    this.#isPaused = mustPause;
    if (!mustPause) return inbox.release();
    this.#reader.pause();
    inbox.hold();
  }
}
