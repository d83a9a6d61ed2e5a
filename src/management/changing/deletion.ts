import { encodeProperties } from "../../protocols/amqp091/properties.ts";
import { Message } from "../../queue/message.ts";
import type { Binding, Exchange } from "../../vhost/exchange.ts";
import type { HostedQueue } from "../../vhost/hosted-queue.ts";
import type { VirtualHost } from "../../vhost/virtual-host.ts";
import { explain } from "../browsing/explanation.ts";

/** What deleting one queue, exchange or binding does to the rest of its vhost. */
export interface Deletion {
  /** The exchanges that go, among them those that are auto-delete and lose their last binding. */
  readonly exchanges: ReadonlySet<Exchange>;
  readonly bindings: ReadonlySet<Binding>;
  /** The queues whose dead letters can go to what is deleted. */
  readonly deadLettering: readonly HostedQueue[];
  /** The exchanges that lose their alternate exchange. */
  readonly diverting: readonly Exchange[];
}

export function planDeletion(vhost: VirtualHost, subject: HostedQueue | Exchange | Binding): Deletion {
  const exchanges = new Set<Exchange>();
  const bindings = new Set<Binding>();
  const remove = (exchange: Exchange): void => {
    exchanges.add(exchange);
    for (const binding of [...exchange.incoming, ...exchange.outgoing]) bindings.add(binding);
  };
  if ("source" in subject) bindings.add(subject);
  else if (subject.kind === "exchange") remove(subject);
  else for (const binding of subject.incoming) bindings.add(binding);

  // The loop also visits the bindings that it adds.
  const lostBy = new Map<Exchange, number>();
  for (const { source } of bindings) {
    lostBy.set(source, (lostBy.get(source) ?? 0) + 1);
    if (source.definition.autoDelete && lostBy.get(source) === source.outgoing.size) remove(source);
  }

  const names = new Set<string | undefined>(Array.from(exchanges, ({ name }) => name));
  const leadsThere = "kind" in subject && subject.kind === "queue" ? deadLettersTo(subject) : () => false;
  return {
    exchanges,
    bindings,
    deadLettering: [...vhost.queues.values()].filter(
      (queue) => queue !== subject && (names.has(queue.settings.deadLetterExchange) || leadsThere(queue)),
    ),
    diverting: [...vhost.exchanges.values()].filter((each) => names.has(each.alternateName) && !exchanges.has(each)),
  };
}

/** Returns the test of whether a queue's dead letters can reach `target`. */
function deadLettersTo(target: HostedQueue): (source: HostedQueue) => boolean {
  const { vhost } = target;
  const upstream = upstreamOf(target);
  const goesByKey = [...upstream].every(({ routingType }) => ["direct", "topic", "fanout"].includes(routingType));
  const letter = new Message();
  letter.setProperties(encodeProperties({}));
  return (source) => {
    const { deadLetterExchange: name, deadLetterRoutingKey: key } = source.settings;
    const exchange = name === undefined ? undefined : vhost.exchanges.get(name);
    if (!exchange || (name !== "" && !upstream.has(exchange))) return false;
    const keys = key === undefined ? keysOfMessagesIn(source) : [key];
    if (name === "") return keys?.includes(target.name) ?? false;
    if (!keys || !goesByKey) return true;
    return keys.some((each) => explain(vhost, exchange, [each], letter).queues.some((to) => to.name === target.name));
  };
}

/** The exchanges from which bindings and alternate exchanges lead to the queue. */
function upstreamOf({ vhost, incoming }: HostedQueue): Set<Exchange> {
  const diverting = [...vhost.exchanges.values()].filter(({ alternateName }) => alternateName !== undefined);
  const upstream = new Set(Array.from(incoming, ({ source }) => source));
  for (const exchange of upstream) {
    for (const { source } of exchange.incoming) upstream.add(source);
    for (const each of diverting) if (each.alternateName === exchange.name) upstream.add(each);
  }
  return upstream;
}

/** Nothing if they can have any key. */
function keysOfMessagesIn({ name, incoming }: HostedQueue): string[] | undefined {
  const bindings = [...incoming];
  const areKnown = bindings.every(({ source }) => source.routingType === "direct");
  return areKnown ? [name, ...bindings.map(({ routingKey }) => routingKey)] : undefined;
}
