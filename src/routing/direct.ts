import type { Envelope, Matcher, Rule } from "./matcher.ts";

/** Matches the bindings whose key equals one of the message's. A key is indexed only while it has a binding. */
export class DirectMatcher<Binding extends Rule> implements Matcher<Binding> {
  readonly #byKey = new Map<string, Set<Binding>>();

  add(binding: Binding): void {
    this.#byKey.set(binding.routingKey, (this.#byKey.get(binding.routingKey) ?? new Set<Binding>()).add(binding));
  }

  remove(binding: Binding): void {
    const bindings = this.#byKey.get(binding.routingKey);
    if (bindings?.delete(binding) && bindings.size === 0) this.#byKey.delete(binding.routingKey);
  }

  match({ keys }: Envelope, into: Binding[]): void {
    for (const key of keys) {
      const bindings = this.#byKey.get(key);
      if (bindings) for (const binding of bindings) into.push(binding);
    }
  }
}
