import type { Socket } from "node:net";
import { connect, createServer, type SecureContextOptions, type TLSSocket } from "node:tls";
import { isLoopback } from "../../sockets/locality.ts";

/**
 * OpenSSL uses a key from `pskCallback` in TLS 1.3 only with a suite that hashes with SHA-256. No authority is trusted.
 */
const TLS_OPTIONS: SecureContextOptions = { minVersion: "TLSv1.3", ciphers: "TLS_AES_128_GCM_SHA256", ca: [] };

/** The two ports of a connection over loopback, as one of its ends sees them. */
export interface LoopbackPorts {
  readonly local: number | undefined;
  readonly remote: number | undefined;
}

/** Unset if the peer's address is not a loopback one. */
export function loopbackPortsOf({
  remoteAddress = "",
  remotePort,
  localPort,
}: Pick<Socket, "remoteAddress" | "remotePort" | "localPort">): LoopbackPorts | undefined {
  return isLoopback(remoteAddress) ? { local: localPort, remote: remotePort } : undefined;
}

/** A tunnel to another machine also has loopback addresses at both ends, but then the ends see different ports. */
export function staysOnMachine(ours: LoopbackPorts | undefined, theirs: LoopbackPorts | undefined): boolean {
  return ours !== undefined && theirs !== undefined && ours.local === theirs.remote && ours.remote === theirs.local;
}

/** Starts TLS on an open socket, which must carry nothing else from now on. Both ends prove that they have the key. */
export function encrypt(socket: Socket, role: "client" | "server", key: Buffer): Promise<TLSSocket> {
  return new Promise((resolve, reject) => {
    if (role === "server") {
      const server = createServer({ ...TLS_OPTIONS, pskCallback: () => key }, resolve);
      server.on("tlsClientError", reject).emit("connection", socket);
      return;
    }
    const secure = connect({
      ...TLS_OPTIONS,
      socket,
      pskCallback: () => ({ psk: key, identity: "leveret" }),
      // Both are given so that a server which shows a certificate in place of the key is refused in any environment.
      rejectUnauthorized: true,
      checkServerIdentity: () => new Error("the peer showed a certificate in place of the key"),
    });
    secure.on("error", reject).once("secureConnect", () => resolve(secure));
  });
}
