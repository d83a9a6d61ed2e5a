import type { Settings } from "./settings.ts";
import type { TlsName } from "./certificates.ts";

/** A setting that holds a port, or false for no listener. */
type PortName = {
  [Name in keyof Settings]: false extends Settings[Name] ? (0 extends Settings[Name] ? Name : never) : never;
}[keyof Settings];

type ListenerKind = {
  /** The flag or key with which a user chooses another port. */
  readonly chosenBy: string;
  /** RabbitMQ's name for it in the HTTP API. */
  readonly listedAs: string;
} & ({ readonly port: PortName } | { readonly tls: TlsName; readonly defaultPort: number });

/**
 * Every kind of listener for clients, by the name that it has in the log and in `Settings.addresses`. A row here, its
 * keys in the configuration's table and a call of `Listeners.open` give a protocol several ports, PROXY and renewals.
 */
// oxfmt-ignore
export const LISTENER_KINDS = {
  amqp: { port: "amqpPort", chosenBy: "--amqp-port", listedAs: "amqp" },
  amqps: { tls: "tls", defaultPort: 5671, chosenBy: "listeners.ssl.default", listedAs: "amqp/ssl" },
  http: { port: "httpPort", chosenBy: "--http-port", listedAs: "http" },
  https: { tls: "httpTls", defaultPort: 15_671, chosenBy: "management.ssl.port", listedAs: "https" },
  metrics: { port: "metricsPort", chosenBy: "--metrics-port", listedAs: "http/prometheus" },
  "metrics+ssl": { tls: "metricsTls", defaultPort: 15_691, chosenBy: "prometheus.ssl.port", listedAs: "https/prometheus" },
  stomp: { port: "stompPort", chosenBy: "--stomp-port", listedAs: "stomp" },
  "stomp+ssl": { tls: "stompTls", defaultPort: 61_614, chosenBy: "stomp.listeners.ssl.default", listedAs: "stomp/ssl" },
  ws: { port: "wsPort", chosenBy: "--ws-port", listedAs: "http/web-stomp" },
  wss: { tls: "wsTls", defaultPort: 15_673, chosenBy: "web_stomp.ssl.port", listedAs: "https/web-stomp" },
  mqtt: { port: "mqttPort", chosenBy: "--mqtt-port", listedAs: "mqtt" },
  mqtts: { tls: "mqttTls", defaultPort: 8883, chosenBy: "mqtt.listeners.ssl.default", listedAs: "mqtt/ssl" },
  "mqtt+ws": { port: "mqttWsPort", chosenBy: "--mqtt-ws-port", listedAs: "http/web-mqtt" },
  "mqtt+wss": { tls: "mqttWsTls", defaultPort: 15_676, chosenBy: "web_mqtt.ssl.port", listedAs: "https/web-mqtt" },
  stream: { port: "streamPort", chosenBy: "--stream-port", listedAs: "stream" },
  "stream+ssl": { tls: "streamTls", defaultPort: 5551, chosenBy: "stream.listeners.ssl.default", listedAs: "stream/ssl" },
} as const satisfies Record<string, ListenerKind>;

export type Protocol = keyof typeof LISTENER_KINDS;

/** Where a protocol listens, its main port first. Empty if it is off. */
export function endpointsOf(protocol: Protocol, settings: Settings): { host: string; port: number }[] {
  const kind = LISTENER_KINDS[protocol];
  const tls = "tls" in kind && settings[kind.tls];
  const port = "port" in kind ? settings[kind.port] : tls ? (tls.port ?? kind.defaultPort) : false;
  if (port === false) return [];
  const extras = settings.extraListeners.filter((extra) => extra.protocol === protocol);
  return [{ address: settings.addresses[protocol], port }, ...extras]
    .map((each) => ({ host: each.address ?? settings.bind, port: each.port }))
    .filter(
      (each, index, all) =>
        each.port === 0 || index === all.findIndex((other) => other.host === each.host && other.port === each.port),
    );
}
