import type { Queue } from "../../../queue/queue.ts";
import { BrokerError } from "../../../runtime/broker-error.ts";
import { Budget, Cost } from "../../../runtime/budget.ts";
import { yieldTurn } from "../../../runtime/clock.ts";
import type { HostedQueue } from "../../../vhost/hosted-queue.ts";
import type { MqttOptions } from "../options.ts";
import type { Wills } from "../wills.ts";
import { CLAIM, Claims } from "./claims.ts";
import type { StoreAnswers, StoredWill, StoreRequest } from "./protocol.ts";
import { RETAINED, RetainedMessages } from "./retained.ts";
import { SESSION, type SessionEffects, SessionRecords } from "./sessions.ts";
import { Table } from "./table.ts";

/** How often the leader asks whether the nodes that have clients are still running. */
export const REVIEW_MILLISECONDS = 5000;
/** A node that does not answer this many times in a row has stopped. */
const SILENT_REVIEWS = 3;

export interface LeaderEffects extends Omit<SessionEffects, "isLeading" | "publishWill"> {
  readonly wills: Wills;
  /** The id of a node's process. Rejects if it cannot be reached. */
  runOf(node: string): Promise<string>;
}

/** Answers the requests to a vhost's store, for as long as this node leads its queue in one term. */
export class StoreLeader {
  readonly engine: Queue;
  readonly #queue: HostedQueue;
  readonly #effects: LeaderEffects;
  readonly #table: Table;
  readonly #sessions: SessionRecords;
  readonly #retained: RetainedMessages;
  readonly #claims: Claims;
  readonly #loading: Promise<void>;
  readonly #silences = new Map<string, number>();
  #nextReviewAt = 0;

  constructor(queue: HostedQueue, engine: Queue, options: MqttOptions, effects: LeaderEffects) {
    this.engine = engine;
    this.#queue = queue;
    this.#effects = effects;
    this.#table = new Table(engine.log, queue.vhost.context.turn);
    this.#sessions = new SessionRecords(this.#table, {
      ...effects,
      isLeading: this.#isLeading,
      publishWill: (will) => this.#publishWill(will),
    });
    this.#claims = new Claims(this.#table, ({ clientId, sessionId }) => this.#sessions.idOf(clientId) === sessionId);
    this.#retained = new RetainedMessages(this.#table, options);
    this.#loading = this.#table.load((kind, key, value, row) => {
      if (kind === SESSION) this.#sessions.loaded(key, value, row);
      else if (kind === RETAINED) this.#retained.loaded(value, row);
      else if (kind === CLAIM) this.#claims.loaded(key, value, row);
    }, this.#isLeading);
  }

  /** Starts the requests in order. Resolves when all that they have changed or seen is committed. */
  async answer(requests: readonly StoreRequest[]): Promise<StoreAnswers> {
    await this.#loading;
    const { clock } = this.#effects;
    const budget = new Budget();
    const pending: unknown[] = [];
    for (const request of requests) {
      this.#check(true);
      const answer = this.#apply(request, clock.now());
      pending.push(answer);
      const cost = Cost.request + (Array.isArray(answer) ? answer.length * Cost.routingKey : 0);
      if (budget.mustYieldAfter(cost)) await yieldTurn(clock);
    }
    const answers = await Promise.all(pending);
    this.#check(true);
    this.#check(await this.#table.committed().outcome());
    return { answers, sweepIn: Math.min(this.#sessions.nextDueAt - clock.now(), REVIEW_MILLISECONDS) };
  }

  readonly #isLeading = (): boolean => this.#queue.handle.local === this.engine && !this.#queue.isGone;

  #check(isCommitted: boolean): void {
    if (!isCommitted || !this.#isLeading())
      throw new BrokerError("unavailable", "MQTT's sessions and retained messages cannot be stored at the moment");
  }

  #apply([name, request]: StoreRequest, now: number): unknown {
    switch (name) {
      case "open":
        return this.#sessions.open(request);
      case "find":
        return this.#sessions.find(request.clientId);
      case "sessions":
        return this.#sessions.list(request);
      case "save":
        return this.#sessions.save(request.clientId, request.record);
      case "isShared":
        return this.#sessions.isShared(request.queue);
      case "claim":
        return this.#claims.claim(request.key, request.claimant, now);
      case "release":
        this.#claims.release(request.key, now);
        return null;
      case "retain":
        return this.#retained.retain(request.message, now);
      case "match":
        return this.#retained.match(request.filter, now);
      case "read":
        return this.#retained.read(request.topics);
      case "describe":
        return this.#retained.describe(request.topics);
      case "sweep":
        this.#sweep(now);
        return null;
    }
  }

  /** It is retained as it is routed, so that no new subscriber misses it, and before its client can say anything newer. */
  #publishWill(will: StoredWill): Promise<StoredWill | undefined> {
    return this.#effects.wills.publish(will, (message) => {
      if (message.retain && this.#isLeading()) this.#retained.retain(message, this.#effects.clock.now());
    });
  }

  #sweep(now: number): void {
    if (this.#queue.isFenced) return;
    this.#sessions.sweep(now);
    if (now < this.#nextReviewAt) return;
    this.#nextReviewAt = now + REVIEW_MILLISECONDS * 0.9;
    this.#retained.dropExpired(now);
    this.#claims.sweep(now);
    for (const node of this.#sessions.nodes) void this.#review(node);
  }

  async #review(node: string): Promise<void> {
    const run = await this.#effects.runOf(node).catch(() => undefined);
    const silences = run === undefined ? (this.#silences.get(node) ?? 0) + 1 : 0;
    this.#silences.set(node, silences);
    if (run !== undefined || silences >= SILENT_REVIEWS)
      this.#sessions.disconnect((record) => record.node === node && record.run !== run);
  }
}
