import type { Change } from "../catalog/catalog.ts";
import { type ExchangeDefinition, newId, type QueueDefinition } from "../catalog/definitions.ts";
import type { Binding, Exchange } from "./exchange.ts";
import type { HostedQueue } from "./hosted-queue.ts";
import type { VirtualHost } from "./virtual-host.ts";

/** Condemns the queue at once, so that no message can slip in after the decision, and then deletes it. */
export function removeQueue(queue: HostedQueue): Promise<void> {
  const { context } = queue.vhost;
  context.version++;
  return (queue.removal ??= (async () => {
    try {
      await queue.handle.flushDeadLetters();
      const sources = sourcesOf(queue.incoming);
      const wasRemoved = await context.catalog.change((change) => {
        const isCurrent = removeIfCurrent(change, queue.definition);
        // A delayed exchange whose queue was lost with its nodes starts again with an empty one.
        if (isCurrent && queue.resource[0] === "exchange")
          change.put(queue.vhost.place({ ...queue.definition, id: newId() }));
        return isCurrent;
      });
      if (wasRemoved) context.churn.queuesDeleted++;
      await removeAbandonedExchanges(queue.vhost, sources);
    } catch (error) {
      queue.removal = undefined;
      context.version++;
      throw error;
    }
  })());
}

/** Removes the exchange if `isDue` still says so when the change commits. */
export async function removeExchange(vhost: VirtualHost, exchange: Exchange, isDue: () => boolean): Promise<void> {
  const sources = sourcesOf(exchange.incoming);
  const wasRemoved = await vhost.context.catalog.change(
    (change) => isDue() && removeIfCurrent(change, exchange.definition),
  );
  if (wasRemoved) await removeAbandonedExchanges(vhost, sources);
}

/** An auto-delete exchange goes with its last binding. */
export async function removeAbandonedExchanges(vhost: VirtualHost, exchanges: Iterable<Exchange>): Promise<void> {
  await vhost.deadBindingsRemoved;
  for (const exchange of exchanges) {
    if (exchange.definition.autoDelete) await removeExchange(vhost, exchange, () => exchange.outgoing.size === 0);
  }
}

/** By id, so that a late clean-up spares a newer namesake. */
function removeIfCurrent(change: Change, definition: QueueDefinition | ExchangeDefinition): boolean {
  const isCurrent = change.current(definition)?.id === definition.id;
  if (isCurrent) change.remove(definition);
  return isCurrent;
}

function sourcesOf(bindings: Iterable<Binding>): Set<Exchange> {
  const sources = new Set<Exchange>();
  for (const { source } of bindings) sources.add(source);
  return sources;
}
