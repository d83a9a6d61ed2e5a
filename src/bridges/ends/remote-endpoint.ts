import type { ClientChannel, Consumer } from "../../protocols/amqp091-client/channel.ts";
import { type ClientBuffers, ClientConnection } from "../../protocols/amqp091-client/connection.ts";
import type { AmqpAddress } from "../../protocols/amqp091-client/uri.ts";
import { asBoolean, asTable, asText, field } from "../../protocols/amqp091/field-value.ts";
import { ORDERED_PUBLISHES } from "../../session/ordered-session.ts";
import {
  argumentsFrom,
  type Endpoint,
  type EndpointOptions,
  failOnCancel,
  type Receiver,
  type SinkListener,
  type SinkOptions,
  type Source,
  type SourceOptions,
} from "./endpoint.ts";
import { RemoteSink } from "./remote-sink.ts";
import { remoteTopology } from "./remote-topology.ts";
import { streamProbe } from "./stream-probe.ts";

/** Short, so that a silent host does not long keep a bridge from the next one in its list. */
export const CONNECT_TIMEOUT_SECONDS = 10;
const CANCEL_ON_FAILOVER = ["x-cancel-on-ha-failover", field.boolean(true)] as const;

export interface RemoteOptions extends EndpointOptions {
  readonly address: AmqpAddress & { readonly virtualHost: string };
  readonly buffers: ClientBuffers;
}

/** An end in another broker, over AMQP 0-9-1. */
export class RemoteEndpoint implements Endpoint {
  readonly uri: string;
  readonly topology;
  readonly streamProbe;
  readonly #options: RemoteOptions;
  readonly #connection: ClientConnection;
  #sink: RemoteSink | undefined;
  #spare: ClientConnection | undefined;

  constructor(options: RemoteOptions) {
    const { address, name, buffers, onFailure } = options;
    this.uri = options.uri;
    this.#options = options;
    this.#connection = new ClientConnection(
      { ...address, connectTimeoutSeconds: address.connectTimeoutSeconds ?? CONNECT_TIMEOUT_SECONDS },
      {
        name,
        buffers,
        capabilities: [ORDERED_PUBLISHES],
        onFailure,
        onBlocked: (reason) => this.#sink?.setBlocked(reason),
        onDrain: () => this.#sink?.drained(),
      },
    );
    const createSpare = (): ClientConnection => (this.#spare = new ClientConnection(address, { name, buffers }));
    this.topology = remoteTopology(this.#connection, createSpare);
    this.streamProbe = streamProbe(this.#connection, () => this.#isLeveret);
  }

  get identity() {
    const clusterName = asText(this.#connection.serverProperties.get("cluster_name")) ?? this.uri;
    return { clusterName, vhost: this.#options.address.virtualHost };
  }

  async open(): Promise<void> {
    await this.#connection.open();
  }

  async openSource({ prefetch, ...request }: SourceOptions, receiver: Receiver): Promise<Source> {
    const channel = await this.#openChannel();
    await channel.request("basic.qos", { prefetchCount: prefetch });
    const consumer: Consumer = {
      deliver: (delivery) => receiver(delivery.tag, delivery, delivery.isRedelivered),
      cancelled: failOnCancel(this.#options),
    };
    // While its node was frozen or cut off, a successor may have taken this consumer's place. If it then came back by
    // itself, the two would share the messages, and so reorder them. RabbitMQ's quorum queues refuse the argument.
    const onQueue = this.#isLeveret ? new Map([CANCEL_ON_FAILOVER, ...request.arguments]) : request.arguments;
    return {
      start: (from) =>
        channel.consume({ ...request, arguments: from ? argumentsFrom(request, from) : onQueue }, consumer),
      stop: () => channel.cancel(),
      ackThrough: (tag) => channel.ack(tag, true),
      setPaused: (isPaused) => this.#connection.setPaused(isPaused),
    };
  }

  async openSink({ isMandatory, mayReorder = false }: SinkOptions, listener: SinkListener): Promise<RemoteSink> {
    const connection = this.#connection;
    const channel = await this.#openChannel();
    this.#sink = new RemoteSink({
      connection,
      channel,
      isMandatory,
      keepsOrder: this.#isLeveret,
      mayReorder,
      listener,
    });
    await channel.selectConfirms(this.#sink);
    return this.#sink;
  }

  close(): Promise<void> {
    this.#connection.setPaused(false);
    return this.#connection.close();
  }

  destroy(): void {
    this.#connection.destroy();
    this.#spare?.destroy();
    this.#sink?.ended();
  }

  get #isLeveret(): boolean {
    return asBoolean(asTable(this.#connection.serverProperties.get("capabilities"))?.get(ORDERED_PUBLISHES)) === true;
  }

  async #openChannel(): Promise<ClientChannel> {
    const channel = await this.#connection.openChannel();
    channel.onFailure = this.#options.onFailure;
    return channel;
  }
}
