import { PerfError } from "./load.ts";

export interface Address {
  /** Without credentials. */
  url: URL;
  host: string;
  port: number;
  isSecure: boolean;
  user: string;
  password: string;
  virtualHost: string;
}

const DEFAULT_PORTS: Record<string, number> = {
  "amqp:": 5672,
  "amqps:": 5671,
  "mqtt:": 1883,
  "mqtts:": 8883,
  "rabbitmq-stream:": 5552,
  "rabbitmq-stream+tls:": 5551,
  "stomp:": 61_613,
  "stomp+ssl:": 61_614,
  "ws:": 80,
  "wss:": 443,
};

/** A password in the URL wins over `password`. Errors never repeat the URL, since it may hold one. */
export function parseAddress(text: string, password?: string): Address {
  const url = URL.parse(text.trim());
  const defaultPort = url && DEFAULT_PORTS[url.protocol];
  if (!url?.hostname || !defaultPort) {
    throw new PerfError(
      "--url must look like amqp://user:password@host:port/vhost, or start with amqps://, stomp://, stomp+ssl://, ws://, wss://, mqtt://, mqtts://, rabbitmq-stream:// or rabbitmq-stream+tls://",
    );
  }
  return {
    url: new URL(`${url.protocol}//${url.host}${url.pathname}`),
    host: url.hostname.replace(/^\[(.*)\]$/, "$1"),
    port: url.port === "" ? defaultPort : Number(url.port),
    isSecure: url.protocol === "amqps:" || url.protocol === "rabbitmq-stream+tls:",
    user: decode(url.username) || "guest",
    password: decode(url.password) || (password ?? "guest"),
    virtualHost: (url.protocol.startsWith("ws") ? url.searchParams.get("vhost") : decode(url.pathname.slice(1))) || "/",
  };
}

function decode(part: string): string {
  try {
    return decodeURIComponent(part);
  } catch {
    throw new PerfError("--url has a % that starts no escape: write it as %25");
  }
}
