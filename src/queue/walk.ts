import { type Chunk, State } from "../storage/chunk.ts";
import { type Lane, laneIdOf } from "../storage/lane.ts";
import type { QueueLog } from "../storage/queue-log.ts";
import { Rank } from "./backlog.ts";
import { enqueuedAtOf, type Message } from "./message.ts";

/** The records of some ranks that are waiting, taken, or either. */
export interface MessageFilter {
  readonly ranks: readonly [first: number, last: number];
  readonly state?: number;
}

/** Where the messages are, for each state that users know. */
export const STATE_FILTERS = {
  ready: { ranks: [0, Rank.lastPriority], state: State.waiting },
  unacked: { ranks: [0, Rank.lastPriority], state: State.taken },
  delayed: { ranks: [Rank.delayed, Rank.delayed] },
  held: { ranks: [Rank.outgoing, Rank.stranded] },
} as const satisfies Record<string, MessageFilter>;

export type MessageState = keyof typeof STATE_FILTERS;

export const ID_PATTERN = /^\d{1,3}-\d{1,15}-[\da-z]{1,11}$/;
export const CURSOR_PATTERN = /^\d{1,3}-\d{1,15}-\d{1,15}$/;

/**
 * A message's id, for browsing. Transient positions start again after a restart, so the id includes the enqueue time.
 */
export function idOf({ lane, position, enqueuedAt }: Pick<Message, "lane" | "position" | "enqueuedAt">): string {
  return `${lane}-${position}-${Math.floor(enqueuedAt).toString(36)}`;
}

export function countMatching(log: QueueLog, stateFilter: MessageFilter): number {
  return matchingLanes(log, stateFilter).reduce((sum, lane) => sum + countIn(lane, stateFilter), 0);
}

/** A resident record. It is valid until the next `await`. */
export interface Place {
  readonly lane: Lane;
  readonly chunk: Chunk;
  readonly slot: number;
  /** Set in a stream, where a record can hold many messages. */
  readonly message?: Message;
}

/** A way through some records that changes none of them. The log may change between any two calls. */
export interface Walk {
  /** Does a small step towards the current record. After `again` or a promise, call it again. */
  seek(): Place | Promise<void> | "again" | "end";
  /** Leaves the record that `seek` has just found. */
  advance(): void;
}

/** How far one lane has been read. */
interface Bookmark {
  position: number;
  /** Of the record at `position`, so that two lanes can be merged without both being in memory. */
  sequence: number | undefined;
}

/**
 * Visits the records that match a filter, in the order of delivery: highest rank first, and by sequence number within a
 * rank. It leaves out those from `sequenceBelow` on, and pins no chunk between calls.
 */
export class OrderedWalk implements Walk {
  readonly #log: QueueLog;
  readonly #stateFilter: MessageFilter;
  readonly #sequenceBelow: number;
  #rank: number;
  #bookmarks: Bookmark[];
  #current: Bookmark | undefined = undefined;

  constructor(
    log: QueueLog,
    stateFilter: MessageFilter,
    sequenceBelow: number,
    cursor = `${stateFilter.ranks[1]}-0-0`,
  ) {
    const [rank, ...positions] = cursor.split("-").map(Number);
    this.#log = log;
    this.#stateFilter = stateFilter;
    this.#sequenceBelow = sequenceBelow;
    this.#rank = rank!;
    this.#bookmarks = positions.map(bookmarkAt);
  }

  /** Another walk that is given this goes on from here, on any copy of the log. */
  get cursor(): string {
    return [this.#rank, ...this.#bookmarks.map(({ position }) => position)].join("-");
  }

  seek(): ReturnType<Walk["seek"]> {
    const [firstRank, lastRank] = this.#stateFilter.ranks;
    if (this.#rank < firstRank) return "end";
    let first: Place | undefined;
    let lowest = this.#sequenceBelow;
    for (let side = 0; side < 2 && this.#rank <= lastRank; side++) {
      const bookmark = this.#bookmarks[side]!;
      const place = this.#seekIn(this.#log.lanes.get(laneIdOf(this.#rank, side === 1)), bookmark);
      if (place === "end") continue;
      if (place === "again" || place instanceof Promise) return place;
      if (bookmark.sequence! >= lowest) continue;
      first = place;
      lowest = bookmark.sequence!;
      this.#current = bookmark;
    }
    if (first) return first.lane.fetch(first.chunk, first.slot, false) ?? first;

    const ranks = matchingLanes(this.#log, this.#stateFilter).map(({ rank }) => rank);
    this.#rank = Math.max(-1, ...ranks.filter((rank) => rank < this.#rank));
    this.#bookmarks = [0, 0].map(bookmarkAt);
    return this.#rank < 0 ? "end" : "again";
  }

  advance(): void {
    moveTo(this.#current!, this.#current!.position + 1);
  }

  /** Looks at one chunk at most. The place that it finds may not be resident. */
  #seekIn(lane: Lane | undefined, bookmark: Bookmark): ReturnType<Walk["seek"]> {
    const stateFilter = this.#stateFilter;
    const chunk = lane && countIn(lane, stateFilter) > 0 ? lane.findFrom(bookmark.position) : undefined;
    if (!lane || !chunk) return "end";
    const isWorthReading = countIn(chunk, stateFilter) > 0 && !chunk.isDamaged;
    let slot = isWorthReading ? Math.max(0, bookmark.position - chunk.first) : chunk.count;
    while (slot < chunk.count && !hasState(stateFilter, chunk, slot)) slot++;
    moveTo(bookmark, chunk.first + slot);
    if (slot === chunk.count) return "again";
    if (bookmark.sequence === undefined) {
      const loading = lane.fetch(chunk, slot, false);
      if (loading) return loading;
      bookmark.sequence = chunk.sequence(slot);
    }
    return { lane, chunk, slot };
  }
}

/** Visits the messages with the given ids, once each, by lane and position. It skips those that miss the filter. */
export class ListedWalk implements Walk {
  /** How many ids so far named no message that matches the filter. */
  missingCount = 0;
  readonly #log: QueueLog;
  readonly #stateFilter: MessageFilter;
  /** The last is the current one. */
  readonly #wanted: { id: string; lane: number; position: number }[];

  constructor(log: QueueLog, stateFilter: MessageFilter, ids: ReadonlySet<string>) {
    this.#log = log;
    this.#stateFilter = stateFilter;
    this.#wanted = Array.from(ids, (id) => {
      const [lane, position] = id.split("-", 2).map(Number) as [number, number];
      return { id, lane, position };
    }).sort((left, right) => left.lane - right.lane || right.position - left.position);
  }

  seek(): ReturnType<Walk["seek"]> {
    const wanted = this.#wanted.at(-1);
    if (!wanted) return "end";
    const lane = this.#log.lanes.get(wanted.lane);
    const chunk = lane && hasRank(this.#stateFilter, lane) ? lane.find(wanted.position) : undefined;
    const slot = wanted.position - (chunk?.first ?? 0);
    if (lane && chunk && !chunk.isDamaged && hasState(this.#stateFilter, chunk, slot)) {
      const loading = lane.fetch(chunk, slot, false);
      if (loading) return loading;
      if (idOf({ ...wanted, enqueuedAt: enqueuedAtOf(chunk, slot) }) === wanted.id) return { lane, chunk, slot };
    }
    this.missingCount++;
    this.advance();
    return "again";
  }

  advance(): void {
    this.#wanted.pop();
  }
}

function bookmarkAt(position: number): Bookmark {
  return { position, sequence: undefined };
}

function moveTo(bookmark: Bookmark, position: number): void {
  if (position !== bookmark.position) bookmark.sequence = undefined;
  bookmark.position = position;
}

function hasRank({ ranks: [first, last] }: MessageFilter, { rank }: Lane): boolean {
  return rank >= first && rank <= last;
}

function matchingLanes(log: QueueLog, stateFilter: MessageFilter): Lane[] {
  return [...log.lanes.values()].filter((lane) => hasRank(stateFilter, lane));
}

function countIn({ waitingCount, liveCount }: Lane | Chunk, { state }: MessageFilter): number {
  if (state === undefined) return liveCount;
  return state === State.waiting ? waitingCount : liveCount - waitingCount;
}

function hasState({ state }: MessageFilter, chunk: Chunk, slot: number): boolean {
  return state === undefined ? chunk.state(slot) !== State.settled : chunk.state(slot) === state;
}
