import type { Socket } from "node:net";
import { TLSSocket } from "node:tls";
import type { StreamOptions } from "./options.ts";

export interface Endpoint {
  readonly host: string;
  readonly port: number;
}

/**
 * Where this client is told to find every stream. Any node serves any of them, so by default that is the address which
 * it has just reached. Under TLS it is the name that it asked for, which is the one that the certificate has.
 */
export function advertisedTo(socket: Socket, options: StreamOptions): Endpoint {
  const address = (socket.localAddress ?? "").replace(/^::ffff:(?=\d+\.)/, "");
  const port = socket.localPort ?? 0;
  if (!(socket instanceof TLSSocket))
    return { host: options.advertisedHost ?? address, port: options.advertisedPort ?? port };
  const { servername } = socket as { servername?: string | false };
  return {
    host: options.advertisedTlsHost ?? (servername || options.advertisedHost) ?? address,
    port: options.advertisedTlsPort ?? port,
  };
}
