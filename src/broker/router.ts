import type { Content } from "../amqp/content.ts";
import type { FieldTable } from "../amqp/field-table.ts";
import type { DeadLetterTarget } from "../queue/dead-letters.ts";
import { delayOf } from "../queue/delays.ts";
import type { Envelope } from "../routing/matcher.ts";
import type { Binding, Exchange } from "./exchange.ts";
import type { VirtualHost } from "./virtual-host.ts";

/** Something that takes messages: a queue, or a caller that waits for direct replies. */
export type Target = DeadLetterTarget;

/** Is told of each exchange that a message passes, apart from the default one. */
type Watcher = (exchange: Exchange, matches: readonly Binding[], alternate: Exchange | undefined) => void;

const NOWHERE: Target[] = [];

/** Follows a message through the exchanges of one vhost. */
export class Router implements Envelope {
  keys: readonly string[] = [];
  /** Whether the last route depended on more than exchange and keys. */
  hasReadContent = false;
  readonly #vhost: VirtualHost;
  #content: Content | undefined = undefined;
  #routing = 0;
  /** The exchanges that the message has reached and has yet to pass. */
  #onward: Exchange[] = [];
  #targets = NOWHERE;

  constructor(vhost: VirtualHost) {
    this.#vhost = vhost;
  }

  headers(): FieldTable {
    this.hasReadContent = true;
    return this.#content!.readHeaders();
  }

  property(name: Parameters<Envelope["property"]>[0]): string | number | undefined {
    this.hasReadContent = true;
    return this.#content!.readProperty(name);
  }

  /** Each target appears once, and each exchange is passed once, so cycles of bindings are harmless. */
  route(first: Exchange, keys: readonly string[], content: Content, watch?: Watcher): readonly Target[] {
    this.hasReadContent = false;
    if (first.name === "" && keys.length === 1) return this.#named(keys[0]!);
    this.keys = keys;
    this.#content = content;
    first.visitedBy = ++this.#routing;
    this.#targets = NOWHERE;
    // A malformed message can end a routing halfway.
    if (this.#onward.length > 0) this.#onward = [];
    for (let exchange: Exchange | undefined = first; exchange !== undefined; exchange = this.#onward.shift()) {
      if (exchange.name === "") this.#passDefaultExchange();
      // A watcher is shown where the message would go once it is due.
      else if (exchange.delayQueue && !watch && delayOf(this.headers()) > 0) this.#reach(exchange.delayQueue);
      else this.#pass(exchange, watch);
    }
    const targets = this.#targets;
    this.#content = undefined;
    this.#targets = NOWHERE;
    return targets;
  }

  #pass(exchange: Exchange, watch: Watcher | undefined): void {
    const matches: Binding[] = [];
    exchange.matcher.match(this, matches);
    for (const { destination } of matches) this.#reach(destination);
    const isDiverted = exchange.alternateName !== undefined && !matches.some(leadsSomewhere);
    const alternate = isDiverted ? this.#vhost.exchanges.get(exchange.alternateName!) : undefined;
    this.#reach(alternate);
    watch?.(exchange, matches, alternate);
  }

  #passDefaultExchange(): void {
    for (const key of new Set(this.keys)) {
      const caller = this.#vhost.findCaller(key);
      if (caller) this.#add(caller);
      else this.#reach(this.#vhost.queues.get(key));
    }
  }

  #reach(destination: Binding["destination"] | undefined): void {
    if (destination === undefined || destination.visitedBy === this.#routing) return;
    destination.visitedBy = this.#routing;
    if (destination.kind === "exchange") this.#onward.push(destination);
    else if (destination.removal === undefined) this.#add(destination);
  }

  #add(target: Target): void {
    if (this.#targets === NOWHERE) this.#targets = [target];
    else this.#targets.push(target);
  }

  #named(name: string): readonly Target[] {
    const queue = this.#vhost.findQueue(name);
    if (queue) return queue.alone;
    const caller = this.#vhost.findCaller(name);
    return caller ? [caller] : NOWHERE;
  }
}

function leadsSomewhere({ destination }: Binding): boolean {
  return destination.kind === "exchange" || destination.removal === undefined;
}
