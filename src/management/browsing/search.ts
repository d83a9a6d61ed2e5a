import { Message } from "../../queue/message.ts";
import { Queue } from "../../queue/queue.ts";
import type { Place, Walk } from "../../queue/walk.ts";
import { BrokerError } from "../../runtime/broker-error.ts";
import { Budget, Cost } from "../../runtime/budget.ts";
import { yieldTurn } from "../../runtime/clock.ts";
import type { HostedQueue } from "../../vhost/hosted-queue.ts";
import type { Engine } from "../../vhost/queue-handle.ts";
import { BodyText } from "./body-text.ts";
import { type Filter, matchesHead } from "./filter.ts";

/** Returns false to stop before this message, which the next run then offers again. */
export type Visitor = (message: Message, place: Place) => boolean;

/** The queue's engine on this node. Throws unless this node leads the queue, and the engine is still `since`. */
export function requireEngine(hosted: HostedQueue, since = hosted.handle.local): Engine {
  if (hosted.isGone) throw new BrokerError("not-found", `${hosted.describe()} was deleted`);
  if (since && since === hosted.handle.local && !hosted.vhost.isClosed) return since;
  throw new BrokerError("unavailable", `this node no longer serves ${hosted.describe()}: try again`);
}

/** The same, for work that takes messages out. */
export function requireLocalQueue(hosted: HostedQueue, since?: Queue): Queue {
  const engine = requireEngine(hosted, since);
  if (engine instanceof Queue) return engine;
  throw new BrokerError(
    "precondition-failed",
    `${hosted.describe()} is a stream, whose messages only retention removes`,
  );
}

/**
 * Reads the messages along a walk that match a filter, from disk if need be. It yields after each share of work, and
 * fails if this node has stopped leading the queue meanwhile.
 */
export class Search {
  /** A visitor spends from this for the work that it does beyond reading. */
  readonly budget = new Budget();
  examined = 0;
  readonly #hosted: HostedQueue;
  readonly #engine: Engine;
  readonly #walk: Walk;
  readonly #filter: Filter;
  readonly #text: BodyText | undefined;
  readonly #needsBody: boolean;
  readonly #message = new Message();

  constructor(hosted: HostedQueue, walk: Walk, filter: Filter, needsBody: boolean) {
    this.#hosted = hosted;
    this.#engine = requireEngine(hosted);
    this.#walk = walk;
    this.#filter = filter;
    this.#text = filter.body ? new BodyText(filter.body) : undefined;
    this.#needsBody = needsBody || this.#text !== undefined;
  }

  /** Goes on until the visitor stops it, or it has used so many shares. Resolves to whether the walk is at its end. */
  async run(shares: number, visit: Visitor): Promise<boolean> {
    this.budget.reset();
    for (let used = 0; used < shares;) {
      requireEngine(this.#hosted, this.#engine);
      const outcome = this.#runSlice(visit);
      this.#message.forget();
      if (typeof outcome === "boolean") return outcome;
      await outcome;
      if (this.budget.mustYieldAfter(0)) used++;
    }
    return false;
  }

  #runSlice(visit: Visitor): boolean | Promise<void> {
    while (!this.budget.isSpent) {
      this.budget.spend(Cost.browse);
      const place = this.#walk.seek();
      if (place === "end") return true;
      if (place === "again") continue;
      const outcome = place instanceof Promise ? place : this.#examine(place, visit);
      if (outcome === false) return false;
      if (outcome !== true) {
        this.budget.spend(Cost.diskRead);
        return outcome;
      }
      this.examined++;
      this.#walk.advance();
    }
    return yieldTurn(this.#hosted.vhost.context.turn.clock);
  }

  #examine(place: Place, visit: Visitor): boolean | Promise<void> {
    const { lane, chunk, slot } = place;
    const message = place.message ?? this.#message.readFrom(lane, chunk, slot);
    this.budget.spend(message.propertiesLength * Cost.browsedPropertyByte);
    if (!matchesHead(this.#filter, message)) return true;
    if (this.#needsBody) {
      // Fetching a damaged body would settle its record.
      if (message.sharedBody?.isDamaged) return true;
      const loading = lane.fetch(chunk, slot, true);
      if (loading) return loading;
      this.budget.spend(message.bodyLength * Cost.browsedBodyByte);
    }
    return (this.#text !== undefined && !this.#text.isIn(message.readBody(), this.budget)) || visit(message, place);
  }
}
