import type { IncomingHttpHeaders } from "node:http";
import { BlockList, isIPv6 } from "node:net";

const LOOPBACK = new BlockList();
LOOPBACK.addSubnet("127.0.0.0", 8);
LOOPBACK.addAddress("::1", "ipv6");

const PROXY_HEADERS = ["forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip"];

/** Takes an IP address or a host name. */
export function isLoopback(host: string): boolean {
  return host === "127.0.0.1" || host === "localhost" || LOOPBACK.check(host, isIPv6(host) ? "ipv6" : "ipv4");
}

/**
 * Whether a client is on the broker's own machine. A proxy on this machine connects from a loopback address whoever its
 * client is, so the headers of an HTTP request, or of a WebSocket's upgrade, count too.
 */
export function isLocalClient(address: string, headers: IncomingHttpHeaders = {}): boolean {
  return isLoopback(address) && !PROXY_HEADERS.some((name) => name in headers);
}
