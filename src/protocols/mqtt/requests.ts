// What a client sends, apart from PUBLISH. `mqtt-packet` cannot read it for a server: it accepts invalid UTF-8 and
// misplaced properties, and loses the order of user properties.
import type { FieldReader } from "./fields.ts";
import { malformed, MqttError, protocolError, type Qos, Reason, type Version } from "./packets.ts";
import { FORWARDED, type Properties, type PropertyName, readProperties } from "./properties.ts";
import { isTooDeep, isTopicName, MAX_LEVELS, splitFilter } from "./topics.ts";

/** Of a session, and so also the most filters in one packet. */
export const MAX_SUBSCRIPTIONS = 10_000;

export interface Will {
  readonly topic: string;
  readonly qos: Qos;
  readonly retain: boolean;
  readonly properties: Properties;
  readonly payload: Buffer;
}

export interface Connect {
  readonly clientId: string;
  readonly isCleanStart: boolean;
  readonly keepAliveSeconds: number;
  readonly properties: Properties;
  readonly will: Will | undefined;
  readonly userName: string | undefined;
  readonly password: Buffer | undefined;
}

export interface SubscriptionRequest {
  /** As the client wrote it, with any `$share/GROUP/` in front. */
  readonly text: string;
  readonly qos: Qos;
  readonly noLocal: boolean;
  readonly retainAsPublished: boolean;
  /** When retained messages are sent: 0 at each SUBSCRIBE, 1 only for a new subscription, and 2 never. */
  readonly retainHandling: number;
  readonly id?: number | undefined;
}

// oxfmt-ignore
const CONNECT_PROPERTIES: readonly PropertyName[] = [
  "sessionExpiry", "receiveMaximum", "maximumPacketSize", "topicAliasMaximum", "requestResponseInformation",
  "requestProblemInformation", "authenticationMethod", "authenticationData",
];
const ConnectFlag = { reserved: 1, clean: 2, will: 4, willQos: 24, willRetain: 32, password: 64, userName: 128 };
/** Mosquitto's bridges set this bit in the protocol level, to ask not to be sent their own messages. */
const BRIDGE_BIT = 0x80;

/** The start of CONNECT, which says how the rest is to be read and answered. */
export function readVersion(reader: FieldReader): { version: Version; isBridge: boolean } {
  const name = reader.text();
  if (name !== "MQTT" && name !== "MQIsdp") malformed("the protocol is not MQTT");
  const byte = reader.uint8();
  const level = byte & ~BRIDGE_BIT;
  const isKnown = name === "MQTT" ? level === 4 || level === 5 : level === 3;
  if (!isKnown) throw new MqttError(Reason.unsupportedVersion, `protocol level ${byte} is not supported`);
  return { version: level as Version, isBridge: byte !== level };
}

/** The rest of CONNECT. The result owns its bytes. */
export function readConnect(reader: FieldReader, version: Version): Connect {
  const flags = reader.uint8();
  const has = (flag: number): boolean => (flags & flag) !== 0;
  if (has(ConnectFlag.reserved)) malformed("the reserved flag of CONNECT is set");
  if (!has(ConnectFlag.will) && has(ConnectFlag.willQos | ConnectFlag.willRetain)) malformed("there is no will");
  if (version < 5 && has(ConnectFlag.password) && !has(ConnectFlag.userName)) malformed("there is no user name");
  const connect = {
    isCleanStart: has(ConnectFlag.clean),
    keepAliveSeconds: reader.uint16(),
    properties: version === 5 ? readProperties(reader, CONNECT_PROPERTIES) : {},
    clientId: reader.text(),
    will: has(ConnectFlag.will) ? readWill(reader, version, flags) : undefined,
    userName: has(ConnectFlag.userName) ? reader.text() : undefined,
    password: has(ConnectFlag.password) ? Buffer.from(reader.binary()) : undefined,
  };
  reader.finish();
  return connect;
}

function readWill(reader: FieldReader, version: Version, flags: number): Will {
  const properties = version === 5 ? readProperties(reader, [...FORWARDED, "messageExpiry", "willDelay"]) : {};
  const topic = reader.text();
  checkTopicName(topic);
  const retain = (flags & ConnectFlag.willRetain) !== 0;
  return { topic, qos: asQos((flags >> 3) & 3), retain, properties, payload: Buffer.from(reader.binary()) };
}

export function checkTopicName(topic: string): void {
  if (!isTopicName(topic)) malformed("a topic name is empty, or has a wildcard");
  if (isTooDeep(topic)) protocolError(`a topic has more levels than the limit of ${MAX_LEVELS}`);
}

export function asQos(bits: number): Qos {
  return bits === 3 ? malformed("there is no QoS 3") : (bits as Qos);
}

export function readSubscribe(reader: FieldReader, version: Version) {
  const packetId = reader.packetId();
  const { subscriptionId: id } = version === 5 ? readProperties(reader, ["subscriptionId"]) : {};
  const requests = readFilters(reader, (text): SubscriptionRequest => {
    const options = reader.uint8();
    if (options >= (version === 5 ? 0b11_0000 : 0b100)) malformed("a subscription has options that do not exist");
    const noLocal = (options & 0b100) !== 0;
    if (noLocal && splitFilter(text)!.group !== undefined) protocolError("a shared subscription cannot be No Local");
    const retainAsPublished = (options & 0b1000) !== 0;
    return { text, qos: asQos(options & 3), noLocal, retainAsPublished, retainHandling: options >> 4, id };
  });
  return { packetId, requests };
}

export function readUnsubscribe(reader: FieldReader, version: Version) {
  const packetId = reader.packetId();
  if (version === 5) readProperties(reader, []);
  return { packetId, filters: readFilters(reader, (text) => text) };
}

function readFilters<Item>(reader: FieldReader, readRest: (text: string) => Item): Item[] {
  const items: Item[] = [];
  do {
    if (items.length === MAX_SUBSCRIPTIONS)
      throw new MqttError(Reason.quotaExceeded, `a packet has more filters than the limit of ${MAX_SUBSCRIPTIONS}`);
    const text = reader.text();
    const { filter } = splitFilter(text) ?? malformed("a topic filter is empty, or has a misplaced wildcard");
    if (isTooDeep(filter)) malformed(`a topic filter has more levels than the limit of ${MAX_LEVELS}`);
    items.push(readRest(text));
  } while (reader.remaining > 0);
  return items;
}

/** The end of DISCONNECT or of an acknowledgement, of which any part may be left out. */
export function readOutcome(reader: FieldReader, version: Version, allowed: readonly PropertyName[]) {
  const reason = version === 5 && reader.remaining > 0 ? reader.uint8() : Reason.success;
  const properties = version === 5 && reader.remaining > 0 ? readProperties(reader, allowed) : {};
  reader.finish();
  return { reason, properties };
}
