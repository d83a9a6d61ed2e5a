import type { FieldTable } from "../protocols/amqp091/field-table.ts";

/** What a matcher needs to know of a binding. */
export interface Rule {
  readonly routingKey: string;
  readonly arguments: FieldTable;
  /** Names the destination the same way on every node and after every restart. */
  readonly destinationName: string;
}

/** What a matcher may ask of a message. A route that depends on more than the routing key cannot be cached. */
export interface Envelope {
  /** The routing key, then those of `CC` and `BCC`. */
  readonly keys: readonly string[];
  headers(): FieldTable;
  property(name: "correlationId" | "messageId" | "timestamp"): string | number | undefined;
}

/** The bindings of one exchange. */
export interface Matcher<Binding extends Rule> {
  add(binding: Binding): void;
  remove(binding: Binding): void;
  /** Appends the bindings that match. One may be appended more than once. */
  match(envelope: Envelope, into: Binding[]): void;
}
