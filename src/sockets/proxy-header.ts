// The PROXY protocol: a load balancer starts each connection with a header that says who its client is. Version 1 is a
// line of text, and version 2 is binary.

import { isIP, SocketAddress } from "node:net";

interface Endpoint {
  readonly address: string;
  readonly port: number;
}

export interface ProxyHeader {
  /** In bytes. The client's own bytes follow. */
  readonly length: number;
  /** Unset if the proxy speaks for itself, as in a health check, or its client has no IP address. */
  readonly endpoints: { readonly source: Endpoint; readonly destination: Endpoint } | undefined;
}

/** The message never quotes the bytes: a client that dialled the port directly may have sent a password. */
export class ProxyHeaderError extends Error {}

const TEXT_SIGNATURE = Buffer.from("PROXY ");
const MAX_TEXT_BYTES = 107;
const BINARY_SIGNATURE = Buffer.from("\r\n\r\n\0\r\nQUIT\n");
/** The signature, a byte for version and command, one for family and transport, and the length of the rest. */
const FIXED_BYTES = 16;
/** The protocol allows 64 KiB, for extensions. Proxies send a few hundred bytes. */
const MAX_BINARY_BYTES = 8192;
const LOCAL_COMMAND = 0x20;
const PROXY_COMMAND = 0x21;
const TCP_OVER_IPV4 = 0x11;
const TCP_OVER_IPV6 = 0x21;
/** An unspecified family, and a Unix stream. */
const WITHOUT_IP_ADDRESS = [0x00, 0x31];

/** Returns nothing while more bytes are needed. Throws `ProxyHeaderError` as soon as they cannot become a header. */
export function parseProxyHeader(bytes: Buffer): ProxyHeader | undefined {
  const mayStartWith = (signature: Buffer): boolean =>
    bytes.subarray(0, signature.length).equals(signature.subarray(0, bytes.length));
  if (mayStartWith(TEXT_SIGNATURE)) return parseText(bytes);
  if (mayStartWith(BINARY_SIGNATURE)) return parseBinary(bytes);
  throw new ProxyHeaderError("it does not start with a PROXY header");
}

function parseText(bytes: Buffer): ProxyHeader | undefined {
  const end = bytes.subarray(0, MAX_TEXT_BYTES).indexOf("\r\n");
  if (end < 0) return bytes.length < MAX_TEXT_BYTES ? undefined : malformed("has no end");
  const length = end + 2;
  const [, family, ...fields] = bytes.toString("latin1", 0, end).split(" ");
  if (family === "UNKNOWN") return { length, endpoints: undefined };
  if ((family !== "TCP4" && family !== "TCP6") || fields.length !== 4) malformed("has the wrong fields");
  const endpoint = (address: string, port: string): Endpoint => {
    if (`TCP${isIP(address)}` !== family || address.includes("%")) malformed("has a wrong address");
    if (!/^\d+$/.test(port) || Number(port) > 65_535) malformed("has a wrong port");
    return { address: family === "TCP6" ? shortIpv6(address) : address, port: Number(port) };
  };
  const [source, destination, sourcePort, destinationPort] = fields as [string, string, string, string];
  return {
    length,
    endpoints: { source: endpoint(source, sourcePort), destination: endpoint(destination, destinationPort) },
  };
}

function parseBinary(bytes: Buffer): ProxyHeader | undefined {
  if (bytes.length < FIXED_BYTES) return undefined;
  const [command, family] = [bytes[12], bytes[13]!];
  const length = FIXED_BYTES + bytes.readUInt16BE(14);
  if (command !== LOCAL_COMMAND && command !== PROXY_COMMAND) malformed("has an unknown version or command");
  if (length > MAX_BINARY_BYTES) malformed(`is longer than ${MAX_BINARY_BYTES} bytes`);
  if (bytes.length < length) return undefined;
  if (command === LOCAL_COMMAND || WITHOUT_IP_ADDRESS.includes(family)) return { length, endpoints: undefined };
  if (family !== TCP_OVER_IPV4 && family !== TCP_OVER_IPV6) malformed("is not for TCP");

  const addressBytes = family === TCP_OVER_IPV4 ? 4 : 16;
  const portsAt = FIXED_BYTES + 2 * addressBytes;
  if (length < portsAt + 4) malformed("is too short for its addresses");
  const endpoint = (index: 0 | 1): Endpoint => {
    const raw = bytes.subarray(FIXED_BYTES + index * addressBytes).subarray(0, addressBytes);
    const address = addressBytes === 4 ? raw.join(".") : shortIpv6(raw.toString("hex").match(/.{4}/g)!.join(":"));
    return { address, port: bytes.readUInt16BE(portsAt + 2 * index) };
  };
  return { length, endpoints: { source: endpoint(0), destination: endpoint(1) } };
}

/** The one spelling that sockets use, so that an address is the same client however a proxy writes it. */
function shortIpv6(address: string): string {
  return new SocketAddress({ address, family: "ipv6" }).address;
}

function malformed(problem: string): never {
  throw new ProxyHeaderError(`its PROXY header ${problem}`);
}
