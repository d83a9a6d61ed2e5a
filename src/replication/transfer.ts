import { ByteWriter } from "../bytes/byte-writer.ts";
import { Commit } from "../storage/commit.ts";
import { Delta, writeSettlements, writeSummary } from "../storage/delta.ts";
import { writeMetadata } from "../storage/entry.ts";
import type { LocalCopy } from "./local-copy.ts";
import type { GroupMessageBody, SyncPiece } from "./messages.ts";
import type { Unanswered } from "./peer-window.ts";
import { contentsOf, type Manifest, planSync, type SyncPlan } from "./sync-plan.ts";
import { TERMS } from "./term-history.ts";
import type { Paced } from "./transfer-queue.ts";

/** How often the copy is told what the leader has settled, so that it can free that space during a long transfer. */
const PIECES_PER_TRIM = 8;
/** After this many ticks in which the backlog has hardly shrunk although pieces were sent, publishers are slowed. */
const LOSING_TICKS = 6;

/** The follower that a transfer is for. */
export interface TransferOwner {
  /** Whether nothing can be committed until this copy has caught up. */
  readonly isNeeded: boolean;
  /** The leader's commit index. */
  readonly committedIndex: number;
  send(body: GroupMessageBody, awaited: Pick<Unanswered, "index" | "piece">, payload?: Buffer): void;
  /** The transfer can go on. */
  wake(): void;
  /** All up to the leader's latest entry has been sent. */
  finished(): void;
}

/**
 * The leader's side of bringing one copy up to date: it asks what the copy has, and sends the rest from its own log.
 * The queue keeps running meanwhile, and the last piece brings the copy to the leader's latest entry.
 */
export class Transfer implements Paced {
  stage: Paced["stage"] = "queued";
  sentBytes = 0;
  remainingBytes = 0;
  readonly #replica: LocalCopy;
  readonly #owner: TransferOwner;
  readonly #number: number;
  #session = "";
  #plan!: SyncPlan;
  #delta!: Delta;
  #sentPieces = 0;
  #storedPieces = 0;
  /** For a copy that gets back settled records: how many pieces it must have stored before the end is sent. */
  #revivingPieces: number | undefined = undefined;
  /** The piece that is being filled. It keeps what was read so far while the transfer waits for the disk. */
  readonly #piece: ByteWriter;
  #isLoading = false;
  /** Settlements that wait for their entry to be committed. */
  #trim: { readonly index: number; readonly facts: Buffer } | undefined = undefined;
  #nextTrimAt = 0;
  #atLastTick = { sentBytes: 0, remainingBytes: 0 };
  #losingTicks = 0;
  /**
   * While publishers are slowed: twice the bytes that they have added, less those that the copy has stored. They wait
   * while this exceeds a piece, so the copy stores about two bytes for each one that is published.
   */
  #debt = 0;
  #relief: Commit | undefined = undefined;

  constructor(replica: LocalCopy, owner: TransferOwner, number: number) {
    this.#replica = replica;
    this.#owner = owner;
    this.#number = number;
    this.#piece = new ByteWriter(replica.host.pool);
  }

  get isUrgent(): boolean {
    return this.#losingTicks >= LOSING_TICKS || this.#owner.isNeeded;
  }

  /** Set if publishers should wait, because the copy could otherwise never catch up with them. */
  get backPressure(): Commit | undefined {
    return this.#debt > this.#replica.host.sizes.pieceBytes ? (this.#relief ??= new Commit()) : undefined;
  }

  ask(): void {
    this.stage = "asking";
    this.#owner.send({ kind: "manifest-request", number: this.#number }, {});
  }

  /** Says whether it is the answer that was awaited. */
  takeManifest({ number, session }: GroupMessageBody & { kind: "manifest" }, payload: Buffer): boolean {
    if (this.stage !== "asking" || number !== this.#number) return false;
    const { log } = this.#replica;
    this.stage = "sending";
    this.#session = session;
    this.#plan = planSync(contentsOf(log), JSON.parse(payload.toString()) as Manifest);
    this.#delta = new Delta(log, this.#plan.wanted);
    this.#atLastTick.remainingBytes = this.remainingBytes = this.#delta.remainingBytes();
    return true;
  }

  /** Says whether the answer belongs to this transfer. */
  takeReceipt({ session, piece }: GroupMessageBody & { kind: "piece-stored" }): boolean {
    if (session !== this.#session) return false;
    this.#storedPieces = Math.max(this.#storedPieces, piece + 1);
    return true;
  }

  /** The copy has stored this many more bytes. */
  stored(bytes: number): void {
    this.#debt = Math.max(0, this.#debt - bytes);
    if (this.#debt <= this.#replica.host.sizes.pieceBytes) this.#relieve();
  }

  /** The leader's log has grown by this many bytes. */
  appended(bytes: number): void {
    if (this.#losingTicks >= LOSING_TICKS) this.#debt += 2 * bytes;
  }

  tick(): void {
    if (this.stage !== "sending") return;
    this.remainingBytes = this.#delta.remainingBytes() + this.#piece.length;
    const { sentBytes, remainingBytes } = this;
    const sent = sentBytes - this.#atLastTick.sentBytes;
    const gained = this.#atLastTick.remainingBytes - remainingBytes;
    if (sent === 0) return;
    if (gained < sent / 10) this.#losingTicks++;
    this.#atLastTick = { sentBytes, remainingBytes };
  }

  step(): boolean {
    const { log, host } = this.#replica;
    if (this.#isLoading) return false;
    log.seal();
    if (this.#sentPieces === 0) this.#begin();
    this.#sendTrim();

    const writer = this.#piece;
    const outcome = this.#delta.read(writer, host.sizes.pieceBytes);
    if (outcome instanceof Promise) {
      this.#isLoading = true;
      void outcome.then(() => {
        this.#isLoading = false;
        this.#owner.wake();
      });
      return false;
    }
    if (writer.length > 0) {
      this.sentBytes += writer.length;
      this.remainingBytes = Math.max(0, this.remainingBytes - writer.length);
      this.#sendPiece({ kind: "records" }, writer.written());
      writer.release();
    }
    return !outcome || this.#end();
  }

  close(): void {
    this.#piece.release();
    this.#debt = 0;
    this.#relieve();
  }

  #begin(): void {
    const { keptBelow, stagedBelow } = this.#plan;
    const writer = new ByteWriter();
    writeMetadata(writer, TERMS.name, JSON.stringify(TERMS.read(this.#replica.log)));
    this.#sendPiece({ kind: "sync-begin", keptBelow, stagedBelow }, writer.written());
  }

  /**
   * Tells the copy what the leader has settled, but only once that is committed, because a trim cannot be undone. The
   * trimmed copy then lacks a committed entry, so it cannot win an election with what it has left.
   */
  #sendTrim(): void {
    const { log, host } = this.#replica;
    if (!this.#trim && this.#sentPieces >= this.#nextTrimAt && this.remainingBytes > host.sizes.pieceBytes) {
      const writer = new ByteWriter();
      writeSettlements(writer, log);
      this.#trim = { index: log.index, facts: writer.written() };
    }
    if (!this.#trim || this.#trim.index > this.#owner.committedIndex) return;
    this.#sendPiece({ kind: "trim" }, this.#trim.facts);
    this.#trim = undefined;
    this.#nextTrimAt = this.#sentPieces + PIECES_PER_TRIM;
  }

  /**
   * Sends the last piece. Entries follow it at once, so the copy must merge without waiting for its disk. One that gets
   * settled records back reads its disk as it stores them, so the end waits until it has.
   */
  #end(): boolean {
    if (this.#plan.revives && this.#storedPieces < (this.#revivingPieces ??= this.#sentPieces)) return false;
    const { log, position } = this.#replica;
    const writer = new ByteWriter();
    writeSummary(writer, log);
    const step = { session: this.#session, piece: this.#sentPieces };
    this.#owner.send({ kind: "sync-end", ...step, ...position }, { index: position.lastIndex }, writer.written());
    this.#owner.finished();
    return true;
  }

  #sendPiece(body: SyncPiece, facts: Buffer): void {
    const piece = this.#sentPieces++;
    this.#owner.send({ ...body, session: this.#session, piece }, { piece }, facts);
  }

  #relieve(): void {
    const relief = this.#relief;
    this.#relief = undefined;
    relief?.finish("stored");
  }
}
