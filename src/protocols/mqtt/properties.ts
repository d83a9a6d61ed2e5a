import { Block } from "../../bytes/block.ts";
import { ByteWriter } from "../../bytes/byte-writer.ts";
import { FieldReader, writeBinary, writeVarint } from "./fields.ts";
import { malformed, MqttError, protocolError, Reason } from "./packets.ts";
import { isTopicName } from "./topics.ts";

/** The properties of MQTT 5 that a client may send, or be sent with a message: the id and type of each. */
const PROPERTIES = {
  payloadFormat: [0x01, "uint8"],
  messageExpiry: [0x02, "uint32"],
  contentType: [0x03, "text"],
  responseTopic: [0x08, "text"],
  correlationData: [0x09, "binary"],
  subscriptionId: [0x0b, "varint"],
  sessionExpiry: [0x11, "uint32"],
  authenticationMethod: [0x15, "text"],
  authenticationData: [0x16, "binary"],
  requestProblemInformation: [0x17, "flag"],
  willDelay: [0x18, "uint32"],
  requestResponseInformation: [0x19, "flag"],
  reasonString: [0x1f, "text"],
  receiveMaximum: [0x21, "uint16"],
  topicAliasMaximum: [0x22, "uint16"],
  topicAlias: [0x23, "uint16"],
  maximumPacketSize: [0x27, "uint32"],
} as const;
const USER_PROPERTY = 0x26;
/** A message's properties are stored both whole and as headers, and all that must fit a 128 KiB frame of AMQP. */
export const MAX_PROPERTY_BYTES = 60_000;

export type PropertyName = keyof typeof PROPERTIES;
type Values = {
  flag: number;
  uint8: number;
  uint16: number;
  uint32: number;
  varint: number;
  text: string;
  binary: Buffer;
};

export type Properties = { [Name in PropertyName]?: Values[(typeof PROPERTIES)[Name][1]] | undefined } & {
  /** In order, and a name may repeat. */
  user?: [name: string, value: string][] | undefined;
  /** If they were read: the user properties and those that are `FORWARDED`, as they were encoded. */
  forwarded?: Buffer | undefined;
};

const NAMES = new Map(Object.entries(PROPERTIES).map(([name, [id]]) => [id as number, name as PropertyName]));
const NONZERO: readonly PropertyName[] = ["subscriptionId", "receiveMaximum", "maximumPacketSize"];

/** What passes unchanged from a publisher to its subscribers, along with the user properties. */
export const FORWARDED: readonly PropertyName[] = ["payloadFormat", "contentType", "responseTopic", "correlationData"];

/** Reads the properties behind their length. User properties are always allowed. Binary values are copies. */
export function readProperties(packet: FieldReader, allowed: readonly PropertyName[]): Properties {
  const list = new FieldReader(packet.block, packet.skip(packet.varint()), packet.position);
  if (list.remaining <= MAX_PROPERTY_BYTES) return readPropertyList(list, allowed);
  throw new MqttError(Reason.packetTooLarge, `the properties are larger than the limit of ${MAX_PROPERTY_BYTES} bytes`);
}

export function readPropertyList(reader: FieldReader, allowed: readonly PropertyName[]): Properties {
  const properties: Properties = {};
  const forwarded = new ByteWriter();
  while (reader.remaining > 0) {
    const start = reader.position;
    const id = reader.varint();
    if (id === USER_PROPERTY) {
      (properties.user ??= []).push([reader.text(), reader.text()]);
      forwarded.copy(reader.block, start, reader.position - start);
      continue;
    }
    const name = NAMES.get(id) ?? malformed(`property ${id} is not one that a client may send`);
    if (!allowed.includes(name)) malformed(`this packet may not have the property ${name}`);
    if (name in properties) protocolError(`the property ${name} is repeated`);
    const type = PROPERTIES[name][1];
    const value = type === "flag" ? reader.uint8() : type === "binary" ? Buffer.from(reader.binary()) : reader[type]();
    if (type === "flag" ? (value as number) > 1 : value === 0 && NONZERO.includes(name))
      malformed(`the property ${name} cannot be ${value as number}`);
    Object.assign(properties, { [name]: value });
    if (FORWARDED.includes(name)) forwarded.copy(reader.block, start, reader.position - start);
  }
  if (forwarded.length > 0) properties.forwarded = forwarded.written();
  if (!isTopicName(properties.responseTopic ?? "none")) protocolError("the response topic is not a topic name");
  return properties;
}

/** Encodes the properties of a message, in its publisher's order. */
export function encodeForwarded(properties: Properties): Buffer {
  const { forwarded, payloadFormat, contentType, responseTopic, correlationData, user } = properties;
  const values = { payloadFormat, contentType, responseTopic, correlationData, user };
  return forwarded ?? writePropertyList(new ByteWriter(), values).written();
}

export function decodeForwarded(bytes: Buffer): Properties {
  return readPropertyList(new FieldReader(new Block(bytes)), FORWARDED);
}

/** Appends the properties that are set, in the object's order, with no length in front. */
export function writePropertyList(writer: ByteWriter, properties: Omit<Properties, "forwarded">): ByteWriter {
  for (const name of Object.keys(properties) as (keyof typeof properties)[]) {
    const value = properties[name];
    if (value === undefined) continue;
    if (name === "user") {
      for (const [key, text] of properties.user!) writeBinary(writeBinary(writer.uint8(USER_PROPERTY), key), text);
      continue;
    }
    const [id, type] = PROPERTIES[name];
    writer.uint8(id);
    if (type === "text" || type === "binary") writeBinary(writer, value as string | Buffer);
    else if (type === "varint") writeVarint(writer, value as number);
    else writer[type === "flag" ? "uint8" : type](value as number);
  }
  return writer;
}
