import { crc32 } from "@node-rs/crc32";
import type { FieldTable } from "../protocols/amqp091/field-table.ts";
import { asText, display, fingerprint } from "../protocols/amqp091/field-value.ts";
import { BrokerError } from "../runtime/broker-error.ts";
import type { Envelope, Matcher, Rule } from "./matcher.ts";

const PROPERTIES = new Map([
  ["correlation_id", "correlationId"],
  ["message_id", "messageId"],
  ["timestamp", "timestamp"],
] as const);

function hashedProperty(table: FieldTable): Parameters<Envelope["property"]>[0] | undefined {
  return PROPERTIES.get(asText(table.get("hash-property")) as never);
}

export function checkHashExchange(table: FieldTable): void {
  const property = table.get("hash-property");
  if (property && table.has("hash-header")) {
    throw new BrokerError("precondition-failed", "hash-header and hash-property are mutually exclusive");
  }
  if (property && !hashedProperty(table)) {
    throw new BrokerError("precondition-failed", `Unsupported property: ${display(property)}`);
  }
}

export function checkHashBinding({ routingKey }: Omit<Rule, "destinationName">): void {
  if (!/^[+-]?\d{1,15}$/.test(routingKey)) {
    throw new BrokerError("precondition-failed", `The binding key must be an integer: <<"${routingKey}">>`);
  }
  if (Number(routingKey) < 1) throw new BrokerError("precondition-failed", "The binding key must be greater than 0");
}

/**
 * Sends each message to one destination, by weighted rendezvous hashing: the binding keys are the weights. Each
 * destination gets a score from the message's key and its own name, and the highest wins. So a key keeps its
 * destination across restarts, and adding or removing a destination moves only the keys that it wins.
 */
export class ConsistentHashMatcher<Binding extends Rule> implements Matcher<Binding> {
  readonly #candidates = new Map<Binding, { seed: number; weight: number }>();
  readonly #hashedText: (envelope: Envelope) => string;

  constructor(table: FieldTable) {
    const header = asText(table.get("hash-header"));
    const property = hashedProperty(table);
    this.#hashedText = (envelope) => {
      if (property) return String(envelope.property(property) ?? "");
      if (header === undefined) return envelope.keys.join(".");
      const value = envelope.headers().get(header);
      return value ? fingerprint(value) : "";
    };
  }

  add(binding: Binding): void {
    this.#candidates.set(binding, { seed: mix(crc32(binding.destinationName)), weight: Number(binding.routingKey) });
  }

  remove(binding: Binding): void {
    this.#candidates.delete(binding);
  }

  match(envelope: Envelope, into: Binding[]): void {
    const hash = mix(crc32(this.#hashedText(envelope)));
    let winner: Binding | undefined;
    let bestScore = -Infinity;
    for (const [binding, { seed, weight }] of this.#candidates) {
      const score = Math.log((mix(hash ^ seed) + 1) / 2 ** 32) / weight;
      if (score <= bestScore) continue;
      bestScore = score;
      winner = binding;
    }
    if (winner) into.push(winner);
  }
}

/** Spreads each input bit over the whole word, which a checksum alone does not. */
function mix(value: number): number {
  const once = Math.imul(value ^ (value >>> 16), 0x85eb_ca6b);
  const twice = Math.imul(once ^ (once >>> 13), 0xc2b2_ae35);
  return (twice ^ (twice >>> 16)) >>> 0;
}
