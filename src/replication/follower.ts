import type { Commit } from "../storage/commit.ts";
import type { PeerLink, SyncLoss } from "./host.ts";
import type { LocalCopy } from "./local-copy.ts";
import type { GroupMessage, GroupMessageBody, LastEntry } from "./messages.ts";
import type { Unanswered } from "./peer-window.ts";
import { Transfer, type TransferOwner } from "./transfer.ts";

/** After this many of the leader's ticks without progress, a follower counts as stalled. */
export const PATIENCE_TICKS = 5;

export type FollowerMessage = GroupMessage & { kind: "position" | "manifest" | "piece-stored" };

/** What a `Follower` needs of the `Leadership` that it belongs to. */
export interface Leader {
  readonly committedIndex: number;
  readonly sealedPosition: LastEntry;
  needs(follower: Follower): boolean;
  nextTransferNumber(): number;
}

/**
 * What a leader knows of one other copy, and the sending of all that this copy lacks. Unlike in the Raft paper, old
 * entries are never resent: a copy in sync gets each as it is written, and one that has missed any needs a transfer.
 */
export class Follower implements TransferOwner {
  readonly node: string;
  /** Unknown until the node has answered. */
  copy: string | undefined = undefined;
  /**
   * `probing`: the copy's position is unknown. `waiting`: it is behind, and the policy or an operator does not allow a
   * transfer yet. `syncing`: a transfer is under way. `streaming`: it is sent each entry as that is written.
   */
  state: "probing" | "waiting" | "syncing" | "streaming" = "probing";
  /** Whether the node has answered on its present link. While the link was down, it may have chosen another leader. */
  isInTouch = false;
  /** Raft's `matchIndex`: the last entry of the present term that the copy has on disk, or 0. */
  syncedIndex = 0;
  /** How many of the leader's ticks have passed with an answer due and none received. */
  idleTicks = 0;
  /** How many ticks have passed since the transfer began. */
  syncingTicks = 0;
  /** Set while the state is `syncing`. */
  transfer: Transfer | undefined = undefined;
  readonly #replica: LocalCopy;
  readonly #leader: Leader;
  #peer: PeerLink;
  /** What an operator has asked for since the copy was last in sync. */
  #request: "sync" | "cancel" | undefined = undefined;
  /** While probing: where the copy is expected to be. Entries are then sent without waiting for its answer. */
  #expected: LastEntry | undefined = undefined;
  /** The leader's last index when streaming began. */
  #joinIndex = 0;
  /** What was sent and is not answered yet, oldest first. Each item also counts in the peer's window. */
  #unanswered: Unanswered[] = [];
  #answersAtLastTick = 0;
  #wasCaughtUp = false;
  #hasLeftSync = false;

  constructor(node: string, replica: LocalCopy, leader: Leader) {
    this.node = node;
    this.#replica = replica;
    this.#leader = leader;
    this.#peer = replica.host.peer(node);
  }

  get isCaughtUp(): boolean {
    return this.state === "streaming" && this.syncedIndex >= this.#joinIndex;
  }

  /** Whether an answer is due, or a transfer is under way. */
  get awaitsAnswer(): boolean {
    return this.#replica.host.isUp(this.node) && (this.#unanswered.length > 0 || this.state === "syncing");
  }

  get isNeeded(): boolean {
    return this.#leader.needs(this);
  }

  get committedIndex(): number {
    return this.#leader.committedIndex;
  }

  /** Set if the queue's publishers should wait for this copy. */
  get backPressure(): Commit | undefined {
    return this.state === "streaming" ? this.#peer.window.backPressure : this.transfer?.backPressure;
  }

  /** Stops sending until the copy has reported its position. `loss` is why it has left sync, for the operator's log. */
  pause(loss?: SyncLoss): void {
    if (loss && this.#wasCaughtUp) {
      this.#replica.host.observer.leftSync(this.#replica.log.id, this.node, loss);
      this.#hasLeftSync = true;
    }
    this.#wasCaughtUp = false;
    this.state = "probing";
    this.#expected = undefined;
    this.#endTransfer();
    this.#release(this.#unanswered.length, false);
  }

  loseTouch(): void {
    this.isInTouch = false;
    this.pause("link");
  }

  /** Asks the copy for its position. `expected` is the position that it has if it has missed nothing. */
  probe(loss?: SyncLoss, expected?: LastEntry): void {
    this.pause(loss);
    this.#expected = expected;
    this.#peer = this.#replica.host.peer(this.node);
    this.send({ kind: "probe" }, {});
  }

  /** An operator asks for a transfer, or cancels one. A copy that is needed for commits is synced even if cancelled. */
  request(request: "sync" | "cancel"): void {
    if (this.isCaughtUp) return;
    this.#request = request;
    if (request === "cancel" && this.state === "syncing" && !this.isNeeded) {
      this.pause();
      this.state = "waiting";
      this.#replica.send(this.node, { kind: "sync-cancelled" });
    }
    this.review();
  }

  append(body: GroupMessageBody & { kind: "append" }, facts: Buffer): void {
    if (this.state === "streaming" || this.#expected) this.send(body, { index: body.index }, facts);
    else this.transfer?.appended(facts.length);
  }

  send(body: GroupMessageBody, { index, piece }: Pick<Unanswered, "index" | "piece">, payload?: Buffer): void {
    const { host } = this.#replica;
    if (!host.isUp(this.node)) return;
    this.#replica.send(this.node, body, payload);
    const sent = { bytes: payload?.length ?? 0, offset: host.sentBytes(this.node), index, piece };
    this.#unanswered.push(sent);
    this.#peer.window.add(sent);
  }

  receive(message: FollowerMessage, payload: Buffer): void {
    this.isInTouch = true;
    if (message.copy !== this.copy) {
      if (this.copy !== undefined) this.pause("replaced");
      this.copy = message.copy;
      this.syncedIndex = 0;
    }
    if (message.kind === "position") this.#takePosition(message);
    else if (message.kind === "manifest")
      this.#releaseIf(this.transfer?.takeManifest(message, payload), isProbeOrManifestRequest);
    else
      this.#releaseIf(
        this.transfer?.takeReceipt(message) ?? this.state === "streaming",
        ({ piece }) => piece === message.piece,
      );
    if (this.state === "probing" && this.#unanswered.length === 0) this.probe();
    if (this.#wasCaughtUp || !this.isCaughtUp) return;
    if (this.#hasLeftSync) this.#replica.host.observer.backInSync(this.#replica.log.id, this.node);
    this.#wasCaughtUp = true;
    this.#hasLeftSync = false;
    this.#request = undefined;
  }

  /** Begins a transfer that was not allowed before, if it is now. */
  review(): void {
    if (this.state !== "waiting" || (this.#request === "cancel" && !this.isNeeded)) return;
    if (!this.#replica.policy.maySync(this.node, this.#request === "sync")) return;
    this.state = "syncing";
    this.syncingTicks = 0;
    this.transfer = new Transfer(this.#replica, this, this.#leader.nextTransferNumber());
    this.#peer.transfers.add(this.transfer);
  }

  wake(): void {
    this.#peer.transfers.wake();
  }

  finished(): void {
    this.#endTransfer();
    this.#stream();
  }

  /**
   * Counts the ticks without an answer, and probes a copy that has stalled. Time that a message spends on a busy link,
   * or behind other queues on the peer's disk, does not count.
   */
  tick(): void {
    const { window } = this.#peer;
    const { host } = this.#replica;
    const offset = this.#unanswered[0]?.offset;
    const isPeerAtWork = window.answerCount !== this.#answersAtLastTick;
    this.#answersAtLastTick = window.answerCount;
    this.syncingTicks++;
    this.transfer?.tick();
    if (offset === undefined || !host.isUp(this.node)) this.idleTicks = 0;
    else if (!host.hasArrived(this.node, offset) || (isPeerAtWork && window.answeredOffset < offset)) return;
    else if (++this.idleTicks % (2 * PATIENCE_TICKS) === PATIENCE_TICKS) this.probe("stalled");
  }

  #takePosition(message: FollowerMessage & { kind: "position" }): void {
    const { hardState } = this.#replica;
    const syncedIndex = message.lastTerm === hardState.term ? message.lastIndex : 0;
    this.syncedIndex = Math.max(this.syncedIndex, syncedIndex);
    this.#releaseIf(true, ({ index }) => index !== undefined && index <= syncedIndex);

    if (this.state === "probing") {
      const { lastTerm, lastIndex } = this.#expected ?? this.#leader.sealedPosition;
      const isLevel = (message.lastTerm === lastTerm && message.lastIndex === lastIndex) || syncedIndex > lastIndex;
      this.#releaseIf(true, isProbeOrManifestRequest);
      if (isLevel && !message.isTrimmed && !message.isStuck) return this.#stream();
    } else if (!message.isStuck || (this.state !== "streaming" && this.transfer?.stage !== "sending")) {
      return;
    }
    this.pause("refused");
    this.state = "waiting";
    this.review();
  }

  #stream(): void {
    this.state = "streaming";
    this.#expected = undefined;
    this.#joinIndex = Math.max(this.#leader.sealedPosition.lastIndex, 1);
  }

  #endTransfer(): void {
    if (!this.transfer) return;
    this.transfer.close();
    this.#peer.transfers.remove(this.transfer);
    this.transfer = undefined;
  }

  /** A copy answers in order, so an answer to one message also releases all that were sent before it. */
  #releaseIf(isAwaited: boolean | undefined, isAnswered: (sent: Unanswered) => boolean): void {
    if (isAwaited) this.#release(this.#unanswered.findLastIndex(isAnswered) + 1, true);
  }

  #release(count: number, isAnswered: boolean): void {
    if (count === 0) return;
    if (isAnswered) this.idleTicks = 0;
    for (const sent of this.#unanswered.splice(0, count)) {
      this.#peer.window.remove(sent, isAnswered);
      this.transfer?.stored(sent.bytes);
    }
    this.#peer.transfers.wake();
  }
}

/** A probe or a request for a manifest, as opposed to an entry or a piece of a transfer. */
function isProbeOrManifestRequest({ index, piece }: Unanswered): boolean {
  return index === undefined && piece === undefined;
}
