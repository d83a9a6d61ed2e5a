// `leveret/stomp` outside Node. In Node, src/protocols/stomp-node adds TCP and TLS to all of this.
import { type Client, openClient } from "./client/client.ts";
import type { Addresses, AddressesIfComplete, AnyHeaders, ClientOptions, Named, OptionName } from "./client/options.ts";
import { openStandardWebSocket } from "./client/web-socket.ts";
import type { rabbitmq } from "./rabbitmq.ts";
import type { Specification } from "./specification.ts";

export * as content from "./content-types.ts";
export type { ContentType } from "./content-types.ts";
export * as header from "./header-types.ts";
export type { HeaderType } from "./header-types.ts";
export type { Content } from "./content.ts";
export { type Declaration, defineSpecification, type Side, type Specification } from "./specification.ts";
export { type Stomp12, stomp12 } from "./stomp12.ts";
export { type Rabbitmq, rabbitmq } from "./rabbitmq.ts";
export { type StrictRabbitmq, strictRabbitmq } from "./strict.ts";
export { createEndpoint, type Endpoint } from "./endpoint.ts";
export type {
  DeclaredHeaders,
  Handler,
  Handlers,
  ReceivedContent,
  ReceivedHeaders,
  Sender,
  SentBy,
} from "./inference.ts";
export { FrameError, type Problem, SpecificationError } from "./errors.ts";

export type { FrameSink, TextHeaders, Version } from "./frame.ts";
export { type FrameListener, FrameReader, type FrameReaderOptions, type Limits } from "./frame-reader.ts";
export { FrameWriter } from "./frame-writer.ts";
export { canWriteHeader } from "./escaping.ts";
export { type HeartBeat, negotiateHeartBeat } from "./heart-beat.ts";

export type { Client } from "./client/client.ts";
export { ConnectionLostError, NotSentError, ServerError } from "./client/errors.ts";
export type { Message } from "./client/message.ts";
export type {
  Addresses,
  ClientOptions,
  ClientState,
  Credentials,
  FailedMessage,
  ReconnectOptions,
  RetryOptions,
} from "./client/options.ts";
export type { MessageStream, Subscription } from "./client/subscription.ts";
export type { Transaction } from "./client/transaction.ts";
export type { OpenTransport, Transport, TransportListener } from "./client/transport.ts";

/** Connects to a ws:// or wss:// address, and resolves once the server has accepted the login. */
export function connect<
  S extends Specification = typeof rabbitmq,
  Given extends OptionName = OptionName,
  const Headers extends AnyHeaders = AnyHeaders,
>(
  addresses: AddressesIfComplete<S, Given, Headers>,
  options?: ClientOptions<S> & Named<Given, Headers>,
): Promise<Client<S>> {
  return openClient(addresses as Addresses, options, openStandardWebSocket);
}
