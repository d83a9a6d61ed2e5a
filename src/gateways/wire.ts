import type { ByteWriter } from "../bytes/byte-writer.ts";
import type { Link } from "../sockets/listener.ts";

/** How a connection's frames travel: bare on a socket, or in WebSocket messages. */
export interface Wire {
  readonly link: Link;
  readonly isWebSocket: boolean;
  /** Whether the client is on the broker's own machine. A page from another site is not, even if its browser is. */
  readonly isLocal: boolean;
  /** The `Origin` of a web page that is neither on this machine nor among the allowed ones. */
  readonly otherSite: string | undefined;
  /** The basic authentication of the request that opened a WebSocket. */
  readonly httpLogin?: { readonly userName: string; readonly password: Buffer } | undefined;
  /** Calls `action` when the peer has sent its last byte, perhaps more than once. */
  whenEnded(action: () => void): void;
  /** Lifts the limit on how much a peer may send before its login. */
  loggedIn(): void;
  /** Ends our side, after all that the outbox has flushed. */
  end(): void;
}

/** The first byte of a WebSocket frame that is a whole message. */
export const TEXT_MESSAGE = 0x81;
export const BINARY_MESSAGE = 0x82;

/** Begins a WebSocket message of `length` bytes. */
export function writeMessageHead(writer: ByteWriter, kind: number, length: number): ByteWriter {
  writer.uint8(kind);
  if (length < 126) return writer.uint8(length);
  return length < 65_536 ? writer.uint8(126).uint16(length) : writer.uint8(127).uint64(length);
}

export function socketWire(link: Link): Wire {
  return new SocketWire(link);
}

class SocketWire implements Wire {
  readonly link: Link;
  readonly isWebSocket = false;
  readonly isLocal: boolean;
  readonly otherSite = undefined;

  constructor(link: Link) {
    this.link = link;
    this.isLocal = link.peer.isLocal;
  }

  whenEnded(action: () => void): void {
    this.link.socket.on("end", action).on("close", action);
  }

  loggedIn(): void {}

  end(): void {
    this.link.socket.end();
  }
}
