import { mkdtemp, rm } from "node:fs/promises";
import { isIPv6 } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type {
  CommandName,
  ExtensionKey,
  ExtensionNames,
  IfAllHandled,
  StompExtension,
} from "../gateways/stomp/extension.ts";
import type { rabbitmq } from "../protocols/stomp/rabbitmq.ts";
import type { Specification } from "../protocols/stomp/specification.ts";
import type { DropReason } from "../queue/settings.ts";
import { yieldTurn } from "../runtime/clock.ts";
import { type Logger, silentLogger } from "../runtime/logger.ts";
import { MovableClock } from "../runtime/movable-clock.ts";
import type { Core } from "./core.ts";
import { refuseUnknownOptions } from "./known-options.ts";
import { startNode } from "./node.ts";
import { DEFAULT_SETTINGS, type Settings, withDefaults } from "./settings.ts";

export interface BrokerOptions<S extends Specification = typeof rabbitmq> extends Partial<Omit<Settings, "stomp">> {
  /** Additions to STOMP, and their handlers. STOMP itself is off unless `stompPort` or `wsPort` is given. */
  stomp?: StompExtension<S>;
  /** Any logger with pino's methods. Without one the broker is quiet. */
  logger?: Logger;
}

export interface BrokerStatistics {
  /** The messages that the broker has dropped by rule, by reason. */
  dropped: Record<DropReason, number>;
  connections: number;
}

export interface EmbeddedBroker {
  /** With the default user's credentials and the default vhost. */
  readonly amqpUrl: string;
  readonly amqpPort: number;
  /** Set if `tls` was given. */
  readonly amqpsUrl: string | undefined;
  readonly amqpsPort: number | undefined;
  /** Each is set if its port was given, 0 for a free one. They hold no credentials, which `fetch` would refuse. */
  readonly httpUrl: string | undefined;
  readonly httpsUrl: string | undefined;
  readonly metricsUrl: string | undefined;
  /** Each is set if its port was asked for. A WebSocket's has no credentials: they go in CONNECT. */
  readonly stompUrl: string | undefined;
  readonly stompTlsUrl: string | undefined;
  readonly wsUrl: string | undefined;
  readonly wssUrl: string | undefined;
  /** Each is set if its port was asked for. They hold no credentials. */
  readonly mqttUrl: string | undefined;
  readonly mqttsUrl: string | undefined;
  readonly mqttWsUrl: string | undefined;
  /** For the stream protocol, as `rabbitmq-stream://` and `rabbitmq-stream+tls://`. Each is set if it was asked for. */
  readonly streamUrl: string | undefined;
  readonly streamTlsUrl: string | undefined;
  readonly dataDir: string;
  statistics(): BrokerStatistics;
  /**
   * Moves the broker's clock on, so that times to live, delays and back-offs run out. Clients stay connected. Resolves
   * when what became due has been done.
   */
  advanceTime(milliseconds: number): Promise<void>;
  /** Stops the broker, and removes its data folder if that was a temporary one. */
  close(): Promise<void>;
  /** The same as `close`, for `await using`. */
  [Symbol.asyncDispose](): Promise<void>;
}

/** Starts a broker in this process: on a free port and in a temporary folder, unless told otherwise. */
export function startBroker<
  S extends Specification = typeof rabbitmq,
  Given extends ExtensionKey = ExtensionKey,
  Handled extends CommandName = CommandName,
>(
  this: IfAllHandled<S, Given, Handled>,
  options?: BrokerOptions<S> & { stomp?: ExtensionNames<Given, Handled> },
): Promise<EmbeddedBroker>;
export async function startBroker({ logger = silentLogger, ...options }: BrokerOptions = {}): Promise<EmbeddedBroker> {
  refuseUnknownOptions(options);
  const dataDir = options.dataDir ?? (await mkdtemp(join(tmpdir(), "leveret-")));
  const cleanUp = async (): Promise<void> => {
    if (options.dataDir === undefined) await rm(dataDir, { recursive: true, force: true });
  };
  const tls = options.tls && { port: 0, ...options.tls };
  const httpTls = options.httpTls && { port: 0, ...options.httpTls };
  const metricsTls = options.metricsTls && { port: 0, ...options.metricsTls };
  const defaults: Settings = {
    ...DEFAULT_SETTINGS,
    amqpPort: 0,
    clusterPort: 0,
    httpPort: false,
    metricsPort: false,
    stompPort: false,
    wsPort: false,
  };
  const settings = withDefaults({ ...options, dataDir, tls, httpTls, metricsTls }, defaults);
  const clock = new MovableClock();
  const node = await startNode(settings, logger, clock).catch(async (error: unknown) => {
    await cleanUp();
    throw error;
  });

  const { broker } = node.core;
  const urlFor = (scheme: string): string | undefined => {
    const port = node.ports.get(scheme);
    return port === undefined ? undefined : connectionUrl(scheme, port, settings);
  };
  const originOf = (scheme: string, protocol = scheme): string | undefined => {
    const url = urlFor(protocol);
    return url && `${scheme}://${new URL(url).host}`;
  };
  const close = (): Promise<void> => node.close().finally(cleanUp);
  let advancing = Promise.resolve();
  return {
    amqpUrl: (urlFor("amqp") ?? urlFor("amqps"))!,
    amqpPort: (node.ports.get("amqp") ?? node.ports.get("amqps"))!,
    amqpsUrl: urlFor("amqps"),
    amqpsPort: node.ports.get("amqps"),
    httpUrl: originOf("http"),
    httpsUrl: originOf("https"),
    metricsUrl: originOf("http", "metrics") ?? originOf("https", "metrics+ssl"),
    stompUrl: urlFor("stomp"),
    stompTlsUrl: urlFor("stomp+ssl"),
    wsUrl: urlFor("ws"),
    wssUrl: urlFor("wss"),
    mqttUrl: originOf("mqtt"),
    mqttsUrl: originOf("mqtts"),
    mqttWsUrl: (originOf("ws", "mqtt+ws") ?? originOf("wss", "mqtt+wss"))?.concat(settings.mqttOptions.wsPath ?? "/ws"),
    streamUrl: urlFor("stream")?.replace("stream", "rabbitmq-stream"),
    streamTlsUrl: urlFor("stream+ssl")?.replace("stream+ssl", "rabbitmq-stream+tls"),
    dataDir: node.dataDir,
    statistics: () => ({ dropped: { ...broker.context.dropped }, connections: broker.clients.size }),
    async advanceTime(milliseconds) {
      if (!Number.isSafeInteger(milliseconds) || milliseconds < 0) {
        throw new RangeError(`advanceTime takes a whole number of milliseconds from 0 up, not ${milliseconds}`);
      }
      if (node.core.multiNode) throw new Error("advanceTime is for a single node: a cluster's clocks must agree");
      await (advancing = advancing.then(() => clock.advance(milliseconds, () => settle(node.core))));
    },
    close,
    [Symbol.asyncDispose]: close,
  };
}

/** A dead letter is stored, forwarded, stored again and settled, and each of these takes a turn or a commit. */
const QUIET_TURNS = 8;
/** Clients that go on publishing keep the journal busy for ever. */
const MAX_SETTLING_TURNS = 256;

/** Waits until the journal has had nothing to commit for several turns. */
async function settle({ broker, store }: Core): Promise<void> {
  const { clock } = broker.context.turn;
  for (let turns = 0, quiet = 0; quiet < QUIET_TURNS && turns < MAX_SETTLING_TURNS; turns++) {
    await yieldTurn(clock);
    if (broker.phase === "stopping") return;
    const barrier = store.barrier();
    quiet = barrier.isPending ? 0 : quiet + 1;
    await barrier.outcome();
  }
}

function connectionUrl(scheme: string, port: number, settings: Settings): string {
  const { defaultUser, defaultPassword = "guest", defaultVhost } = settings;
  const bind = settings.addresses[scheme] ?? settings.bind;
  const host = bind === "0.0.0.0" || bind === "::" ? "127.0.0.1" : isIPv6(bind) ? `[${bind}]` : bind;
  if (scheme.startsWith("ws")) return `${scheme}://${host}:${port}${settings.wsPath}`;
  const path = defaultVhost === "/" ? "" : `/${encodeURIComponent(defaultVhost)}`;
  return `${scheme}://${encodeURIComponent(defaultUser)}:${encodeURIComponent(defaultPassword)}@${host}:${port}${path}`;
}
