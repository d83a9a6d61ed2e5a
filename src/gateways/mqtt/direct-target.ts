import { Undecided } from "../../access/undecided.ts";
import { newId } from "../../catalog/definitions.ts";
import { MqttError, type Qos, Reason } from "../../protocols/mqtt/packets.ts";
import { Backlog } from "../../queue/backlog.ts";
import type { Target } from "../../queue/forwarder.ts";
import { Message } from "../../queue/message.ts";
import { yieldTurn } from "../../runtime/clock.ts";
import { Commit } from "../../storage/commit.ts";
import type { QueueLog } from "../../storage/queue-log.ts";
import type { ReadEnvelope } from "./conversion.ts";
import { type Filter, judge } from "./filters.ts";
import type { Outbound } from "./outbound.ts";
import type { Plan } from "./publish-encoder.ts";
import { sessionQueueName } from "./queue-names.ts";
import { weightOf } from "./routing-keys.ts";
import type { SessionContext } from "./session-state.ts";

/** QoS 0 messages are dropped only while this much waits for the socket. */
const QOS0_WAITING_BYTES = 2 ** 20;

/** The sending of one subscription's retained messages. */
interface Replay {
  readonly since: number;
  /** The topics on which the client has been sent a newer one. */
  readonly outdated: Set<string>;
  /** One while they are being fetched, and one for each that is in the session's queue. */
  unfinished: number;
}

/** Plans the messages that come for some of a session's filters. It keeps the last plan. */
export class Planner {
  readonly filters = new Map<string, Filter>();
  /** What its filters count as, in the limit on subscriptions. */
  weight = 0;
  readonly #session: SessionContext;
  readonly #otherQos: Qos;
  /** By filter, those whose retained messages are on their way. */
  #replays: Map<string, Replay> | undefined = undefined;
  #envelope: ReadEnvelope | undefined = undefined;
  #plan: Plan | undefined = undefined;

  constructor(session: SessionContext, otherQos: Qos) {
    this.#session = session;
    this.#otherQos = otherQos;
  }

  set(text: string, filter: Filter | undefined): void {
    this.weight += (Number(filter !== undefined) - Number(this.filters.has(text))) * weightOf(text);
    if (filter) this.filters.set(text, filter);
    else this.filters.delete(text);
    this.#envelope = undefined;
  }

  plan(message: Message, envelope = this.#session.hub.envelopes.read(message)): Plan | undefined {
    if (this.#replays !== undefined && envelope.retain && this.#isOutdated(message, envelope)) return undefined;
    if (envelope === this.#envelope) return this.#plan;
    const verdict = judge(this.filters.values(), envelope, this.#session.clientId, this.#otherQos);
    this.#envelope = envelope;
    this.#plan = verdict && { qos: verdict.qos, retain: verdict.retain, ids: verdict.ids, envelope, head: undefined };
    return this.#plan;
  }

  beginReplay(text: string): Replay {
    const replay = { since: this.#session.hub.vhost.context.turn.now, outdated: new Set<string>(), unfinished: 1 };
    (this.#replays ??= new Map()).set(text, replay);
    return replay;
  }

  /** Call this when all have been fetched, and as each one comes from the session's queue. */
  advanceReplay(text: string, replay = this.#replays?.get(text)): void {
    if (!replay || --replay.unfinished > 0 || this.#replays?.get(text) !== replay) return;
    this.#replays.delete(text);
    if (this.#replays.size === 0) this.#replays = undefined;
  }

  /** A retained message must not follow a newer one, which may have been published while it was being fetched. */
  #isOutdated({ isStored, enqueuedAt }: Message, { topic, replayedFor }: ReadEnvelope): boolean {
    if (replayedFor !== undefined) return this.#replays!.get(replayedFor)?.outdated.has(topic) ?? false;
    for (const { since, outdated } of this.#replays!.values())
      if (!isStored || enqueuedAt >= since) outdated.add(topic);
    return false;
  }
}

/**
 * Takes the messages of a session that ends with its connection, in place of a queue. They go straight to the socket.
 * If the client is behind, those at QoS 0 are dropped, and the others wait in a log that is paged out but never synced.
 */
export class DirectTarget implements Target {
  readonly planner: Planner;
  readonly #session: SessionContext;
  readonly #outbound: Outbound;
  #waiting: { log: QueueLog; backlog: Backlog; message: Message } | undefined = undefined;
  #lateCount = 0;
  #version: number;
  #isDraining = false;

  constructor(session: SessionContext, outbound: Outbound) {
    this.planner = new Planner(session, 0);
    this.#session = session;
    this.#outbound = outbound;
    this.#version = session.hub.vhost.context.version;
  }

  get name(): string {
    return sessionQueueName(this.#session.clientId, this.hasReliableFilter ? 1 : 0);
  }

  get hasReliableFilter(): boolean {
    return [...this.planner.filters.values()].some(({ qos }) => qos > 0);
  }

  get isBehind(): boolean {
    return this.#session.output.link.outbox.isCongested || (this.#waiting?.backlog.count ?? 0) > 0;
  }

  publish(message: Message): Commit {
    const { context } = this.#session.hub.vhost;
    if (this.#version !== context.version) this.#reviewRights();
    const plan = this.#session.isClosed ? undefined : this.planner.plan(message);
    if (plan === undefined || (plan.qos === 2 && !this.#outbound.isNew(plan.envelope.token!))) return Commit.DONE;
    // A client that is sent its own QoS 2 message gets the PUBREC first, if that comes in this turn.
    const isEcho = plan.qos === 2 && this.#session.isPublishing;
    if (plan.qos === 0) this.#sendOrDrop(message, plan);
    else if (!isEcho && this.#outbound.hasRoom && !this.isBehind) this.#send(message, plan);
    else {
      const { now } = context.turn;
      const deadline = plan.envelope.expiresAt ?? now + (plan.envelope.timeToLive ?? Infinity);
      (this.#waiting ??= this.#openLog()).backlog.append(message, 0, false, now, deadline);
      if (isEcho && !this.#isDraining) this.#drainAfter(yieldTurn(context.turn.clock));
    }
    return Commit.DONE;
  }

  /** Call this when the window or the socket has room again. */
  drain(): void {
    if (this.#waiting === undefined || this.#isDraining) return;
    const { backlog, message } = this.#waiting;
    const { hub, output } = this.#session;
    while (backlog.count > 0 && this.#outbound.hasRoom && !output.link.outbox.isCongested) {
      if (!backlog.seek(true)) return this.#drainAfter(backlog.loading);
      const { lane, chunk, slot } = backlog;
      const plan = this.planner.plan(message.readFrom(lane, chunk, slot));
      if (chunk.deadline(slot) < hub.vhost.context.turn.now) this.#countDrop("expired", message);
      else if (plan) this.#send(message, plan);
      lane.settleRecord(chunk, slot);
    }
    message.forget();
  }

  close(): void {
    if (!this.#waiting) return;
    const { log, backlog } = this.#waiting;
    this.#session.hub.vhost.context.dropped.queue_deleted += backlog.count;
    this.#waiting = undefined;
    log.clear();
  }

  #drainAfter(loading: Promise<void> | undefined): void {
    this.#isDraining = loading !== undefined;
    void loading?.then(() => {
      this.#isDraining = false;
      this.drain();
    });
  }

  #sendOrDrop(message: Message, plan: Plan): void {
    const { outbox, socket } = this.#session.output.link;
    this.#lateCount = outbox.isCongested ? this.#lateCount + 1 : 0;
    const isLate = this.#lateCount > this.#session.hub.options.maxWaitingQos0;
    if (outbox.isOverflowing || (isLate && socket.writableLength >= QOS0_WAITING_BYTES))
      this.#countDrop("maxlen", message);
    else this.#send(message, plan);
  }

  #send(message: Message, plan: Plan): void {
    this.#session.hub.vhost.pastStats.countDelivery(plan.qos === 0, false);
    this.#outbound.send(0, message, plan);
  }

  #countDrop(reason: "maxlen" | "expired", message: Message): void {
    const { hub, clientId } = this.#session;
    hub.vhost.context.dropped[reason]++;
    hub.vhost.drops.add(reason, sessionQueueName(clientId, reason === "maxlen" ? 0 : 1), 1, message);
  }

  #openLog(): { log: QueueLog; backlog: Backlog; message: Message } {
    const log = this.#session.hub.parts.store.openLog(newId(), this.name, false);
    return { log, backlog: new Backlog(log, 0), message: new Message() };
  }

  /** As a consumer is cancelled when its user may no longer read its queue. */
  #reviewRights(): void {
    const { hub, client } = this.#session;
    this.#version = hub.vhost.context.version;
    try {
      if (this.planner.filters.size > 0) client.access.check("read", "queue", this.name);
    } catch (error) {
      if (!(error instanceof Undecided))
        this.#session.fail(new MqttError(Reason.notAuthorized, (error as Error).message));
    }
  }
}
