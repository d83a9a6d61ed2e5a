import { Snapshot } from "../storage/snapshot.ts";
import type { Entry } from "./history.ts";
import type { GroupMessage, Position } from "./messages.ts";
import type { Replica } from "./replica.ts";

const PIECES_IN_FLIGHT = 4;

interface Transfer {
  readonly snapshot: Snapshot;
  readonly number: number;
  sentPieces: number;
  storedPieces: number;
  isLoading: boolean;
}

/** What a leader knows of one other copy, and the sending of all that this copy lacks. */
export class Follower {
  readonly node: string;
  /** Unknown until the node has answered. */
  copy: string | undefined = undefined;
  /** `waiting` is for a snapshot that the policy does not allow yet. */
  state: "probing" | "waiting" | "copying" | "streaming" = "probing";
  /** Whether it has answered since its link was last made. While that was down, it may have chosen another leader. */
  isInTouch = false;
  /** The copy has this entry of the present term on disk, and so all before it. */
  syncedIndex = 0;
  /** How many of the leader's ticks have passed with something owed and nothing answered. */
  idleTicks = 0;
  /** How many have passed since a snapshot was begun. */
  copyingTicks = 0;
  readonly #replica: Replica;
  readonly #nextSnapshotNumber: () => number;
  readonly #spentIndex: () => number;
  #sentIndex = 0;
  /** The leader's last index when streaming began. */
  #joinIndex = 0;
  #inFlight: Entry[] = [];
  #inFlightBytes = 0;
  #transfer: Transfer | undefined = undefined;

  constructor(node: string, replica: Replica, nextSnapshotNumber: () => number, spentIndex: () => number) {
    this.node = node;
    this.#replica = replica;
    this.#nextSnapshotNumber = nextSnapshotNumber;
    this.#spentIndex = spentIndex;
  }

  get isCaughtUp(): boolean {
    return this.state === "streaming" && this.syncedIndex >= this.#joinIndex;
  }

  /** Whether an answer is due. */
  get isOwing(): boolean {
    if (!this.#replica.host.isUp(this.node) || this.state === "waiting") return false;
    return this.state !== "streaming" || this.syncedIndex < this.#sentIndex;
  }

  /** Sends nothing until the copy has said where it stands. */
  pause(): void {
    this.state = "probing";
    this.#transfer = undefined;
    this.#inFlight = [];
    this.#inFlightBytes = 0;
  }

  loseTouch(): void {
    this.isInTouch = false;
    this.pause();
  }

  probe(): void {
    this.pause();
    this.#replica.send(this.node, { kind: "probe" });
  }

  receive(message: GroupMessage & { kind: "position" | "piece-stored" }): void {
    this.isInTouch = true;
    if (message.copy !== this.copy) {
      if (this.copy !== undefined) this.pause();
      this.copy = message.copy;
      this.syncedIndex = 0;
    }
    if (message.kind === "position") {
      const syncedIndex = message.lastTerm === this.#replica.memo.term ? message.lastIndex : 0;
      if (syncedIndex > this.syncedIndex) this.idleTicks = 0;
      this.syncedIndex = message.isStuck ? syncedIndex : Math.max(this.syncedIndex, syncedIndex);
      while (this.#inFlight.length > 0 && this.#inFlight[0]!.index <= message.lastIndex) {
        this.#inFlightBytes -= this.#inFlight.shift()!.facts.length;
      }
      if (this.state === "probing" || (message.isStuck && this.state === "streaming")) this.#resumeFrom(message);
    } else if (message.snapshot === this.#transfer?.number) {
      this.idleTicks = 0;
      this.#transfer.storedPieces = Math.max(this.#transfer.storedPieces, message.piece + 1);
    }
    this.feed();
  }

  /** Sends as much as the window allows. */
  feed(): void {
    const replica = this.#replica;
    while (this.state === "streaming" && this.#inFlightBytes < replica.host.sizes.windowBytes) {
      const entry = replica.history.get(this.#sentIndex + 1);
      if (!entry) {
        if (this.#sentIndex < replica.leadership!.sealedIndex) this.state = "waiting";
        break;
      }
      const { index, term: entryTerm, previousTerm, facts } = entry;
      replica.send(
        this.node,
        { kind: "append", index, entryTerm, previousTerm, spentIndex: this.#spentIndex() },
        facts,
      );
      this.#sentIndex = index;
      this.#inFlight.push(entry);
      this.#inFlightBytes += facts.length;
    }
    if (this.state === "waiting" && replica.policy.maySendSnapshot(this.node)) this.#beginSnapshot();
    if (this.#transfer) this.#sendPieces(this.#transfer);
  }

  #resumeFrom({ lastTerm, lastIndex }: Position): void {
    const { history, leadership, memo } = this.#replica;
    const isLevel = lastTerm === memo.term && lastIndex === leadership!.sealedIndex;
    this.pause();
    if (isLevel || history.get(lastIndex + 1)?.previousTerm === lastTerm) this.#streamFrom(lastIndex);
    else this.state = "waiting";
  }

  #streamFrom(index: number): void {
    this.state = "streaming";
    this.#sentIndex = index;
    this.#joinIndex = this.#replica.leadership!.sealedIndex;
  }

  #beginSnapshot(): void {
    const { log, host } = this.#replica;
    this.pause();
    this.state = "copying";
    this.copyingTicks = 0;
    const snapshot = new Snapshot(log, host.sizes.pieceBytes);
    this.#transfer = { snapshot, number: this.#nextSnapshotNumber(), sentPieces: 0, storedPieces: 0, isLoading: false };
  }

  #sendPieces(transfer: Transfer): void {
    const replica = this.#replica;
    while (transfer === this.#transfer && !transfer.isLoading) {
      // The open entry is sealed at the end of the turn, which calls this again.
      if (transfer.sentPieces - transfer.storedPieces >= PIECES_IN_FLIGHT || replica.leadership!.hasOpenEntry) return;
      const next = transfer.snapshot.next();
      if (next instanceof Promise) {
        transfer.isLoading = true;
        void next.then(() => {
          transfer.isLoading = false;
          if (transfer === this.#transfer) this.feed();
        });
        return;
      }
      const end = next.isLast ? replica.position : undefined;
      replica.send(
        this.node,
        { kind: "snapshot", snapshot: transfer.number, piece: transfer.sentPieces++, end },
        next.facts,
      );
      if (!end) continue;
      this.#transfer = undefined;
      this.#streamFrom(end.lastIndex);
    }
  }
}
