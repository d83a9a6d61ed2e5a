import type { Content } from "../../protocols/stomp/content.ts";
import type { Endpoint } from "../../protocols/stomp/endpoint.ts";
import { SpecificationError } from "../../protocols/stomp/errors.ts";
import type { ReceivedContent, ReceivedHeaders, SentBy } from "../../protocols/stomp/inference.ts";
import { rabbitmq } from "../../protocols/stomp/rabbitmq.ts";
import type { Values } from "../../protocols/stomp/rules.ts";
import type { Specification } from "../../protocols/stomp/specification.ts";

type BuiltIn = SentBy<typeof rabbitmq, "client">;

/** A logged-in STOMP connection. It is the same object for all of its frames, so it can be the key of a `WeakMap`. */
export interface StompPeer<S extends Specification = typeof rabbitmq> {
  readonly userName: string;
  readonly vhost: string;
  /** A method for each command that a server sends. */
  readonly send: Omit<Endpoint<S, "server">, "apply">;
}

/** Throw, or reject, to refuse the frame with an ERROR. The connection's next frame waits for a returned promise. */
type StompHandler<S extends Specification, Name extends string> = (
  headers: ReceivedHeaders<S, Name>,
  content: ReceivedContent<S, Name>,
  peer: StompPeer<S>,
) => unknown;

/**
 * A handler is required for each new command. A built-in command may have one, which runs before the broker acts. The
 * handler of CONNECT also gets STOMP frames.
 */
export type StompHandlers<S extends Specification> = {
  readonly [Name in Exclude<SentBy<S, "client">, BuiltIn>]: StompHandler<S, Name>;
} & { readonly [Name in Exclude<BuiltIn, "STOMP">]?: StompHandler<S, Name> };

/** A user's additions to the protocol that the broker speaks. */
export type StompExtension<S extends Specification = typeof rabbitmq> = {
  /** `rabbitmq`, which is the default, or an extension of it. */
  readonly specification?: S;
} & NoInfer<
  {} extends StompHandlers<S> ? { readonly handlers?: StompHandlers<S> } : { readonly handlers: StompHandlers<S> }
>;

export type UntypedHandler = (headers: Values, content: Content, peer: object) => unknown;

export interface Protocol {
  readonly specification: Specification;
  readonly handlers: ReadonlyMap<string, UntypedHandler>;
}

export interface UntypedExtension {
  readonly specification?: Specification;
  readonly handlers?: object;
}

/** Throws a `SpecificationError` if the extension cannot work. */
export function resolveProtocol({ specification = rabbitmq, handlers: given = {} }: UntypedExtension = {}): Protocol {
  if (!specification.isBasedOn(rabbitmq)) throw new SpecificationError("the broker needs an extension of rabbitmq");
  const handlers = new Map(Object.entries(given as Record<string, UntypedHandler>));
  for (const command of handlers.keys()) {
    if (command === "STOMP") throw new SpecificationError("is handled as CONNECT", { command });
    if (specification.rules.get(command)?.sender !== "client") {
      throw new SpecificationError("has a handler, but is not a command that a client sends", { command });
    }
  }
  for (const { command, sender } of specification.rules.values()) {
    if (sender === "client" && !rabbitmq.rules.has(command) && typeof handlers.get(command) !== "function") {
      throw new SpecificationError("the server has no handler for this command", { command });
    }
  }
  return { specification, handlers };
}
