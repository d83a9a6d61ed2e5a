import { connect, isIP, type Socket } from "node:net";
import { connect as connectSecurely } from "node:tls";
import type { Block } from "../../bytes/block.ts";
import type { Address } from "./address.ts";
import { PerfError } from "./load.ts";

/** Reads into `block`, which many sockets can share, since a default socket allocates on every read. */
export function openSocket({ host, port, isSecure }: Address, block: Block, onRead: (length: number) => void): Socket {
  const callback = (length: number): boolean => {
    onRead(length);
    return true;
  };
  const options = { host, port, onread: { buffer: block.bytes, callback } };
  const socket = isSecure ? connectSecurely({ ...options, servername: isIP(host) ? "" : host }) : connect(options);
  return socket.setNoDelay();
}

const CAUSES: Record<string, string> = {
  ECONNREFUSED: "connection refused; check that the broker is running, and --url",
  ENOTFOUND: "no such host; check --url",
  EPROTO: "the TLS handshake failed; check that this is the broker's TLS port",
  EMFILE: "too many open files; raise the limit with ulimit -n",
};

export function socketFailure({ host, port }: Address, error: NodeJS.ErrnoException): PerfError {
  // A broker's words could hold line breaks or a terminal's control codes.
  const cause = (CAUSES[error.code ?? ""] ?? (error.message || String(error.code))).replaceAll(/\p{Cc}+/gu, " ");
  return new PerfError(`${host}:${port}: ${cause.trim()}`, { cause: error });
}
