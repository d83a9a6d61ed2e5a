import { Undecided } from "../../access/undecided.ts";
import type { Block } from "../../bytes/block.ts";
import { MalformedError } from "../../bytes/byte-reader.ts";
import { EMPTY_TABLE, type FieldTable } from "../../protocols/amqp091/field-table.ts";
import { tableFromJson } from "../../protocols/amqp091/field-value.ts";
import { Code, highestVersionOf, Key, StreamError } from "../../protocols/stream/commands.ts";
import { FieldReader, writeList, writeProperties, writeText } from "../../protocols/stream/fields.ts";
import { FrameReader, type FrameSink } from "../../protocols/stream/frame-reader.ts";
import { readRequest, type Request } from "../../protocols/stream/requests.ts";
import { BrokerError } from "../../runtime/broker-error.ts";
import { Cost } from "../../runtime/budget.ts";
import type { Broker } from "../../session/broker.ts";
import type { ProtocolDetails, Timeout } from "../../session/connection.ts";
import { SerialConnection } from "../../session/serial-connection.ts";
import type { Link } from "../../sockets/listener.ts";
import { type AmqpSettings, productProperties } from "../amqp/settings.ts";
import { logClose, logInternalError } from "../failures.ts";
import { offeredMechanisms, readLogin } from "../sasl.ts";
import { advertisedTo } from "./advertised.ts";
import { Commands } from "./commands.ts";
import { StreamLinks } from "./links.ts";
import type { StreamOptions } from "./options.ts";
import { Output } from "./output.ts";

const PROTOCOL = "stream";
/** Room for what surrounds a message in its frame, which includes a filter value. */
const FRAME_ROOM_BYTES = 64 * 1024;
/** As in AMQP. A timer cannot be set much further ahead. */
const MAX_HEARTBEAT_SECONDS = 65_535;

export interface StreamSettings {
  readonly options: StreamOptions;
  /** Clients log in as they do in AMQP 0-9-1. */
  readonly login: AmqpSettings;
}

/** One connection of the stream protocol: its handshake, the order of its frames, and its end. */
export class StreamConnection extends SerialConnection implements FrameSink {
  /** Set once it is open. */
  links: StreamLinks | undefined = undefined;
  readonly #settings: StreamSettings;
  readonly #output: Output;
  protected readonly reader: FrameReader;
  #commands: Commands | undefined = undefined;
  #clientProperties: FieldTable = EMPTY_TABLE;
  #mechanism = "";
  #tuning: { frameMax: number; heartbeat: number } | undefined = undefined;

  constructor(link: Link, broker: Broker, settings: StreamSettings) {
    super(link, broker, { protocol: PROTOCOL });
    this.#settings = settings;
    this.#output = new Output(link.outbox);
    const maxFrameBytes = settings.options.initialFrameMax + broker.logins.tokenRoomBytes;
    this.reader = new FrameReader(this, maxFrameBytes, link.inbox.account);
    link.socket.once("end", () => this.inputEnded()).once("close", () => this.inputEnded());
  }

  take(key: number, version: number, block: Block, start: number, end: number): boolean {
    const { links } = this;
    if (key === Key.publish && links !== undefined && version >= 1 && version <= highestVersionOf(key))
      return this.#publish(links, version, block, start, end);
    const request = readRequest(key, version, new FieldReader(block, start, end));
    const work = this.#apply(request);
    if (work) this.wait(work);
    this.link.inbox.spend((key === Key.credit ? Cost.frame : Cost.request) + end - start);
    return true;
  }

  /**
   * As in RabbitMQ, only a bad frame is answered with a close, and otherwise the socket just ends. RabbitMQ's JavaScript
   * client does not know a close from the server, and would end its program with an uncaught error.
   */
  fail(error: unknown): void {
    if (!this.takesFrames) return;
    const code = error instanceof StreamError ? error.code : Code.unknownFrame;
    const isBadFrame = error instanceof StreamError || error instanceof MalformedError;
    if (isBadFrame) logClose(this, error.message, false);
    else if (error instanceof BrokerError) logClose(this, error.message, error.kind === "disconnect");
    else logInternalError(this, error);
    void this.leave();
    if (isBadFrame) this.#output.request(Key.close, (writer) => writeText(writer.uint16(code), error.message));
    this.end();
  }

  protected describeProtocol(): ProtocolDetails {
    const tuning = this.#tuning ?? { heartbeat: 0 };
    return { protocol: PROTOCOL, mechanism: this.#mechanism, clientProperties: this.#clientProperties, ...tuning };
  }

  protected timedOut(timeout: Timeout, reason: string): void {
    if (timeout === "heartbeats") this.drop(reason);
    else this.fail(new BrokerError(timeout === "input" ? "overloaded" : "precondition-failed", reason));
  }

  protected finish(): void {
    this.end();
  }

  protected stopWork(): void {
    this.resumeWork();
    this.links?.close();
  }

  #publish(links: StreamLinks, version: number, block: Block, start: number, end: number): boolean {
    const { inbox } = this.link;
    const { publisher } = links.session;
    if (publisher.isHeld) {
      this.waitForFlow();
      return false;
    }
    try {
      links.publish(version, block, start, end);
    } catch (error) {
      if (!(error instanceof Undecided)) throw error;
      this.wait(error.answered);
      return false;
    }
    inbox.spend(Cost.frame + Math.floor((end - start) * Cost.checksummedByte) + publisher.takeCost());
    return true;
  }

  #apply(request: Request): Promise<unknown> | void {
    const output = this.#output;
    const { login } = this.#settings;
    switch (request.name) {
      case "heartbeat":
        return;
      case "close":
        return this.#close(request);
      case "saslHandshake": {
        const mechanisms = offeredMechanisms(login, this.link.peer);
        return output.respond(request, Code.ok, (writer) => writeList(writer, mechanisms, writeText));
      }
      case "saslAuthenticate":
        return this.#authenticate(request);
      case "tune":
        if (this.user && !this.#tuning) return this.#tune(request);
        break;
      case "peerProperties": {
        if (this.user) break;
        this.#clientProperties = tableFromJson(Object.fromEntries(request.properties));
        const properties = productProperties(login, this.broker.clusterName);
        return output.respond(request, Code.ok, (writer) => writeProperties(writer, properties));
      }
      case "open":
        if (this.user && !this.client) return this.#open(request);
        break;
      default:
        if (this.#commands) return this.#commands.apply(request);
    }
    throw new StreamError(Code.unknownFrame, `a client may not send ${request.name} now`);
  }

  /** A client that is logged in sends this again to replace its secret. A refusal ends the connection. */
  async #authenticate(request: Request<"saslAuthenticate">): Promise<void> {
    const isFirst = this.user === undefined;
    if (!isFirst && !this.client) throw new StreamError(Code.unknownFrame, "a client has logged in twice");
    const code = await this.#checkLogin(request);
    if (!this.takesFrames) return;
    this.#output.respond(request, code);
    const { frameMax, heartbeat } = this.#settings.options;
    if (code !== Code.ok) this.end();
    else if (isFirst) this.#output.send(Key.tune, (writer) => writer.uint32(frameMax).uint32(heartbeat));
  }

  async #checkLogin({ mechanism, response }: Request<"saslAuthenticate">): Promise<number> {
    const { user, link } = this;
    if (user && mechanism !== this.#mechanism) return Code.mechanismChanged;
    if (!offeredMechanisms(this.#settings.login, link.peer).includes(mechanism)) return Code.unknownMechanism;
    this.#mechanism = mechanism;
    const login = readLogin(mechanism, response, link.peer, this.#settings.login);
    // A token names its user by itself.
    if (user?.expiresAt !== undefined && login?.password !== undefined) {
      return this.renew(Buffer.from(login.password)).then(
        () => Code.ok,
        (error: unknown) => (error instanceof BrokerError ? Code.loginRefused : Promise.reject(error)),
      );
    }
    if (user && login && login.userName !== user.name) return Code.userChanged;
    const isAccepted = await this.logIn(login, { mechanism });
    this.user = user ?? this.user;
    return isAccepted ? Code.ok : Code.loginRefused;
  }

  #tune(answer: Request<"tune">): void {
    const frameMax = Math.min(answer.frameMax || Infinity, this.#settings.options.frameMax || Infinity);
    const heartbeat = Math.min(answer.heartbeat, MAX_HEARTBEAT_SECONDS);
    this.#tuning = { frameMax: frameMax === Infinity ? 0 : frameMax, heartbeat };
    this.#output.maxFrameBytes = frameMax;
    const interval = heartbeat * 1000;
    const send = (): void => this.#output.send(Key.heartbeat);
    this.startHeartbeats({ sendInterval: interval, receiveInterval: interval, send });
  }

  async #open(request: Request<"open">): Promise<void> {
    const { options } = this.#settings;
    const advertised = advertisedTo(this.link.socket, options);
    try {
      const client = await this.enter(request.vhost);
      if (!this.takesFrames) return;
      this.links = new StreamLinks(client, this.#output, options, this);
    } catch (error) {
      if (!(error instanceof BrokerError)) throw error;
      logClose(this, error.message, false);
      // A client gives up on a refusal, but may try another node if this one is only unable to serve.
      const code = error.kind === "disconnect" ? Code.streamUnavailable : Code.vhostRefused;
      this.#output.respond(request, code, (writer) => writer.uint32(0));
      return this.end();
    }
    this.#commands = new Commands(this.links, advertised);
    this.reader.maxFrameBytes = options.frameMax || this.broker.context.settings.maxMessageBytes + FRAME_ROOM_BYTES;
    const properties = { advertised_host: advertised.host, advertised_port: String(advertised.port) };
    this.#output.respond(request, Code.ok, (writer) => writeProperties(writer, properties));
    this.open();
  }

  /** The answer follows the confirms of all that was published. */
  async #close(request: Request<"close">): Promise<void> {
    for (const publisher of this.links?.publishers.values() ?? []) await publisher.settled();
    if (!this.takesFrames) return;
    void this.leave();
    this.#output.respond(request, Code.ok);
    this.end();
  }
}
