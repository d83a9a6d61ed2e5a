import type { Access } from "../../access/access.ts";
import { ByteWriter } from "../../bytes/byte-writer.ts";
import { MqttError, Reason } from "../../protocols/mqtt/packets.ts";
import type { Target } from "../../queue/forwarder.ts";
import { Message } from "../../queue/message.ts";
import { BrokerError } from "../../runtime/broker-error.ts";
import type { Timer } from "../../runtime/clock.ts";
import type { Client } from "../../session/client.ts";
import { Commit } from "../../storage/commit.ts";
import type { Binding } from "../../vhost/exchange.ts";
import type { VirtualHost } from "../../vhost/virtual-host.ts";
import { type Envelope, EnvelopeReader, toAmqp } from "./conversion.ts";
import { DirectRoutes, envelopeOf } from "./direct-routes.ts";
import type { HubParts } from "./hub.ts";
import type { MqttOptions } from "./options.ts";
import { Peers } from "./peers.ts";
import { isMqttQueue, SHARED_PREFIX } from "./queue-names.ts";
import { SubscriptionQueues } from "./queues.ts";
import { fitsKey, RoutingKeys } from "./routing-keys.ts";
import { StoreClient, storeQueueOf } from "./store/client.ts";
import { StoreLeader } from "./store/leader.ts";
import { type StoreAnswers, type StoreRequest, toStored } from "./store/protocol.ts";
import { Wills } from "./wills.ts";

/** How often the queues of shared subscriptions are looked at, for those whose members went with their node. */
const TIDYING_MILLISECONDS = 60_000;

/** The connection that has a client id on this node. */
export interface Occupant {
  readonly client: Client;
  /** Set for a persistent session. */
  readonly stored: object | undefined;
  readonly subscriptions: { readonly texts: readonly string[] };
  /** Set until the other nodes have answered its claim. */
  readonly claimRank: number | undefined;
  /** It is owed messages that come straight from other nodes. */
  readonly reliesOnLinks: boolean;
  /** Tells the store again that the session is in use. */
  reassert(): void;
  /** Closes the connection, and resolves when its session has been let go. Never rejects. */
  end(error: MqttError): Promise<void>;
}

/** What the MQTT connections of one vhost share on one node. */
export class VhostHub {
  readonly vhost: VirtualHost;
  readonly parts: HubParts;
  readonly options: MqttOptions;
  readonly keys: RoutingKeys;
  readonly envelopes: EnvelopeReader;
  readonly queues: SubscriptionQueues;
  readonly store: StoreClient;
  readonly peers: Peers;
  readonly occupants = new Map<string, Occupant>();
  /** Filled anew for each PUBLISH, so that no connection needs its own. */
  readonly incoming = { message: new Message(), route: new ByteWriter() };
  readonly #sessions = new DirectRoutes();
  readonly #forwarded = { envelope: {}, version: -1, targets: [] as readonly Target[] };
  #leader: StoreLeader | undefined = undefined;
  #lastRetained = Commit.DONE;
  #tidying: Timer;

  constructor(vhost: VirtualHost, parts: HubParts) {
    const { options, ask } = parts;
    this.vhost = vhost;
    this.parts = parts;
    this.options = options;
    this.keys = new RoutingKeys(options.isSparkplug);
    this.envelopes = new EnvelopeReader(this.keys);
    this.queues = new SubscriptionQueues(vhost, options, this.keys);
    this.store = new StoreClient(
      vhost,
      (node, requests) => ask(node, { kind: "store", vhost: vhost.name, requests }) as Promise<StoreAnswers>,
    );
    this.peers = new Peers(vhost.context, {
      ask: (node, call) => ask(node, { ...call, vhost: vhost.name }),
      yieldTo: (clientId, rank, node) => this.#yieldTo(clientId, rank, node),
      localTargetsOf: (message) => this.#localTargetsOf(message),
      retained: () => this.#lastRetained.outcome(),
    });
    this.incoming.route.shortText(options.exchange);
    vhost.router.subscribers = { exchange: options.exchange, match: (keys) => this.#directTargetsOf(keys) };
    this.#tidying = this.#tidyLater();
  }

  /** Binds or unbinds a clean session. Other nodes know once `peers.announced` resolves. */
  setBound(filter: string, session: Target, isBound: boolean): void {
    for (const key of this.keys.bindingKeysOf(filter))
      if (this.#sessions[isBound ? "add" : "remove"](key, session)) this.peers.announce(key, isBound);
    this.vhost.context.version++;
  }

  messageOf(envelope: Envelope, payload: Buffer): Message {
    const { now } = this.vhost.context.turn;
    const message = new Message();
    message.setRoute(this.options.exchange, this.keys.keyOf(envelope.topic));
    message.setProperties(toAmqp(envelope, this.keys, now));
    message.setBody(payload);
    message.isPersistent = envelope.qos > 0;
    message.timeToLive = Math.max((envelope.expiresAt ?? Infinity) - now, 0);
    return message;
  }

  /** A publisher checks the routing key, and that of a long topic does not tell all of it. */
  checkTopic(access: Access, topic: string): void {
    const key = this.keys.wholeKeyOf(topic);
    if (!fitsKey(key)) access.checkTopic("write", this.vhost.requireExchange(this.options.exchange), key);
  }

  /** After a message has been published: the MQTT subscribers that its key missed because it is not faithful. */
  missedTargetsOf(topic: string, message: Message): Target[] {
    const keys = this.keys.furtherKeysOf(topic);
    if (keys.length === 0) return [];
    const exchange = this.vhost.requireExchange(this.options.exchange);
    const bindings: Binding[] = [];
    if (exchange.routingType === "topic") exchange.matcher.match(envelopeOf(keys), bindings);
    const queues = bindings.flatMap(({ destination: each }) =>
      each.kind === "queue" && !each.isGone && isMqttQueue(each.name) ? each : [],
    );
    const missed = new Set([...queues, ...this.#directTargetsOf(keys)]);
    for (const target of this.vhost.router.route(exchange, [message.readRoutingKey()], message)) missed.delete(target);
    return [...missed];
  }

  /** Refused if a limit on retained messages is in the way. */
  retain(envelope: Envelope, payload: Buffer): Commit {
    if (this.options.maxRetainedMessages === 0 || (payload.length === 0 && !this.store.exists)) return Commit.DONE;
    const commit = (this.#lastRetained = new Commit());
    const message = toStored(envelope, payload);
    this.store
      .ask("retain", { message }, message.topic.length + message.properties.length + message.payload.length)
      .then(
        (fits) => {
          if (!fits) this.vhost.context.dropped.maxlen++;
          commit.finish(fits ? "stored" : "refused");
        },
        () => commit.finish("in-doubt"),
      );
    return commit;
  }

  /** Deletes a shared subscription's queue if it has no member left. Never rejects. */
  async leaveShared(queue: string): Promise<void> {
    try {
      if (!this.store.exists || !(await this.store.ask("isShared", { queue }))) await this.queues.deleteIfUnused(queue);
    } catch {
      // It is in use again, or the next tidying deletes it.
    }
  }

  answerAsLeader(requests: readonly StoreRequest[]): Promise<StoreAnswers> {
    const queue = storeQueueOf(this.vhost);
    const engine = queue?.localQueue;
    if (!engine) throw new BrokerError("unavailable", "the store of MQTT's sessions is changing its leader");
    if (this.#leader?.engine !== engine) {
      this.#leader = new StoreLeader(queue, engine, this.options, {
        clock: this.vhost.context.turn.clock,
        runOf: (node) => this.parts.ask(node, { kind: "run" }) as Promise<string>,
        wills: new Wills(this, this.parts.informed),
        deleteQueues: (clientId) => this.queues.deleteOf(clientId),
        leaveShared: (name) => void this.leaveShared(name),
      });
    }
    return this.#leader.answer(requests);
  }

  async tellKeys(node: string): Promise<void> {
    const { keys } = this.#sessions;
    if (keys.length > 0) await this.peers.tellAll(node, keys);
  }

  async close(): Promise<void> {
    this.#tidying.cancel();
    const error = new MqttError(Reason.shuttingDown, "the broker is stopping");
    await Promise.all([...this.occupants.values()].map((occupant) => occupant.end(error)));
    await this.store.stop();
  }

  #directTargetsOf(keys: readonly string[]): Target[] {
    const sessions = this.#sessions.match(keys);
    return this.vhost.context.cluster.remote ? sessions.concat(this.peers.routes.match(keys)) : sessions;
  }

  #localTargetsOf(message: Message): readonly Target[] {
    const last = this.#forwarded;
    const envelope = this.envelopes.read(message);
    const { version } = this.vhost.context;
    if (envelope === last.envelope && version === last.version && !message.blindKeys) return last.targets;
    const further = envelope.hasFurtherKeys ? this.keys.furtherKeysOf(envelope.topic) : [];
    const keys = [message.readRoutingKey(), ...further, ...message.extraKeys()];
    const targets = this.#sessions.match(keys);
    return Object.assign(last, { envelope, version: message.blindKeys ? -1 : version, targets }).targets;
  }

  /** Of two nodes that claim one client id at once, the higher rank wins, and then the name that sorts last. */
  async #yieldTo(clientId: string, rank: number, node: string): Promise<boolean> {
    const occupant = this.occupants.get(clientId);
    const own = occupant?.claimRank ?? 0;
    if (own > rank || (own === rank && this.vhost.context.cluster.nodeName > node)) return false;
    await occupant?.end(takenOver());
    return true;
  }

  #tidyLater(): Timer {
    return this.vhost.context.turn.clock.after(TIDYING_MILLISECONDS, () => {
      this.#tidying = this.#tidyLater();
      for (const { name, handle } of this.vhost.queues.values())
        if (name.startsWith(SHARED_PREFIX) && handle.local?.counts().consumers === 0) void this.leaveShared(name);
    });
  }
}

export function takenOver(): MqttError {
  return new MqttError(Reason.sessionTakenOver, "another connection has taken over the client id");
}
