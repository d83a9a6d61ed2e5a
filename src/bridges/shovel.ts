import { Content } from "../protocols/amqp091/content.ts";
import { EMPTY_TABLE, fieldName, type FieldValue } from "../protocols/amqp091/field-table.ts";
import { field } from "../protocols/amqp091/field-value.ts";
import type { Message } from "../queue/message.ts";
import type { BindingRequest } from "../vhost/topology.ts";
import { Bridge, type BridgeOptions } from "./bridge.ts";
import type { Endpoint, Sink, Source } from "./ends/endpoint.ts";
import { ensureQueue } from "./ends/topology.ts";
import { digestOf, fitName } from "./names.ts";
import type { Rewrite } from "./pump.ts";
import { prepended, shareRoute } from "./rewriting.ts";
import type { ShovelEnd, ShovelSettings } from "./settings/shovel-settings.ts";

const SHOVELLED = fieldName("x-shovelled");
const PURPOSE = ["x-internal-purpose", field.text("shovel")] as const;

export interface ShovelOptions extends Omit<BridgeOptions, keyof ShovelSettings>, ShovelSettings {
  readonly shovelName: string;
  /** It has moved all that it was to move, and has stopped. */
  onFinished(): void;
}

/** The queues, exchanges and keys of a shovel's ends, by the keys of its parameter. */
export function endsOf({ source, destination }: ShovelSettings): [key: string, value: string][] {
  return Object.entries({ src: source, dest: destination }).flatMap(
    ([side, { protocol, queue, exchange, routingKey }]) =>
      Object.entries({
        [protocol === "amqp10" ? "address" : "queue"]: queue,
        exchange,
        "exchange-key": routingKey,
      }).flatMap(([key, value]): [string, string][] => (value === undefined ? [] : [[`${side}-${key}`, value]])),
  );
}

/** Moves the messages of one queue, or those that one binding of an exchange matches. */
export class Shovel extends Bridge {
  readonly #options: ShovelOptions;
  readonly #queue: string;
  #consumer: Source | undefined;
  #hasMeasured = false;
  #deadline: NodeJS.Timeout | undefined;

  constructor(options: ShovelOptions) {
    super(options);
    const { source, broker, vhost, shovelName, deleteAfter } = options;
    this.#options = options;
    // RabbitMQ reads an exchange through an exclusive queue, and so loses what is published while the link is down.
    const binding = digestOf(source.exchange, source.routingKey);
    this.#queue = source.queue ?? fitName(`shovel: ${shovelName} -> ${broker.clusterName}:${vhost} ${binding}`);
    if (source.queue === undefined) this.cleanUp = (...parts) => this.#removeQueue(...parts);
    if (typeof deleteAfter === "number") this.pump.allowance = deleteAfter;
  }

  override start(): void {
    const seconds = this.#options.deleteAfterSeconds;
    if (seconds !== undefined) this.#deadline = setTimeout(() => this.#finish(), seconds * 1000);
    super.start();
  }

  override stop(): Promise<void> {
    clearTimeout(this.#deadline);
    return super.stop();
  }

  protected async openSink(endpoint: Endpoint): Promise<Sink> {
    const { destination } = this.#options;
    const { queue, queueArguments } = destination;
    if (queue !== undefined) await ensureQueue(endpoint.topology, queue, queueArguments, this.#mayDeclare(destination));
    const { mayReorder, overrides } = this.#options;
    return endpoint.openSink({ isMandatory: true, queue, mayReorder, overrides }, this.pump);
  }

  protected async openSource(endpoint: Endpoint, signal: AbortSignal, fail: (error: unknown) => void): Promise<void> {
    const { source, consumerTag, consumerArguments, deleteAfter } = this.#options;
    const { exchange, queueArguments } = source;
    const { topology } = endpoint;
    const queue = this.#queue;
    const mayDeclare = this.#mayDeclare(source);
    if (exchange !== undefined) await ensureQueue(topology, queue, new Map([PURPOSE, ...queueArguments]));
    else
      await this.position.load({
        endpoint,
        queue,
        queueArguments,
        consumerArguments,
        mayDeclare,
        isOnDemand: false,
        fail,
      });
    await this.awaitPredecessor(endpoint, queue, signal);
    if (exchange !== undefined) await topology.bind(this.#binding);
    if (deleteAfter === "queue-length" && !this.#hasMeasured)
      this.pump.allowance = (await topology.inspectQueue(queue))?.messages ?? 0;
    this.#hasMeasured = true;
    if (this.pump.allowance === 0) return this.#finish();
    const options = { queue, consumerTag, arguments: consumerArguments };
    const consumer = await this.attach(endpoint, options);
    await consumer.start();
    this.#consumer = consumer;
    this.pump.wake();
  }

  protected override progressed(): void {
    if (this.pump.allowance > 0 || !this.#hasMeasured) return;
    // A failure here has ended the endpoint too, and its connector reports that.
    this.#consumer?.stop().catch(() => {});
    this.#consumer = undefined;
    if (this.pump.heldCount === 0) this.#finish();
  }

  /** For a source that is an exchange. */
  get #binding(): BindingRequest {
    const { exchange, routingKey = "" } = this.#options.source;
    return {
      source: exchange!,
      destinationKind: "queue",
      destination: this.#queue,
      routingKey,
      arguments: EMPTY_TABLE,
    };
  }

  /** Whoever gives a shovel another exchange or key does not mean to discard its backlog. */
  async #removeQueue({ topology }: Endpoint, isReplaced: boolean): Promise<unknown> {
    const { broker, name, vhost } = this.#options;
    const queue = this.#queue;
    if (isReplaced && (await topology.inspectQueue(queue))) {
      if (await topology.hasExchange(this.#binding.source)) await topology.unbind(this.#binding);
      const { messages = 0, consumers = 0 } = (await topology.inspectQueue(queue)) ?? {};
      // The consumer is the shovel's old one, which may hold messages.
      if (messages + consumers > 0)
        return broker.context.logger.warn(
          { bridge: name, vhost, queue },
          "a changed shovel has left its backlog at the source",
        );
    }
    return topology.deleteQueue(queue);
  }

  #mayDeclare({ isPredeclared }: ShovelEnd): boolean {
    return !isPredeclared && !this.#options.broker.context.settings.shovelsArePredeclared;
  }

  #finish(): void {
    if (!this.isStopping) void this.stop().then(() => this.#options.onFinished());
  }

  protected createRewrite(endpoint: Endpoint): Rewrite {
    const { properties, addsForwardHeaders, addsTimestampHeader, broker } = this.#options;
    const reroute = this.#createReroute();
    const setsProperties = Object.keys(properties).length > 0;
    const entry = addsForwardHeaders ? this.#forwardEntry(endpoint) : undefined;
    return (message) => {
      reroute(message);
      if (setsProperties) message.replaceProperties(properties);
      if (entry === undefined && !addsTimestampHeader) return true;
      const headers = new Map<string, FieldValue>();
      if (entry) headers.set("x-shovelled", prepended(entry, message.readHeader(SHOVELLED)));
      if (addsTimestampHeader) {
        headers.set("x-shovelled-timestamp", field.integer(Math.floor(broker.context.turn.now / 1000)));
      }
      message.editHeaders(headers);
      return true;
    };
  }

  /** Whichever of exchange and routing key the settings leave out stays as the message has it. */
  #createReroute(): (message: Message) => void {
    const { destination } = this.#options;
    const { exchange, routingKey } =
      destination.queue === undefined ? destination : { exchange: "", routingKey: destination.queue };
    if (exchange === undefined && routingKey === undefined) return () => {};
    if (exchange === undefined || routingKey === undefined) {
      return (message) =>
        message.setRoute(exchange ?? message.readRoute().exchange, routingKey ?? message.readRoutingKey());
    }
    const model = new Content();
    model.setRoute(exchange, routingKey);
    return (message) => shareRoute(message, model);
  }

  #forwardEntry({ uri }: Endpoint): FieldValue {
    const { broker, shovelName, vhost } = this.#options;
    const entries = Object.entries({
      "shovelled-by": broker.clusterName,
      "shovel-type": "dynamic",
      "shovel-name": shovelName,
      "shovel-vhost": vhost,
      "src-uri": uri,
      "dest-uri": this.destination.uri,
    });
    return field.table([...entries, ...endsOf(this.#options)].map(([name, text]) => [name, field.text(text)]));
  }
}
