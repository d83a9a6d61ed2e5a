import type { Content } from "../../protocols/amqp091/content.ts";
import type { Binding, Exchange } from "../../vhost/exchange.ts";
import type { VirtualHost } from "../../vhost/virtual-host.ts";

/** One step of a message's route. `binding` is set only if `via` is `binding`. */
export interface Hop {
  readonly via: "binding" | "alternate-exchange" | "default";
  readonly source: Exchange;
  readonly destination: { readonly kind: "queue" | "exchange"; readonly name: string };
  readonly binding?: Binding;
}

export interface Explanation {
  readonly queues: readonly { readonly name: string; readonly path: readonly Hop[] }[];
  /** The exchanges that the message reached, and where nothing matched. */
  readonly unmatched: readonly { readonly exchange: Exchange; readonly reason: string }[];
}

/** Watches the router at work on a message that is never published. */
export function explain(vhost: VirtualHost, first: Exchange, keys: readonly string[], content: Content): Explanation {
  const arrivals = { exchange: new Map<string, Hop>(), queue: new Map<string, Hop>() };
  const unmatched: Explanation["unmatched"][number][] = [];
  const arrive = (hop: Hop): void => {
    const { kind, name } = hop.destination;
    if (hop.destination !== first && !arrivals[kind].has(name)) arrivals[kind].set(name, hop);
  };

  const targets = vhost.router.route(first, keys, content, (source, matches, alternate) => {
    for (const binding of matches) arrive({ via: "binding", source, destination: binding.destination, binding });
    if (alternate) arrive({ via: "alternate-exchange", source, destination: alternate });
    if (matches.length === 0) unmatched.push({ exchange: source, reason: whyUnmatched(source, keys, alternate) });
  });

  const nameless = vhost.requireExchange("");
  if ((first === nameless || arrivals.exchange.has("")) && targets.length === 0) {
    unmatched.push({ exchange: nameless, reason: `there is no queue named ${quoted(keys)}` });
  }
  const queues = targets.map(({ name }) => {
    const path = [
      arrivals.queue.get(name) ?? { via: "default", source: nameless, destination: { kind: "queue", name } },
    ];
    for (let hop; (hop = arrivals.exchange.get(path.at(-1)!.source.name));) path.push(hop);
    return { name, path: path.reverse() };
  });
  return { queues, unmatched };
}

function whyUnmatched(exchange: Exchange, keys: readonly string[], alternate: Exchange | undefined): string {
  const { name, routingType, outgoing, alternateName } = exchange;
  const subject = routingType === "headers" ? "the headers" : `the routing key ${quoted(keys)}`;
  const reason =
    outgoing.size === 0 ? `exchange '${name}' has no bindings` : `no binding of exchange '${name}' matches ${subject}`;
  const isMissing = alternateName !== undefined && !alternate;
  return isMissing ? `${reason}, and its alternate exchange '${alternateName}' does not exist` : reason;
}

/** Names only the first key, because a `CC` header can hold thousands. */
function quoted(keys: readonly string[]): string {
  return `'${keys[0]}'${keys.length > 1 ? ", or any in CC or BCC" : ""}`;
}
