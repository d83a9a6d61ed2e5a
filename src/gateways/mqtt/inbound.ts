import { crc32 } from "@node-rs/crc32";
import { Undecided } from "../../access/undecided.ts";
import { Block } from "../../bytes/block.ts";
import { newId } from "../../catalog/definitions.ts";
import { FieldReader } from "../../protocols/mqtt/fields.ts";
import { malformed, MqttError, PacketType, protocolError, Reason, RETAIN_FLAG } from "../../protocols/mqtt/packets.ts";
import { FORWARDED, type PropertyName, readProperties } from "../../protocols/mqtt/properties.ts";
import { asQos, checkTopicName } from "../../protocols/mqtt/requests.ts";
import { isReserved, MAX_LEVELS } from "../../protocols/mqtt/topics.ts";
import { BrokerError } from "../../runtime/broker-error.ts";
import { Confirms } from "../../session/confirms.ts";
import { Commit } from "../../storage/commit.ts";
import { checkEnvelopeSize, toAmqp } from "./conversion.ts";
import { RoutingKeys } from "./routing-keys.ts";
import { afterSave, type SessionContext } from "./session-state.ts";
import type { SessionRecord } from "./store/protocol.ts";

/**
 * How many QoS 2 messages of one client may await their PUBREL. It is nearly all the packet ids, because some clients
 * take no notice of it.
 */
export const RECEIVE_MAXIMUM = 65_000;

const PUBLISH_PROPERTIES: readonly PropertyName[] = [...FORWARDED, "messageExpiry", "topicAlias"];
/** The AMQP properties of a message that has nothing but its QoS, 0 or 1. */
const PLAIN_PROPERTIES = ([0, 1] as const).map(
  (qos) => new Block(toAmqp({ topic: "plain", qos, retain: false, properties: {} }, new RoutingKeys(false), 0)),
);
/** What each byte of a topic becomes in its key, or 0 if the topic needs a closer look. */
const KEY_BYTES = Uint8Array.from({ length: 256 }, (_, byte) => {
  const character = String.fromCharCode(byte);
  return byte > 127 || ".+#_$".includes(character) ? 0 : character === "/" ? ".".charCodeAt(0) : byte;
});
/** Only Sparkplug gives it a meaning. */
const UNDERSCORE = 0x5f;
/** An answer that is owed is one number: the packet id, these bits, and from `REASON_SHIFT` on the reason code. */
const IS_QOS_2 = 1 << 16;
const IS_REPEAT = 1 << 17;
const REASON_SHIFT = 18;

/**
 * A client's publishes. Each is answered, in order, when its queues have confirmed it.
 *
 * A QoS 2 message is routed at once, with a token made of the session's id and the count of such messages. Its packet id
 * and that count are saved before PUBREC. After a crash in between, the client sends the message again, it gets the same
 * token, and the subscribers' queues drop it as a duplicate.
 */
export class Inbound {
  /** Whether messages must name their sender, because it has a subscription that is No Local. */
  namesSender = false;
  /** Set while one of its messages, other than a plain one, is being given to its targets. */
  isRouting = false;
  readonly #session: SessionContext;
  readonly #sessionId: string;
  readonly #confirms: Confirms;
  readonly #owed: number[] = [];
  readonly #commits: Commit[] = [];
  /** The packet ids of QoS 2 messages that have been routed, each with whether it has been stored. */
  readonly #received: Map<number, boolean>;
  #aliases: Map<number, string> | undefined = undefined;
  #routedCount: number;
  #answeredCount: number;
  #hasFailed = false;

  constructor(session: SessionContext) {
    const { id = newId(), publishCount = 0, received = [] } = session.stored?.record ?? {};
    this.#session = session;
    this.#sessionId = id;
    this.#routedCount = this.#answeredCount = publishCount;
    this.#received = new Map(received.map((packetId) => [packetId, true]));
    this.#confirms = new Confirms(session.hub.vhost.context.turn, (first, last) => this.#answer(last - first + 1));
  }

  get state(): Partial<SessionRecord> {
    const received = [...this.#received].flatMap(([packetId, isStored]) => (isStored ? packetId : []));
    return { publishCount: this.#answeredCount, received };
  }

  publish(flags: number, block: Block, start: number, end: number): void {
    const qos = asQos((flags >> 1) & 3);
    if (end - start < 2) malformed("PUBLISH has no topic");
    if (qos === 0 && flags > RETAIN_FLAG) malformed("a message at QoS 0 is marked as a duplicate");
    const topicEnd = start + 2 + block.view.getUint16(start);
    const idEnd = qos === 0 ? topicEnd : topicEnd + 2;
    const bodyStart = this.#session.output.version === 5 ? idEnd + 1 : idEnd;
    if (bodyStart > end) malformed("PUBLISH is shorter than its fields");
    const packetId = qos === 0 ? 0 : block.view.getUint16(topicEnd) || malformed("a packet identifier is 0");
    const hasProperties = bodyStart > idEnd && block.view.getUint8(idEnd) !== 0;
    const isPlain = qos < 2 && (flags & RETAIN_FLAG) === 0 && !hasProperties && !this.namesSender;
    const owed = qos === 2 ? packetId | IS_QOS_2 : packetId;
    try {
      if (isPlain && this.#fillRoute(block, start + 2, topicEnd)) this.#publishPlain(owed, block, bodyStart, end);
      else this.#publishAny(flags, owed, new FieldReader(block, start, end));
    } catch (error) {
      const isRefusal = error instanceof BrokerError && error.kind === "access-refused";
      if (!isRefusal || error instanceof Undecided || this.#session.hub.options.disconnectsUnauthorized) throw error;
      this.#refuse(owed);
    } finally {
      this.isRouting = false;
    }
  }

  /** PUBREL. The client may use the packet id again after PUBCOMP, so it must have been forgotten for good by then. */
  release(packetId: number): void {
    const reason = this.#received.delete(packetId) ? Reason.success : Reason.packetIdNotFound;
    const told = this.#session.stored ? Reason.success : reason;
    afterSave(this.#session, () => this.#session.output.acknowledge(PacketType.pubcomp, packetId, told));
  }

  /** Sends the answers that are known by now. */
  close(): void {
    this.#confirms.close();
  }

  /** Translates a topic byte by byte, and says whether it was simple enough for that. */
  #fillRoute({ view }: Block, start: number, end: number): boolean {
    const { incoming, options } = this.#session.hub;
    const { route } = incoming;
    const length = end - start;
    if (length === 0 || length >= MAX_LEVELS) return false;
    route.length = 1 + route.block.view.getUint8(0);
    const offset = route.uint8(length).reserve(length) - start;
    const target = route.block.view;
    for (let index = start; index < end; index++) {
      const byte = view.getUint8(index);
      const keyByte = byte === UNDERSCORE && !options.isSparkplug ? byte : KEY_BYTES[byte]!;
      if (keyByte === 0) return false;
      target.setUint8(offset + index, keyByte);
    }
    return true;
  }

  #publishPlain(packetId: number, block: Block, bodyStart: number, end: number): void {
    const { hub, channel } = this.#session;
    const { message, route } = hub.incoming;
    message.route = route.block;
    message.routeLength = route.length;
    message.properties = PLAIN_PROPERTIES[packetId === 0 ? 0 : 1]!;
    message.propertiesLength = message.properties.length;
    message.body = block;
    message.bodyStart = bodyStart;
    message.bodyLength = end - bodyStart;
    const { routed } = channel.stats;
    const commit = channel.publish(message, false);
    message.body = Block.EMPTY;
    this.#owe(packetId, commit, channel.stats.routed === routed ? Reason.noMatchingSubscribers : Reason.success);
  }

  #publishAny(flags: number, owed: number, reader: FieldReader): void {
    const { hub, channel, output, clientId } = this.#session;
    const qos = asQos((flags >> 1) & 3);
    const stated = reader.text();
    const packetId = qos === 0 ? 0 : reader.packetId();
    const properties = output.version === 5 ? readProperties(reader, PUBLISH_PROPERTIES) : {};
    const topic = this.#resolve(stated, properties.topicAlias);
    if (qos === 2 && this.#received.has(packetId)) return this.#owe(owed | IS_REPEAT, Commit.DONE, Reason.success);
    if (qos === 2 && output.version === 5 && this.#received.size >= RECEIVE_MAXIMUM)
      throw new MqttError(Reason.receiveMaximumExceeded, `more than ${RECEIVE_MAXIMUM} messages await their PUBREL`);
    if (isReserved(topic)) {
      if (output.version === 5 && qos > 0) return this.#refuse(owed);
      throw reservedTopic();
    }
    checkEnvelopeSize(topic, properties);
    hub.checkTopic(this.#session.client.access, topic);
    const payload = reader.bytes(reader.remaining);
    const { messageExpiry } = properties;
    const envelope = {
      topic,
      qos,
      retain: (flags & RETAIN_FLAG) !== 0,
      properties,
      expiresAt: messageExpiry === undefined ? undefined : hub.vhost.context.turn.now + messageExpiry * 1000,
      sender: this.namesSender ? clientId : undefined,
      // With the checksum, a client that has lost its own state cannot have a new message taken for an old one.
      token: qos < 2 ? undefined : [this.#sessionId, this.#routedCount, packetId, crc32(payload, crc32(topic))].join(),
    };
    const message = hub.messageOf(envelope, payload);
    const { routed } = channel.stats;
    this.isRouting = true;
    let commit = channel.publish(message, false);
    const missed = hub.missedTargetsOf(topic, message);
    for (const target of missed) commit = Commit.both(commit, target.publish(message));
    if (envelope.retain) commit = Commit.both(commit, hub.retain(envelope, payload));
    if (qos === 2) {
      this.#routedCount++;
      this.#received.set(packetId, false);
    }
    // Some clients take any reason in PUBREC for the end of the exchange.
    const isUnheard = qos === 1 && channel.stats.routed === routed && missed.length === 0;
    this.#owe(owed, commit, isUnheard ? Reason.noMatchingSubscribers : Reason.success);
  }

  #resolve(stated: string, alias: number | undefined): string {
    const { options } = this.#session.hub;
    if (alias !== undefined && (alias === 0 || alias > options.topicAliasMaximum))
      throw new MqttError(Reason.topicAliasInvalid, `topic alias ${alias} is out of range`);
    if (stated === "") return this.#aliases?.get(alias ?? 0) ?? protocolError("PUBLISH has no topic or known alias");
    checkTopicName(stated);
    if (alias !== undefined) (this.#aliases ??= new Map()).set(alias, stated);
    return stated;
  }

  #refuse(owed: number): void {
    if ((owed & IS_QOS_2) !== 0) this.#routedCount++;
    this.#owe(owed, Commit.DONE, Reason.notAuthorized);
  }

  #owe(owed: number, commit: Commit, reason: number): void {
    if (owed === 0) return;
    this.#owed.push(owed | (reason << REASON_SHIFT));
    this.#commits.push(commit);
    this.#confirms.add(commit);
    this.#session.channel.stats.publishedWithConfirm++;
  }

  #answer(count: number): void {
    const session = this.#session;
    const { output, channel } = session;
    const owed = this.#owed.splice(0, count);
    const commits = this.#commits.splice(0, count);
    for (let index = 0; index < count && !this.#hasFailed; index++) {
      const { succeeded, result } = commits[index]!;
      const entry = owed[index]!;
      // Earlier versions cannot refuse a message. A closed connection makes the client send it again.
      this.#hasFailed = !succeeded && (output.version < 5 || result !== "refused");
      if (this.#hasFailed) return session.fail(new MqttError(Reason.implementationSpecific, `a publish was ${result}`));
      if (succeeded) channel.stats.confirmed++;
      const reason = succeeded ? entry >> REASON_SHIFT : Reason.quotaExceeded;
      if ((entry & IS_QOS_2) === 0) output.acknowledge(PacketType.puback, entry & 0xffff, reason);
      else this.#receipt(entry & 0xffff, reason, (entry & IS_REPEAT) !== 0);
    }
  }

  #receipt(packetId: number, reason: number, isRepeat: boolean): void {
    if (!isRepeat) this.#answeredCount++;
    if (reason >= Reason.unspecified) this.#received.delete(packetId);
    else if (this.#received.has(packetId)) this.#received.set(packetId, true);
    afterSave(this.#session, () => this.#session.output.acknowledge(PacketType.pubrec, packetId, reason));
  }
}

export function reservedTopic(): BrokerError {
  return new BrokerError("access-refused", "no client may publish under $SYS or $share");
}
