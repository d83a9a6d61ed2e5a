import type { Socket } from "node:net";
import { AmqpError } from "../amqp/errors.ts";
import type { FieldTable } from "../amqp/field-table.ts";
import { newId } from "../catalog/definitions.ts";
import type { QueueRequest } from "../catalog/queue-arguments.ts";
import { breathe } from "../runtime/clock.ts";
import type { Access } from "./access.ts";
import type { ClientRegistry, Usage } from "./client-registry.ts";
import { WaitingRoom } from "./consumer.ts";
import type { HostedQueue } from "./hosted-queue.ts";
import { Session, type SessionOutput } from "./session.ts";
import { Topology } from "./topology.ts";
import type { VirtualHost } from "./virtual-host.ts";

const QUEUES_PER_SLICE = 200;

/** A connection, as operators see it. */
export interface ConnectionDetails {
  /** Such as `AMQP 0-9-1`. */
  readonly protocol: string;
  readonly socket: Socket;
  readonly mechanism: string;
  readonly clientProperties: FieldTable;
  /** In seconds. */
  readonly heartbeat: number;
  readonly frameMax?: number;
  readonly channelMax?: number;
  /** An alarm is holding its publishes. */
  readonly isBlocked: boolean;
}

/** A connection, as the broker sees it. */
export interface Transport {
  describe(): ConnectionDetails;
  /** The peer is not reading fast enough. The transport calls `Client.drained` when that is over. */
  readonly isCongested: boolean;
  /** So much is waiting for the peer that even what cannot wait in a queue must be refused. */
  readonly isOverflowing: boolean;
  /** Closes the connection, and tells the peer why. */
  fail(error: AmqpError): void;
}

/** One logged-in connection, of any protocol. */
export class Client {
  readonly id = newId();
  readonly connectedAt: number;
  readonly vhost: VirtualHost;
  readonly access: Access;
  readonly topology: Topology;
  readonly transport: Transport;
  readonly sessions = new Set<Session>();
  /** The consumers that wait for the transport to drain. */
  readonly waiting = new WaitingRoom();
  /** Counts deliveries, so that waiting consumers can be woken in a fair order. */
  deliveryCount = 0;
  readonly #registry: ClientRegistry;
  readonly #usage: Usage;
  readonly #exclusiveQueues = new Map<string, HostedQueue>();
  #pruneAt = 64;
  #closing: Promise<void> | undefined;

  constructor(registry: ClientRegistry, vhost: VirtualHost, access: Access, transport: Transport) {
    this.#registry = registry;
    this.connectedAt = vhost.context.turn.now;
    this.vhost = vhost;
    this.access = access;
    this.transport = transport;
    this.topology = new Topology(vhost, access, this.id);
    this.#usage = registry.add(this);
    vhost.connectionCount++;
    vhost.context.churn.connectionsOpened++;
  }

  openSession(number: number, output: SessionOutput): Session {
    const { userName } = this.access;
    const limit = this.vhost.context.catalog.get("user", userName)?.maxChannels;
    if (limit !== undefined && this.#usage.sessionCount >= limit) {
      const problem = `number of channels opened for user '${userName}' has reached the maximum allowed user limit`;
      throw new AmqpError("NOT_ALLOWED", `${problem} of (${limit})`);
    }
    const session = new Session(this, number, output);
    this.sessions.add(session);
    this.#usage.sessionCount++;
    this.vhost.context.churn.channelsOpened++;
    return session;
  }

  /** Says whether the session was still open. */
  forgetSession(session: Session): boolean {
    const wasOpen = this.sessions.delete(session);
    if (wasOpen) this.#usage.sessionCount--;
    return wasOpen;
  }

  async declareQueue(name: string, request: QueueRequest): Promise<HostedQueue> {
    const queue = await this.topology.declareQueue(name, request);
    if (queue.definition.owner !== this.id) return queue;
    if (this.#closing) queue.ownerLeft();
    this.#exclusiveQueues.set(queue.name, queue);
    if (this.#exclusiveQueues.size >= this.#pruneAt) {
      for (const each of this.#exclusiveQueues.values()) if (each.isGone) this.#exclusiveQueues.delete(each.name);
      this.#pruneAt = 64 + this.#exclusiveQueues.size * 2;
    }
    return queue;
  }

  drained(): void {
    this.waiting.wakeAll();
  }

  reviewRights(): void {
    for (const session of this.sessions) session.reviewRights();
  }

  /** Resolves when the queues that end with this connection are gone. */
  close(): Promise<void> {
    return (this.#closing ??= this.#close());
  }

  async #close(): Promise<void> {
    this.#registry.delete(this);
    this.vhost.connectionCount--;
    // All consumers stop first, or one session's requeued messages could go to the next.
    for (const session of this.sessions) session.isClosed = true;
    const sessions = [...this.sessions].map((session) => session.close());
    await Promise.allSettled([...sessions, this.#removeExclusiveQueues()]);
  }

  async #removeExclusiveQueues(): Promise<void> {
    const queues = [...this.#exclusiveQueues.values()];
    const removals: Promise<unknown>[] = [];
    for (let start = 0; start < queues.length; start += QUEUES_PER_SLICE) {
      if (start > 0) await breathe(this.vhost.context.turn.clock);
      const slice = queues.slice(start, start + QUEUES_PER_SLICE);
      for (const queue of slice) queue.ownerLeft();
      removals.push(Promise.allSettled(slice.flatMap((queue) => queue.removal ?? [])));
    }
    await Promise.all(removals);
  }
}
