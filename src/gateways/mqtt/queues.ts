import { isDeepStrictEqual } from "node:util";
import { Access } from "../../access/access.ts";
import type { Actor } from "../../catalog/attribution.ts";
import { loadTable, type StoredTable, storeTable } from "../../catalog/definitions.ts";
import { MAX_EXPIRY_MILLISECONDS } from "../../catalog/queue-arguments.ts";
import type { FieldTable } from "../../protocols/amqp091/field-table.ts";
import { asTable, asText, type Json, tableFromJson, tableToJson } from "../../protocols/amqp091/field-value.ts";
import type { Qos } from "../../protocols/mqtt/packets.ts";
import type { SubscriptionRequest } from "../../protocols/mqtt/requests.ts";
import { splitFilter } from "../../protocols/mqtt/topics.ts";
import type { Binding } from "../../vhost/exchange.ts";
import type { HostedQueue } from "../../vhost/hosted-queue.ts";
import { type BindingRequest, Topology } from "../../vhost/topology.ts";
import type { VirtualHost } from "../../vhost/virtual-host.ts";
import type { MqttOptions } from "./options.ts";
import { sessionQueueName, sessionQueueNames } from "./queue-names.ts";
import type { RoutingKeys } from "./routing-keys.ts";

const OPTIONS_ARGUMENT = "x-mqtt-subscription-opts";
/** On a binding whose key does not tell its filter. */
const FILTER_ARGUMENT = "x-mqtt-filter";
/** The most QoS 0 messages that a persistent session keeps. */
const MAX_QOS0_MESSAGES = 100_000;
/** How long a queue knows a QoS 2 message again, when its publisher repeats it after a crash. */
const DEDUPLICATION = { "x-message-deduplication": true, "x-cache-ttl": 86_400_000 };

const SCOPES = ["configure:*/*", "write:*/*/*", "read:*/*/*"];
const OWN_RIGHTS = { kind: "scopes", scopes: SCOPES, prefix: "", ignored: [] } as const;

/**
 * The queues and bindings of persistent sessions and shared subscriptions, in one vhost. A subscription is a binding, as
 * in RabbitMQ. This acts with the broker's own rights, so callers check the client's.
 */
export class SubscriptionQueues {
  readonly #vhost: VirtualHost;
  readonly #options: MqttOptions;
  readonly #keys: RoutingKeys;
  readonly #access: Access;
  /** Most sessions' queues have the same arguments, so the last are kept decoded. */
  #lastArguments: { stored: StoredTable; values: Record<string, Json> } = { stored: "", values: {} };

  constructor(vhost: VirtualHost, options: MqttOptions, keys: RoutingKeys) {
    this.#vhost = vhost;
    this.#options = options;
    this.#keys = keys;
    this.#access = new Access({ name: "mqtt", backend: "internal", tags: [], grant: OWN_RIGHTS }, vhost);
  }

  ofSession(clientId: string): HostedQueue[] {
    return sessionQueueNames(clientId)
      .map((name) => this.#vhost.findQueue(name))
      .filter((queue) => queue !== undefined);
  }

  /** Reads a session's subscriptions from its bindings, which RabbitMQ may have made. */
  subscriptionsOf(clientId: string, queues: readonly HostedQueue[] = this.ofSession(clientId)): SubscriptionRequest[] {
    return queues.flatMap((queue) =>
      this.#bindingsOf(queue).map((binding) => {
        const options = tableToJson(asTable(binding.arguments.get(OPTIONS_ARGUMENT)) ?? new Map());
        const qos: Qos = queue.name.endsWith("0") ? 0 : options.qos === 2 ? 2 : 1;
        return {
          text: this.#filterOf(binding),
          qos,
          noLocal: options["no-local"] === true,
          retainAsPublished: options["retain-as-published"] === true,
          retainHandling: Number(options["retain-handling"] ?? 0),
          id: typeof options.id === "number" ? options.id : undefined,
        };
      }),
    );
  }

  /** Makes sure that the session has a queue for this QoS. */
  async prepare(clientId: string, qos: Qos, expirySeconds: number, actor: Actor): Promise<HostedQueue> {
    const name = sessionQueueName(clientId, qos);
    const type = qos === 0 ? { "x-max-length": MAX_QOS0_MESSAGES } : { "x-queue-type": this.#options.queueType };
    const changes = { "x-expires": expiryOf(expirySeconds), ...(qos === 2 && DEDUPLICATION) };
    const queue = await this.#declare(name, { "x-queue-type": "classic", ...type, ...changes }, actor);
    await this.#amend(queue, changes);
    return queue;
  }

  /** Binds the subscription, and then unbinds what it replaces. Changes nothing if it is bound already. */
  async subscribe(clientId: string, request: SubscriptionRequest, expirySeconds: number, actor: Actor): Promise<void> {
    const { text, qos } = request;
    const queue = await this.prepare(clientId, qos, expirySeconds, actor);
    const { name } = queue;
    const table = this.#argumentsOf(request);
    const earlier = this.#bindingsFor(clientId, text);
    const isWanted = (each: Binding): boolean =>
      each.destination === queue && isDeepStrictEqual(tableToJson(each.arguments), tableToJson(table));
    for (const key of this.#keys.bindingKeysOf(text)) {
      if (earlier.some((each) => isWanted(each) && each.routingKey === key)) continue;
      await this.#topology(actor).bind(this.#binding(name, key, table));
    }
    const replaced = earlier.filter((each) => !isWanted(each));
    await this.#unbind(replaced, actor);
  }

  unsubscribe(clientId: string, filter: string, actor: Actor): Promise<void> {
    return this.#unbind(this.#bindingsFor(clientId, filter), actor);
  }

  async setExpiry(queues: readonly HostedQueue[], seconds: number): Promise<void> {
    for (const queue of queues) await this.#amend(queue, { "x-expires": expiryOf(seconds) });
  }

  async deleteOf(clientId: string): Promise<void> {
    for (const { name } of this.ofSession(clientId))
      await this.#topology().deleteQueue(name, { ifUnused: false, ifEmpty: false });
  }

  async share(name: string, { text, qos }: SubscriptionRequest, actor: Actor): Promise<void> {
    const changes = qos === 2 ? DEDUPLICATION : {};
    const queue = await this.#declare(name, { "x-queue-type": this.#options.queueType, ...changes }, actor);
    await this.#amend(queue, changes);
    for (const key of this.#keys.bindingKeysOf(splitFilter(text)!.filter)) {
      if (this.#bindingsOf(queue).some(({ routingKey }) => routingKey === key)) continue;
      await this.#topology(actor).bind(this.#binding(name, key, new Map()));
    }
  }

  async deleteIfUnused(name: string): Promise<void> {
    if ((await this.#vhost.findQueue(name)?.handle.counts())?.consumers === 0)
      await this.#topology().deleteQueue(name, { ifUnused: true, ifEmpty: false });
  }

  #topology(actor: Actor = { user: this.#access.userName, via: "MQTT" }): Topology {
    return new Topology(this.#vhost, this.#access, { actor });
  }

  /** A queue that exists is used as it is. */
  async #declare(name: string, table: Record<string, Json | undefined>, actor: Actor): Promise<HostedQueue> {
    const found = this.#vhost.findQueue(name);
    if (found?.closing) await found.settled();
    if (found && !found.isGone) return found;
    const request = { durable: true, exclusive: false, autoDelete: false, arguments: tableOf(table) };
    return this.#vhost.findQueue(name) ?? this.#topology(actor).declareQueue(name, request);
  }

  /** Sets or (for `undefined`) removes arguments of a queue in place. */
  async #amend(queue: HostedQueue, changes: Record<string, Json | undefined>): Promise<void> {
    const stored = queue.definition.arguments;
    if (stored !== this.#lastArguments.stored) this.#lastArguments = { stored, values: tableToJson(loadTable(stored)) };
    const present = this.#lastArguments.values;
    if (Object.entries(changes).every(([name, value]) => present[name] === value)) return;
    await this.#vhost.context.catalog.change((change) => {
      const current = change.current(queue.definition);
      if (current?.id !== queue.definition.id) return;
      const table = tableOf({ ...tableToJson(loadTable(current.arguments)), ...changes });
      change.put({ ...current, arguments: storeTable(table) });
    }, true);
  }

  #argumentsOf({ text, qos, noLocal, retainAsPublished, retainHandling, id }: SubscriptionRequest): FieldTable {
    const key = this.#keys.bindingKeysOf(text)[0]!;
    const isPlain = qos < 2 && !noLocal && !retainAsPublished && retainHandling === 0 && id === undefined;
    const options = {
      qos,
      "no-local": noLocal,
      "retain-as-published": retainAsPublished,
      "retain-handling": retainHandling,
      ...(id !== undefined && { id }),
    };
    return tableOf({
      ...(!isPlain && { "x-binding-key": key, [OPTIONS_ARGUMENT]: options }),
      [FILTER_ARGUMENT]: this.#keys.filterOf(key) === text ? undefined : text,
    });
  }

  #binding(destination: string, routingKey: string, table: FieldTable): BindingRequest {
    return { source: this.#options.exchange, destinationKind: "queue", destination, routingKey, arguments: table };
  }

  #bindingsOf(queue: HostedQueue): Binding[] {
    return [...queue.incoming].filter(({ source }) => source.name === this.#options.exchange);
  }

  #bindingsFor(clientId: string, filter: string): Binding[] {
    const keys = this.#keys.bindingKeysOf(filter);
    const all = this.ofSession(clientId).flatMap((queue) => this.#bindingsOf(queue));
    return all.filter((each) => keys.includes(each.routingKey) && this.#filterOf(each) === filter);
  }

  #filterOf(binding: Binding): string {
    return asText(binding.arguments.get(FILTER_ARGUMENT)) ?? this.#keys.filterOf(binding.routingKey);
  }

  async #unbind(bindings: readonly Binding[], actor: Actor): Promise<void> {
    for (const { destination, routingKey, arguments: table } of bindings)
      await this.#topology(actor).unbind(this.#binding(destination.name, routingKey, table));
  }
}

/** A session that ends with its connection is ended by the store. Its queues' own expiry is only a fallback. */
function expiryOf(seconds: number): number | undefined {
  return seconds * 1000 > MAX_EXPIRY_MILLISECONDS ? undefined : Math.max(seconds, 1) * 1000;
}

function tableOf(values: Record<string, Json | undefined>): FieldTable {
  const entries = Object.entries(values).filter((entry): entry is [string, Json] => entry[1] !== undefined);
  return tableFromJson(Object.fromEntries(entries));
}
