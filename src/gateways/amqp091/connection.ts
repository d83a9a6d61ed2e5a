import type { Block } from "../../bytes/block.ts";
import { AmqpError } from "../../protocols/amqp091/errors.ts";
import { EMPTY_TABLE, type FieldTable } from "../../protocols/amqp091/field-table.ts";
import { type FrameHandler, FrameReader } from "../../protocols/amqp091/frame-reader.ts";
import { FrameType, MIN_FRAME_MAX, PROTOCOL_HEADER, writeHeartbeat } from "../../protocols/amqp091/frames.ts";
import { decodeMethod, writeMethod } from "../../protocols/amqp091/method-codec.ts";
import { type Arguments, type Method, methodCode, type MethodName } from "../../protocols/amqp091/methods.ts";
import type { BrokerError } from "../../runtime/broker-error.ts";
import { Cost } from "../../runtime/budget.ts";
import type { Eventually } from "../../runtime/eventually.ts";
import type { Broker } from "../../session/broker.ts";
import type { Client } from "../../session/client.ts";
import { type ProtocolDetails, SHORT_CLOSING_MILLISECONDS } from "../../session/connection.ts";
import { ORDERED_PUBLISHES } from "../../session/ordered-session.ts";
import type { Link } from "../../sockets/listener.ts";
import { BaseAmqpConnection } from "../amqp/connection.ts";
import type { AmqpSettings, Tuning } from "../amqp/settings.ts";
import { INTERNAL_ERROR_TEXT, logClose, logInternalError } from "../failures.ts";
import { asAmqpError } from "../reply-codes.ts";
import { offeredMechanisms, readLogin } from "../sasl.ts";
import { ChannelTable } from "./channel-table.ts";
import { codeOf } from "./channel.ts";
import { agreeTuning, guessProtocol, hasCapability, serverProperties } from "./handshake.ts";

/** Before login a frame may be this large, plus room for a token, and nothing else is buffered. */
const HANDSHAKE_FRAME_BYTES = MIN_FRAME_MAX;

/** Old clients name the protocol this way. */
const OLD_PROTOCOL_HEADER = Buffer.from("AMQP\x01\x01\x00\x09", "latin1");
/** With SASL, and without. */
const AMQP_1_0_HEADERS = ["AMQP\x03\x01\x00\x00", "AMQP\x00\x01\x00\x00"];
const CLOSE = methodCode("connection.close");
const CLOSE_OK = methodCode("connection.close-ok");

type State =
  | "header"
  /** The peer speaks AMQP 1.0, whose gateway is being loaded. */
  | "other-version"
  | "connection.start-ok"
  | "connection.tune-ok"
  | "connection.open"
  | "running"
  /** The peer has asked to close, and its earlier frames are being finished. */
  | "finishing"
  /** We have answered its close. */
  | "finished"
  /** We have sent `connection.close`. */
  | "closing";

/**
 * One AMQP connection: its handshake, its channel 0, and the exchange of methods that closes it. Frames reach the other
 * channels only while `#state` is `running` and the phase is `open`.
 */
export class AmqpConnection extends BaseAmqpConnection implements FrameHandler {
  readonly #settings: AmqpSettings;
  readonly #frames: FrameReader;
  #state: State = "header";
  #header = Buffer.alloc(0);
  #clientProperties: FieldTable = EMPTY_TABLE;
  #mechanism = "";
  #tuning: Tuning;
  #channels: ChannelTable | undefined = undefined;

  constructor(link: Link, broker: Broker, settings: AmqpSettings) {
    super(link, broker);
    this.#settings = settings;
    this.#tuning = settings.tuning;
    this.#frames = new FrameReader(this, HANDSHAKE_FRAME_BYTES + broker.logins.tokenRoomBytes, link.inbox.account);
    link.socket.once("end", () => this.inputEnded());
  }

  read(block: Block, start: number, end: number): number {
    const position = this.#state === "header" ? this.#readHeader(block, start, end) : start;
    if (this.#state === "other-version") return position;
    if (this.phase === "ended") return end;
    try {
      return this.#frames.read(block, position, end);
    } catch (error) {
      // With the framing lost, no reply to our close could be recognised.
      this.#failOn(error, 0);
      this.end();
      return end;
    }
  }

  frame(type: number, channel: number, block: Block, start: number, end: number): boolean {
    try {
      if (this.#isRunning && channel !== 0 && type !== FrameType.heartbeat) {
        this.#channels!.frame(type, channel, block, start, end);
      } else {
        this.#controlFrame(type, channel, block, start, end);
      }
    } catch (error) {
      this.#failOn(error, codeOf(type, block, start, end));
    }
    return !this.link.inbox.isHeld;
  }

  takePublishes(channel: number, block: Block, start: number, end: number): number {
    return this.#isRunning ? this.#channels!.takePublishes(channel, block, start, end) : start;
  }

  release(): void {
    this.#channels?.release();
  }

  fail(error: BrokerError): void {
    this.#failOn(error, 0);
  }

  protected describeProtocol(): ProtocolDetails {
    return {
      protocol: "AMQP 0-9-1",
      mechanism: this.#mechanism,
      clientProperties: this.#clientProperties,
      ...this.#tuning,
    };
  }

  protected heartbeatsMissed(reason: string): void {
    this.drop(reason);
  }

  protected peerEnded(): void {
    if (this.#state === "other-version") return;
    if (this.isBlocked) this.end();
    else if (this.#isRunning) this.#channels!.whenIdle(() => this.end());
    else if (this.#state !== "finishing") this.end();
  }

  protected override blockChanged(reason: string | undefined): void {
    if (hasCapability(this.#clientProperties, "connection.blocked"))
      this.#send(reason === undefined ? "connection.unblocked" : "connection.blocked", { reason });
  }

  protected resumeWork(): void {
    this.#channels?.retry();
  }

  protected stopWork(): void {
    this.#channels?.close();
  }

  get #isRunning(): boolean {
    return this.#state === "running" && this.phase === "open";
  }

  #readHeader(block: Block, start: number, end: number): number {
    const position = Math.min(end, start + PROTOCOL_HEADER.length - this.#header.length);
    this.#header = Buffer.concat([this.#header, block.bytes.subarray(start, position)]);
    if (this.#header.length < PROTOCOL_HEADER.length) return position;
    if (this.#header.equals(PROTOCOL_HEADER) || this.#header.equals(OLD_PROTOCOL_HEADER)) {
      this.#state = "connection.start-ok";
      this.#send("connection.start", {
        versionMajor: 0,
        versionMinor: 9,
        serverProperties: serverProperties(this.#settings, this.broker.clusterName),
        mechanisms: Buffer.from(offeredMechanisms(this.#settings, this.link.peer).join(" ")),
        locales: Buffer.from("en_US"),
      });
    } else if (AMQP_1_0_HEADERS.includes(this.#header.toString("latin1"))) {
      this.#handOver().catch((error: Error) => this.drop(error.message));
    } else {
      this.log("warn", { protocol: guessProtocol(this.#header) }, "refused a connection that is not AMQP");
      this.link.outbox.open().bytes(PROTOCOL_HEADER);
      this.end();
    }
    return position;
  }

  async #handOver(): Promise<void> {
    const { link } = this;
    this.#state = "other-version";
    link.inbox.hold();
    try {
      const { Amqp10Connection } = await import("../amqp10/connection.ts");
      if (this.phase === "ended") return;
      this.abandon();
      link.inbox.reader = new Amqp10Connection(link, this.broker, this.#settings, this.#header);
    } finally {
      this.#state = "finished";
      link.inbox.release();
    }
  }

  #controlFrame(type: number, channel: number, block: Block, start: number, end: number): void {
    this.link.inbox.spend(Cost.frame);
    const state = this.#state;
    if (this.phase === "ended" || state === "finishing") return;
    if (state === "closing" || state === "finished") {
      const code = channel === 0 ? codeOf(type, block, start, end) : 0;
      if (code === CLOSE) this.#send("connection.close-ok");
      if (state === "closing" && (code === CLOSE || code === CLOSE_OK)) this.end();
      return;
    }
    if (type === FrameType.heartbeat && channel === 0) return;
    if (type !== FrameType.method) {
      throw new AmqpError("UNEXPECTED_FRAME", `a frame of type ${type} cannot come on channel ${channel}`);
    }
    if (channel !== 0) throw new AmqpError("CHANNEL_ERROR", `channel ${channel} is used before the connection is open`);

    const method = decodeMethod(block, start, end);
    if (method.name === "connection.close") return this.#finish();
    if (method.name === "connection.start-ok" && state === method.name) return this.#logIn(method);
    if (method.name === "connection.tune-ok" && state === method.name) return this.#tune(method);
    if (method.name === "connection.open" && state === method.name)
      return this.#after(this.enter(method.virtualHost), method.name, (client) => this.#open(client));
    if (state !== "running") throw new AmqpError("COMMAND_INVALID", `expected '${state}', got '${method.name}'`);
    if (method.name === "connection.blocked" || method.name === "connection.unblocked") return;
    if (method.name === "connection.update-secret") return this.#updateSecret(method);
    throw new AmqpError("CHANNEL_ERROR", `unexpected method '${method.name}' on channel 0`);
  }

  #logIn({ name, clientProperties, mechanism, response }: Method<"connection.start-ok">): void {
    const { peer } = this.link;
    this.#clientProperties = clientProperties;
    this.#mechanism = mechanism;
    if (!offeredMechanisms(this.#settings, peer).includes(mechanism)) {
      throw new AmqpError("COMMAND_INVALID", `unknown authentication mechanism '${mechanism}'`);
    }
    const login = readLogin(mechanism, response, peer, this.#settings);
    this.#after(this.logIn(login, { mechanism }), name, (isAccepted) => this.#answerLogin(isAccepted));
  }

  #after<Value>(outcome: Eventually<Value>, method: MethodName, proceed: (value: Value) => void): void {
    this.after(outcome, proceed, (error) => this.#failOn(error, methodCode(method)));
  }

  #answerLogin(isLoggedIn: boolean): void {
    if (isLoggedIn) {
      this.#state = "connection.tune-ok";
      return this.#send("connection.tune", this.#tuning);
    }
    // A client without this capability expects a refused login to close the socket, with no `connection.close`.
    if (!hasCapability(this.#clientProperties, "authentication_failure_close")) return this.end();
    const problem = `Login was refused using authentication mechanism ${this.#mechanism}. For details see the broker logfile.`;
    this.#sendClose(new AmqpError("ACCESS_REFUSED", problem), 0);
  }

  #updateSecret({ name, newSecret }: Method<"connection.update-secret">): void {
    this.#after(this.renew(Buffer.from(newSecret)), name, () => this.#send("connection.update-secret-ok"));
  }

  #tune(answer: Method<"connection.tune-ok">): void {
    this.#tuning = agreeTuning(this.#tuning, answer);
    this.#frames.maxFrameBytes = this.#tuning.frameMax;
    this.#state = "connection.open";
    const interval = this.#tuning.heartbeat * 1000;
    this.startHeartbeats({
      sendInterval: interval,
      receiveInterval: interval,
      send: () => writeHeartbeat(this.link.outbox.open()),
    });
  }

  #open(client: Client): void {
    client.ordersPublishes = hasCapability(this.#clientProperties, ORDERED_PUBLISHES);
    this.#channels = new ChannelTable({
      connection: this,
      client,
      tuning: this.#tuning,
      supportsCancelNotify: hasCapability(this.#clientProperties, "consumer_cancel_notify"),
      failOn: (error, code) => this.#failOn(error, code),
    });
    this.#state = "running";
    this.#send("connection.open-ok");
    this.open();
  }

  /** The peer's close is answered once its last publishes are in their queues and its exclusive queues are gone. */
  #finish(): void {
    const answer = async (): Promise<void> => {
      await this.leave();
      if (this.#state !== "finishing" || this.phase === "ended") return;
      this.#state = "finished";
      this.#send("connection.close-ok");
      // Some clients report a failure if the stream ends before they have handled `close-ok`, so let them close first.
      this.setDeadline(this.hasPeerEnded ? 0 : SHORT_CLOSING_MILLISECONDS, () => this.end());
    };
    this.#state = "finishing";
    if (this.#channels) this.#channels.whenIdle(() => void answer());
    else void answer();
  }

  #failOn(cause: unknown, code: number): void {
    if (this.#state === "closing" || this.phase === "ended") return;
    if (this.#state === "header" || this.#state === "other-version" || this.#state === "finished") return this.end();
    const error = asAmqpError(cause);
    if (error) logClose(this, error.message, error.reply === "CONNECTION_FORCED");
    else logInternalError(this, cause);
    this.#sendClose(error ?? new AmqpError("INTERNAL_ERROR", INTERNAL_ERROR_TEXT), code);
  }

  #sendClose({ code: replyCode, replyText }: AmqpError, code: number): void {
    this.#state = "closing";
    void this.leave();
    this.#send("connection.close", { replyCode, replyText, classId: code >>> 16, methodId: code & 0xffff });
    this.awaitCloseAnswer();
  }

  #send<Name extends MethodName>(name: Name, values?: Partial<Arguments<Name>>): void {
    writeMethod(this.link.outbox.open(), 0, name, values);
  }
}
