// A message is stored with the properties of AMQP 0-9-1, converted as RabbitMQ converts them. What those cannot say,
// such as a topic's dots or the order of user properties, travels in headers that begin with `x-mqtt-`.
import { Block } from "../../bytes/block.ts";
import { ByteWriter } from "../../bytes/byte-writer.ts";
import { MAX_EXPIRY_MILLISECONDS } from "../../catalog/queue-arguments.ts";
import { isUtf8 } from "node:buffer";
import type { Content } from "../../protocols/amqp091/content.ts";
import { encodeTable, type FieldTable, type FieldValue } from "../../protocols/amqp091/field-table.ts";
import { asBoolean, asInteger, asText, display, field } from "../../protocols/amqp091/field-value.ts";
import { encodeProperties, PERSISTENT_MODE } from "../../protocols/amqp091/properties.ts";
import { decodeName } from "../../protocols/amqp10/addresses.ts";
import { ENCODED_BODY_TYPE } from "../../protocols/amqp10/envelope.ts";
import { writeBinary } from "../../protocols/mqtt/fields.ts";
import { MqttError, type Qos, Reason } from "../../protocols/mqtt/packets.ts";
import {
  decodeForwarded,
  encodeForwarded,
  MAX_PROPERTY_BYTES,
  type Properties,
} from "../../protocols/mqtt/properties.ts";
import { isTopicName } from "../../protocols/mqtt/topics.ts";
import { CONTENT_KEY_HEADER, KEY_HEADER, keyOf } from "../../queue/key-memory.ts";
import { fitsKey, type RoutingKeys } from "./routing-keys.ts";

const Header = {
  /** Every message from an MQTT client has this one. */
  qos: "x-mqtt-publish-qos",
  topic: "x-mqtt-topic",
  retain: "x-mqtt-retain",
  properties: "x-mqtt-properties",
  expiresAt: "x-mqtt-expires-at",
  sender: "x-mqtt-client-id",
  replayedFor: "x-mqtt-retained-for",
  sharedBy: "x-mqtt-shared-by",
  responseTopic: "x-reply-to-topic",
  correlationData: "x-correlation-id",
} as const;
/** User properties with these names do not become headers, since they would steer the broker. */
const RESERVED_NAME = /^(B?CC$|x-mqtt-|x-reply-to-topic$|x-correlation-id$)/;
const MAX_FIELD_BYTES = 65_535;
const TOKEN_BYTES = 16;
/** Of an AMQP 1.0 body that is not bytes, and so is sent as it was encoded. */
const ENCODED_CONTENT_TYPE = "message/vnd.rabbitmq.amqp";

/** All of an MQTT message but its payload. */
export interface Envelope {
  readonly topic: string;
  readonly qos: Qos;
  readonly retain: boolean;
  /** Only user properties and those that are `FORWARDED` count. */
  readonly properties: Properties;
  readonly expiresAt?: number | undefined;
  /** The publisher's client id, if it has a subscription that is No Local. */
  readonly sender?: string | undefined;
  /** At QoS 2: names the message, and is the same when its publisher sends it again. */
  readonly token?: string | undefined;
  /** For a retained message that is sent because of a SUBSCRIBE: that subscription's filter. */
  readonly replayedFor?: string | undefined;
}

/** An envelope that was read from a message of any protocol. */
export interface ReadEnvelope extends Envelope {
  readonly levels: readonly string[];
  /** Of its routing key. */
  readonly words: readonly string[];
  /** Whether it is also routed by further keys. */
  readonly hasFurtherKeys: boolean;
  /** The topic behind its length, as in PUBLISH. */
  readonly encodedTopic: Block;
  readonly isFromMqtt: boolean;
  /** For a QoS 2 message of a shared subscription: the name of that one's queue. */
  readonly sharedBy: string | undefined;
  /** For a message of another protocol, in milliseconds from when it was enqueued. */
  readonly timeToLive: number | undefined;
}

/** A long topic is stored beside the properties, and takes from their room. */
export function checkEnvelopeSize(topic: string, { forwarded }: Properties): void {
  if (fitsKey(topic) || (forwarded?.length ?? 0) + Buffer.byteLength(topic) / 2 <= MAX_PROPERTY_BYTES) return;
  throw new MqttError(Reason.packetTooLarge, `the properties and half the topic are over ${MAX_PROPERTY_BYTES} bytes`);
}

/** The properties of AMQP 0-9-1 for a message. */
export function toAmqp(envelope: Envelope, keys: RoutingKeys, now: number): Buffer {
  const { topic, qos, properties, expiresAt } = envelope;
  const { contentType, correlationData, responseTopic, user = [] } = properties;
  const headers = new Map<string, FieldValue>();
  for (const [name, value] of user)
    if (fitsKey(name) && !RESERVED_NAME.test(name) && !headers.has(name)) headers.set(name, field.text(value));
  const setText = (name: string, text: string | undefined): unknown =>
    text !== undefined && headers.set(name, field.text(text));
  headers.set(Header.qos, { tag: "b", data: Buffer.of(qos) });
  if (keys.topicOf(keys.keyOf(topic)) !== topic) setText(Header.topic, topic);
  if (envelope.retain) headers.set(Header.retain, field.boolean(true));
  if (expiresAt !== undefined) headers.set(Header.expiresAt, field.integer(expiresAt));
  setText(Header.sender, envelope.sender);
  setText(Header.replayedFor, envelope.replayedFor);
  setText(KEY_HEADER, envelope.token);
  if (envelope.token !== undefined) headers.set(CONTENT_KEY_HEADER, field.boolean(true));
  setText(Header.responseTopic, responseTopic && keys.wholeKeyOf(responseTopic));
  const isShort = correlationData && correlationData.length <= 255 && isText(correlationData);
  if (correlationData && !isShort) headers.set(Header.correlationData, { tag: "x", data: correlationData });
  const forwarded = encodeForwarded(properties);
  if (forwarded.length > 0) headers.set(Header.properties, { tag: "x", data: forwarded });
  const timeToLive = expiresAt && Math.min(Math.max(expiresAt - now, 0), MAX_EXPIRY_MILLISECONDS);
  return encodeProperties({
    contentType: contentType !== undefined && fitsKey(contentType) ? contentType : undefined,
    headers: encodeTable(headers),
    deliveryMode: qos === 0 ? 1 : PERSISTENT_MODE,
    correlationId: isShort ? correlationData.toString() : undefined,
    expiration: timeToLive?.toString(),
  });
}

/** Also gives the message a token of its own, since its member may get it for another subscription as well. */
export function markShared(message: Content, token: string, queue: string): void {
  message.editHeaders(
    new Map([
      [KEY_HEADER, field.text(token + queue)],
      [Header.sharedBy, field.text(queue)],
    ]),
  );
}

/** Reads envelopes. It keeps the last, and returns that same object while messages have the same route and properties. */
export class EnvelopeReader {
  readonly #keys: RoutingKeys;
  readonly #route = new ByteWriter();
  readonly #properties = new ByteWriter();
  #last: ReadEnvelope | undefined = undefined;

  constructor(keys: RoutingKeys) {
    this.#keys = keys;
  }

  read(message: Content): ReadEnvelope {
    const { route, routeStart, routeLength, properties, propertiesStart, propertiesLength } = message;
    // A token depends on the body too.
    const hasSameProperties =
      this.#last?.token === undefined && repeats(this.#properties, properties, propertiesStart, propertiesLength);
    if (hasSameProperties && repeats(this.#route, route, routeStart, routeLength)) return this.#last!;
    const envelope = fromAmqp(message, this.#keys);
    this.#route.length = this.#properties.length = 0;
    this.#route.copy(route, routeStart, routeLength);
    this.#properties.copy(properties, propertiesStart, propertiesLength);
    return (this.#last = envelope);
  }
}

function repeats(last: ByteWriter, block: Block, start: number, length: number): boolean {
  return last.length === length && last.block.equals(0, block, start, length);
}

/** Any AMQP client can set the `x-mqtt-` headers, so they are checked like other input. */
function fromAmqp(message: Content, keys: RoutingKeys): ReadEnvelope {
  const key = message.readRoutingKey();
  const headers = message.readHeaders();
  const stated = headers.get(Header.topic)?.data;
  const statedTopic = stated && isText(stated) ? stated.toString() : "";
  const isStated = isTopicName(statedTopic) && keys.keyOf(statedTopic) === key;
  const topic = isStated ? statedTopic : keys.topicOf(key);
  const statedQos = asInteger(headers.get(Header.qos));
  // A service may publish something else with the headers of a message that it has read. That is no repeat.
  const token = statedQos === 2 ? keyOf(message)?.bytes.toString("base64url", 0, TOKEN_BYTES) : undefined;
  const isPersistent = message.readProperty("deliveryMode") === PERSISTENT_MODE;
  const expiration = message.readProperty("expiration");
  const isFromMqtt = statedQos !== undefined;
  return {
    topic,
    levels: topic.split("/"),
    words: key.split("."),
    hasFurtherKeys: isStated,
    encodedTopic: new Block(writeBinary(new ByteWriter(), topic).written()),
    qos: isPersistent ? (token === undefined ? 1 : 2) : 0,
    retain: asBoolean(headers.get(Header.retain)) ?? false,
    properties: statedProperties(headers) ?? convertedProperties(message, headers, keys),
    expiresAt: expiration === undefined ? undefined : asInteger(headers.get(Header.expiresAt)),
    timeToLive: expiration === undefined ? undefined : Number(expiration),
    sender: asText(headers.get(Header.sender)),
    token,
    replayedFor: asText(headers.get(Header.replayedFor)),
    sharedBy: asText(headers.get(Header.sharedBy)),
    isFromMqtt,
  };
}

function statedProperties(headers: FieldTable): Properties | undefined {
  const stated = headers.get(Header.properties);
  try {
    return stated && decodeForwarded(stated.data);
  } catch {
    return undefined;
  }
}

function convertedProperties(message: Content, headers: FieldTable, keys: RoutingKeys): Properties {
  const user: [string, string][] = [];
  for (const [name, value] of headers) {
    if (name.startsWith("x-") || "AFxV".includes(value.tag) || (value.tag === "S" && !isText(value.data))) continue;
    if (!name.includes("\0")) user.push([name, display(value)]);
  }
  const replyKey = headers.get(Header.responseTopic)?.data ?? replyKeyOf(message);
  const responseTopic = replyKey && isText(replyKey) ? keys.topicOf(replyKey.toString()) : "";
  const correlation = message.readProperty("correlationId") ?? headers.get(Header.correlationData)?.data;
  const isEncoded = message.readProperty("type") === ENCODED_BODY_TYPE;
  const contentType = isEncoded ? ENCODED_CONTENT_TYPE : message.readProperty("contentType");
  return {
    contentType: contentType?.includes("\0") ? undefined : contentType,
    responseTopic: isTopicName(responseTopic) ? responseTopic : undefined,
    correlationData: correlation && correlation.length <= MAX_FIELD_BYTES ? Buffer.from(correlation) : undefined,
    user,
  };
}

/** The routing key in the `reply-to` of AMQP 1.0, if that names the exchange which the message has passed. */
function replyKeyOf(message: Content): Buffer | undefined {
  const address = /^\/exchanges\/([^/]+)\/([^/]+)$/.exec(message.readProperty("replyTo") ?? "");
  const [exchange, key] = address?.slice(1).map(decodeName) ?? [];
  return key !== undefined && exchange === message.readRoute().exchange ? Buffer.from(key) : undefined;
}

/** Whether MQTT can carry the bytes as a string. */
function isText(bytes: Buffer): boolean {
  return bytes.length <= MAX_FIELD_BYTES && isUtf8(bytes) && !bytes.includes(0);
}
