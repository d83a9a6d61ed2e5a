import type { Envelope, Matcher, Rule } from "./matcher.ts";

/** Matches every binding, whatever the message. */
export class FanoutMatcher<Binding extends Rule> implements Matcher<Binding> {
  readonly #bindings = new Set<Binding>();

  add(binding: Binding): void {
    this.#bindings.add(binding);
  }

  remove(binding: Binding): void {
    this.#bindings.delete(binding);
  }

  match(_envelope: Envelope, into: Binding[]): void {
    for (const binding of this.#bindings) into.push(binding);
  }
}
