import type { Block } from "../bytes/block.ts";
import { Cost } from "../runtime/budget.ts";
import { CLOSING_MILLISECONDS, Connection } from "./connection.ts";

/** Cuts a connection's bytes into frames, and stops while the connection `isPaused`. */
export interface PausingReader {
  /** Returns how far it read. */
  read(block: Block, start: number, end: number): number;
  /** Drops the unfinished frame. */
  release(): void;
}

/**
 * A connection of a protocol without channels. Its frames are applied one at a time, so while one must wait, those
 * after it simply stay unread.
 */
export abstract class SerialConnection extends Connection {
  protected abstract readonly reader: PausingReader;
  #awaitsFlow = false;
  #waits = 0;

  abstract override fail(error: unknown): void;
  /** The peer has ended, and all its frames have been applied. */
  protected abstract finish(): void;

  get isPaused(): boolean {
    return this.link.inbox.isHeld || !this.takesFrames;
  }

  read(block: Block, start: number, end: number): number {
    try {
      const position = this.reader.read(block, start, end);
      if (this.takesFrames) return position;
    } catch (error) {
      this.fail(error);
    }
    this.reader.release();
    return end;
  }

  protected get takesFrames(): boolean {
    return this.phase === "handshake" || this.phase === "open";
  }

  /** Holds back later frames until `work` is done. */
  protected wait(work: Promise<unknown>): void {
    const { inbox } = this.link;
    this.#waits++;
    inbox.hold();
    void work
      .catch((error: unknown) => this.fail(error))
      .then(() => {
        this.#waits--;
        inbox.spend(Cost.request);
        inbox.release();
        if (this.hasPeerEnded) this.peerEnded();
      });
  }

  /** Holds back a publish, and all after it, because `Publisher.isHeld`. */
  protected waitForFlow(): void {
    const { inbox } = this.link;
    this.#awaitsFlow = inbox.account.isBackedUp = true;
    inbox.hold();
    this.awaitFlow();
  }

  protected resumeWork(): void {
    if (!this.#awaitsFlow) return;
    this.#awaitsFlow = this.link.inbox.account.isBackedUp = false;
    this.link.inbox.release();
  }

  protected peerEnded(): void {
    if (this.#waits === 0) this.finish();
  }

  /** Frames that arrived before the close still count: a client may publish, or store an offset, and close at once. */
  protected override socketClosed(): void {
    if (this.takesFrames) this.setDeadline(CLOSING_MILLISECONDS, () => this.abandon());
    else this.abandon();
  }
}
