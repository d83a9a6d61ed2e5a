import { type Chunk, State } from "../storage/chunk.ts";
import { Commit } from "../storage/commit.ts";
import { type Lane, laneIdOf } from "../storage/lane.ts";
import type { QueueLog } from "../storage/queue-log.ts";
import type { DeliveryHold } from "./delivery-hold.ts";
import type { Message } from "./message.ts";

/**
 * A queue's log keeps its records in lanes, two for each rank: one transient, one durable. Ranks up to 255 are the
 * priorities of ready messages. The higher ones hold dead letters on their way (`outgoing`) or without a destination
 * (`stranded`), delayed messages, deduplication keys, and messages that await deduplication (`unchecked`).
 */
export const Rank = {
  lastPriority: 255,
  outgoing: 256,
  stranded: 257,
  delayed: 258,
  keys: 259,
  unchecked: 260,
  /** Values that are looked up by key and never delivered, such as MQTT's retained messages. */
  table: 261,
} as const;

/** Finds the message that a queue is to deliver next. `Backlog` documents each member. */
export interface MessageSource {
  readonly lane: Lane;
  readonly chunk: Chunk;
  readonly slot: number;
  readonly endSlot: number;
  readonly loading: Promise<void> | undefined;
  seek(needsBody: true): boolean;
}

/**
 * The waiting records of a range of ranks, read in order: highest rank first, and by sequence number within a rank. It
 * is a view of the log's lanes, and sees a new lane only if that was made by its own `append`.
 */
export class Backlog implements MessageSource {
  /** Highest id first, so that the two lanes of a rank are neighbours. */
  readonly lanes: Lane[];

  // Where the first message is, after `seek` has returned true.
  lane!: Lane;
  chunk!: Chunk;
  slot = 0;
  /** The run that begins at `slot` ends before this slot. Its waiting records come next, and can be read too. */
  endSlot = 0;
  /** After `seek` has returned false: when to try again, or nothing if the backlog is empty. */
  loading: Promise<void> | undefined = undefined;

  precedence: Precedence | undefined = undefined;
  hold: DeliveryHold | undefined = undefined;

  readonly #log: QueueLog;
  #lastLane: Lane | undefined = undefined;

  constructor(log: QueueLog, firstRank: number, lastRank = firstRank) {
    this.#log = log;
    this.lanes = [...log.lanes.values()].filter(({ rank }) => rank >= firstRank && rank <= lastRank);
    this.lanes.sort(byFallingId);
  }

  get count(): number {
    let count = 0;
    for (const lane of this.lanes) count += lane.waitingCount;
    return count;
  }

  get size(): number {
    let size = 0;
    for (const lane of this.lanes) size += lane.waitingSize;
    return size;
  }

  /** Waiting or taken. */
  get liveCount(): number {
    return this.lanes.reduce((sum, lane) => sum + lane.liveCount, 0);
  }

  get liveSize(): number {
    return this.lanes.reduce((sum, lane) => sum + lane.liveSize, 0);
  }

  /** With `isAckEnough`, the commit also succeeds if a consumer acks the message before it is synced. */
  append(
    message: Pick<Message, "appendTo">,
    rank: number,
    isDurable: boolean,
    now: number,
    deadline: number,
    isAckEnough = false,
  ): Commit {
    const id = laneIdOf(rank, isDurable);
    const lane = this.#lastLane?.id === id ? this.#lastLane : this.#useLane(id);
    message.appendTo(lane, this.#log.takeSequence(), now, deadline);
    return isDurable ? this.#log.commitOfLast(lane, isAckEnough) : Commit.DONE;
  }

  /** The lane of the record that was appended last. */
  get lastLane(): Lane {
    return this.#lastLane!;
  }

  /** Sets the delivery count of the record that was appended last. */
  setLastDeliveryCount(deliveryCount: number): void {
    this.#lastLane!.setDeliveryCount(this.#lastLane!.nextPosition - 1, deliveryCount);
  }

  /**
   * The time to compare deadlines with. A replicated queue delivers a message only once it is committed, so this stays
   * just before the oldest pending entry: a slow commit must not expire a message that nobody could take.
   */
  horizon(now: number): number {
    return Math.min(now, (this.#log.rule?.pendingSince ?? Infinity) - 1, (this.hold?.pendingSince ?? Infinity) - 1);
  }

  /** Records from this sequence number on must not be delivered yet. */
  get committedBelow(): number {
    return Math.min(this.#log.rule?.committedBelow ?? Infinity, this.hold?.committedBelow ?? Infinity);
  }

  /** Finds the first message, and says whether it can be read now. One that is not committed counts as not there. */
  seek(needsBody: boolean): boolean {
    if (!this.seekFirst(needsBody)) return false;
    const { committedBelow } = this;
    if (committedBelow === Infinity) return true;
    let low = this.slot;
    for (let high = this.endSlot; low < high;) {
      const middle = (low + high) >>> 1;
      // A settled record's sequence number may not be in memory. A run of deliveries stops at such a record anyway.
      if (this.chunk.state(middle) === State.settled || this.chunk.sequence(middle) >= committedBelow) high = middle;
      else low = middle + 1;
    }
    this.endSlot = low;
    return low > this.slot;
  }

  /** Like `seek`, but committed or not. */
  seekFirst(needsBody: boolean): boolean {
    const limits = this.precedence?.limits(this.lanes);
    if (limits === undefined) return this.#seekAmong(this.lanes, needsBody);
    const isReadable = this.#seekAmong([...limits.keys()], needsBody);
    this.endSlot = Math.min(this.endSlot, limits.get(this.lane)! - this.chunk.first);
    return isReadable;
  }

  purge(): number {
    return this.lanes.reduce((sum, lane) => sum + lane.purge(), 0);
  }

  #seekAmong(lanes: readonly Lane[], needsBody: boolean): boolean {
    for (let index = 0; index < lanes.length; index++) {
      const lane = lanes[index]!;
      if (lane.waitingCount === 0) continue;
      const twin = index + 1 < lanes.length ? lanes[index + 1]! : undefined;
      if (twin === undefined || twin.waitingCount === 0 || twin.rank !== lane.rank) {
        return this.#seekIn(lane, needsBody);
      }
      if (!this.#seekIn(lane, false)) return false;
      const sequence = this.chunk.sequence(this.slot);
      if (!this.#seekIn(twin, false)) return false;
      const isReadable = this.#seekIn(this.chunk.sequence(this.slot) < sequence ? twin : lane, needsBody);
      this.endSlot = this.slot + 1;
      return isReadable;
    }
    this.loading = undefined;
    return false;
  }

  #seekIn(lane: Lane, needsBody: boolean): boolean {
    const chunk = lane.head()!;
    this.lane = lane;
    this.chunk = chunk;
    this.slot = chunk.firstWaitingSlot();
    this.endSlot = chunk.bodies === undefined ? chunk.count : this.slot + 1;
    this.loading = lane.fetch(chunk, this.slot, needsBody);
    return this.loading === undefined;
  }

  #useLane(id: number): Lane {
    const isNew = !this.#log.lanes.has(id);
    const lane = this.#log.lane(id);
    if (isNew) {
      this.lanes.push(lane);
      this.lanes.sort(byFallingId);
    }
    this.#lastLane = lane;
    return lane;
  }
}

/** Puts some messages ahead of the usual order. */
export interface Precedence {
  /** The lanes that have such messages waiting, in the given order, each with the position at which those end. */
  limits(lanes: readonly Lane[]): Map<Lane, number> | undefined;
}

function byFallingId(left: Lane, right: Lane): number {
  return right.id - left.id;
}
