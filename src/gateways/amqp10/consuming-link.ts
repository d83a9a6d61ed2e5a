import { EMPTY_TABLE } from "../../protocols/amqp091/field-table.ts";
import { parseAddress, queueAddress } from "../../protocols/amqp10/addresses.ts";
import { composite, type Fields, parseAs } from "../../protocols/amqp10/composites.ts";
import { ProtocolError } from "../../protocols/amqp10/errors.ts";
import { toTable } from "../../protocols/amqp10/field-values.ts";
import { array, entriesOf, numberOf, symbol, type Value } from "../../protocols/amqp10/values.ts";
import type { Message } from "../../queue/message.ts";
import { inMicrotask, sleep } from "../../runtime/clock.ts";
import type { Consumer, ConsumerOutput } from "../../session/consumer.ts";
import { DIRECT_REPLY_QUEUE, ReplyConsumer } from "../../session/direct-reply.ts";
import { SettleMode } from "./link.ts";
import { OutgoingLink } from "./outgoing-link.ts";
import { readStreamFilters } from "./stream-filters.ts";
import { declareDynamicQueue, declareIfMissing, declareSubscriptionQueue, hasCapability } from "./termini.ts";

const OUTCOMES = array(["accepted", "rejected", "released", "modified"].map((name) => symbol(`amqp:${name}:list`)));
/** A drain waits for messages that are on their way from the disk or another node, and ends if none comes in this many tries. */
const DRAIN_TRIES = 20;
const DRAIN_PAUSE_MILLISECONDS = 10;

/** A link that delivers the messages of a queue, or direct replies. */
export class ConsumingLink extends OutgoingLink implements ConsumerOutput {
  #consumer: Consumer | undefined = undefined;
  #replies: ReplyConsumer | undefined = undefined;
  #maxMessageBytes = 0;
  #isDraining = false;

  async attach(request: Fields<"attach">): Promise<void> {
    const source = parseAs("source", request.source);
    if (!source) throw new ProtocolError("invalid-field", "a receiver needs a source");
    const answer = (filter?: Value): void =>
      this.answer({
        senderSettleMode: this.isSettled ? SettleMode.settled : SettleMode.unsettled,
        // The peer learns from this which filters are in force.
        source: composite("source", {
          ...source,
          address: this.address,
          filter,
          outcomes: OUTCOMES,
          defaultOutcome: composite("released"),
        }),
      });
    if (source.dynamic && hasCapability(source, "rabbitmq:volatile-queue")) {
      this.#awaitReplies();
      return answer();
    }
    const queue = await this.#queueOf(source);
    const { session, client } = this.host;
    const isStream = client.vhost.findQueue(queue)?.isStream === true;
    if (source.distributionMode === "copy" && !isStream)
      throw new ProtocolError("not-implemented", "a link cannot browse a queue: use the HTTP API or the console");
    const filters = isStream ? readStreamFilters(source.filter, client.vhost.context.turn.clock.now()) : undefined;
    const properties = entriesOf(request.properties);
    const tag =
      this.name === "" || session.consumers.has(this.name) || Buffer.byteLength(this.name) > 255 ? "" : this.name;
    this.#maxMessageBytes = request.maxMessageSize ?? 0;
    if (this.isDetached) return;
    await this.host.client.access.whenDecided(() =>
      session.consume({
        queue,
        tag,
        // A message that proves too large for the peer must stay in its queue, so it cannot be acked in advance.
        isAutoAck: this.isSettled && this.#maxMessageBytes === 0,
        credit: 0,
        reading: filters?.reading,
        priority: integerIn(properties, "rabbitmq:priority"),
        timeout: Math.max(0, integerIn(properties, "rabbitmq:consumer-timeout") ?? 0) || undefined,
        arguments: toTable(request.properties),
        createOutput: () => this,
        accepted: (givenTag) => {
          this.#consumer = session.consumers.get(givenTag);
          answer(filters?.inForce);
        },
      }),
    );
  }

  deliver(tag: number, message: Message): void {
    if (this.#maxMessageBytes !== 0) return this.#deliverIfFits(tag, message);
    this.host.output.deliver(this, tag, message);
    this.delivered();
  }

  cancelled(): void {
    const { queue } = this.#consumer!;
    const mayRead = !queue.isGone && this.#mayRead(queue.name);
    this.fail(
      queue.isGone || mayRead
        ? new ProtocolError("resource-deleted", `${queue.describe()} has been deleted, or is down`)
        : new ProtocolError("unauthorized-access", `access to ${queue.describe()} has been withdrawn`),
    );
  }

  protected override creditChanged(): void {
    this.#consumer?.setCredit(this.awaitsWindow ? 0 : this.credit);
  }

  protected override beginDrain(): void {
    if (!this.#consumer) return this.finishDrain();
    if (this.#isDraining) return;
    this.#isDraining = true;
    void this.#drainQueue(this.#consumer);
  }

  protected async stopWork(): Promise<void> {
    const consumer = this.#consumer;
    this.#replies?.stop();
    if (!consumer || this.host.session.isClosed) return;
    const stopped = consumer.stop();
    // A queue that is in the middle of a delivery cannot take messages back.
    await Promise.resolve();
    this.host.session.requeueFrom(consumer);
    await stopped;
  }

  #mayRead(queue: string): boolean {
    try {
      return this.host.client.access.allows("read", "queue", queue);
    } catch {
      return false;
    }
  }

  async #queueOf(source: Fields<"source">): Promise<string> {
    const { client } = this.host;
    if (source.dynamic) {
      this.ownQueue = await declareDynamicQueue(client, source);
      this.address = queueAddress(this.ownQueue);
      return this.ownQueue;
    }
    this.address = source.address;
    const address = parseAddress(source.address ?? "");
    const { exchange, key: routingKey, version } = address;
    if (routingKey === undefined || routingKey === DIRECT_REPLY_QUEUE || (exchange !== "" && version === 2))
      throw new ProtocolError("invalid-field", `bad address '${source.address}': a source must be /queues/QUEUE`);
    await declareIfMissing(client, address, source);
    if (exchange === "") return routingKey;
    const destination = (this.ownQueue = await declareSubscriptionQueue(client));
    const binding = {
      source: exchange,
      destinationKind: "queue",
      destination,
      routingKey,
      arguments: EMPTY_TABLE,
    } as const;
    await client.access.whenDecided(() => client.topology.bind(binding));
    return destination;
  }

  /** Replies are never stored, so one that finds the link without credit is refused. */
  #awaitReplies(): void {
    if (!this.isSettled)
      throw new ProtocolError("invalid-field", "a link for direct replies must ask for settled messages");
    const { client, session } = this.host;
    const isFull = (): boolean =>
      this.credit === 0 || this.awaitsWindow || session.isClosed || client.transport.isOverflowing;
    this.#replies = new ReplyConsumer(session, this.name, this, isFull);
    this.address = queueAddress(this.#replies.name);
  }

  #deliverIfFits(tag: number, message: Message): void {
    const { output, session } = this.host;
    const encoded = output.encode(message);
    if (encoded.length > this.#maxMessageBytes) {
      const problem = `a message of ${encoded.length} bytes is larger than the link's limit of ${this.#maxMessageBytes}`;
      output.abort(this, tag);
      this.delivered();
      return this.fail(new ProtocolError("link:message-size-exceeded", problem));
    }
    output.deliverEncoded(this, tag, encoded);
    this.delivered();
    if (this.isSettled) inMicrotask(() => session.settleRange(tag, tag, "ack"));
  }

  async #drainQueue(consumer: Consumer): Promise<void> {
    const { clock } = this.host.client.vhost.context.turn;
    try {
      for (let tries = 0; tries < DRAIN_TRIES; tries++) {
        const { deliveryCount, drain } = this;
        await consumer.subscription?.catchUp();
        if (!this.drain || this.credit === 0 || !consumer.subscription?.isActive) break;
        const isEmpty = !(await consumer.hasMoreToCome());
        if (drain !== this.drain) continue;
        if (isEmpty) break;
        await sleep(clock, DRAIN_PAUSE_MILLISECONDS);
        if (this.deliveryCount !== deliveryCount || this.awaitsWindow || this.host.client.transport.isCongested)
          tries = 0;
      }
    } catch {
      // A queue that cannot be reached has nothing to give.
    }
    this.#isDraining = false;
    if (this.drain && !this.isDetached) this.finishDrain();
  }
}

function integerIn(properties: ReadonlyMap<string, Value>, name: string): number | undefined {
  const value = numberOf(properties.get(name));
  if (properties.has(name) && !Number.isInteger(value))
    throw new ProtocolError("invalid-field", `${name} must be an integer`);
  return value;
}
