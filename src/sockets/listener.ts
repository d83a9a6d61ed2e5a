import { once } from "node:events";
import type { Server as HttpServer } from "node:http";
import { type AddressInfo, createServer, type Server, type Socket } from "node:net";
import type { TLSSocket } from "node:tls";
import type { BlockPool } from "../bytes/block-pool.ts";
import { Block } from "../bytes/block.ts";
import type { Logger } from "../runtime/logger.ts";
import type { Turn } from "../runtime/turn.ts";
import { Arrivals } from "./arrivals.ts";
import type { CertificateNames } from "./certificate-login.ts";
import { distinguishedName } from "./distinguished-name.ts";
import { Inbox, ReadBuffer, readInto } from "./inbox.ts";
import type { InputBudget } from "./input-budget.ts";
import { isLocalClient } from "./locality.ts";
import { Outbox } from "./outbox.ts";
import { type Proxied, readProxyHeader, showAddresses } from "./proxied.ts";
import type { ServerTls, TlsAcceptor } from "./tls-acceptor.ts";

export const HANDSHAKE_MILLISECONDS = 10_000;

export interface Peer {
  readonly address: string;
  readonly port: number;
  readonly isLocal: boolean;
  /** Set if the peer showed a certificate that a trusted authority signed. */
  readonly certificate: CertificateNames | undefined;
}

/** One accepted connection. Whoever takes it must set the inbox's reader and the outbox's events at once. */
export interface Link {
  readonly socket: Socket;
  readonly peer: Peer;
  readonly inbox: Inbox;
  readonly outbox: Outbox;
  /** Set if the connection is over the limit. It was accepted only so that it can be told this reason and closed. */
  readonly refusal?: string | undefined;
}

/** The number of sockets that all listeners of a node may have open, so that storage always has descriptors left. */
export interface SocketBudget {
  readonly limit: number;
  used: number;
}

export interface ListenerOptions {
  readonly host: string;
  readonly port: number;
  /** Leaves the port free for another listener on IPv4, where `host` is `::`. */
  readonly ipv6Only?: boolean;
  readonly tls?: ServerTls | undefined;
  /** Every connection must start with a PROXY header, ahead of any TLS. */
  readonly expectsProxy?: boolean;
  readonly turn: Turn;
  readonly pool: BlockPool;
  readonly logger: Logger;
  readonly budget: SocketBudget;
  readonly inputBudget?: InputBudget;
  /** Give `accept` or `http`. */
  readonly accept?: (link: Link) => void;
  /** A server that does not listen itself. It is given each socket, after the PROXY header and TLS. */
  readonly http?: HttpServer;
  /** The socket is handed over paused, as an ordinary stream. Whoever takes it reads it, and feeds the inbox. */
  readonly isStream?: boolean;
  /** Set if `accept` reports a link's `refusal` to the peer. Otherwise a socket over the limit is closed at once. */
  readonly tellsRefusals?: boolean;
}

/** How many sockets may be open past the limit, to be told why they are refused. */
const REFUSALS_AT_ONCE = 8;
/** After this much silence the kernel probes the peer, so that one which has vanished is noticed without heartbeats. */
const KEEPALIVE_MILLISECONDS = 60_000;
/** How many connections may wait to be accepted. Linux allows no more than `net.core.somaxconn`. */
const BACKLOG = 65_535;
const WARNING_INTERVAL_MILLISECONDS = 10_000;

/**
 * A TCP or TLS port, for any protocol. Every socket that it accepts counts against the node's limit until it closes.
 */
export class Listener {
  readonly #options: ListenerOptions;
  /** Each with its inbox, if that was made when it was accepted. */
  readonly #sockets = new Map<Socket, Inbox | undefined>();
  /** Sockets that were accepted only to be told why they are refused. */
  readonly #overLimit = new WeakSet<Socket>();
  /** Listens for the close of every socket. */
  readonly #forget: (this: Socket) => void;
  readonly #server: Server;
  readonly #arrivals: Arrivals;
  #tls: TlsAcceptor | undefined;
  #readBuffer: ReadBuffer | undefined;
  #nextWarningAt = 0;

  private constructor(options: ListenerOptions) {
    const sockets = this.#sockets;
    this.#options = options;
    this.#forget = function () {
      const inbox = sockets.get(this);
      sockets.delete(this);
      options.budget.used--;
      if (inbox) closeInbox(inbox, options.budget);
    };
    this.#arrivals = new Arrivals(options.turn.clock, (socket) => this.#serve(socket));
    this.#server = createServer({ pauseOnConnect: true, noDelay: true }, (socket) => this.#connected(socket));
  }

  static async open(options: ListenerOptions): Promise<Listener> {
    const { host, port, ipv6Only, tls, http } = options;
    const listener = new Listener(options);
    if (tls) {
      const { TlsAcceptor } = await import("./tls-acceptor.ts");
      listener.#tls = new TlsAcceptor({ handshakeTimeout: HANDSHAKE_MILLISECONDS, ...tls }, listener.#warn);
    }
    await once(listener.#server.listen({ host, port, ipv6Only, backlog: BACKLOG }), "listening");
    listener.#server.on("error", (error) => listener.#warn({ error }, "could not accept a connection"));
    // An HTTP server starts to enforce its deadlines at this event.
    http?.emit("listening");
    return listener;
  }

  get port(): number {
    return (this.#server.address() as AddressInfo).port;
  }

  /** For new connections. Those that are open keep what they agreed. */
  renewTls(tls: ServerTls): void {
    this.#tls?.renew({ handshakeTimeout: HANDSHAKE_MILLISECONDS, ...tls });
  }

  stopAccepting(): void {
    if (!this.#server.listening) return;
    this.#server.close();
    for (const socket of this.#arrivals.clear()) socket.destroy();
    this.#options.http?.close();
  }

  /** Gives the sockets that are left `graceMilliseconds` to close by themselves. */
  async close(graceMilliseconds: number): Promise<void> {
    this.stopAccepting();
    const closed = [...this.#sockets.keys()].map((socket) => new Promise((resolve) => socket.once("close", resolve)));
    const timer = this.#options.turn.clock.after(graceMilliseconds, () => {
      for (const socket of this.#sockets.keys()) socket.destroy();
    });
    await Promise.all(closed);
    timer.cancel();
  }

  #connected(accepted: Socket): void {
    const { budget, expectsProxy, http, isStream } = this.#options;
    if (!this.#hasRoomFor(accepted)) return;
    // The usual socket is made anew at once. If the first waited its turn, it would be garbage in the old generation.
    const inbox = expectsProxy || this.#tls || http || isStream ? undefined : this.#createInbox();
    const socket = inbox ? this.#readInto(accepted, inbox) : accepted;
    if (inbox) accepted.destroy();
    if (++budget.used > budget.limit) this.#overLimit.add(socket);
    this.#sockets.set(socket, inbox);
    this.#arrivals.add(socket.on("close", this.#forget));
  }

  #serve(socket: Socket): void {
    const { expectsProxy, turn, http, isStream } = this.#options;
    const inbox = this.#sockets.get(socket);
    socket.setKeepAlive(true, KEEPALIVE_MILLISECONDS);
    if (inbox) return this.#handOver(socket, inbox, undefined, this.#overLimit.has(socket));
    socket.on("error", ignoreError);
    if (!expectsProxy) return this.#takeStream(socket, undefined);
    readProxyHeader(socket, turn.clock, HANDSHAKE_MILLISECONDS, {
      refused: (reason) => this.#warn({ peer: socket.remoteAddress, reason }, "refused a connection"),
      read: (proxied) =>
        this.#tls || http || isStream ? this.#takeStream(socket, proxied) : this.#takeProxied(socket, proxied),
    });
  }

  /** Has the socket read straight into the listener's block. */
  #readInto(accepted: Socket, inbox: Inbox): Socket {
    return readInto(accepted, (this.#readBuffer ??= new ReadBuffer()), inbox);
  }

  #takeProxied(accepted: Socket, { addresses, rest }: Proxied): void {
    const inbox = this.#createInbox();
    const socket = this.#readInto(accepted, inbox);
    closeTogether(accepted, socket);
    showAddresses(socket, addresses);
    this.#handOver(socket, inbox, undefined, this.#overLimit.has(accepted));
    if (rest.length > 0 && !socket.destroyed) feed(inbox, socket, rest);
  }

  /** Leaves the socket an ordinary stream, for TLS, HTTP or a WebSocket to read. */
  #takeStream(accepted: Socket, proxied: Proxied | undefined): void {
    const { http, isStream } = this.#options;
    if (proxied?.rest.length) accepted.unshift(proxied.rest);
    showAddresses(accepted, proxied?.addresses);
    const take = (socket: Socket, secure: TLSSocket | undefined): void => {
      if (secure) showAddresses(secure, proxied?.addresses);
      if (secure || http) socket.allowHalfOpen = true;
      if (http) {
        http.emit("connection", socket);
        return void socket.resume();
      }
      const inbox = this.#createInbox();
      if (!isStream) socket.on("data", (bytes: Buffer) => feed(inbox, socket, bytes));
      this.#handOver(socket, inbox, secure && certificateOf(secure), this.#overLimit.has(accepted));
    };
    if (this.#tls) this.#tls.accept(accepted, (secure) => take(secure, secure));
    else take(accepted, undefined);
  }

  #createInbox(): Inbox {
    return new Inbox(this.#options.turn, this.#options.pool, this.#options.inputBudget);
  }

  #hasRoomFor(socket: Socket): boolean {
    const { limit, used } = this.#options.budget;
    if (used < limit) return true;
    this.#warn({ limit }, "refusing connections: the limit on connections or open files is reached");
    if (this.#options.tellsRefusals && used < limit + REFUSALS_AT_ONCE) return true;
    socket.destroy();
    return false;
  }

  #handOver(socket: Socket, inbox: Inbox, certificate: Peer["certificate"], wasOverLimit: boolean): void {
    const { turn, pool, accept, budget } = this.#options;
    socket.on("error", ignoreError);
    const { remoteAddress: address, remotePort: port } = socket;
    if (address === undefined || port === undefined) return void socket.destroy();
    inbox.socket = socket;
    if (this.#sockets.get(socket) !== inbox) socket.on("close", () => closeInbox(inbox, budget));
    const peer = { address, port, isLocal: isLocalClient(address), certificate };
    const refusal =
      wasOverLimit && budget.used > budget.limit ? `node connection limit (${budget.limit}) is reached` : undefined;
    accept!({ socket, peer, inbox, outbox: new Outbox(socket, turn, pool), refusal });
    if (!this.#options.isStream) socket.resume();
  }

  readonly #warn = (fields: object, message: string): void => {
    const now = this.#options.turn.clock.now();
    if (now < this.#nextWarningAt) return;
    this.#nextWarningAt = now + WARNING_INTERVAL_MILLISECONDS;
    this.#options.logger.warn(fields, message);
  };
}

/** An unhandled socket error would end the process. Every error is followed by a close, which does the clean-up. */
function ignoreError(): void {}

function closeInbox(inbox: Inbox, budget: SocketBudget): void {
  if (!inbox.finished) return inbox.account.close();
  // The reader is still working through buffered input. Count the connection as open until it is done, so that the
  // socket limit also bounds the input that closed connections leave in memory.
  budget.used++;
  void inbox.finished.then(() => {
    budget.used--;
    inbox.account.close();
  });
}

function closeTogether(one: Socket, other: Socket): void {
  one.on("close", () => other.destroy());
  other.on("close", () => one.destroy());
}

function feed(inbox: Inbox, socket: Socket, bytes: Buffer): void {
  if (!inbox.receive(new Block(bytes), bytes.length)) socket.pause();
}

function certificateOf(socket: TLSSocket): Peer["certificate"] {
  if (!socket.authorized) return undefined;
  const commonNames = [socket.getPeerCertificate().subject?.CN ?? []].flat();
  const { subject, subjectAltName } = socket.getPeerX509Certificate() ?? {};
  // A certificate may have alternative names alone.
  if (subject === undefined && subjectAltName === undefined) return undefined;
  return {
    subject: subject && distinguishedName(subject),
    alternativeNames: subjectAltName,
    commonName: commonNames.join() || undefined,
  };
}
