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

const NOWHERE: readonly Target[] = [];

/** Follows a message through the exchanges of one vhost. */
export class Router implements Envelope {
  keys: readonly string[] = [];
  /** Whether the last route depended on more than exchange and keys. */
  hasReadContent = false;
  readonly #vhost: VirtualHost;
  #content: Content | undefined = undefined;
  #routing = 0;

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
    const routing = ++this.#routing;
    const targets: Target[] = [];
    const exchanges = [first];
    first.visitedBy = routing;

    const reach = (destination: Binding["destination"] | undefined): void => {
      if (destination === undefined || destination.visitedBy === routing) return;
      destination.visitedBy = routing;
      if (destination.kind === "exchange") exchanges.push(destination);
      else if (destination.removal === undefined) targets.push(destination);
    };
    for (const exchange of exchanges) {
      if (exchange.name === "") {
        for (const key of new Set(keys)) {
          const caller = this.#vhost.findCaller(key);
          if (caller) targets.push(caller);
          else reach(this.#vhost.queues.get(key));
        }
        continue;
      }
      // A watcher is shown where the message would go once it is due.
      if (exchange.delayQueue !== undefined && watch === undefined && delayOf(this.headers()) > 0) {
        reach(exchange.delayQueue);
        continue;
      }
      const matches: Binding[] = [];
      exchange.matcher.match(this, matches);
      for (const { destination } of matches) reach(destination);
      const isDiverted = exchange.alternateName !== undefined && !matches.some(leadsSomewhere);
      const alternate = isDiverted ? this.#vhost.exchanges.get(exchange.alternateName!) : undefined;
      reach(alternate);
      watch?.(exchange, matches, alternate);
    }
    this.#content = undefined;
    return targets;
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
