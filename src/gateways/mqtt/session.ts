import { newId } from "../../catalog/definitions.ts";
import { type MqttError, NEVER_SECONDS, protocolError, Reason } from "../../protocols/mqtt/packets.ts";
import type { Connect, SubscriptionRequest, Will } from "../../protocols/mqtt/requests.ts";
import { isReserved } from "../../protocols/mqtt/topics.ts";
import { BrokerError } from "../../runtime/broker-error.ts";
import { Budget, Cost } from "../../runtime/budget.ts";
import { yieldTurn } from "../../runtime/clock.ts";
import type { Client } from "../../session/client.ts";
import type { Session } from "../../session/session.ts";
import { checkEnvelopeSize } from "./conversion.ts";
import type { Filter } from "./filters.ts";
import { Inbound, reservedTopic } from "./inbound.ts";
import { Outbound } from "./outbound.ts";
import type { Output } from "./output.ts";
import { type SessionContext, StoredSession } from "./session-state.ts";
import { type SessionRecord, type StoredWill, toStored } from "./store/protocol.ts";
import { Subscriptions } from "./subscriptions.ts";
import { type Occupant, takenOver, type VhostHub } from "./vhost-hub.ts";

export interface SessionOwner {
  readonly output: Output;
  /** Must close the connection, and with it the session. */
  fail(error: unknown): void;
}

/** An MQTT session, for as long as one connection has it. */
export class MqttSession implements SessionContext, Occupant {
  readonly clientId: string;
  readonly hub: VhostHub;
  readonly client: Client;
  readonly output: Output;
  readonly outbound: Outbound;
  readonly subscriptions: Subscriptions;
  stored: StoredSession | undefined = undefined;
  expirySeconds: number;
  claimRank: number | undefined = undefined;
  isClosed = false;
  readonly #owner: SessionOwner;
  #will: StoredWill | undefined = undefined;
  /** It is `stored`, unless it only keeps a clean session's will, so that this is sent even if the node crashes. */
  #record: StoredSession | undefined = undefined;
  #channel: Session | undefined = undefined;
  #inbound: Inbound | undefined = undefined;
  /** The CONNECT, SUBSCRIBE or UNSUBSCRIBE in hand. Closing waits for it. */
  #work: Promise<unknown> | undefined = undefined;
  #closing: Promise<void> | undefined = undefined;
  /** Until then the record knows the subscriptions better. */
  #isResumed = false;

  constructor(owner: SessionOwner, hub: VhostHub, client: Client, connect: Connect) {
    this.#owner = owner;
    this.clientId = client.access.principal.clientId!;
    this.hub = hub;
    this.client = client;
    this.output = owner.output;
    const isKept = this.output.version < 5 && !connect.isCleanStart;
    this.expirySeconds = this.#capped(connect.properties.sessionExpiry ?? (isKept ? NEVER_SECONDS : 0));
    this.outbound = new Outbound(this, connect.properties);
    this.subscriptions = new Subscriptions(this, this.outbound);
  }

  get channel(): Session {
    return (this.#channel ??= this.client.openSession(1, { returned: () => {}, failed: (error) => this.fail(error) }));
  }

  get inbound(): Inbound {
    if (this.#inbound) return this.#inbound;
    this.#inbound = new Inbound(this);
    this.#inbound.namesSender = this.subscriptions.hasNoLocal;
    return this.#inbound;
  }

  get isPublishing(): boolean {
    return this.#inbound?.isRouting ?? false;
  }

  get reliesOnLinks(): boolean {
    return this.subscriptions.reliesOnLinks;
  }

  fail(error: unknown): void {
    this.#owner.fail(error);
  }

  /** Takes the client id over, and resumes or begins the session. `accept` must send CONNACK. */
  open(connect: Connect, accept: (isPresent: boolean) => void): Promise<void> {
    return this.#track(this.#open(connect, accept));
  }

  subscribe(packetId: number, requests: readonly SubscriptionRequest[]): Promise<void> {
    return this.#track(this.#subscribe(packetId, requests));
  }

  unsubscribe(packetId: number, filters: readonly string[]): Promise<void> {
    const work = async (): Promise<void> => {
      const granted: number[] = [];
      for (const text of filters) if (!this.isClosed) granted.push(await this.subscriptions.remove(text));
      if (!this.isClosed) this.output.write({ cmd: "unsuback", messageId: packetId, granted });
    };
    return this.#track(work());
  }

  /** Only a DISCONNECT that reports success takes the will back. */
  disconnect(reason: number, expirySeconds = this.expirySeconds): void {
    if (this.expirySeconds === 0 && expirySeconds > 0) protocolError("the session has no expiry that could be changed");
    this.expirySeconds = this.#capped(expirySeconds);
    if (reason === Reason.success) this.#will = undefined;
  }

  drain(): void {
    this.subscriptions.drain();
  }

  reassert(): void {
    if (!this.isClosed && this.#isResumed) void this.#record?.save();
  }

  end(error: MqttError): Promise<void> {
    this.fail(error);
    return this.close();
  }

  /** Call this before the client is closed. Resolves when another connection may have the session. */
  close(): Promise<void> {
    if (this.isClosed) return this.#closing ?? Promise.resolve();
    this.isClosed = true;
    this.outbound.flush();
    this.#inbound?.close();
    const { occupants } = this.hub;
    return (this.#closing = this.#close(this.subscriptions.close()).then(() => {
      if (occupants.get(this.clientId) === this) occupants.delete(this.clientId);
    }));
  }

  async #close(sharedQueues: readonly string[]): Promise<void> {
    const { hub, clientId, expirySeconds } = this;
    await this.#work?.catch(() => {});
    await this.client.close();
    if (this.stored && expirySeconds > 0 && expirySeconds !== this.stored.record.expirySeconds)
      await hub.queues.setExpiry(hub.queues.ofSession(clientId), expirySeconds).catch(() => {});
    await this.#record?.saveLast();
    if (!this.stored && !hub.vhost.isClosed) for (const queue of sharedQueues) void hub.leaveShared(queue);
  }

  async #open(connect: Connect, accept: (isPresent: boolean) => void): Promise<void> {
    const { hub, clientId, client, expirySeconds } = this;
    const { isCleanStart } = connect;
    const will = connect.will && this.#storedWillOf(connect.will);
    const { access } = client;
    await access.whenDecided(() => {
      for (const { name } of hub.queues.ofSession(clientId))
        access.check(isCleanStart ? "configure" : "read", "queue", name);
    });
    if (!isCleanStart) await this.subscriptions.checkResumable();
    if (this.isClosed) return;
    const previous = hub.occupants.get(clientId);
    hub.occupants.set(clientId, this);
    this.claimRank = hub.peers.nextRank();
    await previous?.end(takenOver());
    const hasWon = this.isClosed || (await hub.peers.claim(clientId, this.claimRank));
    this.claimRank = undefined;
    if (!hasWon || this.isClosed) throw takenOver();

    const isKept = expirySeconds > 0 || (!isCleanStart && hub.queues.ofSession(clientId).length > 0);
    const fresh: SessionRecord = {
      id: client.id,
      owner: client.id,
      user: access.userName,
      isClean: !isKept,
      expirySeconds,
      will,
      node: hub.vhost.context.cluster.nodeName,
      run: hub.parts.run,
    };
    const request = { clientId, isCleanStart, isKept: isKept || will !== undefined, fresh };
    const opened = request.isKept || hub.store.exists ? await hub.store.ask("open", request) : fresh;
    // A client that is told that it has no session uses its packet ids afresh, so they must not count as repeats.
    const isWhole = (opened.queues ?? []).every((name) => hub.vhost.findQueue(name));
    const record = isWhole ? opened : { ...opened, received: [], sent: [], unacknowledged: [] };
    const isResumed = record.id !== fresh.id;
    if (request.isKept || isResumed) this.#record = new StoredSession(this, record, () => this.#describe());
    if (isKept || isResumed) this.stored = this.#record;
    this.outbound.resume(record);
    // A clean session needs no queues, so it can begin even if the old ones' node is down.
    if (isCleanStart) await hub.queues.deleteOf(clientId).catch((error: Error) => isKept && Promise.reject(error));
    const queues = this.stored ? hub.queues.ofSession(clientId) : [];
    for (const { handle } of queues) handle.checkAvailable?.();
    if (this.stored) await hub.queues.setExpiry(queues, expirySeconds);
    if (this.isClosed) return;
    this.#will = will;
    accept(isResumed ? isWhole : queues.length > 0);
    this.outbound.repeatReleases();
    if (this.stored) await this.subscriptions.resume(record, queues);
    this.#isResumed = true;
    if (!isWhole) await this.stored?.save();
  }

  async #subscribe(packetId: number, requests: readonly SubscriptionRequest[]): Promise<void> {
    const granted: number[] = [];
    const replays = new Map<string, Filter>();
    const budget = new Budget();
    let refusal: BrokerError | undefined;
    for (const request of requests) {
      const { reason, replayed } = await this.subscriptions.add(request).catch((error: unknown) => {
        if (!(error instanceof BrokerError) || error.kind !== "access-refused") throw error;
        refusal = error;
        return { reason: Reason.notAuthorized, replayed: undefined };
      });
      if (this.isClosed) return;
      granted.push(this.output.version === 5 ? reason : Math.min(reason, Reason.unspecified));
      if (replayed) replays.set(replayed.text, replayed);
      if (request.noLocal && this.#inbound) this.#inbound.namesSender = true;
      if (budget.mustYieldAfter(Cost.request)) await yieldTurn(this.hub.vhost.context.turn.clock);
    }
    if (!this.stored) await this.hub.peers.announced;
    if (this.isClosed) return;
    this.output.write({ cmd: "suback", messageId: packetId, granted });
    if (refusal && this.hub.options.disconnectsUnauthorized) throw refusal;
    // The client's acknowledgements must be read meanwhile, so this is not waited for.
    for (const filter of replays.values())
      this.subscriptions.replay(filter).catch((error: unknown) => this.fail(error));
  }

  #describe(): Partial<SessionRecord> {
    const own = { expirySeconds: this.expirySeconds, will: this.#will, ...(this.isClosed && { node: undefined }) };
    if (!this.stored) return own;
    return Object.assign(own, this.#inbound?.state, this.outbound.state, this.#isResumed && this.subscriptions.state);
  }

  #storedWillOf({ topic, qos, retain, properties, payload }: Will): StoredWill {
    if (isReserved(topic)) throw reservedTopic();
    checkEnvelopeSize(topic, properties);
    return {
      message: toStored({ topic, qos, retain, properties }, payload),
      token: newId(),
      delaySeconds: properties.willDelay ?? 0,
      expirySeconds: properties.messageExpiry,
      // A token that runs out ends the connection, and must not silence its will.
      principal: Object.assign({}, this.client.access.principal, { expiresAt: undefined }),
    };
  }

  #capped(seconds: number): number {
    return Math.min(seconds, this.hub.options.maxSessionExpirySeconds);
  }

  #track(work: Promise<void>): Promise<void> {
    this.#work = work;
    return work;
  }
}
