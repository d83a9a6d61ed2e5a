import { EPOCHS, LANES_PER_EPOCH } from "../../session/unacked-page.ts";

/** The deliveries that one leader has made to this node's clients, and that they have yet to settle. */
export interface Epoch {
  /** Added to each delivery's lane. */
  readonly laneOffset: number;
  outstanding: number;
}

/**
 * Used when all other offsets are taken. Its settlements are ignored, which can repeat a message but never settles the
 * wrong one.
 */
const SPARE_OFFSET = (EPOCHS - 1) * LANES_PER_EPOCH;

/**
 * Tells which leader a delivery came from, by an offset that is added to its lane. There are few offsets, so they are
 * used again, but never while a client still holds a delivery that has one.
 */
export class DeliveryEpochs {
  current: Epoch = { laneOffset: 0, outstanding: 0 };
  /** Made on first use. By offset, the earlier epochs that have outstanding deliveries. */
  #earlier: Map<number, Epoch> | undefined = undefined;

  /** The queue has another leader, or none. */
  advance(): void {
    const { current } = this;
    if (current.outstanding > 0) (this.#earlier ??= new Map()).set(current.laneOffset, current);
    let laneOffset = 0;
    while (laneOffset < SPARE_OFFSET && this.#earlier?.has(laneOffset)) laneOffset += LANES_PER_EPOCH;
    this.current = { laneOffset, outstanding: 0 };
  }

  isCurrent(lane: number): boolean {
    const { laneOffset } = this.current;
    return lane >= laneOffset && lane < laneOffset + LANES_PER_EPOCH && laneOffset !== SPARE_OFFSET;
  }

  /** Says whether the deliveries came from the present leader. */
  settle(lane: number, count: number): boolean {
    const isCurrent = this.isCurrent(lane);
    const epoch = isCurrent ? this.current : this.#earlier?.get(lane - (lane % LANES_PER_EPOCH));
    if (epoch && (epoch.outstanding -= count) <= 0 && !isCurrent) this.#earlier!.delete(epoch.laneOffset);
    return isCurrent;
  }
}
