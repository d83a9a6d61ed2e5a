import { Undecided } from "../../access/undecided.ts";
import type { Block } from "../../bytes/block.ts";
import { newId } from "../../catalog/definitions.ts";
import { tableFromJson } from "../../protocols/amqp091/field-value.ts";
import { FieldReader } from "../../protocols/mqtt/fields.ts";
import { PacketReader, type PacketSink } from "../../protocols/mqtt/packet-reader.ts";
import {
  fixedFlagsOf,
  isSentByServerOnly,
  malformed,
  MqttError,
  OutOfTurn,
  PacketType,
  protocolError,
  Reason,
  VERSION_NAMES,
} from "../../protocols/mqtt/packets.ts";
import {
  type Connect,
  readConnect,
  readOutcome,
  readSubscribe,
  readUnsubscribe,
  readVersion,
} from "../../protocols/mqtt/requests.ts";
import { Cost } from "../../runtime/budget.ts";
import type { ProtocolDetails, Timeout } from "../../session/connection.ts";
import { SerialConnection } from "../../session/serial-connection.ts";
import type { Wire } from "../wire.ts";
import type { Hub } from "./hub.ts";
import { RECEIVE_MAXIMUM } from "./inbound.ts";
import { type LoginSettings, readLogin } from "./login.ts";
import { Output } from "./output.ts";
import { MAX_CLIENT_ID_BYTES } from "./queue-names.ts";
import { reasonOf, returnCodeOf } from "./reasons.ts";
import { MqttSession, type SessionOwner } from "./session.ts";

const BRIDGE_OPTIONS = { noLocal: true, retainAsPublished: true };
const LOG_FIELDS = { protocol: "MQTT" };
/** A peer is given up after two and a half heartbeat intervals, and MQTT allows one and a half keep alives. */
const HEARTBEAT_MILLISECONDS_PER_SECOND = 600;

/** From the login to CONNACK. That time is the broker's own, and a crowd that is turned away only comes back. */
const OPENING_MILLISECONDS = 60_000;

/** Only the client sends pings. */
function sendNothing(): void {}

/** One MQTT connection: its CONNECT, the order of its packets, and its end. Packets are applied one at a time. */
export class MqttConnection extends SerialConnection implements PacketSink, SessionOwner {
  readonly output: Output;
  readonly #wire: Wire;
  readonly #hub: Hub;
  readonly #settings: LoginSettings;
  protected readonly reader: PacketReader;
  #session: MqttSession | undefined = undefined;
  /** Set once the start of CONNECT has been read, so that a refusal can be answered. */
  #hasVersion = false;
  #isBridge = false;
  #keepAliveSeconds = 0;

  constructor(wire: Wire, hub: Hub, settings: LoginSettings) {
    super(wire.link, hub.parts.broker, LOG_FIELDS);
    const { inbox, outbox } = wire.link;
    this.output = new Output(wire.link, wire.isWebSocket);
    this.#wire = wire;
    this.#hub = hub;
    this.#settings = settings;
    this.reader = new PacketReader(this, hub.parts.options.maxConnectBytes, inbox.account);
    outbox.events.drained = () => {
      this.client?.drained();
      this.#session?.drain();
    };
    wire.whenEnded(() => this.inputEnded());
  }

  take(head: number, block: Block, start: number, end: number): boolean {
    const type = head >> 4;
    const session = this.#session;
    if (session !== undefined && type === PacketType.publish) return this.#publish(session, head, block, start, end);
    if (isSentByServerOnly(type) || (type === PacketType.connect && session !== undefined))
      throw new OutOfTurn(`a client may not send a packet of type ${type} now`);
    // MQTT 3.1 marks any packet that it sends again.
    const flags = head & (this.output.version === 3 ? 0b0111 : 0b1111);
    if (flags !== fixedFlagsOf(type)) malformed("a packet has flags that its type does not allow");
    this.link.inbox.spend(Cost.frame);
    if (session !== undefined && type === PacketType.puback && end - start === 2) {
      session.outbound.acknowledged(type, block.view.getUint16(start), Reason.success);
    } else if (session !== undefined) this.#apply(session, type, new FieldReader(block, start, end));
    else if (type === PacketType.connect) this.#begin(new FieldReader(block, start, end));
    else protocolError("the first packet is not CONNECT");
    return true;
  }

  fail(error: unknown): void {
    if (!this.takesFrames) return;
    const isConnecting = this.phase === "handshake";
    const known = reasonOf(error, isConnecting, this.broker.phase === "stopping");
    const reason = known ?? Reason.unspecified;
    const isRoutine = reason === Reason.shuttingDown || reason === Reason.badCredentials;
    const fields = { clientId: this.#session?.clientId, reason: (error as Error).message };
    if (known === undefined) this.log("error", { error }, "closing a connection after an internal error");
    else this.log(isRoutine ? "debug" : "warn", fields, "closing a connection");
    void this.leave();
    const isVersion5 = this.output.version === 5;
    // A CONNECT that cannot be read is not answered: its sender may not speak MQTT at all.
    const isBroken = reason === Reason.malformedPacket || (reason === Reason.protocolError && !isVersion5);
    if (!isConnecting && isVersion5 && !(error instanceof OutOfTurn))
      this.output
        .begin(3)
        .uint16((PacketType.disconnect << 12) | 1)
        .uint8(reason);
    else if (isConnecting && ((this.#hasVersion && !isBroken) || reason === Reason.unsupportedVersion))
      this.output.write({
        cmd: "connack",
        sessionPresent: false,
        reasonCode: reason,
        returnCode: returnCodeOf(reason),
      });
    this.end();
  }

  protected describeProtocol(): ProtocolDetails {
    return {
      protocol: `${this.#wire.isWebSocket ? "Web MQTT" : "MQTT"} ${VERSION_NAMES[this.output.version]}`,
      mechanism: "PLAIN",
      clientProperties: tableFromJson({ client_id: this.user?.clientId ?? "" }),
      heartbeat: this.#keepAliveSeconds,
      unackedCount: this.#session?.outbound.unackedCount,
    };
  }

  protected timedOut(timeout: Timeout, reason: string): void {
    const code = {
      handshake: Reason.serverUnavailable,
      heartbeats: Reason.keepAliveTimeout,
      input: Reason.quotaExceeded,
    };
    this.fail(new MqttError(code[timeout], reason));
  }

  protected stopWork(): void {
    this.resumeWork();
    void this.#session?.close();
  }

  protected override endStream(): void {
    this.#wire.end();
  }

  protected finish(): void {
    void this.leave();
    this.end();
  }

  #publish(session: MqttSession, head: number, block: Block, start: number, end: number): boolean {
    const { inbox } = this.link;
    const { publisher } = session.channel;
    if (publisher.isHeld) {
      this.waitForFlow();
      return false;
    }
    try {
      session.inbound.publish(head & 0xf, block, start, end);
    } catch (error) {
      if (!(error instanceof Undecided)) throw error;
      this.wait(error.answered);
      return false;
    }
    inbox.spend(Cost.frame + publisher.takeCost());
    const backPressure = (head & 1) === 0 ? undefined : session.hub.store.backPressure;
    if (backPressure) this.wait(backPressure);
    return true;
  }

  #apply(session: MqttSession, type: number, reader: FieldReader): void {
    const { version } = this.output;
    if (type >= PacketType.puback && type <= PacketType.pubcomp) {
      const packetId = reader.packetId();
      const { reason } = readOutcome(reader, version, ["reasonString"]);
      if (type === PacketType.pubrel) session.inbound.release(packetId);
      else session.outbound.acknowledged(type, packetId, reason);
    } else if (type === PacketType.subscribe) {
      const { packetId, requests } = readSubscribe(reader, version);
      if (this.#isBridge) for (const request of requests) Object.assign(request, BRIDGE_OPTIONS);
      this.wait(session.subscribe(packetId, requests));
    } else if (type === PacketType.unsubscribe) {
      const { packetId, filters } = readUnsubscribe(reader, version);
      this.wait(session.unsubscribe(packetId, filters));
    } else if (type === PacketType.pingreq) {
      reader.finish();
      this.output.begin(2).uint16(PacketType.pingresp << 12);
    } else if (type === PacketType.disconnect) {
      const { reason, properties } = readOutcome(reader, version, ["sessionExpiry", "reasonString"]);
      session.disconnect(reason, properties.sessionExpiry);
      this.finish();
    } else protocolError(`a packet has the unexpected type ${type}`);
  }

  #begin(reader: FieldReader): void {
    const { version, isBridge } = readVersion(reader);
    this.output.version = version;
    this.#hasVersion = true;
    this.#isBridge = isBridge;
    const connect = readConnect(reader, version);
    const { clientId, isCleanStart, properties } = connect;
    if (properties.authenticationMethod !== undefined)
      throw new MqttError(Reason.badAuthenticationMethod, "there is no method of extended authentication");
    const needsId = version === 3 || (version === 4 && !isCleanStart);
    if (clientId === "" ? needsId : Buffer.byteLength(clientId) > MAX_CLIENT_ID_BYTES)
      throw new MqttError(Reason.clientIdInvalid, `a client id must have 1 to ${MAX_CLIENT_ID_BYTES} bytes`);
    this.#keepAliveSeconds = connect.keepAliveSeconds;
    this.output.maxPacketBytes = properties.maximumPacketSize ?? Infinity;
    this.wait(this.#connect(connect));
  }

  async #connect(connect: Connect): Promise<void> {
    const { options } = this.#hub.parts;
    const clientId = connect.clientId || newId();
    const { login, vhost } = readLogin(connect, this.#wire, options, this.#settings, this.broker.context.catalog);
    if (!(await this.logIn(login, { clientId, origin: this.#wire.otherSite })) || !this.broker.findVhost(vhost))
      throw new MqttError(Reason.badCredentials, "the login or the vhost is wrong");
    this.user = Object.assign({}, this.user, { clientId });
    this.limitHandshake(OPENING_MILLISECONDS);
    const client = await this.enter(vhost);
    if (!this.takesFrames) return;
    const session = (this.#session = new MqttSession(this, this.#hub.of(client.vhost), client, connect));
    await session.open(connect, (isPresent) => this.#accept(session, connect, isPresent));
  }

  #accept({ clientId, expirySeconds }: MqttSession, connect: Connect, isPresent: boolean): void {
    const { maxPacketBytes, topicAliasMaximum, maxRetainedMessages } = this.#hub.parts.options;
    const maximumPacketSize = Math.min(maxPacketBytes, this.broker.context.settings.maxMessageBytes);
    const properties = {
      maximumPacketSize,
      topicAliasMaximum,
      receiveMaximum: RECEIVE_MAXIMUM,
      ...(connect.clientId === "" && { assignedClientIdentifier: clientId }),
      ...(expirySeconds !== (connect.properties.sessionExpiry ?? 0) && { sessionExpiryInterval: expirySeconds }),
      ...(maxRetainedMessages === 0 && { retainAvailable: false }),
    };
    const sessionPresent = isPresent && this.output.version > 3;
    // The broker's own limits are left out for a client that could not take them.
    const connack = { cmd: "connack", sessionPresent, reasonCode: 0, returnCode: 0 } as const;
    if (!this.output.write({ properties, ...connack }) && (connect.clientId === "" || !this.output.write(connack)))
      throw new MqttError(Reason.packetTooLarge, "the client's Maximum Packet Size has no room for CONNACK");
    this.reader.maxPacketBytes = maximumPacketSize;
    this.#wire.loggedIn();
    const receiveInterval = this.#keepAliveSeconds * HEARTBEAT_MILLISECONDS_PER_SECOND;
    if (receiveInterval > 0) this.startHeartbeats({ sendInterval: 0, receiveInterval, send: sendNothing });
    this.open();
  }
}
