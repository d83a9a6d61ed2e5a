import type { UntypedHandlers } from "../endpoint.ts";
import { SpecificationError } from "../errors.ts";
import type { Limits } from "../frame-reader.ts";
import type { HeartBeat } from "../heart-beat.ts";
import type { DeclaredHeaders, Handlers } from "../inference.ts";
import { rabbitmq } from "../rabbitmq.ts";
import type { Values } from "../rules.ts";
import type { Specification } from "../specification.ts";
import { stomp12 } from "../stomp12.ts";
import type { OpenTransport } from "./transport.ts";

export type ClientState = "connected" | "reconnecting" | "closed";

export interface ReconnectOptions {
  /** The pause before the first attempt. It doubles after each failure. Default 100. */
  readonly minDelayMs?: number;
  /** Default 10,000. */
  readonly maxDelayMs?: number;
  /** Failures in a row after which the client closes. Default: no limit. */
  readonly attempts?: number;
}

export interface CommonOptions {
  /** Default: from the address. */
  readonly login?: string;
  readonly passcode?: string;
  /** The virtual host. Default: the path of a stomp:// or stomp+ssl:// address, or else "/". */
  readonly host?: string;
  /** Default [10000, 10000], and over WebSocket [0, 10000]. */
  readonly heartBeat?: HeartBeat;
  /** How long connecting, and closing, may take. Default 10,000. */
  readonly timeoutMs?: number;
  readonly reconnect?: ReconnectOptions | false;
  /** How many frames may wait for a reconnection. Default 10,000. */
  readonly maxWaitingFrames?: number;
  readonly limits?: Partial<Limits>;
  /** Gets each failure that has no promise to reject. Default: `console.error`. */
  readonly onError?: (error: Error) => void;
  readonly onStateChange?: (state: ClientState) => void;
  readonly transport?: OpenTransport;
}

/** An option that is required only if something in it is. */
type Needed<Key extends string, Value> = {} extends Value ? { readonly [_ in Key]?: Value } : Record<Key, Value>;

export type ClientOptions<S extends Specification = typeof rabbitmq> = CommonOptions & {
  /** `stomp12` or an extension of it. Default: `rabbitmq`. */
  readonly specification?: S;
} & NoInfer<
    Needed<"handlers", Omit<Handlers<S, "client">, "CONNECTED" | "MESSAGE" | "RECEIPT" | "ERROR">> &
      Needed<"headers", DeclaredHeaders<S, "CONNECT", "accept-version" | "host"> & Values>
  >;

export interface UntypedOptions extends CommonOptions {
  readonly specification?: Specification;
  readonly handlers?: UntypedHandlers;
  readonly headers?: Values;
}

export type Settings = ReturnType<typeof resolveSettings>;

export function resolveSettings(address: string | URL, options: UntypedOptions, defaultTransport: OpenTransport) {
  // The platform's own error would repeat the address, password included.
  if (!URL.canParse(String(address))) throw new TypeError("the address must be a URL, such as stomp://localhost:61613");
  const url = new URL(address);
  const { specification = rabbitmq as Specification, heartBeat = defaultHeartBeat(url), reconnect = {} } = options;
  if (!specification.isBasedOn(stomp12)) throw new SpecificationError("a client needs an extension of stomp12");
  const pathHost = url.protocol.startsWith("stomp") ? decodeURIComponent(url.pathname.slice(1)) : "";
  const connectHeaders = {
    "accept-version": ["1.0", "1.1", "1.2"],
    host: options.host ?? (pathHost || "/"),
    login: options.login ?? (decodeURIComponent(url.username) || undefined),
    passcode: options.passcode ?? (decodeURIComponent(url.password) || undefined),
    "heart-beat": heartBeat,
    ...options.headers,
  };
  url.username = url.password = "";
  const { minDelayMs = 100, maxDelayMs = 10_000, attempts = Infinity } = reconnect || { attempts: 0 };
  return {
    // Left to inference, the declaration would name Node's URL, which a browser's project lacks.
    url: url as URL,
    specification,
    connectHeaders,
    reconnect: { minDelayMs, maxDelayMs, attempts },
    handlers: options.handlers,
    limits: options.limits,
    timeoutMs: options.timeoutMs ?? 10_000,
    maxWaitingFrames: options.maxWaitingFrames ?? 10_000,
    onError: options.onError ?? ((error: Error) => console.error(error)),
    onStateChange: options.onStateChange,
    openTransport: options.transport ?? defaultTransport,
  };
}

/**
 * Over WebSocket the client promises no beats of its own. A hidden tab's timers are too slow to keep the promise,
 * and RabbitMQ 3.10 crashes a connection that has made it when a burst of messages meets its flow control.
 */
function defaultHeartBeat(url: URL): HeartBeat {
  return [url.protocol.startsWith("ws") ? 0 : 10_000, 10_000];
}
