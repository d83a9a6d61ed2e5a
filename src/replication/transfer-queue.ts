import { Cost, perShare } from "../runtime/budget.ts";
import { Phase, Task, type Turn } from "../runtime/turn.ts";
import type { PeerWindow } from "./peer-window.ts";

/** How many manifests are requested at once. That costs little, and most copies that return have missed little. */
const MANIFESTS_AT_ONCE = 64;
const TRANSFERS_AT_ONCE = 4;
/** A transfer that is shorter than a piece mostly waits for one read of the disk, so this many can share a place. */
const SHORT_TRANSFERS_PER_PLACE = 16;
const PIECES_IN_FLIGHT = 4;

/** What a `TransferQueue` needs of a `Transfer`. */
export interface Paced {
  readonly stage: "queued" | "asking" | "sending";
  /** Its queue's publishers are waiting for it. */
  readonly isUrgent: boolean;
  readonly remainingBytes: number;
  ask(): void;
  /** Sends one piece, or ends the transfer. Returns false if it is waiting for the disk or for the peer. */
  step(): boolean;
}

/**
 * The transfers from this node to one peer. A few run at a time: the urgent ones first, and then the shortest, so that
 * copies get back in sync one after another rather than all at the end.
 */
export class TransferQueue {
  readonly #transfers = new Set<Paced>();
  readonly #window: PeerWindow;
  readonly #pieceBytes: number;
  readonly #task: Task;

  constructor(turn: Turn, window: PeerWindow, pieceBytes: number) {
    this.#window = window;
    this.#pieceBytes = pieceBytes;
    this.#task = new Task(turn, Phase.seal, () => this.#run());
  }

  add(transfer: Paced): void {
    this.#transfers.add(transfer);
    this.wake();
  }

  remove(transfer: Paced): void {
    this.#transfers.delete(transfer);
    this.wake();
  }

  wake(): void {
    if (this.#transfers.size > 0) this.#task.schedule();
  }

  #run(): void {
    const urgent = new Set([...this.#transfers].filter(({ isUrgent }) => isUrgent));
    const inOrder = [...urgent, ...[...this.#transfers].filter((transfer) => !urgent.has(transfer))];
    const at = (stage: Paced["stage"]): Paced[] => inOrder.filter((transfer) => transfer.stage === stage);
    const room = Math.max(0, MANIFESTS_AT_ONCE - at("asking").length);
    for (const transfer of at("queued").slice(0, room)) transfer.ask();

    const sending = at("sending").sort(
      (left, right) =>
        Number(urgent.has(right)) - Number(urgent.has(left)) || left.remainingBytes - right.remainingBytes,
    );
    let steps = perShare(Cost.transferPiece);
    let places = TRANSFERS_AT_ONCE;
    for (const transfer of sending) {
      while (this.#transfers.has(transfer)) {
        if (this.#window.pieceBytes >= PIECES_IN_FLIGHT * this.#pieceBytes) return;
        if (steps-- === 0) return this.wake();
        if (!transfer.step()) break;
      }
      if (!this.#transfers.has(transfer)) continue;
      places -= Math.min(1, Math.max(transfer.remainingBytes / this.#pieceBytes, 1 / SHORT_TRANSFERS_PER_PLACE));
      if (places <= 0) return;
    }
  }
}
