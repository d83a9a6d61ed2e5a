import type { Target } from "../queue/forwarder.ts";
import type { Message } from "../queue/message.ts";
import { Commit } from "../storage/commit.ts";
import type { Context } from "./context.ts";
import type { Exchange } from "./exchange.ts";
import type { Destinations, Router } from "./router.ts";
import type { Passage } from "./tracing/tap.ts";

const WARNING_INTERVAL_MILLISECONDS = 60_000;
/** A new exchange gets its bindings one by one. Letters that went on after the first would miss the other queues. */
const BINDING_MILLISECONDS = 1000;
/** With more missing destinations than this, any change of definitions may have brought one. */
const REMEMBERED_NAMES = 100;

/** Stands in for a queue that this node may not have heard of. The letter stays, and is routed again. */
const UNKNOWN_QUEUE: readonly Target[] = [{ name: "", publish: () => Commit.UNAVAILABLE }];

interface RoutingVhost extends Destinations {
  readonly name: string;
  readonly context: Context;
  readonly router: Router;
  readonly isTapped: boolean;
  passed(passage: Passage): void;
  exchangeById(id: string): Exchange | undefined;
}

/**
 * Routes the dead letters of one queue. It remembers which missing exchanges and queues its stranded letters need, so
 * that they are scanned again only when one of those may have been declared.
 */
export class LetterRoutes {
  readonly #vhost: RoutingVhost;
  readonly #queueName: string;
  /** Set for an exchange's hidden queue. */
  readonly #exchangeId: string | undefined;
  readonly #awaitedExchanges = new Set<string>();
  /** The awaited exchanges that did not exist. The others had no binding for a letter. */
  readonly #missingExchanges = new Set<string>();
  readonly #awaitedQueues = new Set<string>();
  /** The version of the definitions for which all that is awaited has been looked for. */
  #version = -1;
  /** Set while an awaited exchange exists, and is given time for its bindings. */
  #exchangeFoundAt: number | undefined = undefined;
  #nextWarningAt = 0;

  constructor(vhost: RoutingVhost, queueName: string, exchangeId: string | undefined) {
    this.#vhost = vhost;
    this.#queueName = queueName;
    this.#exchangeId = exchangeId;
  }

  route(letter: Message): readonly Target[] | undefined {
    const { exchanges, router, context } = this.#vhost;
    const { exchange: name, routingKey } = letter.readRoute();
    const keys = [routingKey, ...letter.extraKeys()];
    let targets: readonly Target[] | undefined;
    if (this.#exchangeId === undefined) {
      targets = exchanges.has(name) ? router.route(exchanges.get(name)!, keys, letter) : undefined;
      if (name === "" && targets?.length === 0) return undefined;
    } else {
      const own = this.#vhost.exchangeById(this.#exchangeId);
      targets = own ? router.release(own, keys, letter) : [];
    }
    if (targets?.length === 0 && !context.fence.mayDrop) return UNKNOWN_QUEUE;
    if (this.#vhost.isTapped && targets)
      this.#vhost.passed({ kind: this.#exchangeId ? "release" : "dead-letter", message: letter, queues: targets });
    return targets;
  }

  stranded(letter: Message): void {
    const { turn, logger, version } = this.#vhost.context;
    const route = letter.readRoute();
    if (this.#awaitedCount === 0) this.#version = version;
    if (this.#awaitedCount <= REMEMBERED_NAMES) {
      if (route.exchange !== "") this.#awaitedExchanges.add(route.exchange);
      else for (const key of [route.routingKey, ...letter.extraKeys()]) this.#awaitedQueues.add(key);
      if (!this.#vhost.exchanges.has(route.exchange)) this.#missingExchanges.add(route.exchange);
    }
    if (turn.now < this.#nextWarningAt) return;
    this.#nextWarningAt = turn.now + WARNING_INTERVAL_MILLISECONDS;
    const fields = { vhost: this.#vhost.name, queue: this.#queueName, ...route };
    logger.warn(fields, "dead letters are held, because their exchange or queue does not exist");
  }

  isBehindStranded(letter: Message): boolean {
    if (this.#awaitedCount === 0) return false;
    const { exchange, routingKey } = letter.readRoute();
    if (exchange !== "") return this.#missingExchanges.has(exchange);
    return [routingKey, ...letter.extraKeys()].some(
      (key) => this.#awaitedQueues.has(key) && this.#vhost.findQueue(key),
    );
  }

  hasNewRoutes(): boolean {
    const { exchanges, context } = this.#vhost;
    const { now } = context.turn;
    let isWorthLooking = Math.abs(now - (this.#exchangeFoundAt ?? now)) >= BINDING_MILLISECONDS;
    if (this.#version !== context.version) {
      this.#version = context.version;
      if ([...this.#awaitedExchanges].some((name) => exchanges.has(name))) this.#exchangeFoundAt ??= now;
      isWorthLooking ||=
        this.#awaitedCount > REMEMBERED_NAMES || [...this.#awaitedQueues].some((name) => this.#vhost.findQueue(name));
    }
    if (!isWorthLooking) return false;
    this.#exchangeFoundAt = undefined;
    this.#awaitedExchanges.clear();
    this.#missingExchanges.clear();
    this.#awaitedQueues.clear();
    return true;
  }

  get #awaitedCount(): number {
    return this.#awaitedExchanges.size + this.#awaitedQueues.size;
  }
}
