import type { Block } from "../bytes/block.ts";
import { Cost } from "../runtime/budget.ts";
import { State } from "../storage/chunk.ts";
import type { QueueLog } from "../storage/queue-log.ts";
import { Backlog, Rank } from "./backlog.ts";
import type { Discarder } from "./discarder.ts";
import { type KeyMemory, keyOf } from "./key-memory.ts";
import { KeySet } from "./key-set.ts";
import { Message } from "./message.ts";
import { OrderedWalk } from "./walk.ts";

/** A message's place is packed into one number: `position * LANES + lane`. */
const LANES = 1024;

/**
 * The keys of the messages that are in a queue: ready, unacked or waiting for a retry. Each is kept with the place of
 * its message, and counts until that record is settled, so settling costs nothing. None is stored: they are read
 * from the messages again.
 */
export class QueuedKeys implements KeyMemory {
  readonly #log: QueueLog;
  readonly #discarder: Discarder;
  readonly #keys = new KeySet((place) => this.#isLive(place));
  /** What was in the log when the queue started, and is not in the set yet. */
  readonly #unread: OrderedWalk[];

  constructor(log: QueueLog, discarder: Discarder) {
    this.#log = log;
    this.#discarder = discarder;
    const rankRanges = [
      [0, Rank.lastPriority],
      [Rank.delayed, Rank.delayed],
    ] as const;
    this.#unread = rankRanges
      .filter(([first, last]) => new Backlog(log, first, last).liveCount > 0)
      .map((ranks) => new OrderedWalk(log, { ranks }, log.nextSequence));
  }

  get isLoaded(): boolean {
    return this.#unread.length === 0;
  }

  work(): Promise<void> | undefined {
    const { budget } = this.#discarder;
    for (; !this.isLoaded && !budget.isSpent; budget.spend(Cost.keyRead)) {
      const walk = this.#unread.at(-1)!;
      const place = walk.seek();
      if (place instanceof Promise) return place;
      if (place === "end") this.#unread.pop();
      if (typeof place === "string") continue;
      const message = new Message().readFrom(place.lane, place.chunk, place.slot);
      this.#add(message, message.lane, message.position);
      walk.advance();
    }
    return undefined;
  }

  has(key: Block): boolean {
    return this.#keys.has(key.view, 0);
  }

  placed(message: Message, { lastLane }: Backlog): void {
    this.#add(message, lastLane.id, lastLane.nextPosition - 1);
  }

  #add(message: Message, lane: number, position: number): void {
    const key = keyOf(message);
    if (key) this.#keys.add(key.view, 0, position * LANES + lane);
  }

  #isLive(place: number): boolean {
    const position = Math.floor(place / LANES);
    const chunk = this.#log.lanes.get(place % LANES)?.find(position);
    return chunk !== undefined && chunk.state(position - chunk.first) !== State.settled;
  }
}
