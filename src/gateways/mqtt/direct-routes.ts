import { EMPTY_TABLE } from "../../protocols/amqp091/field-table.ts";
import type { Target } from "../../queue/forwarder.ts";
import type { Envelope, Rule } from "../../routing/matcher.ts";
import { TopicMatcher } from "../../routing/topic.ts";

/** A key, and the targets that are bound with it, each as often as it has asked. Most keys have one, and need no map. */
interface Route extends Rule {
  first: Target | undefined;
  others: Map<Target, number> | undefined;
}

/** Bindings that exist only in this node's memory, so that making one costs no change of definitions. */
export class DirectRoutes {
  readonly #routes = new Map<string, Route>();
  readonly #matcher = new TopicMatcher<Route>();

  get keys(): string[] {
    return [...this.#routes.keys()];
  }

  /** Says whether the key is new. */
  add(routingKey: string, target: Target): boolean {
    const known = this.#routes.get(routingKey);
    if (known) {
      (known.others ??= new Map()).set(target, (known.others.get(target) ?? 0) + 1);
      return false;
    }
    const route = { routingKey, arguments: EMPTY_TABLE, destinationName: "", first: target, others: undefined };
    this.#routes.set(routingKey, route);
    this.#matcher.add(route);
    return true;
  }

  /** Says whether the key has lost its last target. */
  remove(routingKey: string, target: Target): boolean {
    const route = this.#routes.get(routingKey)!;
    const count = route.others?.get(target);
    if (count === undefined) route.first = undefined;
    else if (count > 1) route.others!.set(target, count - 1);
    else route.others!.delete(target);
    if (route.first || route.others?.size) return false;
    this.#routes.delete(routingKey);
    this.#matcher.remove(route);
    return true;
  }

  match(keys: readonly string[]): Target[] {
    const routes: Route[] = [];
    this.#matcher.match(envelopeOf(keys), routes);
    if (routes.length === 0) return [];
    if (routes.length === 1 && !routes[0]!.others) return [routes[0]!.first!];
    const targets = new Set<Target>();
    for (const { first, others } of routes) {
      if (first) targets.add(first);
      for (const target of others?.keys() ?? []) targets.add(target);
    }
    return [...targets];
  }
}

export function envelopeOf(keys: readonly string[]): Envelope {
  return { keys, headers: () => EMPTY_TABLE, property: () => undefined };
}
