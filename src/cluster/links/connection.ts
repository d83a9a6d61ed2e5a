import type { Socket } from "node:net";
import type { TLSSocket } from "node:tls";
import type { BlockPool } from "../../bytes/block-pool.ts";
import { Block } from "../../bytes/block.ts";
import { MalformedError } from "../../bytes/byte-reader.ts";
import type { Timer } from "../../runtime/clock.ts";
import type { Turn } from "../../runtime/turn.ts";
import type { Link } from "../../sockets/listener.ts";
import { Outbox, type OutboxEvents } from "../../sockets/outbox.ts";
import type { PeerMessage } from "../network.ts";
import { encrypt, loopbackPortsOf } from "./encryption.ts";
import { frameBytesOf, FrameReader, MAX_FRAME_BYTES, writeFrame } from "./frames.ts";
import { Handshake, HangUpError, type Hello, LinkError, MAX_HANDSHAKE_FRAME_BYTES, notAPeer } from "./handshake.ts";
import { BEAT_MILLISECONDS, FRESH_MILLISECONDS, SILENCE_MILLISECONDS } from "./liveness.ts";
import { CREDIT_BYTES, Pacer, PART_HEADER } from "./pacer.ts";

export type Wire = Omit<Link, "peer">;

/** The pacer and each sender's own window limit what is written, so the outbox's congestion events are not needed. */
const IGNORE_CONGESTION: OutboxEvents = { drained() {}, overflowChanged() {} };

/** `at` is by the monotonic clock of the node that pings, and the pong repeats it. */
interface Beat {
  readonly type: "link-ping" | "link-pong";
  readonly at: number;
}

/** How many of the bytes that went through the peer's pacer have been received, in all. */
interface LinkCredit {
  readonly type: "link-credit";
  readonly bytes: number;
}

export interface PeerConnectionOwner {
  readonly self: string;
  readonly secret: string | Uint8Array;
  readonly encryptsLoopback: boolean;
  readonly turn: Turn;
  readonly pool: BlockPool;
  readonly maxUnsentBytes: number;
  introduce(to: string): Hello;
  /** This is now the link to the node. The owner must close all its other connections with that node. */
  linked(node: string, connection: PeerConnection): void;
  received(node: string, message: PeerMessage, payload: Buffer): void;
  refreshed(node: string): void;
  /** Called once, and never from inside another call. `cause` is unset for an orderly end. */
  closed(connection: PeerConnection, cause: Error | undefined): void;
}

/**
 * One socket between two nodes, from its handshake to its end. Both nodes may dial at once, so the one whose name sorts
 * first chooses: it takes the first connection that is proven, and tells the other by its first ping.
 */
export class PeerConnection {
  /** Who is at the other end, or was dialled. */
  node: string | undefined;
  readonly address: string;
  /** It was closed because nothing came from the other end, which may be frozen and not dead. */
  wasSilent = false;
  readonly pacer: Pacer;
  readonly #owner: PeerConnectionOwner;
  readonly #isDialler: boolean;
  #wire: Wire;
  #reader: FrameReader;
  /** Puts together the frames that come in parts. */
  readonly #parts: FrameReader;
  #receivedBytes = 0;
  #creditedBytes = 0;
  #state: "proving" | "encrypting" | "proven" | "linked" | "closing" = "proving";
  #handshake: Handshake | undefined;
  #cause: Error | undefined;
  #timer: Timer | undefined;
  #silentBeats = 0;
  #freshUntil = 0;

  constructor(owner: PeerConnectionOwner, wire: Wire, address: string, dialled?: string) {
    this.node = dialled;
    this.address = address;
    this.#owner = owner;
    this.#isDialler = dialled !== undefined;
    this.#wire = wire;
    this.#reader = this.#attach(wire);
    this.pacer = new Pacer(owner.pool, () => this.#wire.outbox.open());
    this.#parts = new FrameReader(owner.pool, MAX_FRAME_BYTES, (header, payload) => {
      if (this.#state === "linked") owner.received(this.node!, JSON.parse(header) as PeerMessage, payload);
    });
    const { socket } = wire;
    socket.once("close", () => {
      this.#state = "closing";
      this.#timer?.cancel();
      owner.closed(this, this.#cause);
    });
    if (dialled === undefined) this.#begin();
    else socket.once(isSecure(socket) ? "secureConnect" : "connect", () => this.#begin());
    this.#scheduleBeat();
  }

  get isFresh(): boolean {
    return this.#state === "linked" && performance.now() < this.#freshUntil;
  }

  send<Message extends PeerMessage>(message: Message, payload?: Uint8Array): void {
    if (this.#state !== "linked") return;
    const { maxUnsentBytes } = this.#owner;
    if (this.pacer.waitingBytes > 0 && this.pacer.waitingBytes + (payload?.length ?? 0) > maxUnsentBytes) {
      return this.destroy(new LinkError("closed the link to a node that does not keep up", { maxUnsentBytes }));
    }
    this.pacer.send(JSON.stringify(message), payload);
  }

  read(block: Block, start: number, end: number): number {
    try {
      if (this.#state !== "closing") this.#reader.read(block, start, end);
    } catch (error) {
      if (this.#state === "proving" && error instanceof MalformedError) this.destroy(notAPeer());
      else this.destroy(error instanceof Error ? error : new Error(String(error)));
    }
    return end;
  }

  /** Sends what is waiting. The socket stays open until the peer has closed too: a reset could overtake those bytes. */
  end(): void {
    if (this.#state !== "linked") return this.destroy();
    this.#state = "closing";
    this.pacer.flush();
    this.#wire.outbox.flush();
    this.#wire.socket.end();
  }

  destroy(cause?: Error): void {
    if (this.#state !== "closing") this.#cause = cause;
    this.#state = "closing";
    this.#wire.socket.destroy();
  }

  /** Listens to a wire, and returns a reader for its frames. */
  #attach({ socket, inbox, outbox }: Wire): FrameReader {
    inbox.reader = this;
    inbox.socket = socket;
    outbox.events = IGNORE_CONGESTION;
    socket.on("error", (error: NodeJS.ErrnoException) => {
      this.destroy(new LinkError("a connection with a node failed", { reason: error.message || error.code }));
    });
    socket.on("end", () => this.destroy(this.#causeOfHangUp()));
    return new FrameReader(this.#owner.pool, MAX_HANDSHAKE_FRAME_BYTES, (header, payload) => {
      this.#receive(header, payload);
    });
  }

  #begin(): void {
    const { socket, outbox } = this.#wire;
    const none = Buffer.alloc(0);
    const loopbackPorts = this.#owner.encryptsLoopback ? undefined : loopbackPortsOf(socket);
    // The peer's proof signs a nonce that is sent after this moment, so it shows that the peer heard this node since.
    this.#freshUntil = performance.now() + FRESH_MILLISECONDS;
    this.#handshake = new Handshake({
      secret: this.#owner.secret,
      dialled: this.node,
      channel: isSecure(socket) ? socket.exportKeyingMaterial(32, "EXPORTER-Channel-Binding", none) : none,
      introduce: (to) => ({ ...this.#owner.introduce(to), loopbackPorts }),
      send: (header, payload) => {
        writeFrame(outbox.open(), header, payload);
        outbox.flush();
      },
    });
  }

  #receive(header: string, payload: Buffer): void {
    if (this.#state === "proving") return this.#prove(header, payload);
    if (this.#state === "proven") this.#link();
    if (this.#state !== "linked") return;
    if (header === PART_HEADER) {
      this.#countReceived(payload.length);
      return this.#parts.read(new Block(payload), 0, payload.length);
    }
    const message = JSON.parse(header) as PeerMessage;
    if (message.type === "link-ping") return this.#sendAhead({ type: "link-pong", at: (message as Beat).at });
    if (message.type === "link-pong") return this.#acknowledge((message as Beat).at);
    if (message.type === "link-credit") return this.pacer.credit((message as LinkCredit).bytes);
    this.#countReceived(frameBytesOf(header, payload));
    this.#owner.received(this.node!, message, payload);
  }

  #countReceived(bytes: number): void {
    this.#receivedBytes += bytes;
    if (this.#receivedBytes - this.#creditedBytes < CREDIT_BYTES) return;
    this.#creditedBytes = this.#receivedBytes;
    this.#sendAhead({ type: "link-credit", bytes: this.#receivedBytes });
  }

  /** Writes straight to the socket, ahead of all that waits in the pacer. */
  #sendAhead(message: Beat | LinkCredit): void {
    if (this.#state === "linked") writeFrame(this.#wire.outbox.open(), JSON.stringify(message));
  }

  #prove(header: string, payload: Buffer): void {
    const outcome = this.#handshake!.receive(header, payload);
    if (!outcome) return;
    if (!outcome.isWanted) return this.destroy();
    this.node = outcome.node;
    if (!outcome.key || isSecure(this.#wire.socket)) return this.#admit();
    this.#state = "encrypting";
    encrypt(this.#wire.socket, this.#isDialler ? "client" : "server", outcome.key).then(
      (socket) => this.#continueOn(socket),
      (error: Error) =>
        this.destroy(new HangUpError("could not encrypt the link to a node", { reason: error.message })),
    );
  }

  /**
   * Switches to the encrypted socket with a new reader. An attacker could have put plain bytes into the old one, behind
   * the peer's hello.
   */
  #continueOn(socket: TLSSocket): void {
    if (this.#state !== "encrypting") return void socket.destroy();
    const { inbox } = this.#wire;
    this.#wire = { socket, inbox, outbox: new Outbox(socket, this.#owner.turn, this.#owner.pool) };
    this.#reader = this.#attach(this.#wire);
    socket.on("data", (bytes: Buffer) => inbox.receive(new Block(bytes), bytes.length));
    this.#admit();
  }

  #admit(): void {
    this.#state = "proven";
    this.#reader.maxFrameBytes = MAX_FRAME_BYTES;
    if (this.#owner.self < this.node!) this.#link();
  }

  #link(): void {
    this.#state = "linked";
    this.#ping();
    this.#owner.linked(this.node!, this);
  }

  #ping(): void {
    this.#sendAhead({ type: "link-ping", at: Math.floor(performance.now()) });
  }

  #acknowledge(sentAt: number): void {
    const wasFresh = this.isFresh;
    this.#freshUntil = sentAt + FRESH_MILLISECONDS;
    if (!wasFresh && this.isFresh) this.#owner.refreshed(this.node!);
  }

  /**
   * After a stall, timers run before sockets are read. The check waits for `soon`, so that it sees what has arrived.
   */
  #scheduleBeat(): void {
    const { clock } = this.#owner.turn;
    this.#timer = clock.after(BEAT_MILLISECONDS, () => clock.soon(() => this.#beat()));
  }

  /**
   * Silence is counted in beats, not by the clock, so a stall of this process counts as one beat however long it is.
   */
  #beat(): void {
    const { socket, inbox } = this.#wire;
    if (socket.destroyed) return;
    const isProving = this.#state === "proving" || this.#state === "encrypting";
    this.#silentBeats = inbox.hasReceived && !isProving ? 0 : this.#silentBeats + 1;
    inbox.hasReceived = false;
    if (this.#silentBeats * BEAT_MILLISECONDS >= SILENCE_MILLISECONDS) {
      this.wasSilent = true;
      return this.destroy(new LinkError(isProving ? "a peer's handshake took too long" : "a node has gone silent"));
    }
    this.#ping();
    if (this.#state === "linked") this.pacer.beat();
    this.#scheduleBeat();
  }

  #causeOfHangUp(): LinkError | undefined {
    if (this.#state !== "proving" || this.node === undefined) return undefined;
    return this.#handshake?.awaitsProof
      ? new HangUpError("a node hung up on this node's proof; check that both have the same cluster secret")
      : new HangUpError(
          "a node hung up before the handshake; check that it runs, its address, and that TLS is set alike",
        );
  }
}

function isSecure(socket: Socket): socket is TLSSocket {
  return "encrypted" in socket;
}
