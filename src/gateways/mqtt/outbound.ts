import { MAX_PACKET_ID, OutOfTurn, PacketType, Reason } from "../../protocols/mqtt/packets.ts";
import type { Properties } from "../../protocols/mqtt/properties.ts";
import type { Message } from "../../queue/message.ts";
import type { Outcome } from "../../queue/returns.ts";
import { inMicrotask } from "../../runtime/clock.ts";
import { type Plan, PublishEncoder } from "./publish-encoder.ts";
import { sessionQueueName } from "./queue-names.ts";
import { afterSave, type SessionContext } from "./session-state.ts";
import type { SentMessage, SessionRecord } from "./store/protocol.ts";

/** How many tokens of messages that may come again are kept. No more than this can have been under way. */
const REMEMBERED_TOKENS = 1024;

/** A delivery that awaits the client's answer. */
interface InFlight {
  readonly qos: number;
  /** Of the delivery from its queue, or 0 if there is none to settle. */
  readonly tag: number;
  readonly token?: string | undefined;
  readonly lane?: number;
  /** The queue of the shared subscription that it came from, unless it came from the session's own. */
  readonly sharedQueue?: string | undefined;
  isReleased?: boolean;
}

const UNQUEUED: InFlight = { qos: 1, tag: 0 };

/**
 * Sends a session's messages, and follows each to its acknowledgement, with no more under way than the client allows.
 *
 * For a persistent session, a QoS 2 message's packet id and token are saved before PUBLISH, and its PUBREC before its
 * queue is told. So after a crash the message is sent again under the same id, or is known to have arrived.
 */
export class Outbound {
  readonly window: number;
  readonly #session: SessionContext;
  readonly #encoder: PublishEncoder;
  /** Made on first use, as most devices are seldom sent anything. */
  #inFlightById: Map<number, InFlight> | undefined = undefined;
  /** Deliveries from queues that found no room. Their prefetch bounds them. */
  readonly #held: Parameters<Outbound["send"]>[] = [];
  /** The packet ids that an earlier connection used, of messages that their queue has yet to deliver again. */
  #resumed: { byToken: Map<string, number>; atQos1: number[]; ids: Set<number> } | undefined = undefined;
  #delivered: Set<string> | undefined = undefined;
  #settlements: [tag: number, outcome: Outcome][] | undefined = undefined;
  #lastId = 0;

  constructor(session: SessionContext, limits: Properties) {
    const { options, vhost } = session.hub;
    this.window = Math.min(options.prefetch, limits.receiveMaximum ?? MAX_PACKET_ID);
    this.#session = session;
    this.#encoder = new PublishEncoder(session.output, vhost.context.turn, limits);
  }

  get #inFlight(): Map<number, InFlight> {
    return (this.#inFlightById ??= new Map<number, InFlight>());
  }

  get hasRoom(): boolean {
    return this.#inFlight.size < this.window;
  }

  get unackedCount(): number {
    return this.#inFlight.size + this.#held.length;
  }

  get state(): Partial<SessionRecord> {
    const sent = [...(this.#resumed?.byToken ?? [])].map(([token, id]): SentMessage => [id, token, false]);
    const unacknowledged: number[] = [];
    for (const [id, { qos, token, isReleased = false }] of this.#inFlight) {
      if (qos === 2) sent.push([id, token!, isReleased]);
      else if (this.#session.isClosed) unacknowledged.push(id);
    }
    return { sent: sent.slice(-2 * REMEMBERED_TOKENS), unacknowledged, delivered: [...(this.#delivered ?? [])] };
  }

  /** Takes up where an earlier connection left off. Call `repeatReleases` after CONNACK. */
  resume({ sent = [], unacknowledged = [], delivered = [] }: SessionRecord): void {
    if (sent.length + unacknowledged.length + delivered.length === 0) return;
    const byToken = new Map<string, number>();
    this.#delivered = new Set(delivered);
    for (const [id, token, isReleased] of sent) {
      if (isReleased) this.isNew(token);
      if (isReleased) this.#inFlight.set(id, { qos: 2, tag: 0, token, isReleased });
      else byToken.set(token, id);
    }
    this.#resumed = { byToken, atQos1: [...unacknowledged], ids: new Set([...byToken.values(), ...unacknowledged]) };
  }

  repeatReleases(): void {
    for (const [id, { isReleased }] of this.#inFlightById ?? [])
      if (isReleased) this.#session.output.acknowledge(PacketType.pubrel, id);
  }

  /** Remembers a token, and says whether it was unknown. */
  isNew(token: string): boolean {
    const tokens = (this.#delivered ??= new Set());
    if (tokens.has(token)) return false;
    if (tokens.add(token).size > REMEMBERED_TOKENS) tokens.delete(tokens.values().next().value!);
    return true;
  }

  /** A delivery from a queue. Its tag is 0 if it needs no ack, and it has no plan if it is not for this client. */
  deliver(tag: number, message: Message, plan: Plan | undefined, sharedQueue?: string): void {
    if (!plan) return this.#settleSoon(tag, "ack");
    if (plan.qos === 2 && this.#takesAsRepeat(tag, message, plan, sharedQueue)) return;
    if (plan.qos === 0 || (this.hasRoom && this.#held.length === 0)) this.send(tag, message, plan, sharedQueue);
    else this.#held.push([tag, message.clone(), plan, sharedQueue]);
  }

  /** There must be room, unless the QoS is 0. */
  send(tag: number, message: Message, plan: Plan, sharedQueue?: string): void {
    const session = this.#session;
    if (!this.#encoder.fits(plan, message)) {
      if (tag === 0) session.hub.vhost.context.dropped.rejected++;
      return this.#settleSoon(tag, "reject");
    }
    if (plan.qos === 0) {
      this.#encoder.write(plan, message, 0, false);
      return this.#settleSoon(tag, "ack");
    }
    const resumedId = this.#resumed && this.#takeResumedId(message, plan);
    // Numbered by its place in its queue, a message usually has the same id again after a crash.
    if (tag !== 0) this.#lastId = message.position % MAX_PACKET_ID;
    const id = resumedId ?? this.#nextId();
    const { qos, envelope } = plan;
    const isSimple = qos === 1 && tag === 0;
    this.#inFlight.set(id, isSimple ? UNQUEUED : { qos, tag, token: envelope.token, lane: message.lane, sharedQueue });
    const isDuplicate = resumedId !== undefined || (qos === 1 && tag !== 0 && message.isRedelivered);
    if (qos === 1 || !session.stored) return this.#encoder.write(plan, message, id, isDuplicate);
    const copy = message.clone();
    afterSave(session, () => this.#encoder.write(plan, copy, id, isDuplicate));
  }

  /** PUBACK, PUBREC or PUBCOMP. */
  acknowledged(type: number, id: number, reason: number): void {
    const session = this.#session;
    const delivery = this.#inFlight.get(id);
    if (!delivery) return type === PacketType.pubrec ? this.#receivedEarlier(id) : undefined;
    const expected = delivery.qos === 1 ? PacketType.puback : PacketType.pubrec;
    if (type !== expected && !(type === PacketType.pubcomp && delivery.isReleased))
      throw new OutOfTurn(`packet ${id} is acknowledged out of turn`);
    const isRefused = reason >= Reason.unspecified;
    if (type === PacketType.pubrec && !isRefused) return this.#release(id, delivery);
    this.#inFlight.delete(id);
    if (delivery.qos === 2) void session.stored?.save();
    if (delivery.tag === 0 && !session.stored) session.hub.vhost.pastStats.acknowledged++;
    else if (delivery.tag !== 0 && !delivery.isReleased)
      session.channel.settle(delivery.tag, false, isRefused ? "reject" : "ack");
    while (this.#held.length > 0 && this.hasRoom) {
      const held = this.#held.shift()!;
      if (held[2].qos < 2 || !this.#takesAsRepeat(...held)) this.send(...held);
    }
    session.drain();
  }

  /** Call this before the session's queues take back what is unsettled. */
  flush(): void {
    const settlements = this.#settlements ?? [];
    this.#settlements = undefined;
    for (const [tag, outcome] of settlements) this.#session.channel.settle(tag, false, outcome);
  }

  #takesAsRepeat(tag: number, { isRedelivered, lane }: Message, plan: Plan, sharedQueue?: string): boolean {
    const token = plan.envelope.token!;
    if (!this.#delivered?.has(token)) return isRedelivered && this.#adopt({ qos: 2, tag, token, lane, sharedQueue });
    this.#settleSoon(tag, "ack");
    return true;
  }

  /** After a failover a queue delivers again what is still under way. It must not be sent under a second id. */
  #adopt(again: InFlight): boolean {
    const { token, tag } = again;
    const [id, delivery] = [...this.#inFlight].find(([, each]) => each.token === token) ?? [];
    if (!delivery) return false;
    if (delivery.isReleased) this.#settleSoon(tag, "ack");
    else {
      this.#settleSoon(delivery.tag, "ack");
      this.#inFlight.set(id!, again);
    }
    return true;
  }

  /** A PUBREC for what an earlier connection sent can come before its queue has delivered the message again. */
  #receivedEarlier(id: number): void {
    const [token] = [...(this.#resumed?.byToken ?? [])].find(([, each]) => each === id) ?? [];
    if (token === undefined) return this.#session.output.acknowledge(PacketType.pubrel, id, Reason.packetIdNotFound);
    const delivery = { qos: 2, tag: 0, token };
    this.#resumed!.byToken.delete(token);
    this.#resumed!.ids.delete(id);
    this.#inFlight.set(id, delivery);
    this.isNew(token);
    this.#release(id, delivery);
  }

  #release(id: number, delivery: InFlight): void {
    const session = this.#session;
    const { tag, token, lane, sharedQueue, isReleased } = delivery;
    const release = (): void => session.output.acknowledge(PacketType.pubrel, id);
    delivery.isReleased = true;
    afterSave(session, () => {
      const handle = session.hub.vhost.findQueue(sharedQueue ?? sessionQueueName(session.clientId, 2))?.handle;
      if (tag === 0 || isReleased || !handle) return release();
      session.channel.settle(tag, false, "ack");
      // PUBCOMP will make the session forget the message, so its queue must have forgotten it first.
      const barrier = handle.barrier();
      barrier.whenFinished(() => {
        if (!barrier.succeeded || handle.isOutstanding?.(lane!) === false) this.isNew(token!);
        else if (sharedQueue !== undefined) session.hub.store.insist("release", { key: token! });
        if (!session.isClosed) release();
      });
    });
  }

  #takeResumedId({ isRedelivered }: Message, { qos, envelope }: Plan): number | undefined {
    const { byToken, atQos1, ids } = this.#resumed!;
    const id = qos === 2 ? byToken.get(envelope.token!) : isRedelivered ? atQos1.shift() : undefined;
    if (qos === 2) byToken.delete(envelope.token!);
    if (id !== undefined) ids.delete(id);
    return id;
  }

  #nextId(): number {
    do this.#lastId = (this.#lastId % MAX_PACKET_ID) + 1;
    while (this.#inFlight.has(this.#lastId) || this.#resumed?.ids.has(this.#lastId));
    return this.#lastId;
  }

  /** A delivery cannot be settled while its queue is still making it. */
  #settleSoon(tag: number, outcome: Outcome): void {
    if (tag === 0) return;
    if (!this.#settlements) inMicrotask(() => this.flush());
    (this.#settlements ??= []).push([tag, outcome]);
  }
}
