import { Cost, perShare } from "../runtime/budget.ts";
import type { Timer } from "../runtime/clock.ts";
import { Phase, Task, type Turn } from "../runtime/turn.ts";
import { State } from "../storage/chunk.ts";
import type { Commit } from "../storage/commit.ts";
import type { Lane } from "../storage/lane.ts";
import type { QueueLog } from "../storage/queue-log.ts";
import { Backlog, Rank } from "./backlog.ts";
import { queuesInCycle, X_DEATH } from "./death.ts";
import { Forwarder, type Source, type Target } from "./forwarder.ts";
import { Message } from "./message.ts";
import type { DeathReason, DropReason, QueueSettings } from "./settings.ts";
import { OrderedWalk, type Place } from "./walk.ts";

/** Where a queue's dead letters go. */
export interface DeadLetterSink {
  /** The queue's own name, as a target. */
  readonly name: string;
  /** This node may have missed a change of definitions, so the queue must not expire, drop or dead-letter anything. */
  readonly isFenced: boolean;
  /** Returns nothing if the exchange, or the queue that the letter names, does not exist. */
  route(letter: Message): readonly Target[] | undefined;
  /** Reports a letter whose exchange or queue does not exist. It is held until that is declared. */
  stranded(letter: Message): void;
  /** Whether a reported letter has missed the same exchange or queue, so that this one would overtake it. */
  isBehindStranded(letter: Message): boolean;
  /** Whether a letter that was reported to `stranded` may have a destination now. A true answer clears the reports. */
  hasNewRoutes(): boolean;
  /** Counts messages that died, whether they became dead letters or were dropped. */
  died(reason: DeathReason, count: number): void;
  /** Counts messages that were dropped by rule. Of `message`, only the route and properties may be read. */
  dropped(reason: DropReason, count: number, message?: Message): void;
}

/** How often a queue with stranded letters asks whether they have somewhere to go. */
const RESCAN_MILLISECONDS = 200;
const STRANDED = { ranks: [Rank.stranded, Rank.stranded], state: State.waiting } as const;

/** A letter that is being forwarded. Its record stays taken, and is settled once its targets have it. */
interface Letter {
  readonly lane: Lane;
  readonly position: number;
  readonly size: number;
  readonly mayRepeat: boolean;
  readonly routingKey: string;
}

/** Whether anything was done, or else what to wait for. */
type Step = boolean | Promise<unknown>;

/**
 * The dead letters of one queue. A letter is written to the queue's own log in the same entry that settles the dead
 * message. Once that is committed it is forwarded: a crash can repeat it, marked as redelivered, but not lose it.
 */
export class DeadLetters implements Source<Letter> {
  #isAtMostOnce = false;
  /** In an exchange's hidden queue the letters are the exchange's own messages, so no check for cycles applies. */
  #belongsToExchange = false;
  readonly #log: QueueLog;
  readonly #turn: Turn;
  readonly #sink: DeadLetterSink;
  readonly #outgoing: Backlog;
  readonly #stranded: Backlog;
  readonly #forwarder: Forwarder<Letter>;
  readonly #message = new Message();
  readonly #task: Task;
  /** In an unreplicated log, the letters before this sequence number are on disk. */
  #storedBelow = 0;
  #storing: Commit | undefined = undefined;
  /** Set while the stranded letters are being routed again. Newer letters wait until it has finished. */
  #scan: { walk: OrderedWalk; startedAt: number } | undefined = undefined;
  #scanPause: Timer | undefined = undefined;
  #poll: Timer | undefined = undefined;
  #isWaiting = false;
  #isClosed = false;
  #idleListeners: (() => void)[] = [];

  constructor(log: QueueLog, turn: Turn, sink: DeadLetterSink) {
    this.#log = log;
    this.#turn = turn;
    this.#sink = sink;
    this.#outgoing = new Backlog(log, Rank.outgoing);
    this.#stranded = new Backlog(log, Rank.stranded);
    this.#forwarder = new Forwarder(turn, this);
    this.#task = new Task(turn, Phase.dispatch, () => this.#work());
    if (this.#stranded.count > 0) this.#beginScan();
    this.#task.schedule();
  }

  get onFailure(): "retry" | "skip" {
    return this.#isAtMostOnce ? "skip" : "retry";
  }

  get count(): number {
    return this.#outgoing.liveCount + this.#stranded.liveCount;
  }

  get size(): number {
    return this.#outgoing.liveSize + this.#stranded.liveSize;
  }

  /** Whether some wait for a target that is missing, full or down. */
  get areStuck(): boolean {
    return this.#stranded.count > 0 || (this.count > 0 && this.#forwarder.failingTarget !== undefined);
  }

  configure({ isAtMostOnce, belongsToExchange }: QueueSettings): void {
    this.#isAtMostOnce = isAtMostOnce;
    this.#belongsToExchange = belongsToExchange;
  }

  add(letter: Message, isDurable: boolean): Commit {
    this.#task.schedule();
    return this.#outgoing.append(letter, Rank.outgoing, isDurable, this.#turn.now, Infinity);
  }

  wake(): void {
    if (this.count > 0 || this.#idleListeners.length > 0) this.#task.schedule();
  }

  concluded({ lane, position, size }: Letter, failedTargets: readonly string[]): void {
    if (failedTargets.length > 0) this.#sink.dropped("maxlen", failedTargets.length);
    lane.settle(position, 1, size);
  }

  purgeStranded(): void {
    this.#stranded.purge();
  }

  /** Resolves when every letter that can be passed on now has been. */
  flush(): Promise<void> {
    this.#task.schedule();
    return new Promise((resolve) => this.#idleListeners.push(resolve));
  }

  close(): void {
    this.#isClosed = true;
    this.#forwarder.close();
    this.#poll?.cancel();
    this.#scanPause?.cancel();
    this.#becomeIdle();
  }

  #work(): void {
    if (this.#isClosed || this.#sink.isFenced || this.#log.rule?.mayDeliver === false) return this.#becomeIdle();
    this.#watchRoutes();
    let step: Step = true;
    for (let left = perShare(Cost.deadLetter); left > 0 && step === true; left--) step = this.#step();
    this.#message.forget();

    if (step === true) this.#task.schedule();
    else if (step !== false) this.#continueAfter(step);
    else if (this.#idleListeners.length > 0 && !this.#forwarder.isBusy && !this.#storing?.isPending) this.#becomeIdle();
    this.#watchRoutes();
  }

  #step(): Step {
    const retry = this.#forwarder.nextRetry();
    if (retry) return this.#offerAgain(retry);
    if (!this.#forwarder.hasRoom) return false;
    if (this.#scan) return this.#scanNext(this.#scan.walk);

    const outgoing = this.#outgoing;
    if (!outgoing.seek(true)) return outgoing.loading ?? false;
    if (!this.#isStored(outgoing)) return false;
    const letter = this.#read(outgoing);
    const targets = this.#route(letter);
    if (targets !== undefined || this.onFailure !== "retry") {
      this.#offer(letter, outgoing, targets ?? []);
      return true;
    }
    // Older letters may have been on their way when the target was deleted. They must be stranded first.
    const routingKey = letter.readRoutingKey();
    if (this.#forwarder.has((older) => older.routingKey === routingKey)) return false;
    this.#strand(letter, outgoing);
    return true;
  }

  /**
   * Whether the letter is on disk, starting a sync if not. If it were forwarded sooner, a crash would bring back the
   * original message, which would then be dead-lettered a second time.
   */
  #isStored({ lane, chunk, slot }: Place): boolean {
    const log = this.#log;
    if (!lane.isDurable || log.isReplicated || chunk.sequence(slot) < this.#storedBelow) return true;
    if (this.#storing?.latest.isPending) return false;
    const { nextSequence } = log;
    this.#storing = log.barrier();
    this.#storing.whenEachFinishes((result) => {
      if (result === "stored") this.#storedBelow = nextSequence;
      this.#task.schedule();
    });
    return this.#storing.succeeded;
  }

  /** A target that has just appeared gets nothing until the stranded letters are scanned again from the first. */
  #route(letter: Message): readonly Target[] | undefined {
    return this.onFailure === "retry" && this.#sink.isBehindStranded(letter) ? undefined : this.#sink.route(letter);
  }

  #read({ lane, chunk, slot }: Place): Message {
    const letter = this.#message.readFrom(lane, chunk, slot);
    letter.prepareToPassOn(lane);
    letter.wasQueued = !this.#belongsToExchange || letter.readHeader(X_DEATH) !== undefined;
    return letter;
  }

  #offer(letter: Message, { lane, chunk, slot }: Place, routed: readonly Target[]): void {
    const targets = this.#withoutCycle(letter, routed);
    if (routed.length === 0) this.#sink.dropped("unroutable", 1, letter);
    if (targets.length < routed.length) this.#sink.dropped("cycle", routed.length - targets.length, letter);
    const { position, bodyLength: size, mayRepeat } = letter;
    lane.take(chunk, slot);
    const item = { lane, position, size, mayRepeat, routingKey: letter.readRoutingKey() };
    this.#forwarder.offer(item, this.#detach(letter, targets), targets);
  }

  #offerAgain({ lane, position, size, mayRepeat }: Letter): Step {
    const chunk = lane.find(position);
    const slot = position - (chunk?.first ?? 0);
    if (chunk?.state(slot) !== State.taken || chunk.isDamaged) {
      if (chunk?.state(slot) === State.taken) lane.settle(position, 1, size);
      this.#forwarder.withdraw();
      return true;
    }
    const loading = lane.fetch(chunk, slot, true);
    if (loading) return loading;

    const letter = this.#read({ lane, chunk, slot });
    const routed = this.#route(letter);
    const hasGoneOut = this.#forwarder.retryMayRepeat;
    letter.mayRepeat = mayRepeat || (routed === undefined && hasGoneOut);
    if (routed === undefined) {
      this.#forwarder.withdraw();
      this.#strand(letter, { lane, chunk, slot });
    } else {
      const targets = this.#withoutCycle(letter, routed);
      if (targets.length === 0 && !hasGoneOut) this.#sink.dropped("unroutable", 1, letter);
      this.#forwarder.offerAgain(this.#detach(letter, targets), targets);
    }
    return true;
  }

  #withoutCycle(letter: Message, targets: readonly Target[]): readonly Target[] {
    const cycle = this.#belongsToExchange ? [] : queuesInCycle(letter);
    return targets.filter(({ name }) => !cycle.includes(name));
  }

  /**
   * A letter that goes back to its own queue is copied, because an append there can reuse the block that it lies in.
   */
  #detach(letter: Message, targets: readonly Target[]): Message {
    return targets.some(({ name }) => name === this.#sink.name) ? letter.clone() : letter;
  }

  #strand(letter: Message, { lane, chunk, slot }: Place): void {
    this.#sink.stranded(letter);
    if (this.#stranded.lanes.includes(lane)) return void lane.release(letter.position, 1, letter.bodyLength);
    this.#stranded.append(letter, Rank.stranded, lane.isDurable, letter.enqueuedAt, Infinity);
    lane.settleRecord(chunk, slot);
  }

  #watchRoutes(): void {
    if (this.#stranded.count === 0 || this.#scan) return;
    if (!this.#scanPause && this.#sink.hasNewRoutes()) return this.#beginScan();
    this.#poll ??= this.#turn.clock.after(RESCAN_MILLISECONDS, () => {
      this.#poll = undefined;
      this.#task.schedule();
    });
  }

  #beginScan(): void {
    this.#scan = { walk: new OrderedWalk(this.#log, STRANDED, Infinity), startedAt: this.#turn.now };
    this.#task.schedule();
  }

  /** A stranded letter stays until a queue takes it. An exchange that has just been declared may not be bound yet. */
  #scanNext(walk: OrderedWalk): Step {
    const place = walk.seek();
    if (place === "end") this.#endScan();
    if (typeof place === "string") return true;
    if (place instanceof Promise) return place;
    const loading = place.lane.fetch(place.chunk, place.slot, true);
    if (loading) return loading;

    walk.advance();
    const letter = this.#read(place);
    const targets = this.#route(letter);
    if (targets?.length) this.#offer(letter, place, targets);
    else this.#sink.stranded(letter);
    return true;
  }

  /** A scan holds up newer letters, so the next scan waits for as long as this one took. */
  #endScan(): void {
    const duration = Math.min(this.#turn.now - this.#scan!.startedAt, 60_000);
    this.#scan = undefined;
    if (duration > 0) this.#scanPause = this.#turn.clock.after(duration, () => (this.#scanPause = undefined));
  }

  #continueAfter(event: Promise<unknown>): void {
    if (this.#isWaiting) return;
    this.#isWaiting = true;
    void event.then(() => {
      this.#isWaiting = false;
      this.#work();
    });
  }

  #becomeIdle(): void {
    for (const listener of this.#idleListeners.splice(0)) listener();
  }
}
