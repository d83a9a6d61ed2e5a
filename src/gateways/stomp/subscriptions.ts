import { newId } from "../../catalog/definitions.ts";
import { EMPTY_TABLE } from "../../protocols/amqp091/field-table.ts";
import { field } from "../../protocols/amqp091/field-value.ts";
import { quote } from "../../protocols/stomp/errors.ts";
import type { Outcome } from "../../queue/returns.ts";
import type { Session } from "../../session/session.ts";
import type { Transaction } from "../../session/transaction.ts";
import type { HostedQueue } from "../../vhost/hosted-queue.ts";
import { Deliveries } from "./deliveries.ts";
import { type Destination, durableQueueName, parseDestination } from "./destination.ts";
import { checkShort, type HeadersOf, toQueueArguments } from "./headers.ts";
import { MessageHead } from "./message-head.ts";
import type { Output } from "./output.ts";
import { Refusal } from "./refusal.ts";
import { readingOf } from "./stream-reading.ts";

/** A message's id is its connection's id, one of these letters and its delivery tag, so an ACK needs no look-up. */
const ACK_LETTERS = { auto: "a", client: "c", "client-individual": "i" } as const;

interface Subscription {
  readonly queue: string;
  /** The queue was made for this subscription. */
  readonly ownsQueue: boolean;
}

type Headers = HeadersOf<"SUBSCRIBE">;

/** The subscriptions of one connection, temporary reply queues included, and their acks. */
export class Subscriptions {
  /** The exchange that `/topic/` stands for. */
  readonly topicExchange: string;
  readonly #session: Session;
  readonly #output: Output;
  readonly #onCancelled: (name: string) => void;
  /** By consumer tag. */
  readonly #active = new Map<string, Subscription>();
  readonly #declared = new WeakSet<HostedQueue>();

  /** `onCancelled` gets the id, or else the destination, of a subscription that the broker has ended. */
  constructor(session: Session, output: Output, topicExchange: string, onCancelled: (name: string) => void) {
    this.topicExchange = topicExchange;
    this.#session = session;
    this.#output = output;
    this.#onCancelled = onCancelled;
  }

  async subscribe(headers: Headers): Promise<void> {
    const destination = parseDestination(headers.destination, this.topicExchange);
    if (this.#active.has(tagOf(headers))) {
      const detail = `there is already a subscription ${quote(headers.id ?? headers.destination)}`;
      throw new Refusal("Duplicated subscription identifier", detail, { closesConnection: true });
    }
    if (destination.exchange !== "") return this.#subscribeToExchange(destination, headers);
    if (destination.kind === "queue") await this.declareShared(destination.key, headers);
    await this.#consume(headers, { queue: destination.key, ownsQueue: false });
  }

  async unsubscribe(headers: HeadersOf<"UNSUBSCRIBE">): Promise<void> {
    const name = headers.id ?? headers.destination;
    if (name === undefined) throw new Refusal("Missing destination or id", "UNSUBSCRIBE needs an id or a destination");
    const tag = tagOf(headers);
    const subscription = this.#active.get(tag);
    if (!subscription) throw new Refusal("No subscription found", `there is no subscription ${quote(name)}`);
    this.#active.delete(tag);
    await this.#session.cancel(tag);
    if (subscription.ownsQueue && isDurable(headers)) {
      const { access, topology } = this.#session.client;
      await access.whenDecided(() => topology.deleteQueue(subscription.queue, { ifUnused: false, ifEmpty: false }));
    }
  }

  /**
   * Declares the queue behind `/queue/name`, durable whatever the headers say. As in RabbitMQ a connection does so
   * only once, so its later frames need not repeat the arguments, and for those there is nothing to wait for.
   */
  declareShared(name: string, headers: Headers | HeadersOf<"SEND">): Promise<void> | undefined {
    const { client } = this.#session;
    const known = client.vhost.findQueue(name);
    if (known && this.#declared.has(known)) return undefined;
    const { exclusive = false, "auto-delete": autoDelete = false } = headers;
    const request = { durable: true, exclusive, autoDelete, arguments: toQueueArguments(headers) };
    return client.declareQueue(name, request).then((queue) => void this.#declared.add(queue));
  }

  /** The queue behind a `/temp-queue/` destination, once it has been opened. */
  replyQueue(destination: string): string | undefined {
    return this.#active.get(tagOf({ id: destination }))?.queue;
  }

  async openReplyQueue(destination: string): Promise<void> {
    const request = { durable: false, exclusive: true, autoDelete: true, arguments: EMPTY_TABLE };
    const { name } = await this.#session.client.declareQueue("", request);
    await this.#consume({ id: destination, destination }, { queue: name, ownsQueue: true });
  }

  /** Under `ack:client` the earlier messages of the same subscription are meant too, and never another's. */
  settle(headers: HeadersOf<"ACK">, outcome: Outcome, transaction: Transaction | undefined): void {
    const id = headers.id ?? headers["message-id"];
    if (id === undefined) throw new Refusal("Missing header", "ACK and NACK need an id, or before 1.2 a message-id");
    const prefix = this.#session.client.id;
    const tag = Number(id.slice(prefix.length + 1));
    if (!id.startsWith(prefix) || !Number.isInteger(tag) || tag < 1) {
      throw new Refusal("Invalid header", `${quote(id)} is not the id of a message on this connection`);
    }
    this.#session.settle(tag, id[prefix.length] === ACK_LETTERS.client && "same holder", outcome, transaction);
  }

  async #subscribeToExchange(destination: Destination, headers: Headers): Promise<void> {
    const { client } = this.#session;
    const { id, exclusive = false, "auto-delete": autoDelete = true } = headers;
    const durable = isDurable(headers);
    if (durable && id === undefined) throw new Refusal("Missing Header", "a durable subscription needs an id");
    const ownName = durable ? durableQueueName(destination, id!, this.topicExchange) : `stomp-subscription-${newId()}`;
    const name = checkShort("SUBSCRIBE", "x-queue-name", headers["x-queue-name"] ?? ownName);
    const isNew = !client.vhost.findQueue(name);
    const request = { durable, exclusive, autoDelete, isSubscription: true, arguments: toQueueArguments(headers) };
    const queue = await client.declareQueue(name, request);
    try {
      const { exchange: source, key: routingKey } = destination;
      const binding = { source, routingKey, destination: queue.name, arguments: EMPTY_TABLE };
      await client.access.whenDecided(() => client.topology.bind({ ...binding, destinationKind: "queue" }));
      await this.#consume(headers, { queue: queue.name, ownsQueue: true });
    } catch (error) {
      // A queue that never had a consumer does not delete itself, so each refused attempt would leave one behind.
      const conditions = { ifUnused: true, ifEmpty: durable };
      if (isNew) await client.topology.deleteQueue(queue.name, conditions).catch(() => {});
      throw error;
    }
  }

  #consume(headers: Headers, subscription: Subscription): Promise<void> {
    const session = this.#session;
    const { id, ack = "auto", "x-priority": priority } = headers;
    const deliveries = new Deliveries(
      this.#output,
      new MessageHead(this.#output.version, id, this.topicExchange),
      session.client.id + ACK_LETTERS[ack],
      ack !== "auto",
    );
    session.setPrefetch(headers["prefetch-count"] ?? 0, 0, false);
    return session.consume({
      queue: subscription.queue,
      tag: tagOf(headers),
      isAutoAck: ack === "auto",
      reading: readingOf(headers, session.client.vhost.context.turn.clock.now()),
      priority,
      arguments: priority === undefined ? EMPTY_TABLE : new Map([["x-priority", field.integer(priority)]]),
      accepted: (tag) => this.#active.set(tag, subscription),
      createOutput: (tag) => ({
        deliver: (deliveryTag, message) => deliveries.deliver(deliveryTag, message),
        cancelled: () => {
          this.#active.delete(tag);
          this.#onCancelled(id ?? headers.destination);
        },
      }),
    });
  }
}

/** The consumer tags are those that operators know from RabbitMQ. */
function tagOf({ id, destination }: { id?: string | undefined; destination?: string | undefined }): string {
  return id === undefined ? `Q_${destination}` : `T_${id}`;
}

function isDurable({ durable, persistent }: Headers | HeadersOf<"UNSUBSCRIBE">): boolean {
  return durable === true || persistent === true;
}
