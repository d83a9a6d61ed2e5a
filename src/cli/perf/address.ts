import { PerfError } from "./load.ts";

export interface Address {
  host: string;
  port: number;
  isSecure: boolean;
  user: string;
  password: string;
  virtualHost: string;
}

const DEFAULT_PORTS: Record<string, number> = { "amqp:": 5672, "amqps:": 5671 };

/** A password in the URL wins over `password`. Errors never repeat the URL, since it may hold one. */
export function parseAddress(text: string, password?: string): Address {
  const url = URL.parse(text.trim());
  const defaultPort = url && DEFAULT_PORTS[url.protocol];
  if (!url?.hostname || !defaultPort) {
    throw new PerfError("--url must look like amqp://user:password@host:port/vhost, or start with amqps://");
  }
  return {
    host: url.hostname.replace(/^\[(.*)\]$/, "$1"),
    port: url.port === "" ? defaultPort : Number(url.port),
    isSecure: url.protocol === "amqps:",
    user: decode(url.username) || "guest",
    password: decode(url.password) || (password ?? "guest"),
    virtualHost: decode(url.pathname.slice(1)) || "/",
  };
}

function decode(part: string): string {
  try {
    return decodeURIComponent(part);
  } catch {
    throw new PerfError("--url has a % that starts no escape: write it as %25");
  }
}
