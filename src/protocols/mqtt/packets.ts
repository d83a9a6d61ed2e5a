/** The protocol level in CONNECT: 3 is MQTT 3.1, and 4 is 3.1.1. */
export type Version = 3 | 4 | 5;
export type Qos = 0 | 1 | 2;

export const VERSION_NAMES = { 3: "3.1", 4: "3.1.1", 5: "5.0" } as const;

/** The high half of a packet's first byte. */
// oxfmt-ignore
export const PacketType = {
  connect: 1, connack: 2, publish: 3, puback: 4, pubrec: 5, pubrel: 6, pubcomp: 7, subscribe: 8, suback: 9,
  unsubscribe: 10, unsuback: 11, pingreq: 12, pingresp: 13, disconnect: 14,
} as const;

/** The low half of a PUBLISH's first byte. The QoS lies between the two. */
export const RETAIN_FLAG = 0b0001;
export const DUPLICATE_FLAG = 0b1000;

export const MAX_PACKET_ID = 65_535;
/** The session expiry interval that stands for no expiry. */
export const NEVER_SECONDS = 0xffff_ffff;

/** The reason codes of MQTT 5. */
export const Reason = {
  success: 0,
  noMatchingSubscribers: 0x10,
  noSubscriptionExisted: 0x11,
  /** Every code from this one on is a failure. */
  unspecified: 0x80,
  malformedPacket: 0x81,
  protocolError: 0x82,
  implementationSpecific: 0x83,
  unsupportedVersion: 0x84,
  clientIdInvalid: 0x85,
  badCredentials: 0x86,
  notAuthorized: 0x87,
  serverUnavailable: 0x88,
  shuttingDown: 0x8b,
  badAuthenticationMethod: 0x8c,
  keepAliveTimeout: 0x8d,
  sessionTakenOver: 0x8e,
  packetIdNotFound: 0x92,
  receiveMaximumExceeded: 0x93,
  topicAliasInvalid: 0x94,
  packetTooLarge: 0x95,
  quotaExceeded: 0x97,
  administrativeAction: 0x98,
  maximumConnectTime: 0xa0,
} as const;

/** Ends a connection. A client of MQTT 5 is told the reason code, unless this is an `OutOfTurn`. */
export class MqttError extends Error {
  override readonly name = "MqttError";
  readonly reason: number;

  constructor(reason: number, message: string) {
    super(message);
    this.reason = reason;
  }
}

/** A packet that the client could not have sent if it followed the conversation. As in Mosquitto, it gets no answer. */
export class OutOfTurn extends MqttError {
  constructor(problem: string) {
    super(Reason.protocolError, problem);
  }
}

export function malformed(problem: string): never {
  throw new MqttError(Reason.malformedPacket, problem);
}

export function protocolError(problem: string): never {
  throw new MqttError(Reason.protocolError, problem);
}

export function isSentByServerOnly(type: number): boolean {
  return (
    type === PacketType.connack ||
    type === PacketType.suback ||
    type === PacketType.unsuback ||
    type === PacketType.pingresp
  );
}

/** The flags that every packet but PUBLISH must have in its first byte. */
export function fixedFlagsOf(type: number): number {
  return type === PacketType.pubrel || type === PacketType.subscribe || type === PacketType.unsubscribe ? 0b10 : 0;
}
