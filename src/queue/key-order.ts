import type { OrderBy } from "../protocols/amqp091/order-by.ts";
import { Budget, Cost } from "../runtime/budget.ts";
import { yieldTurn } from "../runtime/clock.ts";
import type { Turn } from "../runtime/turn.ts";
import { type Chunk, State } from "../storage/chunk.ts";
import type { Lane, LaneObserver } from "../storage/lane.ts";
import type { QueueLog } from "../storage/queue-log.ts";
import type { Backlog, MessageSource } from "./backlog.ts";
import { Fifo } from "./fifo.ts";
import { addressOf, KEY_LIMITS, type KeyLine, KeyLines, laneOf, positionOf } from "./key-lines.ts";
import { Message } from "./message.ts";
import { type KeyReader, keyReaderFor } from "./order-key.ts";
import { type OrderReport, reportOn } from "./order-report.ts";
import { type Bookmark, SequenceCursor, START } from "./sequence-cursor.ts";
import { retryDelay, type RetrySettings } from "./settings.ts";

/** A refill that has found something for its line ends after this many records, so that other lines get their turn. */
const RECORDS_PER_REFILL = 65_536;

/** Records that the frontier may have passed, and that can be delivered if they are waiting and have no key. */
interface Loose {
  readonly lane: Lane;
  position: number;
  readonly end: number;
  wereReleased: boolean;
}

/** A second reading of part of the queue, for a line that has run empty. Other lines that lack this part share it. */
interface Refill {
  readonly line: KeyLine;
  readonly cursor: SequenceCursor;
  readonly startSequence: number;
  /** The lines that it has met, and whether each has had room for all so far. */
  readonly sharers: Map<KeyLine, boolean>;
  recordCount: number;
}

type Step = "found" | "again" | "wait";

/**
 * Chooses the next message of a queue with `x-order-by`: at most one of each key is out, and each key's come in order.
 *
 * A cursor, the frontier, reads the queue as far as consumers need. A message whose key is busy joins that key's line,
 * and stays waiting in its lane, so expiry, limits and purges treat it like any other. Nothing here is stored: after a
 * restart or a failover every message is waiting again, and is read from the start.
 */
export class KeyOrder implements MessageSource, LaneObserver {
  lane!: Lane;
  chunk!: Chunk;
  slot = 0;
  endSlot = 0;
  loading: Promise<void> | undefined = undefined;
  /** Whether the message that `seek` has found may have been delivered. A lane's `takenBelow` says that of too many. */
  isRedelivery = false;
  /** After `seek` has returned false: nothing can be delivered until a message is published, settled or due. */
  isExhausted = false;
  readonly orderBy: OrderBy;
  readonly #log: QueueLog;
  readonly #backlog: Backlog;
  readonly #turn: Turn;
  readonly #wake: () => void;
  readonly #readKey: KeyReader;
  readonly #lines: KeyLines;
  readonly #message = new Message();
  readonly #budget = new Budget();
  readonly #frontier = new SequenceCursor(START);
  /** By lane, the `takenBelow` of the time before this began. */
  readonly #takenBefore: Map<number, number>;
  /** By lane and position, the line of each message that has been offered as the first of its key. */
  readonly #firsts = new Map<number, Map<number, KeyLine>>();
  readonly #listed = new Fifo<KeyLine>();
  readonly #loose = new Fifo<Loose>();
  readonly #emptied = new Fifo<KeyLine>();
  #refill: Refill | undefined = undefined;

  constructor(orderBy: OrderBy, log: QueueLog, backlog: Backlog, turn: Turn, wake: () => void, limits = KEY_LIMITS) {
    this.orderBy = orderBy;
    this.#log = log;
    this.#backlog = backlog;
    this.#turn = turn;
    this.#wake = wake;
    this.#readKey = keyReaderFor(orderBy);
    this.#lines = new KeyLines(limits);
    this.#takenBefore = new Map(backlog.lanes.map(({ id, takenBelow }) => [id, takenBelow]));
  }

  seek(): boolean {
    let step: Step = "again";
    this.loading = undefined;
    this.isExhausted = false;
    while (step === "again") {
      if (this.#budget.mustYieldAfter(Cost.orderStep)) step = this.#await(yieldTurn(this.#turn.clock));
      else if (this.#loose.length > 0) step = this.#examineLoose(this.#loose.first);
      else if (this.#listed.length > 0) step = this.#examineLine(this.#listed.first);
      else if (this.#refill !== undefined) step = this.#continueRefill(this.#refill);
      else if (this.#emptied.length > 0) step = this.#beginRefill(this.#emptied.shift());
      else step = this.#advanceFrontier();
    }
    return step === "found";
  }

  /** A message that has waited elsewhere for its retry is back, as the lane's last. Without a key it goes first. */
  readmitted(lane: Lane): void {
    this.#loose.push({ lane, position: lane.nextPosition - 1, end: lane.nextPosition, wereReleased: false });
  }

  /** Makes the keys of these deliveries wait for a retry, once they are released. Returns false if they have none. */
  holdForRetry(lane: Lane, first: number, count: number, settings: RetrySettings): boolean {
    const lines = this.#linesIn(lane, first, count);
    for (const line of lines) {
      const position = positionOf(line.addresses[0]!);
      const chunk = lane.find(position)!;
      line.retry = this.#turn.clock.after(
        retryDelay(chunk.deliveryCount(position - chunk.first), settings),
        () => {
          line.retry = undefined;
          this.#list(line);
        },
        "rule",
      );
    }
    return lines.length > 0;
  }

  released(lane: Lane, first: number, count: number): void {
    const lines = this.#linesIn(lane, first, count);
    for (const line of lines) {
      line.isRedelivery = true;
      this.#list(line);
    }
    if (lines.length === count) return;
    // The message that was found last is still listed, and would be found again before this range.
    const offered = this.#loose.length > 0 ? this.#loose.first : undefined;
    if (offered?.lane === lane && offered.position >= first && offered.position < first + count)
      offered.wereReleased = true;
    this.#loose.push({ lane, position: first, end: first + count, wereReleased: true });
  }

  removed(lane: Lane, first: number, count: number): void {
    if (count > 1) return this.#linesIn(lane, first, count).forEach((line) => this.#dropFirst(lane, line));
    const line = this.#firsts.get(lane.id)?.get(first);
    if (line !== undefined) this.#dropFirst(lane, line);
  }

  report(): OrderReport {
    return reportOn(this.#lines, this.#log, this.#turn.now);
  }

  close(): void {
    for (const lane of this.#backlog.lanes) lane.observer = undefined;
    for (const { retry } of this.#lines.byKey.values()) retry?.cancel();
  }

  /** A line stays first in the list until its message has been taken, so `seek` finds that again until then. */
  #examineLine(line: KeyLine): Step {
    const address = line.addresses[0];
    if (address !== undefined && line.retry === undefined) {
      const lane = this.#log.lane(laneOf(address));
      const position = positionOf(address);
      const chunk = lane.find(position);
      const state = chunk?.state(position - chunk.first) ?? State.settled;
      if (state === State.settled) {
        this.#lines.removeFirst(line);
        return "again";
      }
      if (line.since === 0) {
        line.since = this.#turn.now;
        this.#firsts.get(lane.id)!.set(position, line);
      }
      if (state === State.waiting) return this.#offer(lane, chunk!, position, line.isRedelivery);
    }
    this.#listed.shift();
    line.isListed = false;
    if (address === undefined && line.resumeAt !== undefined) this.#emptied.push(line);
    else if (address === undefined) this.#forget(line);
    return "again";
  }

  #examineLoose(loose: Loose): Step {
    const { lane, position } = loose;
    const chunk = lane.find(position);
    const slot = position - (chunk?.first ?? 0);
    if (chunk?.state(slot) === State.waiting) {
      const loading = lane.fetch(chunk, slot, false);
      if (loading !== undefined || !this.#isCommitted(chunk.sequence(slot))) return this.#await(loading);
      const isRedelivery = loose.wereReleased && position < lane.takenBelow;
      if (this.#keyAt(lane, chunk, slot) === "") return this.#offer(lane, chunk, position, isRedelivery);
    }
    if (++loose.position === loose.end) this.#loose.shift();
    return "again";
  }

  #advanceFrontier(): Step {
    const frontier = this.#frontier;
    if (!frontier.seek(this.#backlog.lanes)) {
      this.isExhausted = frontier.loading === undefined;
      return this.#await(frontier.loading);
    }
    if (!this.#isCommitted(frontier.sequence)) return "wait";
    const { lane, chunk, slot } = frontier;
    if (lane.observer !== this) {
      lane.observer = this;
      this.#firsts.set(lane.id, new Map());
    }
    const position = chunk.first + slot;
    const key = this.#keyAt(lane, chunk, slot);
    const line = this.#lines.byKey.get(key);
    if (key === "") {
      this.#loose.push({ lane, position, end: position + 1, wereReleased: false });
    } else if (line === undefined) {
      this.isExhausted = this.#lines.isFull;
      if (this.isExhausted) return "wait";
      this.#append(this.#lines.open(key, addressOf(lane.id, position)));
    } else if (line.resumeAt === undefined && !this.#join(line, frontier)) {
      line.resumeAt = frontier.bookmark;
    }
    frontier.advance();
    return "again";
  }

  #beginRefill(line: KeyLine): Step {
    const { resumeAt } = line;
    if (resumeAt === undefined || line.addresses.length > 0) return "again";
    const sharers = new Map([[line, true]]);
    const cursor = new SequenceCursor(resumeAt);
    this.#refill = { line, cursor, startSequence: resumeAt.sequence, sharers, recordCount: 0 };
    return "again";
  }

  #continueRefill(refill: Refill): Step {
    const { cursor, sharers } = refill;
    const isFound = cursor.seek(this.#backlog.lanes);
    if (cursor.loading !== undefined) return this.#await(cursor.loading);
    if (!isFound || cursor.sequence >= this.#frontier.sequence) return this.#endRefill(undefined);

    const line = this.#lines.byKey.get(this.#keyAt(cursor.lane, cursor.chunk, cursor.slot));
    const resumeSequence = line?.resumeAt?.sequence ?? -1;
    const lacksThis = resumeSequence >= refill.startSequence && resumeSequence <= cursor.sequence;
    if (line !== undefined && lacksThis && sharers.get(line) !== false) {
      const hasJoined = this.#join(line, cursor);
      sharers.set(line, hasJoined);
      if (!hasJoined) line.resumeAt = cursor.bookmark;
    }
    cursor.advance();
    const isLong = ++refill.recordCount >= RECORDS_PER_REFILL && refill.line.addresses.length > 0;
    return isLong || sharers.get(refill.line) === false ? this.#endRefill(cursor.bookmark) : "again";
  }

  /** Without a bookmark, it has reached the frontier, so the lines that had room are complete. */
  #endRefill(bookmark: Bookmark | undefined): Step {
    for (const [line, hadRoom] of this.#refill!.sharers) {
      if (hadRoom) line.resumeAt = bookmark;
      if (line.addresses.length === 0) this.#append(line);
    }
    this.#refill = undefined;
    return "again";
  }

  /** Adds the cursor's record to a line, if there is room. */
  #join(line: KeyLine, { lane, chunk, slot }: SequenceCursor): boolean {
    if (!this.#lines.hasRoomIn(line)) return false;
    this.#lines.add(line, addressOf(lane.id, chunk.first + slot));
    if (line.addresses.length === 1) this.#append(line);
    return true;
  }

  #offer(lane: Lane, chunk: Chunk, position: number, isRedelivery: boolean): Step {
    this.lane = lane;
    this.chunk = chunk;
    this.slot = position - chunk.first;
    this.endSlot = this.slot + 1;
    this.isRedelivery = isRedelivery || position < (this.#takenBefore.get(lane.id) ?? 0);
    this.loading = lane.fetch(chunk, this.slot, true);
    return this.loading === undefined ? "found" : "wait";
  }

  #await(loading: Promise<void> | undefined): Step {
    this.loading = loading;
    return "wait";
  }

  #dropFirst(lane: Lane, line: KeyLine): void {
    this.#firsts.get(lane.id)!.delete(positionOf(line.addresses[0]!));
    line.retry?.cancel();
    line.retry = undefined;
    this.#lines.removeFirst(line);
    if (line.addresses.length > 0 || line.resumeAt !== undefined || line.isListed) this.#list(line);
    else this.#forget(line);
  }

  #list(line: KeyLine): void {
    this.#append(line);
    this.#wake();
  }

  #append(line: KeyLine): void {
    if (!line.isListed) this.#listed.push(line);
    line.isListed = true;
  }

  #forget(line: KeyLine): void {
    if (this.#lines.isFull) this.#wake();
    this.#lines.byKey.delete(line.key);
  }

  /** The lines whose first message is in this range. */
  #linesIn(lane: Lane, first: number, count: number): KeyLine[] {
    const firsts = this.#firsts.get(lane.id);
    const lines: KeyLine[] = [];
    if (firsts === undefined) return lines;
    if (count > firsts.size) {
      for (const [position, line] of firsts) if (position >= first && position < first + count) lines.push(line);
      return lines;
    }
    for (let position = first; position < first + count; position++) {
      const line = firsts.get(position);
      if (line !== undefined) lines.push(line);
    }
    return lines;
  }

  #keyAt(lane: Lane, chunk: Chunk, slot: number): string {
    const key = this.#readKey(this.#message.readFrom(lane, chunk, slot));
    this.#message.forget();
    return key;
  }

  #isCommitted(sequence: number): boolean {
    return sequence < this.#backlog.committedBelow;
  }
}
