import type { UntypedHandlers } from "../endpoint.ts";
import { quote, SpecificationError } from "../errors.ts";
import type { Limits } from "../frame-reader.ts";
import type { HeartBeat } from "../heart-beat.ts";
import type { DeclaredHeaders, Handlers, Inferring, Mistake, Or } from "../inference.ts";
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

/** The pause before a message that the program failed to handle is given back to the server. */
export interface RetryOptions {
  /** Default 1,000. It doubles while messages fail again. */
  readonly minDelayMs?: number;
  /** Default 60,000. */
  readonly maxDelayMs?: number;
}

/** One server, or the nodes of a cluster in the order in which to try them. */
export type Addresses = string | URL | readonly (string | URL)[];

export interface Credentials {
  readonly login?: string;
  readonly passcode?: string;
}

/** A message that breaks the specification or a limit, or whose handler has thrown. */
export interface FailedMessage {
  readonly headers: Values;
  readonly body: Uint8Array;
}

export interface CommonOptions {
  /** Default: from the address. */
  readonly login?: string;
  readonly passcode?: string;
  /** Called before each attempt to connect, for a token that expires. It overrides `login` and `passcode`. */
  readonly credentials?: () => Credentials | Promise<Credentials>;
  /** The virtual host. Default: the path of a stomp:// or stomp+ssl:// address, or else "/". */
  readonly host?: string;
  /** Default [10000, 10000], and over WebSocket [0, 10000]. */
  readonly heartBeat?: HeartBeat;
  /** How long connecting, and closing, may take. Default 10,000. */
  readonly timeoutMs?: number;
  readonly reconnect?: ReconnectOptions | false;
  readonly retry?: RetryOptions;
  /** How many frames may wait for a reconnection. Default 10,000. */
  readonly maxWaitingFrames?: number;
  readonly limits?: Partial<Limits>;
  /** Gets each failure that has no promise to reject. Default: `console.error`. */
  readonly onError?: (error: Error, message?: FailedMessage) => void;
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
      Needed<"headers", DeclaredHeaders<S, "CONNECT", Supplied> & Values>
  >;

/** "unknown" stands for options whose names the compiler cannot list, as in a generic function. */
export type OptionName = keyof CommonOptions | "specification" | "handlers" | "headers" | "tls" | "unknown";

/** Headers that the compiler cannot list, as in a generic function, are inferred as this, and go unchecked. */
export type AnyHeaders = Readonly<Record<string, {} | undefined>>;

/** Infers the names of the given options, and the given headers. */
export type Named<Given extends OptionName, Headers> = Inferring<Given, Record<Given, unknown> & { headers?: Headers }>;

/**
 * `Addresses`, or a sentence if a required option is left out or a header is amiss. The compiler's own error, at the
 * options, would spell out the whole specification.
 */
export type AddressesIfComplete<S extends Specification, Given extends OptionName, Headers> = "unknown" extends Given
  ? Addresses
  : Or<
      Or<
        `the option '${LeftOut<ClientOptions<S>, Given>}' is required by this specification`,
        string extends keyof Headers ? never : Mistake<S, Headers, ConnectHeaders<S>>
      >,
      Addresses
    >;

/** The client has its own values for these two, which `headers` may replace. */
type Supplied = "accept-version" | "host";
type ConnectHeaders<S extends Specification> = DeclaredHeaders<S, "CONNECT", Supplied> & { [_ in Supplied]?: unknown };

type LeftOut<Options, Given> = {
  [Name in "handlers" | "headers"]: Name extends Given ? never : Options extends Record<Name, unknown> ? Name : never;
}["handlers" | "headers"];

export interface UntypedOptions extends CommonOptions {
  readonly specification?: Specification;
  readonly handlers?: UntypedHandlers;
  readonly headers?: Values;
}

const OPTIONS: Record<Exclude<OptionName, "unknown">, true> = {
  login: true,
  passcode: true,
  credentials: true,
  host: true,
  headers: true,
  tls: true,
  heartBeat: true,
  timeoutMs: true,
  reconnect: true,
  retry: true,
  maxWaitingFrames: true,
  limits: true,
  onError: true,
  onStateChange: true,
  specification: true,
  handlers: true,
  transport: true,
};

/** In JavaScript, a misspelt option would otherwise be ignored. */
function refuseUnknown(given: object | undefined, known: readonly string[], prefix = ""): void {
  const unknown = Object.keys(given ?? {}).find((name) => !known.includes(name));
  if (unknown) throw new TypeError(`there is no option ${quote(prefix + unknown)}: choose from ${known.join(", ")}`);
}

export type Settings = ReturnType<typeof resolveSettings>;

export function resolveSettings(addresses: Addresses, options: UntypedOptions, defaultTransport: OpenTransport) {
  const { specification = rabbitmq as Specification, reconnect = {}, retry = {} } = options;
  refuseUnknown(options, Object.keys(OPTIONS));
  refuseUnknown(reconnect || {}, ["minDelayMs", "maxDelayMs", "attempts"], "reconnect.");
  refuseUnknown(retry, ["minDelayMs", "maxDelayMs"], "retry.");
  refuseUnknown(options.limits, ["maxHeadBytes", "maxHeaders", "maxBodyBytes"], "limits.");
  if (!specification.isBasedOn(stomp12)) throw new SpecificationError("a client needs an extension of stomp12");
  const logins = [addresses].flat().map((address) => loginFor(address, options));
  if (logins.length === 0) throw new TypeError("the list of addresses is empty");
  const { minDelayMs = 100, maxDelayMs = 10_000, attempts = Infinity } = reconnect || { attempts: 0 };
  const onError: NonNullable<CommonOptions["onError"]> = options.onError ?? ((error) => console.error(error));
  return {
    logins,
    credentials: options.credentials,
    specification,
    retry: { minDelayMs: retry.minDelayMs ?? 1000, maxDelayMs: retry.maxDelayMs ?? 60_000 },
    reconnect: { minDelayMs, maxDelayMs, attempts },
    handlers: options.handlers,
    limits: options.limits,
    timeoutMs: options.timeoutMs ?? 10_000,
    maxWaitingFrames: options.maxWaitingFrames ?? 10_000,
    onError,
    onStateChange: options.onStateChange,
    openTransport: options.transport ?? defaultTransport,
  };
}

/** Where to connect, and the headers of CONNECT there. */
export interface Login {
  readonly url: URL;
  readonly headers: Values & { readonly "heart-beat": HeartBeat };
}

function loginFor(address: string | URL, options: UntypedOptions): Login {
  // The platform's own error would repeat the address, password included.
  if (!URL.canParse(String(address))) throw new TypeError("the address must be a URL, such as stomp://localhost:61613");
  const url = new URL(address);
  const pathHost = url.protocol.startsWith("stomp") ? decodeURIComponent(url.pathname.slice(1)) : "";
  const headers = {
    "accept-version": ["1.0", "1.1", "1.2"],
    host: options.host ?? (pathHost || "/"),
    login: options.login ?? (decodeURIComponent(url.username) || undefined),
    passcode: options.passcode ?? (decodeURIComponent(url.password) || undefined),
    "heart-beat": options.heartBeat ?? defaultHeartBeat(url),
    ...options.headers,
  };
  url.username = url.password = "";
  return { url, headers };
}

/**
 * Over WebSocket the client promises no beats of its own. A hidden tab's timers are too slow to keep the promise,
 * and RabbitMQ 3.10 crashes a connection that has made it when a burst of messages meets its flow control.
 */
function defaultHeartBeat(url: URL): HeartBeat {
  return [url.protocol.startsWith("ws") ? 0 : 10_000, 10_000];
}
