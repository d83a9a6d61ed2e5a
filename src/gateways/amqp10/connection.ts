import type { Block } from "../../bytes/block.ts";
import { EMPTY_TABLE, type FieldTable } from "../../protocols/amqp091/field-table.ts";
import {
  composite,
  type Composite,
  descriptorOf,
  type Fields,
  parseComposite,
} from "../../protocols/amqp10/composites.ts";
import { Cursor } from "../../protocols/amqp10/cursor.ts";
import { ProtocolError } from "../../protocols/amqp10/errors.ts";
import { toTable } from "../../protocols/amqp10/field-values.ts";
import {
  AMQP_HEADER,
  type FrameHandler,
  FrameReader,
  FrameType,
  framingError,
  MIN_FRAME_BYTES,
  SASL_HEADER,
  writeFrame,
} from "../../protocols/amqp10/frames.ts";
import { array, mapOf, readValue, symbol, type Value } from "../../protocols/amqp10/values.ts";
import type { BrokerError } from "../../runtime/broker-error.ts";
import { Cost } from "../../runtime/budget.ts";
import type { Eventually } from "../../runtime/eventually.ts";
import type { Broker } from "../../session/broker.ts";
import type { Client } from "../../session/client.ts";
import {
  BLOCKED_READ_AHEAD_BYTES,
  type ProtocolDetails,
  SHORT_CLOSING_MILLISECONDS,
} from "../../session/connection.ts";
import type { Link } from "../../sockets/listener.ts";
import { BaseAmqpConnection } from "../amqp/connection.ts";
import { type AmqpSettings, productProperties } from "../amqp/settings.ts";
import { INTERNAL_ERROR_TEXT, logClose, logInternalError } from "../failures.ts";
import { offeredMechanisms, readLogin } from "../sasl.ts";
import { AmqpSession, type SessionHost } from "./amqp-session.ts";
import { asProtocolError } from "./refusals.ts";

/** Clients switch features on by this. What RabbitMQ had added by 4.2 works here, apart from SQL filters. */
const ANNOUNCED_VERSION = "4.2.0";
/** Before login a frame may be this large, plus room for a token. */
const HANDSHAKE_FRAME_BYTES = 8192;
const DEFAULT_FRAME_BYTES = 131_072;
/** A shorter idle time-out would keep the node busy with heartbeats. */
const MIN_IDLE_MILLISECONDS = 100;
const VHOST_PREFIX = "vhost:";
const SaslCode = { ok: 0, refused: 1 } as const;
const CLOSE = descriptorOf("close");

type State =
  | "sasl-init"
  | "sasl-response"
  | "header"
  | "open"
  | "running"
  /** The peer has asked to close, and its earlier frames are being finished. */
  | "finishing"
  /** We have sent `close`. */
  | "closing";

/** One AMQP 1.0 connection, from after its first protocol header: SASL, `open`, `close` and the table of sessions. */
export class Amqp10Connection extends BaseAmqpConnection implements FrameHandler, SessionHost {
  /** The largest frame that may be sent to the peer. */
  maxFrameBytes = MIN_FRAME_BYTES;
  readonly #settings: AmqpSettings;
  readonly #frames: FrameReader;
  readonly #cursor = new Cursor();
  readonly #sessions = new Map<number, AmqpSession>();
  /** The sessions that have had frames since the socket was last read. */
  #active: AmqpSession[] = [];
  #state: State = "sasl-init";
  #mechanism = "";
  #clientProperties: FieldTable = EMPTY_TABLE;
  #hasSentOpen = false;
  #deferredBytes = 0;
  #whenIdle: (() => void) | undefined = undefined;

  constructor(link: Link, broker: Broker, settings: AmqpSettings, header: Buffer) {
    super(link, broker, { protocol: "AMQP 1.0" });
    this.#settings = settings;
    this.#frames = new FrameReader(this, HANDSHAKE_FRAME_BYTES + broker.logins.tokenRoomBytes, link.inbox.account);
    link.outbox.open().bytes(SASL_HEADER);
    if (header.equals(SASL_HEADER)) {
      const mechanisms = array(this.#mechanisms.map(symbol));
      this.#sendSasl(composite("sasl-mechanisms", { mechanisms }));
    } else {
      this.log("warn", {}, "refused an AMQP 1.0 connection without SASL: give the client a user name");
      this.end();
    }
    if (link.socket.readableEnded) this.inputEnded();
    else link.socket.once("end", () => this.inputEnded());
  }

  read(block: Block, start: number, end: number): number {
    if (this.phase === "ended") return end;
    try {
      return this.#frames.read(block, start, end);
    } catch (error) {
      // With the framing lost, no reply to our close could be recognised.
      this.failOn(error);
      this.end();
      return end;
    } finally {
      for (const session of this.#active.splice(0)) session.release();
    }
  }

  header(bytes: Buffer): void {
    if (this.#state !== "header" || !bytes.equals(AMQP_HEADER)) throw framingError("unexpected protocol header");
    this.link.outbox.open().bytes(AMQP_HEADER);
    this.#state = "open";
  }

  frame(type: number, channel: number, block: Block, start: number, end: number): boolean {
    try {
      if (start === end || this.phase === "ended") this.link.inbox.spend(Cost.frame);
      else this.#route(type, channel, block, start, end);
    } catch (error) {
      this.failOn(error);
    }
    return !this.link.inbox.isHeld;
  }

  fail(error: BrokerError): void {
    this.failOn(error);
  }

  failOn(cause: unknown): void {
    if (this.#state === "closing" || this.phase === "ended") return;
    const error = asProtocolError(cause);
    if (error) logClose(this, error.message, error.condition === "connection:forced");
    else logInternalError(this, cause);
    if (this.#state.startsWith("sasl") || this.#state === "header") return this.end();
    this.#state = "closing";
    void this.leave();
    this.#sendClose((error ?? new ProtocolError("internal-error", INTERNAL_ERROR_TEXT)).toValue());
    this.awaitCloseAnswer();
  }

  renewToken(token: Buffer): Promise<void> {
    return this.renew(token);
  }

  deferred(bytes: number): void {
    const { inbox } = this.link;
    const wasFull = this.#deferredBytes > BLOCKED_READ_AHEAD_BYTES;
    this.#deferredBytes += bytes;
    inbox.account.isBackedUp = this.#deferredBytes > 0;
    if (wasFull === this.#deferredBytes > BLOCKED_READ_AHEAD_BYTES) return;
    if (wasFull) inbox.release();
    else inbox.hold();
  }

  sessionIdle(session: AmqpSession): void {
    if (session.isFinished) this.#sessions.delete(session.channel);
    this.#checkIdle();
  }

  protected describeProtocol(): ProtocolDetails {
    return {
      protocol: "AMQP 1.0",
      mechanism: this.#mechanism,
      clientProperties: this.#clientProperties,
      ...this.#settings.tuning,
      frameMax: this.maxFrameBytes,
    };
  }

  protected heartbeatsMissed(reason: string): void {
    this.failOn(new ProtocolError("resource-limit-exceeded", "no frame arrived within the idle time-out"));
    this.end();
    this.setDeadline(SHORT_CLOSING_MILLISECONDS, () => this.drop(reason));
  }

  protected peerEnded(): void {
    if (this.#state === "running") this.#afterSessions(() => this.end());
    else if (this.#state !== "finishing") this.end();
  }

  protected override blockChanged(): void {
    this.#checkIdle();
  }

  protected resumeWork(): void {
    for (const session of this.#sessions.values()) session.retry();
  }

  protected stopWork(): void {
    for (const session of this.#sessions.values()) session.discard();
    this.#sessions.clear();
  }

  #route(type: number, channel: number, block: Block, start: number, end: number): void {
    const state = this.#state;
    const cursor = this.#cursor.over(block, start, end);
    const descriptor = cursor.descriptor();
    if (state === "running" && type === FrameType.amqp && descriptor !== CLOSE) {
      const session = this.#sessions.get(channel) ?? this.#addSession(channel);
      if (!session.holdsBuffers) this.#active.push(session);
      return session.frame(descriptor, block, start, end, cursor);
    }
    this.link.inbox.spend(Cost.request);
    if (state === "closing" && descriptor === CLOSE) this.end();
    if (state === "closing" || state === "finishing") return;
    if (type !== (state.startsWith("sasl") ? FrameType.sasl : FrameType.amqp))
      throw framingError(`unexpected frame of type ${type}`);
    this.#handle(parseComposite(readValue(cursor.over(block, start, end))));
  }

  #handle(frame: Composite | undefined): void {
    if (frame?.kind === "close" && this.#state === "running") return this.#finish();
    if (frame?.kind !== this.#state)
      throw framingError(`expected ${this.#state}, got ${frame?.kind ?? "an unknown frame"}`);
    if (frame.kind === "open") return this.#open(frame);
    if (frame.kind === "sasl-response") return this.#logIn(frame.response);
    if (frame.kind !== "sasl-init") throw framingError("expected a protocol header");
    this.#mechanism = frame.mechanism;
    if (frame.initialResponse || !frame.mechanism.endsWith("PLAIN"))
      return this.#logIn(frame.initialResponse ?? Buffer.alloc(0));
    this.#state = "sasl-response";
    this.#sendSasl(composite("sasl-challenge", { challenge: Buffer.alloc(0) }));
  }

  #logIn(response: Buffer): void {
    const { peer } = this.link;
    const mechanism = this.#mechanism;
    const isOffered = this.#mechanisms.includes(mechanism);
    const login = isOffered ? readLogin(mechanism, response, peer, this.#settings) : undefined;
    this.#after(this.logIn(login, { mechanism: isOffered ? mechanism : "not offered" }), (isAccepted) => {
      this.#sendSasl(composite("sasl-outcome", { code: isAccepted ? SaslCode.ok : SaslCode.refused }));
      this.#state = "header";
      if (!isAccepted) this.end();
    });
  }

  #after<Result>(outcome: Eventually<Result>, proceed: (result: Result) => void): void {
    this.after(outcome, proceed, (error) => this.failOn(error));
  }

  #open({ containerId, hostname, maxFrameSize = Infinity, idleTimeOut = 0, properties }: Fields<"open">): void {
    if (maxFrameSize < MIN_FRAME_BYTES)
      throw new ProtocolError(
        "invalid-field",
        `max-frame-size ${maxFrameSize} is below the minimum of ${MIN_FRAME_BYTES}`,
      );
    if (idleTimeOut > 0 && idleTimeOut < MIN_IDLE_MILLISECONDS)
      throw new ProtocolError(
        "not-allowed",
        `idle-time-out ${idleTimeOut} is below the minimum of ${MIN_IDLE_MILLISECONDS} ms`,
      );
    this.maxFrameBytes = Math.min(maxFrameSize, this.#frameLimit);
    this.#clientProperties = new Map([...toTable(mapOf({ container_id: containerId })), ...toTable(properties)]);
    const vhost = hostname?.startsWith(VHOST_PREFIX)
      ? hostname.slice(VHOST_PREFIX.length)
      : this.#settings.defaultVhost;
    this.#after<Client>(this.enter(vhost), () => {
      this.#frames.maxFrameBytes = this.#frameLimit;
      this.#state = "running";
      this.#sendOpen();
      // A heartbeat can come a whole interval after the last frame, so the interval is half of the peer's time-out.
      this.startHeartbeats({
        sendInterval: idleTimeOut / 2,
        receiveInterval: this.#idleMilliseconds,
        send: () => writeFrame(this.link.outbox.open(), 0),
      });
      this.open();
    });
  }

  get #mechanisms(): string[] {
    const { mechanisms, amqp10Mechanisms = mechanisms } = this.#settings;
    return offeredMechanisms({ ...this.#settings, mechanisms: amqp10Mechanisms }, this.link.peer);
  }

  get #frameLimit(): number {
    return this.#settings.tuning.frameMax || DEFAULT_FRAME_BYTES;
  }

  /** The specification asks for half of the true time-out to be announced. */
  get #idleMilliseconds(): number {
    return this.#settings.tuning.heartbeat * 500;
  }

  get #channelMax(): number {
    return (this.#settings.tuning.channelMax || 65_536) - 1;
  }

  #addSession(channel: number): AmqpSession {
    if (channel > this.#channelMax) throw framingError(`channel ${channel} is above the limit of ${this.#channelMax}`);
    const session = new AmqpSession(channel, this, this.client!);
    this.#sessions.set(channel, session);
    return session;
  }

  /** The peer's close is answered once its last messages are in their queues and its exclusive queues are gone. */
  #finish(): void {
    this.#state = "finishing";
    this.#afterSessions(async () => {
      await this.leave();
      if (this.#state !== "finishing" || this.phase === "ended") return;
      this.#sendClose(undefined);
      this.end();
    });
  }

  #afterSessions(action: () => unknown): void {
    this.#whenIdle = action;
    this.#checkIdle();
  }

  /** Messages that an alarm holds are not waited for. None of them has been accepted. */
  #checkIdle(): void {
    const action = this.#whenIdle;
    if (!action || !(this.isBlocked || [...this.#sessions.values()].every((session) => session.isIdle))) return;
    this.#whenIdle = undefined;
    action();
  }

  #sendOpen(): void {
    const node = this.broker.context.cluster.nodeName;
    const properties = {
      ...productProperties(this.#settings, this.broker.clusterName),
      version: ANNOUNCED_VERSION,
      node,
    };
    const open = composite("open", {
      containerId: node,
      maxFrameSize: this.#frameLimit,
      channelMax: this.#channelMax,
      idleTimeOut: this.#idleMilliseconds,
      offeredCapabilities: array(["LINK_PAIR_V1_0", "ANONYMOUS-RELAY"].map(symbol)),
      // Qpid's clients take this as the sign that a `close` with the reason follows.
      properties: mapOf(this.client ? properties : { "amqp:connection-establishment-failed": true }, symbol),
    });
    this.#hasSentOpen = true;
    writeFrame(this.link.outbox.open(), 0, open);
  }

  #sendClose(error: Value | undefined): void {
    if (!this.#hasSentOpen) this.#sendOpen();
    writeFrame(this.link.outbox.open(), 0, composite("close", { error }));
  }

  #sendSasl(frame: Value): void {
    writeFrame(this.link.outbox.open(), 0, frame, FrameType.sasl);
  }
}
