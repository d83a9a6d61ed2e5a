import type { TlsOptions } from "node:tls";
import type { BlockPool } from "../../bytes/block-pool.ts";
import type { Timer } from "../../runtime/clock.ts";
import type { Logger } from "../../runtime/logger.ts";
import type { Turn } from "../../runtime/turn.ts";
import { Listener } from "../../sockets/listener.ts";
import type { Network, PeerMessage, PeerObserver } from "../network.ts";
import { PeerConnection, type PeerConnectionOwner } from "./connection.ts";
import { createDialler, type Dial } from "./dialler.ts";
import { MAX_FRAME_BYTES } from "./frames.ts";
import { HangUpError, LinkError, type VersionRange } from "./handshake.ts";
import { SILENCE_MILLISECONDS } from "./liveness.ts";

/** Nodes link if their ranges overlap. When `oldest` is raised, the changelog says what pauses during an upgrade. */
const PROTOCOL_VERSIONS: VersionRange = { oldest: 2, newest: 2 };
const MAX_UNSENT_BYTES = 2 * MAX_FRAME_BYTES;
const MAX_ACCEPTED_SOCKETS = 256;
const FIRST_REDIAL_MILLISECONDS = 20;
const SLOWEST_REDIAL_MILLISECONDS = 500;
const CLOSE_MILLISECONDS = 5000;
const WARNING_INTERVAL_MILLISECONDS = 10_000;

export interface PeerNetworkOptions {
  readonly self: string;
  readonly host: string;
  /** 0 picks a free one. */
  readonly port: number;
  readonly secret: string | Uint8Array;
  readonly clusterId: string;
  /** For both directions. A dialled node's certificate is verified unless `rejectUnauthorized` is false. */
  readonly tls?: TlsOptions | undefined;
  /** Without `tls`, a link that may leave the machine is encrypted by the secret. This has the others encrypted too. */
  readonly encryptsLoopback?: boolean;
  readonly turn: Turn;
  readonly pool: BlockPool;
  readonly logger: Logger;
  readonly versions?: VersionRange;
  /** A link is closed when more than this waits for its peer to read. */
  readonly maxUnsentBytes?: number;
}

/** A node that this one dials whenever it has no link to it. */
interface Contact {
  readonly address: string;
  redialMilliseconds: number;
  linkedAt?: number;
  timer?: Timer | undefined;
  attempt?: PeerConnection | undefined;
}

type Handler = (from: string, message: never, payload: Buffer) => void;

/**
 * The network over TCP or TLS. A link is never replaced: while one stands, other connections from its node are
 * declined.
 */
export class PeerNetwork implements Network {
  readonly self: string;
  readonly peers = new Set<string>();
  readonly #options: PeerNetworkOptions;
  readonly #owner: PeerConnectionOwner;
  #dial: Dial;
  readonly #contacts = new Map<string, Contact>();
  readonly #connections = new Set<PeerConnection>();
  readonly #links = new Map<string, PeerConnection>();
  readonly #handlers = new Map<string, Handler>();
  readonly #observers: PeerObserver[] = [];
  readonly #recentWarnings = new Set<string>();
  #warningsExpireAt = 0;
  /** By node, since its link was last up. */
  readonly #lastHangUps = new Map<string | undefined, string>();
  #listener!: Listener;
  #isStarted = false;
  #closing: Promise<void> | undefined;
  #onAllClosed: (() => void) | undefined;

  private constructor(options: PeerNetworkOptions, dial: Dial) {
    const { self, secret, clusterId, turn, pool, versions = PROTOCOL_VERSIONS } = options;
    this.self = self;
    this.#options = options;
    this.#dial = dial;
    this.#owner = {
      self,
      secret,
      pool,
      turn,
      encryptsLoopback: options.encryptsLoopback ?? false,
      maxUnsentBytes: options.maxUnsentBytes ?? MAX_UNSENT_BYTES,
      introduce: (to) => ({ clusterId, from: self, to, versions, wantsLink: this.#isStarted && !this.peers.has(to) }),
      linked: (node, connection) => this.#linked(node, connection),
      received: (node, message, payload) => this.#handlers.get(message.type)?.(node, message as never, payload),
      refreshed: (node) => this.#tell("refreshed", node),
      closed: (connection, cause) => this.#closed(connection, cause),
    };
  }

  /** Listens at once, but makes no link before the first `setAddresses`: add all handlers and observers by then. */
  static async open(options: PeerNetworkOptions): Promise<PeerNetwork> {
    const { host, port, secret, tls, turn, pool, logger } = options;
    if (secret.length === 0) throw new RangeError("the cluster secret is empty");
    const network = new PeerNetwork(options, createDialler(turn, pool, tls));
    network.#listener = await Listener.open({
      host,
      port,
      tls: tls && { ...tls, handshakeTimeout: SILENCE_MILLISECONDS },
      turn,
      pool,
      logger,
      budget: { limit: MAX_ACCEPTED_SOCKETS, used: 0 },
      accept: (link) => {
        const connection = new PeerConnection(network.#owner, link, `${link.peer.address}:${link.peer.port}`);
        network.#connections.add(connection);
        if (network.#closing) connection.destroy();
      },
    });
    return network;
  }

  get port(): number {
    return this.#listener.port;
  }

  /** For new links, in both directions. Those that stand are left alone. */
  renewTls(tls: TlsOptions): void {
    this.#dial = createDialler(this.#options.turn, this.#options.pool, tls);
    this.#listener.renewTls({ ...tls, handshakeTimeout: SILENCE_MILLISECONDS });
  }

  /**
   * Says whom to dial, as `host:port` by name. The map may lag, so it neither ends links nor limits who may dial in.
   */
  setAddresses(addresses: ReadonlyMap<string, string>): void {
    if (this.#closing) return;
    this.#isStarted = true;
    for (const [node, contact] of this.#contacts) {
      if (addresses.get(node) === contact.address) continue;
      this.#contacts.delete(node);
      contact.timer?.cancel();
      contact.attempt?.destroy();
    }
    for (const [node, address] of addresses) {
      if (node === this.self || this.#contacts.has(node)) continue;
      const contact = { address, redialMilliseconds: FIRST_REDIAL_MILLISECONDS };
      this.#contacts.set(node, contact);
      this.#attempt(node, contact);
    }
  }

  isFresh(node: string): boolean {
    return this.#links.get(node)?.isFresh ?? false;
  }

  send<Message extends PeerMessage>(node: string, message: Message, payload?: Uint8Array): void {
    this.#links.get(node)?.send(message, payload);
  }

  sentBytes(node: string): number {
    return this.#links.get(node)?.pacer.sentBytes ?? 0;
  }

  hasArrived(node: string, sentBytes: number): boolean {
    return this.#links.get(node)?.pacer.hasArrived(sentBytes) ?? true;
  }

  handle<Message extends PeerMessage>(
    type: Message["type"],
    handler: (from: string, message: Message, payload: Buffer) => void,
  ): void {
    this.#handlers.set(type, handler);
  }

  observe(observer: PeerObserver): void {
    this.#observers.push(observer);
  }

  /** Sends what is waiting, then closes. Observers hear `down` for each link. */
  close(): Promise<void> {
    this.setAddresses(new Map());
    return (this.#closing ??= this.#close());
  }

  async #close(): Promise<void> {
    this.#listener.stopAccepting();
    for (const connection of this.#connections) connection.end();
    const timer = this.#owner.turn.clock.after(CLOSE_MILLISECONDS, () => {
      for (const connection of this.#connections) connection.destroy();
    });
    if (this.#connections.size > 0) await new Promise<void>((resolve) => (this.#onAllClosed = resolve));
    timer.cancel();
    await this.#listener.close(0);
  }

  #attempt(node: string, contact: Contact): void {
    contact.timer = undefined;
    if (this.peers.has(node)) return;
    try {
      contact.attempt = new PeerConnection(this.#owner, this.#dial(contact.address), contact.address, node);
      this.#connections.add(contact.attempt);
    } catch (error) {
      this.#report(node, contact.address, error as Error);
    }
  }

  #redial(node: string, contact: Contact): void {
    if (contact.timer || contact.attempt || this.peers.has(node)) return;
    contact.timer = this.#owner.turn.clock.after(contact.redialMilliseconds, () => this.#attempt(node, contact));
    contact.redialMilliseconds = Math.min(2 * contact.redialMilliseconds, SLOWEST_REDIAL_MILLISECONDS);
  }

  /** Only a link that lasted makes redialling quick again, so one that fails at once each time cannot spin. */
  #resetBackoff(contact: Contact | undefined): void {
    if (contact && performance.now() - (contact.linkedAt ?? 0) >= SLOWEST_REDIAL_MILLISECONDS) {
      contact.redialMilliseconds = FIRST_REDIAL_MILLISECONDS;
    }
  }

  #linked(node: string, connection: PeerConnection): void {
    // Other connections with the node are closed, or one that the peer has since given up could become the link later.
    for (const rival of this.#connections) if (rival !== connection && rival.node === node) rival.destroy();
    const contact = this.#contacts.get(node);
    if (contact) {
      contact.timer?.cancel();
      contact.timer = contact.attempt = undefined;
      contact.linkedAt = performance.now();
    }
    this.#links.set(node, connection);
    this.#lastHangUps.delete(node);
    this.peers.add(node);
    this.#options.logger.info({ node }, "the link to a node is up");
    this.#tell("up", node);
  }

  #closed(connection: PeerConnection, cause: Error | undefined): void {
    const { node, address } = connection;
    this.#connections.delete(connection);
    if (cause && !this.#mayBeChance(node, cause)) this.#report(node, address, cause);
    if (this.#connections.size === 0) this.#onAllClosed?.();
    if (node === undefined) return;
    if (this.#links.get(node) === connection) {
      this.#resetBackoff(this.#contacts.get(node));
      this.#links.delete(node);
      this.peers.delete(node);
      this.#options.logger.info({ node }, "the link to a node is down");
      this.#tell("down", node, connection.wasSilent);
    }
    const contact = this.#contacts.get(node);
    if (contact?.attempt === connection) contact.attempt = undefined;
    if (contact) this.#redial(node, contact);
  }

  #tell(event: keyof PeerObserver, node: string, wasSilent = false): void {
    for (const observer of this.#observers) {
      try {
        observer[event]?.(node, wasSilent);
      } catch (error) {
        this.#options.logger.error({ node, event, error }, "an observer of a link failed");
        this.#links.get(node)?.destroy();
      }
    }
  }

  /** A wrong setting has the peer hang up in the same way again, so only that is worth a warning. */
  #mayBeChance(node: string | undefined, cause: Error): boolean {
    if (!(cause instanceof HangUpError)) return false;
    const isRepeat = this.#lastHangUps.get(node) === cause.message;
    this.#lastHangUps.set(node, cause.message);
    return !isRepeat;
  }

  /** Redialling repeats a failure twice a second, so the log has each kind only now and then. */
  #report(node: string | undefined, address: string, cause: Error): void {
    const now = performance.now();
    if (now >= this.#warningsExpireAt) {
      this.#recentWarnings.clear();
      this.#warningsExpireAt = now + WARNING_INTERVAL_MILLISECONDS;
    }
    const kind = `${node} ${cause.message}`;
    if (this.#recentWarnings.has(kind)) return;
    this.#recentWarnings.add(kind);
    const { logger } = this.#options;
    if (cause instanceof LinkError) logger.warn({ node, address, ...cause.fields }, cause.message);
    else logger.error({ node, address, error: cause }, "closed a link after an error in handling a message");
  }
}
