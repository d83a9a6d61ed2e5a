import { Socket } from "node:net";
import { Access } from "../../access/access.ts";
import type { Principal } from "../../access/principal.ts";
import { asInteger, field } from "../../protocols/amqp091/field-value.ts";
import type { Message } from "../../queue/message.ts";
import type { Broker } from "../../session/broker.ts";
import { Client } from "../../session/client.ts";
import type { Session } from "../../session/session.ts";
import type { ConnectionDetails } from "../../session/transport.ts";
import type { HostedQueue } from "../../vhost/hosted-queue.ts";
import { readingOf } from "../../vhost/stream-start.ts";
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
import { LocalSink } from "./local-sink.ts";
import { localTopology } from "./local-topology.ts";

/** Rights are checked when a bridge is set, so that it does not stop when whoever set it leaves the company. */
const BRIDGE_USER: Principal = {
  name: "none",
  backend: "internal",
  tags: ["impersonator"],
  grant: { kind: "scopes", scopes: ["configure:*/*/*", "write:*/*/*", "read:*/*/*"], prefix: "", ignored: [] },
};

export interface LocalOptions extends EndpointOptions {
  readonly broker: Broker;
  readonly vhost: string;
}

/** An end in this broker: a session with no socket. */
export class LocalEndpoint implements Endpoint {
  readonly uri: string;
  readonly identity;
  readonly topology;
  readonly #options: LocalOptions;
  readonly #session: Session;
  readonly #transport;
  #sourceQueue: HostedQueue | undefined;
  #forgetFlow: (() => void) | undefined;

  constructor(options: LocalOptions) {
    const { broker, onFailure } = options;
    const vhost = broker.findVhost(options.vhost);
    if (!vhost) throw new Error(`there is no vhost '${options.vhost}'`);
    this.uri = options.uri;
    this.identity = { clusterName: broker.clusterName, vhost: vhost.name };
    this.#options = options;
    let details: ConnectionDetails | undefined;
    const describe = (): ConnectionDetails => (details ??= describeDirect(options.name));
    this.#transport = { describe, isCongested: false, isOverflowing: false, fail: onFailure };
    const client = new Client(vhost, new Access(BRIDGE_USER, vhost), this.#transport);
    this.#session = client.openSession(1, { returned() {}, failed: onFailure });
    this.topology = localTopology(client);
  }

  async open(): Promise<void> {}

  async openSource(options: SourceOptions, receiver: Receiver): Promise<Source> {
    const session = this.#session;
    const { client } = session;
    const { flow, turn } = client.vhost.context;
    const output = {
      deliver: (tag: number, message: Message) => receiver(tag, message, message.isRedelivered),
      cancelled: failOnCancel(this.#options),
    };
    // The broker wakes only its listed clients when a fence is lifted.
    const wake = (): void => {
      if (session.isClosed) return;
      client.drained();
      flow.whenChanged(wake);
    };
    wake();
    this.#forgetFlow = () => flow.forget(wake);
    const queue = (this.#sourceQueue = client.vhost.requireQueue(options.queue));
    session.setPrefetch(options.prefetch, 0, false);
    let consumerTag = options.consumerTag;
    return {
      start: async (from) =>
        session.consume({
          queue: options.queue,
          tag: consumerTag,
          isAutoAck: false,
          priority: asInteger(options.arguments.get("x-priority")),
          timeout: Infinity,
          // A new leader delivers again what was not acked, and the bridge moves there.
          cancelsOnFailover: true,
          arguments: options.arguments,
          reading: queue.isStream
            ? readingOf(argumentsFrom(options, from), queue.describe(), turn.clock.now())
            : undefined,
          accepted: (tag) => (consumerTag = tag),
          createOutput: () => output,
        }),
      stop: () => session.cancel(consumerTag),
      ackThrough: (tag) => {
        if (!session.isClosed) session.settle(tag, true, "ack");
      },
      setPaused: (isPaused) => {
        this.#transport.isCongested = isPaused;
        if (!isPaused) client.drained();
      },
    };
  }

  async openSink(options: SinkOptions, listener: SinkListener): Promise<LocalSink> {
    return new LocalSink(this.#session, options, listener, this.#options.onFailure);
  }

  async close(): Promise<void> {
    await this.#sourceQueue?.handle.barrier().outcome();
  }

  destroy(): void {
    const session = this.#session;
    if (session.isClosed) return;
    this.#forgetFlow?.();
    session.stopDelivering();
    // The messages are not at fault, so they go back without a higher delivery count.
    session.settle(0, true, "release");
    void session.client.close();
  }
}

function describeDirect(name: string): ConnectionDetails {
  const clientProperties = new Map([["connection_name", field.text(name)]]);
  return {
    name,
    protocol: "Direct",
    socket: new Socket(),
    mechanism: "",
    clientProperties,
    heartbeat: 0,
    isBlocked: false,
  };
}
