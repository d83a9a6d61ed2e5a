import type { Content } from "../../protocols/stomp/content.ts";
import type { Endpoint } from "../../protocols/stomp/endpoint.ts";
import { FrameError, quote, SpecificationError, toError } from "../../protocols/stomp/errors.ts";
import type { TextHeaders } from "../../protocols/stomp/frame.ts";
import type {
  DeclaredHeaders,
  Inferring,
  Or,
  ReceivedContent,
  ReceivedHeaders,
  SentBy,
} from "../../protocols/stomp/inference.ts";
import { rabbitmq } from "../../protocols/stomp/rabbitmq.ts";
import { type CommandRules, formatHeaders, parseHeaders, type Values } from "../../protocols/stomp/rules.ts";
import type { Specification } from "../../protocols/stomp/specification.ts";
import { Refusal } from "./refusal.ts";

const REWRITABLE = ["SEND", "SUBSCRIBE", "UNSUBSCRIBE"] as const;
type Rewritable = (typeof REWRITABLE)[number];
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

/** Each returns headers to add or replace. The broker acts as if the client had sent them. */
export type StompRewrites<S extends Specification> = {
  readonly [Name in Rewritable]?: (
    headers: ReceivedHeaders<S, Name>,
    peer: StompPeer<S>,
  ) => Partial<DeclaredHeaders<S, Name, "receipt">> | undefined;
};

/** A user's additions to the protocol that the broker speaks. */
export type StompExtension<S extends Specification = typeof rabbitmq> = {
  /** `rabbitmq`, which is the default, or an extension of it. */
  readonly specification?: S;
  readonly rewrite?: NoInfer<StompRewrites<S>>;
} & NoInfer<
  {} extends StompHandlers<S> ? { readonly handlers?: StompHandlers<S> } : { readonly handlers: StompHandlers<S> }
>;

/** Names that the compiler cannot list, as in a generic function, are inferred as the whole of these two types. */
export type ExtensionKey = "specification" | "handlers" | "rewrite";
export type CommandName = Uppercase<string>;

/** Infers which keys an extension has, and which commands it handles. */
export type ExtensionNames<Given extends ExtensionKey, Handled extends CommandName> = Inferring<
  Given,
  Record<Given, unknown> & { handlers?: Record<Handled, unknown> }
>;

/** A sentence if a new command has no handler. The compiler's own error would spell out the whole specification. */
export type IfAllHandled<S extends Specification, Given, Handled> = "handlers" extends Given
  ? CommandName extends Handled
    ? unknown
    : Or<NeedsHandler<S, Handled>, unknown>
  : Or<NeedsHandler<S, never>, unknown>;

type NeedsHandler<
  S extends Specification,
  Handled,
> = `the command '${Exclude<SentBy<S, "client">, BuiltIn | Handled>}' needs a handler`;

export type UntypedHandler = (headers: Values, content: Content, peer: object) => unknown;

export type UntypedRewrite = (headers: Values, peer: object) => Values | undefined;

export interface Protocol {
  readonly specification: Specification;
  readonly handlers: ReadonlyMap<string, UntypedHandler>;
  readonly rewrites: ReadonlyMap<string, UntypedRewrite>;
}

export interface UntypedExtension {
  readonly specification?: Specification;
  readonly handlers?: object;
  readonly rewrite?: object;
}

/** Throws a `SpecificationError` if the extension cannot work. */
export function resolveProtocol(extension: UntypedExtension = {}): Protocol {
  const { specification = rabbitmq, handlers: given = {}, rewrite = {}, ...others } = extension;
  const [unknown] = Object.keys(others);
  if (unknown) throw new SpecificationError(`${quote(unknown)} is not one of specification, handlers, rewrite`);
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
  const rewrites = new Map(Object.entries(rewrite as Record<string, UntypedRewrite>));
  const command = [...rewrites.keys()].find((name) => !REWRITABLE.includes(name as Rewritable));
  if (command) throw new SpecificationError(`cannot be rewritten: only ${REWRITABLE.join(", ")} can`, { command });
  return { specification, handlers, rewrites };
}

/** Returns the headers of a frame after its rewrite, as they would travel. */
export function rewritten(rules: CommandRules, rewrite: UntypedRewrite, text: TextHeaders, peer: object): TextHeaders {
  const headers = parseHeaders(rules, text);
  try {
    const added = rewrite(headers, peer);
    if (added instanceof Promise) {
      added.catch(() => {});
      throw new Error("a rewrite must not be asynchronous");
    }
    return formatHeaders(rules, { ...headers, ...added, receipt: text.receipt });
  } catch (cause) {
    throw asExtensionRefusal(cause);
  }
}

export function asExtensionRefusal(thrown: unknown): Error {
  return thrown instanceof FrameError ? thrown : new Refusal("Refused", toError(thrown).message);
}
