import type { FieldTable, FieldValue } from "../../protocols/amqp091/field-table.ts";
import { asArray, asInteger, asTable, field, tableFingerprint } from "../../protocols/amqp091/field-value.ts";
import { hasVisited } from "../../routing/federation-upstream.ts";
import { Budget, Cost } from "../../runtime/budget.ts";
import { type Clock, yieldTurn } from "../../runtime/clock.ts";
import type { Binding } from "../../vhost/exchange.ts";
import type { BindingRequest } from "../../vhost/topology.ts";
import type { Identity } from "../ends/endpoint.ts";
import type { EndpointTopology } from "../ends/topology.ts";
import { prepended } from "../rewriting.ts";

const BOUND_FROM = "x-bound-from";
/** So many requests go to the upstream before their answers are waited for. */
const BATCH_SIZE = 100;

export interface BindingCopyOptions {
  readonly topology: EndpointTopology;
  readonly clock: Clock;
  readonly upstream: Identity;
  readonly downstream: Identity;
  /** The downstream exchange, as `x-bound-from` names it. */
  readonly label: string;
  readonly maxHops: number;
  /** The exchanges on the upstream that the copies bind. */
  readonly source: string;
  readonly destination: string;
}

/** Keeps one binding on the upstream for each distinct binding of the downstream exchange. */
export class BindingCopies {
  readonly #options: BindingCopyOptions;
  /** By routing key and arguments. */
  #made = new Map<string, BindingRequest>();
  readonly #copies = new WeakMap<Binding, { key: string; request: BindingRequest } | undefined>();

  constructor(options: BindingCopyOptions) {
    this.#options = options;
  }

  /** Call it again only once it has resolved. It binds before it unbinds, so that no message falls in a gap. */
  async update(bindings: Iterable<Binding>): Promise<void> {
    const { topology, clock } = this.#options;
    const budget = new Budget();
    const wanted = new Map<string, BindingRequest>();
    for (const binding of bindings) {
      if (!this.#copies.has(binding)) this.#copies.set(binding, this.#copyOf(binding));
      const copy = this.#copies.get(binding);
      if (copy) wanted.set(copy.key, copy.request);
      if (budget.mustYieldAfter(Cost.definition)) await yieldTurn(clock);
    }
    await inBatches(missingFrom(this.#made, wanted), (request) => topology.bind(request));
    await inBatches(missingFrom(wanted, this.#made), (request) => topology.unbind(request));
    this.#made = wanted;
  }

  #copyOf({ routingKey, arguments: own }: Binding): { key: string; request: BindingRequest } | undefined {
    const { downstream, label, source, destination } = this.#options;
    const hops = this.#hopsLeft(own);
    if (hops <= 0) return undefined;
    const entry = field.table([
      ["cluster-name", field.text(downstream.clusterName)],
      ["vhost", field.text(downstream.vhost)],
      ["exchange", field.text(label)],
      ["hops", shortInteger(hops)],
    ]);
    const table = new Map(own).set(BOUND_FROM, prepended(entry, own.get(BOUND_FROM)));
    const request = { source, destinationKind: "exchange", destination, routingKey, arguments: table } as const;
    return { key: JSON.stringify([routingKey, tableFingerprint(table)]), request };
  }

  /** A binding that came from further downstream goes on with one hop fewer, but never back to where it has been. */
  #hopsLeft(table: FieldTable): number {
    const { upstream, maxHops } = this.#options;
    const trail = asArray(table.get(BOUND_FROM));
    if (trail === undefined) return maxHops;
    if (hasVisited(trail, upstream)) return 0;
    return Math.min((asInteger(asTable(trail[0])?.get("hops")) ?? 0) - 1, maxHops);
  }
}

/** RabbitMQ writes `hops` in this type. */
function shortInteger(value: number): FieldValue {
  return { tag: "s", data: Buffer.of(value >> 8, value & 0xff) };
}

function missingFrom<Item>(present: ReadonlyMap<string, Item>, all: ReadonlyMap<string, Item>): Item[] {
  const missing: Item[] = [];
  for (const [key, item] of all) if (!present.has(key)) missing.push(item);
  return missing;
}

async function inBatches<Item>(items: readonly Item[], send: (item: Item) => Promise<void>): Promise<void> {
  for (let start = 0; start < items.length; start += BATCH_SIZE) {
    await Promise.all(items.slice(start, start + BATCH_SIZE).map(send));
  }
}
