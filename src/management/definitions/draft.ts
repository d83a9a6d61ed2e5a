import { isDeepStrictEqual } from "node:util";
import type { Change } from "../../catalog/catalog.ts";
import {
  type Definition,
  type Definitions,
  type ExchangeDefinition,
  type Identities,
  keyFor,
  keyOf,
  type Kind,
  type VhostDefinition,
} from "../../catalog/definitions.ts";
import { BrokerError } from "../../runtime/broker-error.ts";
import { builtInExchanges, type EventSettings, isEventVhost } from "../../vhost/exchange.ts";

/** Sees each definition before it is put, even if it equals the one that exists. It may throw to refuse. */
export type Review = (edit: { readonly previous: Definition | undefined; readonly next: Definition }) => void;

/**
 * The catalog as it will be once the earlier entries of an import are in it. It reads through to the catalog, and
 * writes only to `pending`.
 */
export class Draft {
  readonly #change: Change;
  readonly #settings: EventSettings;
  readonly #pending: Map<string, Definition>;
  readonly #review: Review | undefined;

  constructor(change: Change, pending: Map<string, Definition>, settings: EventSettings, review?: Review) {
    this.#review = review;
    this.#settings = settings;
    this.#change = change;
    this.#pending = pending;
  }

  get<Of extends Kind>(kind: Of, ...identity: Identities[Of]): Definitions[Of] | undefined {
    const pending = this.#pending.get(keyFor(kind, ...identity)) as Definitions[Of] | undefined;
    return pending ?? this.#change.get(kind, ...identity);
  }

  /** Throws `BrokerError` if it is neither in the import nor in the broker. */
  require<Of extends "vhost" | "user">(kind: Of, name: string): Definitions[Of] {
    return (this.get<"vhost" | "user">(kind, name) as Definitions[Of] | undefined) ?? missing(kind, name);
  }

  exchange(vhost: VhostDefinition, name: string): ExchangeDefinition | undefined {
    if (name !== "" && !name.startsWith("amq.")) return this.get("exchange", vhost.id, name);
    return builtInExchanges(vhost.id, isEventVhost(vhost.name, this.#settings)).find(
      (exchange) => exchange.name === name,
    );
  }

  /** Adds the definition to the draft. Returns nothing if an equal one exists already. */
  put(definition: Definition): "create" | "update" | undefined {
    const key = keyOf(definition);
    const current = this.#pending.get(key) ?? this.#change.current(definition);
    this.#review?.({ previous: current, next: definition });
    if (current && (current.kind === "binding" || isDeepStrictEqual(asStored(current), asStored(definition)))) {
      return undefined;
    }
    this.#pending.set(key, definition);
    return current ? "update" : "create";
  }
}

export function missing(kind: string, name: string): never {
  throw new BrokerError("not-found", `there is no ${kind} '${name}'`);
}

/** Without the fields that are undefined. */
function asStored(definition: Definition): unknown {
  return JSON.parse(JSON.stringify(definition));
}
