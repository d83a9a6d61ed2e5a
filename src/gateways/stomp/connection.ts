import type { Block } from "../../bytes/block.ts";
import { tableFromJson } from "../../protocols/amqp091/field-value.ts";
import type { Content } from "../../protocols/stomp/content.ts";
import { FrameError, quote } from "../../protocols/stomp/errors.ts";
import { NO_BYTES, type TextHeaders } from "../../protocols/stomp/frame.ts";
import type { HeartBeat } from "../../protocols/stomp/heart-beat.ts";
import { BrokerError } from "../../runtime/broker-error.ts";
import { Cost } from "../../runtime/budget.ts";
import { yieldTurn } from "../../runtime/clock.ts";
import { andThen, type Eventually, orElse } from "../../runtime/eventually.ts";
import type { Broker } from "../../session/broker.ts";
import type { Client } from "../../session/client.ts";
import { COMPATIBLE_VERSION } from "../../session/compatible-version.ts";
import { CLOSING_MILLISECONDS, Connection, type ProtocolDetails, type Timeout } from "../../session/connection.ts";
import { INTERNAL_ERROR_TEXT, logClose, logInternalError } from "../failures.ts";
import type { Wire } from "../wire.ts";
import { Commands } from "./commands.ts";
import type { Protocol } from "./extension.ts";
import { FrameHandlers } from "./frame-handlers.ts";
import type { HeadersOf } from "./headers.ts";
import { Input } from "./input.ts";
import { agreeHeartBeat, agreeVersion, badConnect, type LoginSettings, readLogin } from "./login.ts";
import type { StompOptions } from "./options.ts";
import { Output } from "./output.ts";
import { asRefusal, Refusal } from "./refusal.ts";
import { Replies } from "./replies.ts";

const MAX_HEAD_BYTES = 256 * 1024;
/** Before login a frame's head and body may each be this large. */
const HANDSHAKE_BYTES = 16_384;
/** How long an ERROR that ends the connection waits for earlier frames' receipts. */
const LAST_RECEIPTS_MILLISECONDS = 500;
const MAX_WAITING_REPLIES = 65_536;

export interface StompSettings extends Protocol, StompOptions, LoginSettings {
  /** For a CONNECT without `host`. */
  readonly defaultVhost: string;
  readonly version: string;
}

/** One STOMP connection: its CONNECT, what a refused frame does to it, and the receipts that it owes at its end. */
export class StompConnection extends Connection {
  readonly #wire: Wire;
  readonly #settings: StompSettings;
  readonly #output: Output;
  readonly #replies: Replies;
  readonly #input: Input;
  readonly #handlers: FrameHandlers;
  #heartBeat: HeartBeat = [0, 0];
  /** The client has left CONNECT out, and so expects no CONNECTED. */
  #isImplicit = false;
  /** The peer has gone, and only its frames are left, behind a blocked SEND. */
  #isPeerGone = false;
  #onLeft!: () => void;

  constructor(wire: Wire, broker: Broker, settings: StompSettings) {
    super(wire.link, broker, { protocol: "STOMP" });
    const { inbox, outbox } = wire.link;
    const { specification } = settings;
    this.#wire = wire;
    this.#settings = settings;
    this.#output = new Output(outbox, wire.isWebSocket, settings.sendsBinary);
    this.#replies = new Replies(this.#output, broker.context.turn);
    const reading = {
      specification,
      maxHeadBytes: HANDSHAKE_BYTES + broker.logins.tokenRoomBytes,
      maxBodyBytes: HANDSHAKE_BYTES,
    };
    this.#input = new Input(inbox, this.#replies, reading, {
      apply: (command, text, body) => this.#apply(command, text, body),
      refuse: (error, text) => this.#refuse(error, text),
      isBlocked: () => this.#commands?.isBlocked === true,
      release: () => this.#commands?.release(),
      waitEnded: () => this.hasPeerEnded && this.peerEnded(),
    });
    this.#handlers = new FrameHandlers(settings, this.#input, {
      connect: (headers, content) => this.#connect(headers, content),
      disconnect: ({ receipt }) => this.#disconnect(receipt),
      write: (...frame) => this.phase !== "ended" && this.#output.write(...frame),
      takesFrames: () => this.#takesFrames,
    });

    if (settings.loginMilliseconds) this.limitHandshake(settings.loginMilliseconds);
    wire.whenEnded(() => this.inputEnded());
    inbox.finished = new Promise((resolve) => (this.#onLeft = resolve));
  }

  override get isCongested(): boolean {
    return super.isCongested || !this.link.socket.writable || this.#isPeerGone;
  }

  read(block: Block, start: number, end: number): number {
    this.#input.read(block, start, end);
    return end;
  }

  fail(error: BrokerError): void {
    this.#refuse(error);
  }

  protected describeProtocol(): ProtocolDetails {
    return {
      protocol: `${this.#wire.isWebSocket ? "Web STOMP" : "STOMP"} ${this.#output.version}`,
      mechanism: "PLAIN",
      clientProperties: tableFromJson({ product: "STOMP client" }),
      heartbeat: Math.ceil(this.#heartBeat[1] / 1000),
    };
  }

  protected timedOut(timeout: Timeout, reason: string): void {
    const details = {
      handshake: "no CONNECT frame came in time",
      heartbeats: "the client's heart-beats have stopped",
      input: reason,
    };
    this.#refuse(new Refusal("Timed out", details[timeout], { closesConnection: true }));
  }

  protected peerEnded(): void {
    if (!this.#takesFrames) return;
    this.stopHeartbeats();
    if (this.#input.isWaiting) return this.#requeueIfPeerGone();
    void this.#disconnect();
  }

  /** Frames that arrived before the close still count: a page may send, and close its WebSocket at once. */
  protected override socketClosed(wasReset: boolean): void {
    // A SEND that an alarm blocks may have to wait for any length of time, so the deadline is renewed for it.
    const wait = (): void =>
      this.setDeadline(CLOSING_MILLISECONDS, () => (this.#commands?.isBlocked ? wait() : this.abandon()));
    if (!this.#takesFrames || (wasReset && this.#commands?.isBlocked)) this.abandon();
    else wait();
  }

  protected resumeWork(): void {
    this.#commands?.retry();
  }

  protected stopWork(): void {
    if (this.phase === "ended") this.#replies.close();
    this.#input.stop();
    this.#commands?.close();
    this.#onLeft();
  }

  protected override endStream(): void {
    this.#wire.end();
  }

  get #commands(): Commands | undefined {
    return this.#handlers.commands;
  }

  get #takesFrames(): boolean {
    return this.phase === "handshake" || this.phase === "open";
  }

  #apply(command: string, text: TextHeaders, body: Uint8Array): void {
    const { inbox } = this.link;
    try {
      if (this.#commands || command === "CONNECT" || command === "STOMP") this.#handlers.dispatch(command, text, body);
      else this.#applyBeforeLogin(command, text, body);
    } catch (error) {
      this.#refuse(error, text);
    }
    inbox.spend(Cost.textFrame);
    if (this.#input.isPaused) return;
    if (this.#replies.waitingCount >= MAX_WAITING_REPLIES) this.#input.wait(this.#replies.sent(), text);
    else if (inbox.isHeld) this.#input.wait(yieldTurn(this.clock), text);
  }

  #applyBeforeLogin(command: string, text: TextHeaders, body: Uint8Array): void {
    // A web page can POST to this port with STOMP frames in the body. So an unknown command, such as POST, closes it.
    const closesConnection = !this.#settings.specification.rules.has(command);
    if (closesConnection || !this.#settings.connectsImplicitly)
      throw new Refusal("Illegal command", "You must log in using CONNECT first", { closesConnection });
    this.#isImplicit = true;
    this.#handlers.dispatch("CONNECT", {}, NO_BYTES);
    if (this.#input.isWaiting) this.#input.hold(command, text, body);
    else this.#handlers.dispatch(command, text, body);
  }

  #connect(headers: HeadersOf<"CONNECT">, content: Content): Promise<void> | void {
    if (this.client) throw new Refusal("Illegal command", "this connection has already logged in");
    this.#output.version = agreeVersion(headers["accept-version"]);
    this.#input.setVersion(this.#output.version);
    const login = readLogin(headers, this.#wire, this.#settings);
    const isLoggedIn = this.logIn(login, { origin: this.#wire.otherSite });
    // The body is borrowed, and the login may have to wait.
    const kept = content.copy();
    return andThen(isLoggedIn, (isAccepted) => {
      if (!this.#takesFrames) return;
      if (!isAccepted) throw badConnect(`Access refused for user ${quote(login.userName)}`);
      return andThen(this.#enter(headers.host), (client) =>
        this.#handlers.admit(client, headers, kept, () => this.#accept(client, headers["heart-beat"])),
      );
    });
  }

  #enter(vhostName = this.#settings.defaultVhost): Eventually<Client> {
    const refuse = (error: unknown): never => {
      throw error instanceof BrokerError ? new Refusal("Bad CONNECT", error.message) : error;
    };
    return orElse(() => this.enter(vhostName), refuse);
  }

  #accept(client: Client, offer: HeartBeat | undefined): void {
    this.#handlers.commands = new Commands(client, {
      connection: this,
      output: this.#output,
      replies: this.#replies,
      topicExchange: this.#settings.topicExchange,
      fail: (error) => this.#refuse(error),
      blockChanged: () => {
        this.#input.resume();
        this.#requeueIfPeerGone();
      },
    });
    const maxBodyBytes = Math.min(this.broker.context.settings.maxMessageBytes, this.#settings.maxBodyBytes);
    this.#input.loggedIn({ maxHeadBytes: MAX_HEAD_BYTES, maxBodyBytes });
    this.#wire.loggedIn();
    this.#heartBeat = agreeHeartBeat(offer);
    this.startHeartbeats({
      sendInterval: this.#heartBeat[0],
      receiveInterval: this.#heartBeat[1],
      send: () => this.#output.heartBeat(),
    });
    if (this.#isImplicit) return this.open();
    this.#handlers.endpoint.CONNECTED({
      server: this.#settings.hidesServer
        ? undefined
        : `RabbitMQ/${COMPATIBLE_VERSION} Leveret/${this.#settings.version}`,
      session: `session-${client.id}`,
      "heart-beat": this.#heartBeat,
      version: this.#output.version,
    });
    this.open();
  }

  /** The receipt follows the commit of every publish, and the end of the connection's own queues. */
  async #disconnect(receipt?: string): Promise<void> {
    this.setDeadline(CLOSING_MILLISECONDS, () => {
      const refusal = new Refusal("Timed out", "messages that were sent before DISCONNECT may not have been stored");
      this.#endWith(refusal, { "receipt-id": receipt });
    });
    await this.leave();
    await this.#replies.sent();
    if (this.phase === "ended") return;
    this.#replies.receipt(receipt);
    this.end();
  }

  /**
   * A peer that has gone, leaving a blocked SEND, can ack nothing more. Its deliveries are requeued at once, because
   * the alarm may end only when another consumer takes them.
   */
  #requeueIfPeerGone(): void {
    if (!this.hasPeerEnded || this.#input.isPaused || !this.#commands?.isBlocked || this.#isPeerGone) return;
    this.#isPeerGone = true;
    this.#commands.requeueAll();
  }

  /** `text` is the headers of the frame to blame. */
  #refuse(error: unknown, text: TextHeaders = {}): void {
    if (!this.#takesFrames) return;
    let refusal = asRefusal(error);
    if (!refusal) {
      logInternalError(this, error);
      refusal = new Refusal("internal_error", INTERNAL_ERROR_TEXT, { closesConnection: true });
    }
    const headers = { "receipt-id": text.receipt };
    const isLoginHalfDone = (this.client !== undefined || this.#isImplicit) && this.#commands === undefined;
    if (!refusal.closesConnection && !isLoginHalfDone) {
      // Abort the frame's transaction. Its COMMIT may be on its way, and must not commit the rest without this frame.
      if (text.transaction !== undefined) this.#commands?.discard(text.transaction);
      this.link.inbox.spend(Cost.request);
      return this.#replies.error(refusal, headers);
    }
    // The detail may quote a mistyped line, or any header of a CONNECT, and so a password.
    const mayQuoteSecret = error instanceof FrameError || this.#commands === undefined;
    logClose(this, mayQuoteSecret ? refusal.title : refusal.message, refusal.title === "connection_forced");
    const sendError = (): void => this.#endWith(refusal, headers);
    void this.leave();
    this.setDeadline(LAST_RECEIPTS_MILLISECONDS, sendError);
    void this.#replies.sent().then(sendError);
  }

  #endWith(refusal: Refusal, headers: { "receipt-id": string | undefined }): void {
    if (this.phase === "ended") return;
    this.#replies.errorNow(refusal, headers);
    this.end();
  }
}
