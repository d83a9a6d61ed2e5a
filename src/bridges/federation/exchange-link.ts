import { setTimeout as sleep } from "node:timers/promises";
import { loadTable } from "../../catalog/definitions.ts";
import { EMPTY_TABLE } from "../../protocols/amqp091/field-table.ts";
import { field } from "../../protocols/amqp091/field-value.ts";
import { FEDERATION_EXCHANGE_TYPE, mayFederate, RECEIVED_FROM } from "../../routing/federation-upstream.ts";
import type { Exchange } from "../../vhost/exchange.ts";
import { Bridge } from "../bridge.ts";
import type { Endpoint, Identity, Sink } from "../ends/endpoint.ts";
import { ensureQueue } from "../ends/topology.ts";
import { fitName, PURPOSE } from "../names.ts";
import type { Rewrite } from "../pump.ts";
import { prepended } from "../rewriting.ts";
import { BindingCopies } from "./bindings.ts";
import { dropUserId, type LinkOptions, originOf, RECEIVED_FROM_NAME } from "./link.ts";

const CHECK_MILLISECONDS = 30_000;

/**
 * Brings to a downstream exchange the upstream's messages that its bindings want. On the upstream they pass an exchange
 * and a queue of the link's own, named as RabbitMQ names them, so that a link can take over from RabbitMQ's.
 */
export class ExchangeLink extends Bridge {
  readonly #options: LinkOptions;
  readonly #exchange: Exchange;
  readonly #downstream: Identity;
  #onBindingChange: (() => void) | undefined;

  constructor(options: LinkOptions, exchange: Exchange) {
    super(options);
    this.#options = options;
    this.#exchange = exchange;
    this.#downstream = { clusterName: options.broker.clusterName, vhost: options.vhost };
    if (!options.cleansUp) return;
    this.cleanUp = async (endpoint) => {
      const queue = this.#queueOn(endpoint);
      for (const letter of ["A", "B"]) await endpoint.topology.deleteExchange(`${queue} ${letter}`);
      await endpoint.topology.deleteQueue(queue);
    };
  }

  /** The downstream exchange has gained or lost a binding, or may have. */
  bindingsChanged(): void {
    this.#onBindingChange?.();
  }

  /** A message that no binding here wants any more is dropped, as it would be had it been published here. */
  protected openSink(endpoint: Endpoint): Promise<Sink> {
    return endpoint.openSink({ isMandatory: false }, this.pump);
  }

  protected async openSource(endpoint: Endpoint, signal: AbortSignal, fail: (error: unknown) => void): Promise<void> {
    const { upstreamName, consumerTag, maxHops, broker } = this.#options;
    const { topology } = endpoint;
    const queue = this.#queueOn(endpoint);
    const downstream = this.#downstream;
    // Bindings may have gone while the link was down. A fresh exchange has none of those, and the old one routes meanwhile.
    const [letter, oldLetter] = (await topology.hasExchange(`${queue} A`)) ? ["B", "A"] : ["A", "B"];
    const ownExchange = `${queue} ${letter}`;
    await this.#declare(endpoint, queue, ownExchange);
    const copies = new BindingCopies({
      topology,
      clock: broker.context.turn.clock,
      upstream: endpoint.identity,
      downstream,
      label: `${downstream.vhost}:${this.#exchange.name} ${letter}`,
      maxHops,
      source: upstreamName,
      destination: ownExchange,
    });
    await this.#followBindings(copies, fail);
    await topology.deleteExchange(`${queue} ${oldLetter}`);

    await this.awaitPredecessor(endpoint, queue, signal);
    const options = { queue, consumerTag, arguments: EMPTY_TABLE };
    await (await this.attach(endpoint, options)).start();
    watchExchanges(endpoint, [upstreamName, ownExchange], signal).catch(fail);
  }

  #queueOn({ identity }: Endpoint): string {
    const { clusterName, vhost } = this.#downstream;
    const { upstreamName } = this.#options;
    const { name } = this.#exchange;
    const detail = identity.vhost !== vhost ? `:${vhost}:${name}` : name === upstreamName ? "" : `:${name}`;
    return fitName(`federation: ${upstreamName} -> ${clusterName}${detail}`);
  }

  async #declare({ topology }: Endpoint, queue: string, ownExchange: string): Promise<void> {
    const { upstreamName, expires, messageTtl, queueType, maxHops } = this.#options;
    const queueArguments = new Map([PURPOSE, ["x-queue-type", field.text(queueType)]]);
    if (expires !== undefined) queueArguments.set("x-expires", field.integer(expires));
    if (messageTtl !== undefined) queueArguments.set("x-message-ttl", field.integer(messageTtl));
    await ensureQueue(topology, queue, queueArguments);

    if (!(await topology.hasExchange(upstreamName))) {
      const { type, durable, autoDelete, internal, arguments: stored } = this.#exchange.definition;
      await topology.declareExchange(upstreamName, {
        type,
        durable,
        autoDelete,
        internal,
        arguments: loadTable(stored),
      });
    }
    if (!(await topology.hasExchange(ownExchange))) {
      const table = new Map([
        PURPOSE,
        ["x-max-hops", field.integer(maxHops)],
        ["x-downstream-name", field.text(this.#downstream.clusterName)],
        ["x-downstream-vhost", field.text(this.#downstream.vhost)],
      ]);
      const request = { durable: true, autoDelete: true, internal: true, arguments: table };
      if (!(await topology.tryExchangeType(ownExchange, { ...request, type: FEDERATION_EXCHANGE_TYPE }))) {
        // The upstream lacks the federation plugin. The link's own check of each message's hops is then the only one.
        await topology.declareExchange(ownExchange, { ...request, type: "fanout" });
      }
    }
    const toQueue = { destinationKind: "queue", destination: queue, routingKey: "", arguments: EMPTY_TABLE } as const;
    await topology.bind({ source: ownExchange, ...toQueue });
  }

  /** Resolves when the present bindings are copied. Changes that come during an update share the next one. */
  #followBindings(copies: BindingCopies, fail: (error: unknown) => void): Promise<void> {
    let isQueued = false;
    const update = (): Promise<void> => {
      isQueued = false;
      return copies.update(this.#exchange.outgoing);
    };
    let last = update();
    this.#onBindingChange = () => {
      if (isQueued) return;
      isQueued = true;
      last = last.then(update);
      last.catch(fail);
    };
    return last;
  }

  protected createRewrite(endpoint: Endpoint): Rewrite {
    const { upstreamName, maxHops, trustsUserId } = this.#options;
    const [first, repeated] = [false, true].map((isRedelivered) =>
      field.table([...originOf(endpoint, isRedelivered), ["exchange", field.text(upstreamName)]]),
    );
    return (message) => {
      message.setRoute(this.#exchange.name, message.readRoutingKey());
      const trail = message.readHeader(RECEIVED_FROM_NAME);
      if (!mayFederate(trail, maxHops, this.#downstream)) return false;
      if (!trustsUserId) dropUserId(message);
      message.editHeaders(new Map([[RECEIVED_FROM, prepended(message.isRedelivered ? repeated! : first!, trail)]]));
      return true;
    };
  }
}

/** Rejects when one is deleted, since the link's bindings go with it. */
async function watchExchanges({ topology }: Endpoint, names: readonly string[], signal: AbortSignal): Promise<never> {
  for (;;) {
    await sleep(CHECK_MILLISECONDS, undefined, { signal });
    for (const name of names) {
      if (!(await topology.hasExchange(name))) throw new Error(`exchange '${name}' has been deleted on the upstream`);
    }
  }
}
