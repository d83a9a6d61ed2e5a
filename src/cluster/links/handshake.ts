import { createHmac, randomBytes, timingSafeEqual } from "node:crypto";
import { type LoopbackPorts, staysOnMachine } from "./encryption.ts";

/** The limit on each of the two frames that a stranger may send. */
export const MAX_HANDSHAKE_FRAME_BYTES = 4096;
const GREETING = "leveret-link";
const NONCE_BYTES = 32;

export interface VersionRange {
  readonly oldest: number;
  readonly newest: number;
}

/** What a node says of itself. Later versions may add fields, but the handshake itself can never change. */
export interface Hello {
  readonly clusterId: string;
  readonly from: string;
  readonly to: string;
  readonly versions: VersionRange;
  /** False if the node is still starting, or has a link to this peer already. */
  readonly wantsLink: boolean;
  /** Unset if the node wants the link encrypted, whatever its peer sees. */
  readonly loopbackPorts?: LoopbackPorts | undefined;
}

export interface HandshakeOutcome {
  readonly node: string;
  readonly isWanted: boolean;
  /** The key to encrypt the link with, unless it stays on this machine. Each connection has its own. */
  readonly key: Buffer | undefined;
}

/** Why a link was refused or lost. The message is a fixed text, fit for the log. */
export class LinkError extends Error {
  readonly fields: object;

  constructor(message: string, fields: object = {}) {
    super(message);
    this.fields = fields;
  }
}

/** The peer has left a handshake. It also does so when it stops, has waited too long, or has chosen another connection. */
export class HangUpError extends LinkError {}

export interface HandshakeOptions {
  readonly secret: string | Uint8Array;
  /** The node that this one has dialled. Unset if the connection was accepted. */
  readonly dialled: string | undefined;
  /** Known to just the two ends of one TLS session, so that no proof can be relayed. Empty without TLS. */
  readonly channel: Uint8Array;
  introduce(to: string): Hello;
  send(header: string, payload: Uint8Array): void;
}

/**
 * Mutual proof of the secret in four frames: the dialler's nonce, the acceptor's nonce, the dialler's hello, the
 * acceptor's hello. Each hello is signed along with all that came before it, and is parsed only if the signature holds.
 * The dialler signs first, so a stranger who connects is sent random bytes and nothing else. Encryption by the secret
 * begins only afterwards, so that nodes of any two versions can tell each other why they do not link.
 */
export class Handshake {
  readonly #options: HandshakeOptions;
  readonly #transcript: string[];
  #hasNonces = false;
  #ours: Hello | undefined;

  constructor(options: HandshakeOptions) {
    this.#options = options;
    this.#transcript = [GREETING, Buffer.from(options.channel).toString("hex")];
    if (options.dialled !== undefined) this.#sendNonce();
  }

  /** Whether the peer has this node's proof and owes its own. A peer with another secret hangs up here. */
  get awaitsProof(): boolean {
    return this.#ours !== undefined;
  }

  /** Returns the outcome after the last frame. Throws `LinkError`. */
  receive(header: string, payload: Buffer): HandshakeOutcome | undefined {
    if (!this.#hasNonces) {
      this.#receiveNonce(header, payload);
      return undefined;
    }
    const expected = this.#sign(header);
    if (payload.length !== expected.length || !timingSafeEqual(payload, expected)) {
      throw new LinkError("refused a peer that does not have this cluster's secret");
    }
    const theirs = JSON.parse(header) as Hello;
    // Answering before comparing lets both nodes log what is wrong.
    const ours = this.#ours ?? this.#sendHello(theirs.from);
    compare(ours, theirs);
    // The key is a third signature, which is never sent.
    const key = staysOnMachine(ours.loopbackPorts, theirs.loopbackPorts) ? undefined : this.#sign("key");
    return { node: theirs.from, isWanted: ours.wantsLink && theirs.wantsLink, key };
  }

  #receiveNonce(header: string, nonce: Buffer): void {
    if (header !== GREETING || nonce.length !== NONCE_BYTES) throw notAPeer();
    this.#hasNonces = true;
    this.#transcript.push(nonce.toString("hex"));
    const { dialled } = this.#options;
    if (dialled === undefined) this.#sendNonce();
    else this.#sendHello(dialled);
  }

  #sendNonce(): void {
    const nonce = randomBytes(NONCE_BYTES);
    this.#transcript.push(nonce.toString("hex"));
    this.#options.send(GREETING, nonce);
  }

  #sendHello(to: string): Hello {
    this.#ours = this.#options.introduce(to);
    const header = JSON.stringify(this.#ours);
    this.#options.send(header, this.#sign(header));
    return this.#ours;
  }

  /** Each signature covers one more item than the last, so none can stand in for another. */
  #sign(item: string): Buffer {
    this.#transcript.push(item);
    return createHmac("sha256", this.#options.secret).update(JSON.stringify(this.#transcript)).digest();
  }
}

export function notAPeer(): LinkError {
  return new LinkError(
    "the other end does not speak the cluster's protocol; check the port, and that TLS is set alike",
  );
}

function compare(ours: Hello, theirs: Hello): void {
  const refuse = (message: string, field: keyof Hello): never => {
    throw new LinkError(message, { node: theirs.from, ours: ours[field], theirs: theirs[field] });
  };
  if (theirs.clusterId !== ours.clusterId) refuse("refused a node of another cluster", "clusterId");
  if (theirs.from === ours.from) refuse("refused a node that has this node's name", "from");
  if (theirs.from !== ours.to || theirs.to !== ours.from) {
    const [dialled, reached] = theirs.from === ours.to ? [theirs.to, ours.from] : [ours.to, theirs.from];
    throw new LinkError("one node's address leads to another; check what each advertises", { dialled, reached });
  }
  if (theirs.versions.oldest > ours.versions.newest || theirs.versions.newest < ours.versions.oldest) {
    refuse("refused a node that has no protocol version in common with this one; upgrade the older", "versions");
  }
}
