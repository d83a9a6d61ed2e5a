import { newId } from "../../catalog/definitions.ts";
import { MqttError, type Qos, Reason } from "../../protocols/mqtt/packets.ts";
import { MAX_SUBSCRIPTIONS, type SubscriptionRequest } from "../../protocols/mqtt/requests.ts";
import type { Message } from "../../queue/message.ts";
import { BrokerError } from "../../runtime/broker-error.ts";
import { sleep } from "../../runtime/clock.ts";
import type { HostedQueue } from "../../vhost/hosted-queue.ts";
import { DirectTarget, Planner } from "./direct-target.ts";
import { type Filter, filterOf } from "./filters.ts";
import type { Outbound } from "./outbound.ts";
import { isQos0Queue, sessionQueueName, SHARED_PREFIX, sharedQueueName } from "./queue-names.ts";
import { weightOf } from "./routing-keys.ts";
import type { SessionContext } from "./session-state.ts";
import { deliverShared } from "./shared-delivery.ts";
import { fromStored, type SessionRecord } from "./store/protocol.ts";

const NO_QUEUES: readonly string[] = [];
const REPLAY_TOPICS = 200;
const REPLAY_PAUSE_MILLISECONDS = 10;

/**
 * One session's subscriptions. Those of a persistent session are bindings of its queues, a shared one is a queue that its
 * members consume from, and the rest are bound in the node's memory.
 */
export class Subscriptions {
  readonly #session: SessionContext;
  readonly #outbound: Outbound;
  /** By the name of the queue that is consumed from. */
  #planners: Map<string, Planner> | undefined = undefined;
  #direct: DirectTarget | undefined = undefined;
  /** The session's own queues that have been consumed from. One that is deleted stays, so that the client is told. */
  #ownQueues = NO_QUEUES;

  constructor(session: SessionContext, outbound: Outbound) {
    this.#session = session;
    this.#outbound = outbound;
  }

  get reliesOnLinks(): boolean {
    return this.#direct?.hasReliableFilter ?? false;
  }

  get hasNoLocal(): boolean {
    return this.#all().some(({ noLocal }) => noLocal);
  }

  get texts(): string[] {
    return this.#all().map(({ text }) => text);
  }

  get state(): Partial<SessionRecord> {
    const { hub, clientId } = this.#session;
    const shared = this.#all().filter(({ isShared }) => isShared);
    const present = hub.queues.ofSession(clientId).map(({ name }) => name);
    return { shared, queues: [...new Set([...this.#ownQueues, ...present])] };
  }

  /** Another user may resume a session only if it could have made the same subscriptions. */
  async checkResumable(): Promise<void> {
    const { hub, clientId, client } = this.#session;
    const known = hub.store.exists ? await hub.store.ask("find", { clientId }) : null;
    if (!known || known.user === client.access.userName) return;
    for (const request of [...hub.queues.subscriptionsOf(clientId), ...known.shared])
      await client.access.whenDecided(() => this.#checkRights(filterOf(request, hub.keys)));
  }

  /** Starts to consume for a resumed session. Deliveries begin at once, so CONNACK must have been sent. */
  async resume({ shared = [] }: SessionRecord, queues: readonly HostedQueue[]): Promise<void> {
    const { hub, clientId } = this.#session;
    for (const queue of queues)
      for (const request of hub.queues.subscriptionsOf(clientId, [queue]))
        this.#plannerOf(queue.name).set(request.text, filterOf(request, hub.keys));
    for (const request of shared)
      this.#plannerOf(sharedQueueName(request.text)).set(request.text, filterOf(request, hub.keys));
    for (const { name } of queues) await this.#consume(name);
    for (const request of shared) await this.#join(filterOf(request, hub.keys));
  }

  /** Resolves to the reason code for SUBACK, and the filter if it is to be sent retained messages. */
  async add(request: SubscriptionRequest): Promise<{ reason: number; replayed?: Filter | undefined }> {
    const { hub, clientId, client, stored } = this.#session;
    const asked = filterOf(request, hub.keys);
    // At QoS 2 a group's message must not go to another member, so it would be lost with a clean session.
    const filter = asked.isShared && !stored ? { ...asked, qos: Math.min(asked.qos, 1) as Qos } : asked;
    const { text, qos, isShared, retainHandling } = filter;
    const queue = isShared ? sharedQueueName(text) : sessionQueueName(clientId, qos);
    const previous = this.#holderOf(text);
    const count = this.#holders().reduce((sum, { weight }) => sum + weight, weightOf(text));
    if (!previous && count > MAX_SUBSCRIPTIONS) return { reason: Reason.quotaExceeded };
    await client.access.whenDecided(() => this.#checkRights(filter));
    if (this.#session.isClosed) return { reason: Reason.unspecified };

    if (isShared || stored) {
      const isNewQueue = !hub.vhost.findQueue(queue) || isShared;
      previous?.set(text, undefined);
      this.#plannerOf(queue).set(text, filter);
      if (isShared && qos === 2) {
        const own = await hub.queues.prepare(clientId, qos, stored!.record.expirySeconds, client.actor);
        await this.#consume(own.name);
      }
      if (isShared) await this.#join(filter);
      else await hub.queues.subscribe(clientId, filter, stored!.record.expirySeconds, client.actor);
      if (isNewQueue) await stored?.save();
      await this.#consume(queue);
    } else {
      this.#direct ??= new DirectTarget(this.#session, this.#outbound);
      this.#direct.planner.set(text, filter);
      if (!previous) hub.setBound(text, this.#direct, true);
    }
    const isReplayed = !isShared && (retainHandling === 0 || (retainHandling === 1 && !previous));
    return { reason: qos, replayed: isReplayed ? filter : undefined };
  }

  /** Resolves to the reason code for UNSUBACK. */
  async remove(text: string): Promise<number> {
    const { hub, clientId, client, stored } = this.#session;
    const holder = this.#holderOf(text);
    const filter = holder?.filters.get(text);
    if (!holder || !filter) return Reason.noSubscriptionExisted;
    holder.set(text, undefined);
    if (filter.isShared) {
      const queue = sharedQueueName(text);
      await this.#session.channel.cancel(queue);
      this.#planners!.delete(queue);
      await stored?.save();
      await hub.leaveShared(queue);
    } else if (stored) await hub.queues.unsubscribe(clientId, text, client.actor);
    else hub.setBound(text, this.#direct!, false);
    return Reason.success;
  }

  /** Sends the retained messages that match, no faster than the client reads them. */
  async replay({ text, qos }: Filter): Promise<void> {
    const session = this.#session;
    const { hub, clientId, stored } = session;
    const planner = this.#holderOf(text);
    const target = stored ? hub.vhost.findQueue(sessionQueueName(clientId, qos)) : this.#direct;
    if (!planner || !target) return;
    const elsewhere = hub.peers.awaitRetained();
    if (!elsewhere && !hub.store.exists) return;
    const replay = planner.beginReplay(text);
    await elsewhere;
    const topics = hub.store.exists ? await hub.store.ask("match", { filter: text }) : [];
    for (let start = 0; start < topics.length && !session.isClosed && planner.filters.has(text);) {
      const { count, messages } = await hub.store.ask("read", { topics: topics.slice(start, start + REPLAY_TOPICS) });
      start += count;
      for (const { envelope, payload } of messages.map(fromStored)) {
        if (stored) replay.unfinished++;
        const token = envelope.qos === 2 ? newId() : undefined;
        target.publish(hub.messageOf({ ...envelope, token, replayedFor: text }, payload));
      }
      while (
        start < topics.length &&
        !session.isClosed &&
        (this.#direct?.isBehind ?? session.client.transport.isCongested)
      )
        await sleep(hub.vhost.context.turn.clock, REPLAY_PAUSE_MILLISECONDS);
    }
    planner.advanceReplay(text, replay);
  }

  drain(): void {
    this.#direct?.drain();
  }

  /** Unbinds what is bound in memory. Returns the queues of the shared subscriptions. */
  close(): string[] {
    const direct = this.#direct;
    for (const text of direct?.planner.filters.keys() ?? []) this.#session.hub.setBound(text, direct!, false);
    direct?.close();
    this.#direct = undefined;
    return this.#all().flatMap(({ isShared, text }) => (isShared ? sharedQueueName(text) : []));
  }

  /** What RabbitMQ demands. A shared subscription takes the same as any other, and read on its queue. */
  #checkRights({ filter, qos, isShared, isLong, text }: Filter): void {
    const { hub, clientId, client } = this.#session;
    const { access } = client;
    const own = sessionQueueName(clientId, qos);
    for (const right of ["configure", "write", "read"] as const) access.check(right, "queue", own);
    if (isShared) access.check("read", "queue", sharedQueueName(text));
    access.check("read", "exchange", hub.options.exchange);
    const exchange = hub.vhost.requireExchange(hub.options.exchange);
    access.checkTopic("read", exchange, hub.keys.wholeKeyOf(filter));
    // Its queue can be read over AMQP, with all that the wider binding brings.
    if (isLong) access.checkTopic("read", exchange, hub.keys.bindingKeysOf(filter)[0]!);
  }

  /** The queue may go with another member just as this one joins. */
  async #join(filter: Filter, isRetry = false): Promise<void> {
    const name = sharedQueueName(filter.text);
    try {
      await this.#session.hub.queues.share(name, filter, this.#session.client.actor);
      await this.#consume(name);
    } catch (error) {
      if (isRetry || !(error instanceof BrokerError) || error.kind !== "not-found") throw error;
      await this.#join(filter, true);
    }
  }

  async #consume(queue: string): Promise<void> {
    const session = this.#session;
    if (session.isClosed || session.channel.consumers.has(queue)) return;
    const planner = this.#plannerOf(queue);
    const isAutoAck = isQos0Queue(queue);
    const member = queue.startsWith(SHARED_PREFIX) && { session, outbound: this.#outbound, planner, queue };
    session.channel.setPrefetch(this.#outbound.window, 0, false);
    await session.channel.consume({
      queue,
      tag: queue,
      isAutoAck,
      accepted: () => {},
      createOutput: () => ({
        deliver: (tag, message) =>
          member ? deliverShared(member, tag, message) : this.#deliver(planner, isAutoAck ? 0 : tag, message),
        cancelled: () => session.fail(new MqttError(Reason.administrativeAction, `queue '${queue}' has gone`)),
      }),
    });
    if (!member) this.#ownQueues = this.#ownQueues.concat(queue);
  }

  /** The session's own queue also has the messages of shared subscriptions that other members have handed over. */
  #deliver(own: Planner, tag: number, message: Message): void {
    const envelope = this.#session.hub.envelopes.read(message);
    const { sharedBy, replayedFor } = envelope;
    const planner = sharedBy === undefined ? own : (this.#planners!.get(sharedBy) ?? new Planner(this.#session, 2));
    this.#outbound.deliver(tag, message, planner.plan(message, envelope));
    if (replayedFor !== undefined) own.advanceReplay(replayedFor);
  }

  #plannerOf(queue: string): Planner {
    const planners = (this.#planners ??= new Map<string, Planner>());
    if (!planners.has(queue)) planners.set(queue, new Planner(this.#session, isQos0Queue(queue) ? 0 : 1));
    return planners.get(queue)!;
  }

  #holders(): Planner[] {
    return [...(this.#planners?.values() ?? []), ...(this.#direct ? [this.#direct.planner] : [])];
  }

  #holderOf(text: string): Planner | undefined {
    return this.#holders().find(({ filters }) => filters.has(text));
  }

  #all(): Filter[] {
    return this.#holders().flatMap(({ filters }) => [...filters.values()]);
  }
}
