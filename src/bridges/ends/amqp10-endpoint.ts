import { ByteWriter } from "../../bytes/byte-writer.ts";
import { ClientError } from "../../protocols/amqp091-client/errors.ts";
import { Content } from "../../protocols/amqp091/content.ts";
import type { FieldValue } from "../../protocols/amqp091/field-table.ts";
import { OFFSET_HEADER } from "../../protocols/amqp091/stream-offset.ts";
import { Amqp10Client } from "../../protocols/amqp10-client/connection.ts";
import { Receiver as ReceivingLink, Sender, type SenderListener } from "../../protocols/amqp10-client/links.ts";
import { parseAddress } from "../../protocols/amqp10/addresses.ts";
import { parseAs } from "../../protocols/amqp10/composites.ts";
import { fromField } from "../../protocols/amqp10/field-values.ts";
import { MessageWriter } from "../../protocols/amqp10/message-writer.ts";
import { writeOverridden } from "../../protocols/amqp10/overrides.ts";
import { Projector } from "../../protocols/amqp10/projection.ts";
import { Section, type Sections } from "../../protocols/amqp10/sections.ts";
import { described, map, symbol, type Value, valueAt } from "../../protocols/amqp10/values.ts";
import type { Target } from "../../queue/forwarder.ts";
import type { Message } from "../../queue/message.ts";
import { ORDERED_PUBLISHES } from "../../session/ordered-session.ts";
import { Commit } from "../../storage/commit.ts";
import {
  argumentsFrom,
  type Endpoint,
  type Identity,
  type Receiver,
  type Sink,
  type SinkListener,
  type SinkOptions,
  type Source,
  type SourceOptions,
} from "./endpoint.ts";
import { CONNECT_TIMEOUT_SECONDS, RemoteEndpoint, type RemoteOptions } from "./remote-endpoint.ts";
import type { StreamProbe } from "./stream-probe.ts";
import type { EndpointTopology } from "./topology.ts";

const cannot = (): Promise<never> => Promise.reject(new Error("an AMQP 1.0 end has only an address"));

/** A shovel's end in another broker, over AMQP 1.0. What the shovel calls its queue is an address there. */
export class Amqp10Endpoint implements Endpoint {
  readonly uri: string;
  readonly identity: Identity;
  /** The protocol cannot declare, so the address is taken to exist until attaching to it fails. */
  // oxfmt-ignore
  readonly topology: EndpointTopology = {
    inspectQueue: async (address) => ({
      consumers: 0, ...(await this.#inspect(address, ({ topology }, queue) => topology.inspectQueue(queue).catch(ignoreRefusal))), messages: 0,
    }),
    declareQueue: cannot, deleteQueue: cannot, hasExchange: cannot, declareExchange: cannot, tryExchangeType: cannot,
    deleteExchange: cannot, bind: cannot, unbind: cannot,
  };
  readonly streamProbe: StreamProbe = {
    isStream: (address) =>
      this.#inspect(address, ({ streamProbe }, queue) => streamProbe.isStream(queue).catch(ignoreRefusal)),
    peek: (address, ...rest) => this.#inspect(address, ({ streamProbe }, queue) => streamProbe.peek(queue, ...rest)),
  };
  readonly #client: Amqp10Client;
  readonly #options: RemoteOptions;
  #sink: Amqp10Sink | undefined;
  readonly #inspectors = new Set<RemoteEndpoint>();

  constructor(options: RemoteOptions) {
    const { address, uri } = (this.#options = options);
    this.uri = uri;
    this.identity = { clusterName: uri, vhost: address.virtualHost };
    this.#client = new Amqp10Client(address, {
      ...options,
      timeoutSeconds: address.connectTimeoutSeconds ?? CONNECT_TIMEOUT_SECONDS,
    });
  }

  open(): Promise<void> {
    return this.#client.connect();
  }

  async openSource(options: SourceOptions, receiver: Receiver): Promise<Source> {
    const { queue, prefetch } = options;
    const projector = new Projector();
    const content = new Content();
    /** The delivery ids of the messages after `ackedTag`. */
    const ids: number[] = [];
    let ackedTag = 0;
    let isStarted = false;
    const link = new ReceivingLink(this.#client, {
      message(id, block, start, end) {
        projector.project(content, block, start, end);
        const header = readHeader(projector.sections.scan(block, start, end));
        content.setRoute(projector.route?.exchange ?? "", projector.route?.routingKey ?? "");
        receiver(ackedTag + ids.push(id), content, !header?.firstAcquirer, header?.deliveryCount ?? 0);
      },
    });
    const topUp = (): void => link.setCredit(isStarted ? Math.max(0, prefetch - ids.length) : 0);
    const setStarted = async (value: boolean): Promise<void> => {
      isStarted = value;
      topUp();
    };
    let attached: Promise<void> | undefined;
    return {
      async start(from) {
        await (attached ??= link.attach(queue, false, offsetFilter(argumentsFrom(options, from).get(OFFSET_HEADER))));
        await setStarted(true);
      },
      stop: () => setStarted(false),
      ackThrough(tag) {
        const acked = ids.splice(0, tag - ackedTag);
        ackedTag = tag;
        link.accept(acked[0]!, acked.at(-1)!);
        topUp();
      },
      setPaused: (isPaused) => this.#client.setPaused(isPaused),
    };
  }

  async openSink(options: SinkOptions, listener: SinkListener): Promise<Sink> {
    this.#sink = new Amqp10Sink(this.#client, options, listener);
    await this.#sink.attach();
    return this.#sink;
  }

  close(): Promise<void> {
    return this.#client.close();
  }

  destroy(): void {
    this.#client.destroy();
    for (const inspector of this.#inspectors) inspector.destroy();
    this.#sink?.ended();
  }

  /**
   * AMQP 1.0 tells nothing about a queue, but RabbitMQ and Leveret, which gives that name too, answer AMQP 0-9-1 on the
   * same port. Resolves to nothing if that is of no use here.
   */
  async #inspect<Result>(
    address: string,
    ask: (inspector: RemoteEndpoint, queue: string) => Promise<Result>,
  ): Promise<Result | undefined> {
    if (this.#client.product !== "RabbitMQ") return undefined;
    const { exchange, key } = parseAddress(address);
    if (exchange !== "" || key === undefined) return undefined;
    const inspector = new RemoteEndpoint({ ...this.#options, onFailure: () => {} });
    this.#inspectors.add(inspector);
    try {
      // The login may be one that only AMQP 1.0 takes, such as ANONYMOUS.
      if (
        !(await inspector.open().then(
          () => true,
          () => false,
        ))
      )
        return undefined;
      const result = await ask(inspector, key);
      await inspector.close();
      return result;
    } finally {
      inspector.destroy();
      this.#inspectors.delete(inspector);
    }
  }
}

/** Attaching may yet work, as when that makes the queue. */
function ignoreRefusal(error: unknown): undefined {
  if (error instanceof ClientError && error.replyCode !== undefined) return undefined;
  throw error;
}

function offsetFilter(from: FieldValue | undefined): Value | undefined {
  const name = symbol("rabbitmq:stream-offset-spec");
  return from && map([[name, { type: "described", descriptor: name, value: fromField(from) }]]);
}

function readHeader(sections: Sections) {
  if (!sections.has(Section.header)) return undefined;
  return parseAs("header", described(Section.header, valueAt(sections.at(Section.header))));
}

class Amqp10Sink implements Sink, Target, SenderListener {
  readonly name: string;
  readonly blockedReason = undefined;
  readonly #link: Sender;
  readonly #options: SinkOptions;
  readonly #client: Amqp10Client;
  readonly #listener: SinkListener;
  readonly #messages = new MessageWriter();
  /** The messages after `#finishedTag`. Their outcomes may come in any order, and are passed on in this one. */
  readonly #unfinished: { message: Message; commit: Commit; outcome?: { refusal: string | undefined } }[] = [];
  #finishedTag = 0;
  /** The broker rejects all that follows a refused message, until it is sent a flow. */
  #keepsOrder = false;
  /** The last outcome was a refusal. */
  #wasRefused = false;

  constructor(client: Amqp10Client, options: SinkOptions, listener: SinkListener) {
    this.name = options.queue!;
    this.#client = client;
    this.#options = options;
    this.#listener = listener;
    this.#link = new Sender(client, false, this);
  }

  async attach(): Promise<void> {
    this.#keepsOrder = await this.#link.attach(this.name, ORDERED_PUBLISHES);
  }

  get hasRoom(): boolean {
    // Any other broker may refuse one message and take the next, so it is sent one at a time.
    const isPipelined = (this.#keepsOrder || this.#options.mayReorder) && !this.#wasRefused;
    if (!isPipelined && this.#unfinished.length > 0) return false;
    return this.#link.credit > 0 && !this.#client.output.isBlocked && !this.#client.isCongested;
  }

  route(): readonly Target[] {
    return [this];
  }

  publish(message: Message): Commit {
    const { block, length } = this.#encode(message);
    const commit = new Commit();
    if (this.#wasRefused && this.#keepsOrder) this.#link.sendFlow();
    this.#link.send(block, 0, length);
    this.#unfinished.push({ message, commit });
    return commit;
  }

  settled(firstTag: number, lastTag: number, refusal: string | undefined): void {
    const unfinished = this.#unfinished;
    const [start, end] = [firstTag - 1, lastTag].map((tag) => Math.max(0, tag - this.#finishedTag));
    for (const each of unfinished.slice(start, end)) each.outcome ??= { refusal };
    const count = unfinished.findIndex(({ outcome }) => outcome === undefined);
    for (const { message, commit, outcome } of unfinished.splice(0, count < 0 ? Infinity : count)) {
      this.#finishedTag++;
      this.#wasRefused = outcome!.refusal !== undefined;
      if (outcome!.refusal !== undefined) this.#listener.refused(message, outcome!.refusal);
      commit.finish(outcome!.refusal === undefined ? "stored" : "refused");
    }
  }

  wake(): void {
    this.#listener.wake();
  }

  ended(): void {
    for (const { message, commit } of this.#unfinished.splice(0)) {
      this.#listener.refused(message, "the connection ended before its outcome");
      commit.finish("in-doubt");
    }
  }

  #encode(message: Message): ByteWriter {
    const { overrides } = this.#options;
    const encoded = new ByteWriter();
    this.#messages.write(encoded, message, message.isRedelivered);
    if (!overrides) return encoded;
    const changed = new ByteWriter();
    writeOverridden(changed, encoded, overrides);
    return changed;
  }
}
