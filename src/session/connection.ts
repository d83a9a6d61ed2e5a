import type { LoginResult } from "../access/backends.ts";
import type { Login } from "../access/login-throttle.ts";
import { describeScopes, type Principal } from "../access/principal.ts";
import { whenDecided } from "../access/undecided.ts";
import type { Block } from "../bytes/block.ts";
import { BrokerError } from "../runtime/broker-error.ts";
import type { Clock, Timer } from "../runtime/clock.ts";
import { andThen, type Eventually, orElse } from "../runtime/eventually.ts";
import type { InboxReader } from "../sockets/inbox.ts";
import { HANDSHAKE_MILLISECONDS, type Link } from "../sockets/listener.ts";
import type { MessageStats } from "../vhost/message-stats.ts";
import type { Broker } from "./broker.ts";
import { actorOf, LOGIN_FAILURE, reportLogin } from "./client-events.ts";
import type { Client } from "./client.ts";
import { type HeartbeatOptions, Heartbeats } from "./heartbeat.ts";
import type { ConnectionDetails, Transport } from "./transport.ts";

/** How long a peer gets to answer a close, or to read what is left for it. */
export const CLOSING_MILLISECONDS = 30_000;
/** The shorter wait, for a peer that never entered a vhost, or whose own close has been answered. */
export const SHORT_CLOSING_MILLISECONDS = 1000;
/** How far a connection is read past a publish that an alarm blocks, to find the acks that would end the alarm. */
export const BLOCKED_READ_AHEAD_BYTES = 4 * 2 ** 20;

export type ProtocolDetails = Omit<ConnectionDetails, "socket" | "isBlocked">;

/**
 * What the peer took too long over: the handshake, its heartbeats, or an unfinished message that holds input memory.
 */
export type Timeout = "handshake" | "heartbeats" | "input";

/**
 * What every client's connection goes through, whatever its protocol: a deadline for the handshake, the login,
 * heartbeats, back-pressure in both directions, alarms, and closing. A gateway extends it with its codec. Only the
 * gateway knows which frames are publishes, so it must hold them back itself: see `awaitFlow`.
 *
 * The phase only moves forward. In `handshake` no request may reach the broker, from `leaving` on none is applied, and
 * after `end` or `abandon` nothing is sent. A deadline runs during the handshake, and from `end` until the socket
 * closes.
 */
export abstract class Connection implements InboxReader, Transport {
  readonly link: Link;
  /** An alarm is holding its publishes. */
  isBlocked = false;
  protected readonly broker: Broker;
  protected readonly clock: Clock;
  protected phase: "handshake" | "open" | "leaving" | "ended" = "handshake";
  /** Set once it has entered a vhost. */
  protected client: Client | undefined = undefined;
  protected user: Principal | undefined = undefined;
  /** Nothing more will come from the peer, and all that came has been read. */
  protected hasPeerEnded = false;
  protected isSocketClosed = false;
  readonly #logFields: object;
  #deadline: Timer | undefined = undefined;
  #heartbeats: Timer | undefined = undefined;

  /** `logFields` go into each line that is logged about it. */
  constructor(link: Link, broker: Broker, logFields: object = {}) {
    const { inbox, outbox, socket } = link;
    this.link = link;
    this.broker = broker;
    this.clock = broker.context.turn.clock;
    this.#logFields = logFields;
    inbox.reader = this;
    inbox.account.onEvicted = (reason) => this.timedOut("input", reason);
    outbox.events = {
      drained: () => this.client?.drained(),
      // Stop reading from a peer that does not read its replies, or they would pile up without limit.
      overflowChanged: () => {
        if (outbox.isOverflowing) return inbox.hold();
        inbox.release();
        this.resumeWork();
      },
    };
    socket.on("close", (wasReset) => {
      this.isSocketClosed = true;
      this.log("debug", {}, "connection closed");
      this.socketClosed(wasReset);
    });
    this.limitHandshake(broker.context.settings.handshakeTimeout ?? HANDSHAKE_MILLISECONDS);
  }

  abstract read(block: Block, start: number, end: number): number;
  abstract fail(error: BrokerError): void;
  protected abstract describeProtocol(): ProtocolDetails;
  /** Must close the connection. */
  protected abstract timedOut(timeout: Timeout, reason: string): void;
  /** `hasPeerEnded` has become true. */
  protected abstract peerEnded(): void;
  /** Retries the frames that were waiting, after `awaitFlow` or for the peer to read its replies. */
  protected abstract resumeWork(): void;
  /** The connection is leaving: drop the frames that have not been applied. This may be called more than once. */
  protected abstract stopWork(): void;

  get isCongested(): boolean {
    return this.link.outbox.isCongested;
  }

  get isOverflowing(): boolean {
    return this.link.outbox.isOverflowing;
  }

  addBytesTo(stats: MessageStats): void {
    stats.receivedBytes += this.link.socket.bytesRead;
    stats.sentBytes += this.link.socket.bytesWritten;
  }

  describe(): ConnectionDetails {
    return Object.assign({ socket: this.link.socket, isBlocked: this.isBlocked }, this.describeProtocol());
  }

  /** Call this when a publish must wait because `Publisher.isHeld`. `resumeWork` follows when that may have changed. */
  awaitFlow(): void {
    const { flow } = this.broker.context;
    flow.whenChanged(this.#flowChanged);
    if (this.isBlocked || flow.reason === undefined) return;
    this.isBlocked = true;
    this.blockChanged(flow.reason);
  }

  log(level: "debug" | "info" | "warn" | "error", fields: object, message: string): void {
    const { address, port } = this.link.peer;
    const who = { peer: `${address}:${port}`, user: this.user?.name, vhost: this.client?.vhost.name };
    const scopes = level !== "debug" && this.user && describeScopes(this.user);
    this.broker.context.logger[level](Object.assign({}, this.#logFields, who, fields, scopes), message);
  }

  /** An alarm has begun to hold the connection's publishes, or (with no reason) has stopped. */
  protected blockChanged(_reason: string | undefined): void {}

  /** By default, what has not been applied yet is lost with the socket. */
  protected socketClosed(_wasReset: boolean): void {
    this.abandon();
  }

  /** Ends our side of the stream, after all that the outbox has flushed. */
  protected endStream(): void {
    this.link.socket.end();
  }

  /** Call this when the peer has sent its last byte. */
  protected inputEnded(): void {
    this.link.inbox.whenEmpty(() => {
      this.hasPeerEnded = true;
      this.peerEnded();
    });
  }

  /** Sets `user` and says whether it did. A refusal is logged with `details`. */
  protected logIn(login: Login | undefined, details: object): Eventually<boolean> {
    const { logins } = this.broker;
    return andThen<LoginResult, boolean>(login ? logins.attempt(login) : "malformed credentials", (result) => {
      const { counters, events } = this.broker.context;
      const connection = this.describe();
      counters.countLogin(connection.protocol, typeof result !== "string");
      if (typeof result !== "string") {
        this.user = result;
        reportLogin(events, connection, result.name);
      } else {
        const user = login && logins.nameForLog(login);
        const { protocol: via } = connection;
        this.log("warn", { event: LOGIN_FAILURE, user, via, ...details, reason: result }, "login refused");
        reportLogin(events, connection, user, result);
      }
      return typeof result !== "string";
    });
  }

  /**
   * After `enter`: replaces the connection's token, and with it its rights and expiry. Rejects with `BrokerError`, which
   * must end the connection. As in RabbitMQ, a login by password never expires, so its new secret is ignored.
   */
  protected async renew(secret: Buffer): Promise<void> {
    const { name: userName, expiresAt } = this.user!;
    if (expiresAt === undefined) return;
    const { address, isLocal } = this.link.peer;
    const result = await this.broker.logins.attempt({ userName, password: secret, address, isLocal });
    if (typeof result === "string" || result.expiresAt === undefined) {
      this.log("warn", { reason: typeof result === "string" ? result : "it is not a token" }, "new secret refused");
      throw new BrokerError("not-allowed", "New secret was refused by one of the backends");
    }
    await whenDecided(() => this.client!.renew(result));
    this.user = result;
  }

  /** After `logIn`. Throws `BrokerError`, or rejects with it, if the user may not enter or a limit is reached. */
  protected enter(vhostName: string): Eventually<Client> {
    const { refusal } = this.link;
    const refused = (error: Error): never => {
      const fields = { vhost: vhostName, reason: error.message };
      this.broker.context.events.recordRefusal("connection.refused", fields, actorOf(this.user!.name, this.describe()));
      throw error;
    };
    const admit = (): Client => {
      if (refusal !== undefined) throw new BrokerError("not-allowed", `connection refused: ${refusal}`);
      if (this.phase !== "handshake") throw new BrokerError("disconnect", "the connection has closed");
      this.client = this.broker.connect(this.user!, vhostName, this);
      // A socket that has closed no longer tells its addresses, so the name is made now.
      this.log("debug", { connection: this.client.name }, "connection admitted");
      return this.client;
    };
    return orElse(() => whenDecided(admit), refused);
  }

  protected limitHandshake(milliseconds: number): void {
    this.setDeadline(milliseconds, () =>
      this.timedOut("handshake", `the handshake took longer than the limit of ${milliseconds} ms`),
    );
  }

  /** The handshake is complete. */
  protected open(): void {
    this.phase = "open";
    this.#deadline?.cancel();
    this.#deadline = undefined;
    this.log("debug", {}, "connection opened");
  }

  protected startHeartbeats(options: HeartbeatOptions): void {
    const timedOut = (): void => this.timedOut("heartbeats", "missed heartbeats");
    this.#heartbeats = new Heartbeats(this.link, this.clock, options, timedOut);
  }

  protected stopHeartbeats(): void {
    this.#heartbeats?.cancel();
  }

  /** Replaces the deadline that was running. */
  protected setDeadline(milliseconds: number, action: () => void): void {
    this.#deadline?.cancel();
    this.#deadline = this.clock.after(milliseconds, action);
  }

  /** Drops the connection unless the peer has closed it in time. */
  protected awaitPeer(reason: string): void {
    this.setDeadline(this.client ? CLOSING_MILLISECONDS : SHORT_CLOSING_MILLISECONDS, () => this.drop(reason));
  }

  /** Stops applying frames and closes the `Client` at once. Resolves when the queues that end with it are gone. */
  protected async leave(): Promise<void> {
    if (this.phase !== "ended") this.phase = "leaving";
    this.broker.context.flow.forget(this.#flowChanged);
    this.stopWork();
    await this.client?.close();
  }

  /**
   * Sends what is left, and ends our side of the stream. The socket stays open for reading, because closing it with
   * unread input makes the kernel send a reset, and the peer could lose our last frames.
   */
  protected end(): void {
    if (this.phase === "ended") return;
    this.abandon();
    this.link.outbox.flush();
    if (this.isSocketClosed) return;
    this.endStream();
    this.awaitPeer("the peer did not close its socket");
  }

  /** Destroys the socket, with no closing frame. */
  protected drop(reason: string): void {
    this.log("warn", { reason }, "dropping a connection");
    this.link.socket.destroy();
  }

  /** Leaves the broker, and sends nothing more. */
  protected abandon(): void {
    this.phase = "ended";
    this.#deadline?.cancel();
    this.stopHeartbeats();
    void this.leave();
  }

  readonly #flowChanged = (): void => {
    if (this.phase !== "open") return;
    const { flow } = this.broker.context;
    if (this.isBlocked && flow.reason === undefined) {
      this.isBlocked = false;
      this.blockChanged(undefined);
    }
    if (this.isBlocked) flow.whenChanged(this.#flowChanged);
    this.resumeWork();
  };
}
