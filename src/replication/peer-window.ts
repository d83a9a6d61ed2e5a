import { Commit } from "../storage/commit.ts";

/** Something that was sent to a copy, and that the copy has yet to answer. */
export interface Unanswered {
  readonly bytes: number;
  /** The link's count of bytes sent, just after this was sent. */
  readonly offset: number;
  /** An entry has its `index`, and a piece of a transfer its number. A probe or manifest request has neither. */
  readonly index?: number;
  readonly piece?: number;
}

/**
 * What all logs of this node have sent on one link, and the peer has yet to store. It bounds the memory that
 * replication takes on both nodes, however many queues there are.
 */
export class PeerWindow {
  entryBytes = 0;
  pieceBytes = 0;
  /** How many messages the peer has answered, and the greatest `offset` among them. They show that it is at work. */
  answerCount = 0;
  answeredOffset = 0;
  readonly #maxBytes: number;
  #relief: Commit | undefined = undefined;

  constructor(maxBytes: number) {
    this.#maxBytes = maxBytes;
  }

  /** Set while the peer is so far behind that publishers should wait for it. */
  get backPressure(): Commit | undefined {
    return this.entryBytes > this.#maxBytes ? (this.#relief ??= new Commit()) : this.#relief;
  }

  add({ bytes, piece }: Unanswered): void {
    if (piece === undefined) this.entryBytes += bytes;
    else this.pieceBytes += bytes;
  }

  remove({ bytes, offset, piece }: Unanswered, isAnswered: boolean): void {
    if (piece === undefined) this.entryBytes -= bytes;
    else this.pieceBytes -= bytes;
    if (isAnswered) {
      this.answerCount++;
      this.answeredOffset = Math.max(this.answeredOffset, offset);
    }
    const relief = this.#relief;
    if (relief === undefined || this.entryBytes > this.#maxBytes * 0.75) return;
    this.#relief = undefined;
    relief.finish("stored");
  }
}
