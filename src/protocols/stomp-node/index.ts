/// <reference types="node" preserve="true" />
// `leveret/stomp` in Node: the same toolkit, with a `connect` that also has TCP and TLS.
import type { ConnectionOptions } from "node:tls";
import { openClient } from "../stomp/client/client.ts";
import type { AddressesIfComplete, AnyHeaders, Named, OptionName } from "../stomp/client/options.ts";
import type { Addresses, Client, ClientOptions as PortableOptions, rabbitmq, Specification } from "../stomp/index.ts";
import { openTransport } from "./transports.ts";

export * from "../stomp/index.ts";

interface NodeOptions {
  /** For stomp+ssl:// and wss://: a private `ca`, a client's `cert` and `key`, and so on. */
  readonly tls?: ConnectionOptions;
}

export type ClientOptions<S extends Specification = typeof rabbitmq> = PortableOptions<S> & NodeOptions;

/** Connects to a stomp://, stomp+ssl://, ws:// or wss:// address, and resolves once the server has accepted the login. */
export async function connect<
  S extends Specification = typeof rabbitmq,
  Given extends OptionName = OptionName,
  const Headers extends AnyHeaders = AnyHeaders,
>(
  addresses: AddressesIfComplete<S, Given, Headers>,
  options?: ClientOptions<S> & Named<Given, Headers>,
): Promise<Client<S> & { [Symbol.asyncDispose](): Promise<void> }> {
  const client = await openClient<S>(addresses as Addresses, options, (url, listener) =>
    openTransport(url, listener, options?.tls),
  );
  return Object.assign(client, { [Symbol.asyncDispose]: () => client.close() });
}
