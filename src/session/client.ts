import { Access } from "../access/access.ts";
import type { Principal } from "../access/principal.ts";
import type { Actor } from "../catalog/attribution.ts";
import { newId } from "../catalog/definitions.ts";
import type { QueueRequest } from "../catalog/queue-arguments.ts";
import { BrokerError } from "../runtime/broker-error.ts";
import { Cost, perShare } from "../runtime/budget.ts";
import { type Timer, yieldTurn } from "../runtime/clock.ts";
import type { EventFields } from "../vhost/events.ts";
import type { HostedQueue } from "../vhost/hosted-queue.ts";
import { Topology } from "../vhost/topology.ts";
import type { VirtualHost } from "../vhost/virtual-host.ts";
import { actorOf, connectionFields } from "./client-events.ts";
import type { Registration } from "./client-registry.ts";
import { WaitList } from "./consumer.ts";
import { OrderedSession } from "./ordered-session.ts";
import { Session, type SessionOutput } from "./session.ts";
import { connectionNameOf, type Transport } from "./transport.ts";

const NO_SESSIONS: ReadonlySet<Session> = new Set();

/**
 * One logged-in connection, of any protocol: a user in a vhost. Its sessions and its exclusive queues end with it, and
 * it ends with its token.
 */
export class Client {
  readonly id = newId();
  readonly connectedAt: number;
  readonly vhost: VirtualHost;
  readonly access: Access;
  readonly transport: Transport;
  /** The consumers that wait for the transport to drain. */
  readonly waiting = new WaitList();
  /** It has asked for each session to be an `OrderedSession`. */
  ordersPublishes = false;

  readonly #registration: Registration | undefined;
  /** These are made on first use, since many MQTT clients never need them. */
  #topology: Topology | undefined = undefined;
  #sessions: Set<Session> | undefined = undefined;
  #exclusiveQueues: Map<string, HostedQueue> | undefined = undefined;
  #name: string | undefined = undefined;
  #actor: Actor | undefined = undefined;
  #deliveryCount = 0;
  #pruneAt = 64;
  #expiry: Timer | undefined = undefined;
  #review: Timer | undefined = undefined;
  #closing: Promise<void> | undefined;

  /** Without a registration it is not listed, and no limit applies. That is for a client that lasts for one publish. */
  constructor(vhost: VirtualHost, access: Access, transport: Transport, registration?: Registration) {
    this.#registration = registration;
    this.connectedAt = vhost.context.turn.now;
    this.vhost = vhost;
    this.access = access;
    this.transport = transport;
    this.#reportConnection("connection.created");
    this.#watchExpiry();
    if (access.principal.grant.kind === "service") this.#reviewRegularly();
  }

  get topology(): Topology {
    return (this.#topology ??= new Topology(this.vhost, this.access, this, this.id));
  }

  get sessions(): ReadonlySet<Session> {
    return this.#sessions ?? NO_SESSIONS;
  }

  get name(): string {
    return (this.#name ??= this.transport.describe().name ?? connectionNameOf(this.transport.describe().socket));
  }

  get actor(): Actor {
    return (this.#actor ??= actorOf(this.access.userName, this.transport.describe()));
  }

  /** Publishes an event about this connection, if anybody listens. A client that is not listed has no events. */
  report(event: string, fields: () => EventFields): void {
    const { events } = this.vhost.context;
    if (events.isWatched && this.#registration)
      events.publish(event, { vhost: this.vhost.name, ...fields() }, this.actor);
  }

  openSession(number: number, output: SessionOutput): Session {
    this.#registration?.sessionOpening();
    const session = new (this.ordersPublishes ? OrderedSession : Session)(this, number, output);
    (this.#sessions ??= new Set()).add(session);
    this.#reportChannel("channel.created", session);

    return session;
  }

  /** Says whether the session was still open. */
  forgetSession(session: Session): boolean {
    const wasOpen = this.#sessions?.delete(session) ?? false;
    if (wasOpen) this.#registration?.sessionClosed();
    if (wasOpen) this.#reportChannel("channel.closed", session);
    return wasOpen;
  }

  async declareQueue(name: string, request: QueueRequest): Promise<HostedQueue> {
    const queue = await this.topology.declareQueue(name, request);
    if (queue.definition.owner !== this.id) return queue;
    if (this.#closing) queue.ownerLeft();
    (this.#exclusiveQueues ??= new Map()).set(queue.name, queue);
    if (this.#exclusiveQueues.size >= this.#pruneAt) {
      for (const each of this.#exclusiveQueues.values()) if (each.isGone) this.#exclusiveQueues.delete(each.name);
      this.#pruneAt = 64 + this.#exclusiveQueues.size * 2;
    }
    return queue;
  }

  /** Numbers the deliveries, so that waiting consumers can be woken in a fair order. */
  nextDeliveryNumber(): number {
    return ++this.#deliveryCount;
  }

  drained(): void {
    this.waiting.wakeAll();
  }

  /** Takes the rights and expiry of a new login. Throws `BrokerError` if that is another user's, or lacks the vhost. */
  renew(principal: Principal): void {
    if (principal.name !== this.access.userName) {
      throw new BrokerError("not-allowed", `the new secret is not for user '${this.access.userName}'`);
    }
    if (!new Access(principal, this.vhost).mayEnter) {
      throw new BrokerError("not-allowed", `the new secret gives no access to vhost '${this.vhost.name}'`);
    }
    this.access.renew(principal);
    this.#watchExpiry();
    this.reviewRights();
  }

  reviewRights(): void {
    for (const session of this.sessions) session.reviewRights();
  }

  /** Resolves when the queues that end with this connection are gone. */
  close(): Promise<void> {
    return (this.#closing ??= this.#close());
  }

  #watchExpiry(): void {
    this.#expiry?.cancel();
    const { expiresAt } = this.access.principal;
    if (expiresAt === undefined || this.#closing) return;
    const { clock } = this.vhost.context.turn;
    this.#expiry = clock.after(
      expiresAt - clock.now(),
      () => this.transport.fail(new BrokerError("expired", "the token has expired")),
      "rule",
    );
  }

  /** An HTTP service does not announce its changes. */
  #reviewRegularly(): void {
    const { turn, permissionService } = this.vhost.context;
    this.#review = turn.clock.after(permissionService!.reviewMilliseconds, () => {
      this.#reviewRegularly();
      this.reviewRights();
    });
  }

  async #close(): Promise<void> {
    this.#review?.cancel();
    this.#expiry?.cancel();
    this.#registration?.closed(this.id);
    this.transport.addBytesTo?.(this.vhost.pastStats);
    // All consumers stop first, or one session's requeued messages could go to the next.
    for (const session of this.sessions) session.stopDelivering();
    const sessions = [...this.sessions].map((session) => session.close());
    this.#reportConnection("connection.closed");
    await Promise.allSettled([...sessions, this.#removeExclusiveQueues()]);
  }

  #reportConnection(event: string): void {
    this.report(event, () => ({
      pid: this.id,
      name: this.name,
      node: this.vhost.context.cluster.nodeName,
      user: this.access.userName,
      connected_at: this.connectedAt,
      ...connectionFields(this.transport.describe()),
    }));
  }

  #reportChannel(event: string, { id, number, consumers }: Session): void {
    this.report(event, () => ({
      pid: id,
      name: `${this.name} (${number})`,
      number,
      connection: this.id,
      user: this.access.userName,
      consumer_count: consumers.size,
    }));
  }

  async #removeExclusiveQueues(): Promise<void> {
    const queues = [...(this.#exclusiveQueues?.values() ?? [])];
    const removals: Promise<unknown>[] = [];
    const sliceLength = perShare(Cost.queueDeletion);
    for (let start = 0; start < queues.length; start += sliceLength) {
      if (start > 0) await yieldTurn(this.vhost.context.turn.clock);
      const slice = queues.slice(start, start + sliceLength);
      for (const queue of slice) queue.ownerLeft();
      removals.push(Promise.allSettled(slice.flatMap((queue) => queue.removal ?? [])));
    }
    await Promise.all(removals);
  }
}
