import { randomBytes } from "node:crypto";
import type { Access } from "../../access/access.ts";
import { answerTo } from "../../access/undecided.ts";
import type { Actor } from "../../catalog/attribution.ts";
import { Forwarder } from "../../queue/forwarder.ts";
import type { Message } from "../../queue/message.ts";
import type { Queue } from "../../queue/queue.ts";
import {
  countMatching,
  ListedWalk,
  type MessageState,
  OrderedWalk,
  type Place,
  STATE_FILTERS,
} from "../../queue/walk.ts";
import { BrokerError } from "../../runtime/broker-error.ts";
import { Cost } from "../../runtime/budget.ts";
import { sleep, yieldTurn } from "../../runtime/clock.ts";
import { State } from "../../storage/chunk.ts";
import type { EventFields } from "../../vhost/events.ts";
import type { HostedQueue } from "../../vhost/hosted-queue.ts";
import { address, checkDestination, describeDestination, type Destination } from "./destination.ts";
import type { Filter } from "./filter.ts";
import { requireLocalQueue, Search } from "./search.ts";

const SHARES_PER_BATCH = 10;
const HELD_POLL_MILLISECONDS = 20;
const MAX_SKIP_REASONS = 20;

export interface JobRequest {
  readonly actor?: Actor | undefined;
  readonly state: Exclude<MessageState, "unacked">;
  readonly ids?: readonly string[] | undefined;
  readonly filter: Filter;
  /** From a count of the messages. Those that have come since are left alone. */
  readonly asOf?: number | undefined;
  /** Ends the wait of delayed messages, which then go where they would have gone when due. */
  readonly isRelease?: boolean | undefined;
  /** Without this or `isRelease`, the messages are deleted. */
  readonly to?: Destination | undefined;
}

export interface JobReport {
  readonly id: string;
  readonly action: "redrive" | "move" | "release" | "delete";
  readonly user: string;
  readonly startedAt: number;
  readonly total: number;
  status: "running" | "done" | "cancelled" | "failed";
  examined: number;
  processed: number;
  /** How many messages were left as they are, by reason. */
  readonly skipped: Record<string, number>;
  error: string | null;
  finishedAt: number | null;
}

/** A message that is out of its consumers' reach until its destination has answered. */
interface Move {
  readonly lane: number;
  readonly position: number;
  readonly size: number;
}

/**
 * Moves, releases or deletes chosen messages, on their queue's leader. A moved message is settled only when its copies
 * are committed, so a crash can repeat it but not lose it.
 */
export class Job {
  readonly report: JobReport;
  /** Never rejects. */
  readonly finished: Promise<void>;
  readonly #hosted: HostedQueue;
  readonly #queue: Queue;
  readonly #access: Access;
  readonly #actor: Actor | undefined;
  readonly #to: Destination | undefined;
  readonly #walk: OrderedWalk | ListedWalk;
  readonly #search: Search;
  readonly #forwarder: Forwarder<Move>;
  #onProgress: (() => void) | undefined = undefined;
  /** The HTTP service is being asked about the next message's routing key. */
  #asking: Promise<void> | undefined = undefined;
  #settledCount = 0;

  #isCancelled = false;

  /** Throws `BrokerError` if the job cannot begin. */
  constructor(hosted: HostedQueue, access: Access, request: JobRequest) {
    const { actor, state, ids, filter, asOf = Infinity, to, isRelease = false } = request;
    this.#hosted = hosted;
    this.#queue = requireLocalQueue(hosted);
    this.#access = access;
    this.#actor = actor;
    this.#to = to;
    this.#forwarder = new Forwarder(hosted.vhost.context.turn, {
      onFailure: "stop",
      concluded: (move, failedTargets) => this.#concludeMove(move, failedTargets.length === 0),
      wake: () => this.#onProgress?.(),
    });
    this.#check();
    const { log } = this.#queue;
    const stateFilter = STATE_FILTERS[state];
    const listed = ids && new Set(ids);
    // Messages that arrive after the start are left out, or one that is dead-lettered back here would move for ever.
    this.#walk = listed
      ? new ListedWalk(log, stateFilter, listed)
      : new OrderedWalk(log, stateFilter, Math.min(asOf, log.nextSequence));
    this.#search = new Search(hosted, this.#walk, filter, isRelease || to !== undefined);
    this.report = {
      id: randomBytes(6).toString("hex"),
      action: isRelease ? "release" : to === undefined ? "delete" : to === "origin" ? "redrive" : "move",
      user: access.userName,
      startedAt: hosted.vhost.context.turn.now,
      total: listed?.size ?? countMatching(log, stateFilter),
      status: "running",
      examined: 0,
      processed: 0,
      skipped: {},
      error: null,
      finishedAt: null,
    };
    this.#audit("job.started", { state, ...describeDestination(to), total: this.report.total });
    this.finished = this.#run();
  }

  /** The batch that is under way is finished first. */
  cancel(): void {
    this.#isCancelled = true;
  }

  async #run(): Promise<void> {
    const { report } = this;
    const { turn, flow, fence } = this.#hosted.vhost.context;
    try {
      // A replicated queue passes on only what is committed.
      await this.#commit();
      let isAtEnd = false;
      while (!isAtEnd && !this.#isCancelled) {
        if (this.#asking) await this.#asking;
        const checking = this.#access.whenDecided(() => this.#check());
        if (checking) await checking;
        if (this.#to ? flow.isHeld || !this.#forwarder.hasRoom : fence.isRaised)
          await sleep(turn.clock, HELD_POLL_MILLISECONDS);
        else isAtEnd = await this.#runBatch();
        await yieldTurn(turn.clock);
      }
      report.status = isAtEnd ? "done" : "cancelled";
    } catch (error) {
      report.status = "failed";
      report.error = error instanceof BrokerError ? error.message : String(error);
    }
    report.finishedAt = turn.now;
    const { status, processed: messages, skipped, error } = report;
    this.#audit("job.ended", { status, messages, skipped, reason: error ?? undefined });
  }

  #audit(event: string, fields: EventFields): void {
    const {
      vhost,
      resource: [kind, name],
    } = this.#hosted;
    const { id, action } = this.report;
    vhost.context.events.record(event, { vhost: vhost.name, kind, name, id, action, ...fields }, this.#actor);
  }

  /** The user may lose a right, and the destination may go, while the job runs. */
  #check(): void {
    requireLocalQueue(this.#hosted, this.#queue);
    this.#access.check("read", ...this.#hosted.resource);
    if (this.#to) checkDestination(this.#hosted.vhost, this.#access, this.#to);
  }

  async #runBatch(): Promise<boolean> {
    try {
      return await this.#search.run(SHARES_PER_BATCH, (message, place) => this.#visit(message, place));
    } finally {
      const missing = this.#walk instanceof ListedWalk ? this.#walk.missingCount : 0;
      if (missing > 0) this.report.skipped["it is gone, or no longer in that state"] = missing;
      await this.#finishBatch(Math.min(this.report.total, this.#search.examined + missing));
    }
  }

  #visit(message: Message, place: Place): boolean {
    if (!this.#forwarder.hasRoom || this.#forwarder.failingTarget !== undefined) return false;
    const { lane, chunk, slot } = place;
    if (chunk.state(slot) !== State.waiting) {
      this.#skip("it is being passed on");
    } else if (this.#to) {
      try {
        this.#move(message, place, this.#to);
      } catch (error) {
        this.#asking = answerTo(error);
        return false;
      }
    } else {
      if (this.report.action === "release") this.#queue.releaseEarly(lane, chunk, slot);
      else lane.settleRecord(chunk, slot);
      this.#settledCount++;
    }
    return true;
  }

  #move(stored: Message, { lane, chunk, slot }: Place, to: Destination): void {
    const targets = address(this.#hosted.vhost, this.#access, to, stored);
    if (typeof targets === "string") return this.#skip(targets);
    // A message that moves to its own queue is copied, because the append can reuse the block that it lies in.
    const message = targets.includes(this.#hosted) ? stored.clone() : stored;
    message.prepareToPassOn(lane);
    message.wasQueued = message.mustFit = true;

    const { vhost } = this.#hosted;
    if (vhost.isTapped) vhost.passed({ kind: "move", message, queues: targets });
    lane.reserve(chunk, slot);
    this.#forwarder.offer({ lane: lane.id, position: message.position, size: message.bodyLength }, message, targets);
    this.#search.budget.spend(targets.length * 2 * Cost.browse);
  }

  /** This may come long after the job has ended, if the destination's commit timed out and was decided later. */
  #concludeMove({ lane, position, size }: Move, hasArrived: boolean): void {
    this.#queue.settle(lane, position, 1, size, hasArrived ? "ack" : "release");
    if (hasArrived) this.#settledCount++;
    // Held letters that were put back are to be offered again.
    else this.#queue.wake();
  }

  /** Waits for the answers to a batch. Throws unless all of it has arrived. */
  async #finishBatch(examined: number): Promise<void> {
    while (this.#forwarder.isBusy) await new Promise<void>((resolve) => (this.#onProgress = resolve));
    if (this.#settledCount > this.report.processed) await this.#commit();
    this.report.examined = examined;
    this.report.processed = this.#settledCount;
    const refuser = this.#forwarder.failingTarget;
    if (refuser === undefined) return;
    const destination = this.#hosted.vhost.describe("queue", refuser);
    throw new BrokerError("precondition-failed", `${destination} refused a message: it is full or down`);
  }

  async #commit(): Promise<void> {
    if (await requireLocalQueue(this.#hosted, this.#queue).barrier().outcome()) return;
    throw new BrokerError("unavailable", "the queue could not store its changes");
  }

  #skip(reason: string): void {
    const { skipped } = this.report;
    const key = reason in skipped || Object.keys(skipped).length < MAX_SKIP_REASONS ? reason : "other reasons";
    skipped[key] = (skipped[key] ?? 0) + 1;
  }
}
