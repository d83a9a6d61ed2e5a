import type { Turn } from "../../runtime/turn.ts";

/** Several times as long as a link may be silent. What is held up for longer is sent again, and marked by its sender. */
const IN_FLIGHT_MILLISECONDS = 10_000;

/**
 * Which nodes have lately sent a queue a letter that is marked as a possible repeat. Such a letter comes from the new
 * leader of its source, and the old leader's unmarked copy may still be on its way. So for a while the letters of all
 * other nodes are marked too.
 */
export class RecentRepeats {
  readonly #turn: Turn;
  /** Made on first use. */
  #lastAt: Map<string, number> | undefined = undefined;

  constructor(turn: Turn) {
    this.#turn = turn;
  }

  add(node: string): void {
    (this.#lastAt ??= new Map()).set(node, this.#turn.now);
  }

  /** Whether a letter from this node may have been overtaken by another node's copy of it. */
  mayHaveOvertaken(node: string): boolean {
    for (const [other, at] of this.#lastAt ?? []) {
      if (other !== node && Math.abs(this.#turn.now - at) < IN_FLIGHT_MILLISECONDS) return true;
    }
    return false;
  }
}
