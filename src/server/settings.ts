import type { AuthSettings } from "../access/settings.ts";
import type { QueueType } from "../catalog/queue-types.ts";
import type { HttpOptions } from "../gateways/http/options.ts";
import type { MqttOptions } from "../gateways/mqtt/options.ts";
import type { StreamOptions } from "../gateways/stream/options.ts";
import type { UntypedExtension } from "../gateways/stomp/extension.ts";
import type { DefaultLogin } from "../gateways/stomp/login.ts";
import type { StompOptions } from "../gateways/stomp/options.ts";
import type { ReplicationSizes } from "../replication/host.ts";
import type { CertificateLogin } from "../sockets/certificate-login.ts";
import type { ServerTls } from "../sockets/tls-acceptor.ts";
import type { StorageSizes } from "../storage/message-store.ts";
import type { Rules } from "../vhost/rules.ts";
import { type ClusterSettings, DEFAULT_CLUSTER_SETTINGS } from "./cluster/settings.ts";

export interface TlsSettings extends ServerTls {
  /** 0 for a free one. */
  port?: number;
  /** Which part of a client's certificate is its user name, under the EXTERNAL mechanism. */
  loginFrom?: "distinguished_name" | "common_name";
}

/** The paths that TLS options were read from. */
export type TlsFiles = Readonly<Partial<Record<"cert" | "key" | "ca" | "crl", string>>>;

/** A further port for a protocol that has one already. */
interface ExtraListener {
  readonly protocol: string;
  /** By default, `bind`. */
  readonly address?: string | undefined;
  readonly port: number;
}

/** Everything about a node that can be chosen. */
export interface Settings extends ClusterSettings, Rules {
  dataDir: string;
  nodeName: string;
  /** The address that all listeners use. */
  bind: string;
  /** Exceptions to `bind`, by protocol: `amqp`, `amqps` and so on. */
  addresses: Readonly<Record<string, string>>;
  extraListeners: readonly ExtraListener[];
  /** The protocols whose connections must start with a PROXY header. */
  proxyProtocol: readonly string[];
  /** By the name of a setting with TLS options, such as `tls`: the files in which renewed certificates will appear. */
  tlsFiles: Readonly<Record<string, TlsFiles>>;
  /** 0 for a free one, and false for no plain listener. */
  amqpPort: number | false;
  /** Adds an AMQP listener with TLS. Takes Node's options: `key`, `cert`, `ca`, `requestCert` and so on. */
  tls: TlsSettings | undefined;
  /** The management API and Prometheus's metrics: 0 for a free port, and false for none. */
  httpPort: number | false;
  metricsPort: number | false;
  /** Whether `/metrics` answers as `/metrics/per-object` does. */
  perObjectMetrics: boolean;
  /** The management API and the metrics with TLS. */
  httpTls: Omit<TlsSettings, "loginFrom"> | undefined;
  metricsTls: Omit<TlsSettings, "loginFrom"> | undefined;
  httpOptions: Partial<HttpOptions>;
  /** Public host names under which `guest` may use the API. Addresses and private names need no entry. */
  httpAllowedHosts: readonly string[];
  /** STOMP on TCP, and on WebSocket. 0 for a free one, and false for none. */
  stompPort: number | false;
  wsPort: number | false;
  /** The same two with TLS. Each takes a port and Node's options. */
  stompTls: (ServerTls & { port: number }) | undefined;
  wsTls: (ServerTls & { port: number }) | undefined;
  /** Who a STOMP client is if it gives no login, or false to refuse it. */
  stompDefaultLogin: DefaultLogin | false;
  /** For a CONNECT without `host`. By default, `defaultVhost`. */
  stompDefaultVhost: string | undefined;
  stompOptions: Partial<StompOptions>;
  /** The path at which WebSockets are taken. */
  wsPath: string;
  /** Sites whose pages may use the default login and the loopback users, besides those on localhost. */
  wsAllowedOrigins: readonly string[];
  /** Additions to STOMP, and their handlers. */
  stomp: UntypedExtension | undefined;
  /** MQTT on TCP and on WebSocket, and the same two with TLS. Each is off unless it is given. */
  mqttPort: number | false;
  mqttWsPort: number | false;
  mqttTls: (ServerTls & { port: number }) | undefined;
  mqttWsTls: (ServerTls & { port: number }) | undefined;
  mqttOptions: Partial<MqttOptions>;
  /** RabbitMQ's stream protocol, and the same with TLS. Each is off unless it is given. */
  streamPort: number | false;
  streamTls: (ServerTls & { port: number }) | undefined;
  streamOptions: Partial<StreamOptions>;
  /** The SASL mechanisms on offer. EXTERNAL is offered only to a client with a trusted certificate. */
  authMechanisms: readonly string[];
  /** Which part of a client's certificate is its user name, unless `tls.loginFrom` says. */
  certificateLogin: CertificateLogin;
  /** Unless `authMechanisms` was set, AMQP 1.0 offers ANONYMOUS too. */
  hasChosenMechanisms: boolean;
  /** Who a client is under the ANONYMOUS mechanism, if that is on offer. */
  anonymousLogin: { user: string; password: string } | false;
  /** Lets users log in with OAuth 2, LDAP or an HTTP service. */
  auth: AuthSettings | undefined;
  /** Created at the first start, unless definitions are loaded. */
  defaultUser: string;
  /** Needed to create any user but `guest`. */
  defaultPassword: string | undefined;
  defaultUserTags: readonly string[];
  defaultPermissions: Readonly<Record<"configure" | "write" | "read", string>>;
  defaultVhost: string;
  /** These users may log in only from the broker's own machine. `guest` stands for all who have that password too. */
  loopbackUsers: readonly string[];
  /** Users, vhosts, queues and so on, in the format of RabbitMQ's export. They are loaded at each start. */
  definitions: unknown;
  /** Loads `definitions` only if they differ from those last loaded, so that later changes survive a restart. */
  skipUnchangedDefinitions: boolean;
  /** The name that clients and the HTTP API see. It replaces the stored one at each start. */
  clusterName: string | undefined;
  clusterTags: Readonly<Record<string, string>> | undefined;
  /** In seconds. A client may choose another. */
  heartbeat: number;
  channelMax: number;
  frameMax: number;
  maxConnections: number;
  maxMessageBytes: number;
  /** Milliseconds that a delivery may stay unacked before its channel is closed. */
  consumerTimeout: number;
  /** Publishers are blocked above this much resident memory: bytes, or a fraction of what the process may use. */
  memoryLimit: { bytes: number } | { fraction: number };
  /** The bytes of memory that the process may use, if not what the machine and its cgroups say. */
  totalMemory: number | undefined;
  /** Publishers are blocked when the disk would have less than this free. */
  diskFreeLimit: number;
  storage: Partial<StorageSizes>;
  replication: Partial<ReplicationSizes>;
  /** In a cluster, where a new queue goes if neither its arguments nor a policy say. */
  queueLeaderLocator: string;
  /** The type of a durable queue, if neither its arguments nor its vhost say. */
  defaultQueueType: QueueType;
  /** Puts `amq.rabbitmq.event` in this vhost, and opens it to users without the monitoring tag. */
  eventVhost?: string | undefined;
}

export const DEFAULT_SETTINGS: Settings = {
  ...DEFAULT_CLUSTER_SETTINGS,
  dataDir: "leveret-data",
  nodeName: "leveret",
  bind: "127.0.0.1",
  addresses: {},
  extraListeners: [],
  proxyProtocol: [],
  tlsFiles: {},
  amqpPort: 5672,
  tls: undefined,
  httpPort: 15_672,
  metricsPort: 15_692,
  perObjectMetrics: false,
  httpTls: undefined,
  metricsTls: undefined,
  httpOptions: {},
  httpAllowedHosts: [],
  stompPort: 61_613,
  wsPort: 15_674,
  stompTls: undefined,
  wsTls: undefined,
  stompDefaultLogin: { user: "guest", password: "guest", isLocalOnly: true },
  stompDefaultVhost: undefined,
  stompOptions: {},
  wsPath: "/ws",
  wsAllowedOrigins: [],
  stomp: undefined,
  mqttPort: false,
  mqttWsPort: false,
  mqttTls: undefined,
  mqttWsTls: undefined,
  mqttOptions: {},
  streamPort: false,
  streamTls: undefined,
  streamOptions: {},
  authMechanisms: ["PLAIN", "AMQPLAIN", "EXTERNAL"],
  certificateLogin: { from: "distinguished_name" },
  hasChosenMechanisms: false,
  anonymousLogin: { user: "guest", password: "guest" },
  auth: undefined,
  defaultUser: "guest",
  defaultPassword: undefined,
  defaultUserTags: ["administrator"],
  defaultPermissions: { configure: ".*", write: ".*", read: ".*" },
  defaultVhost: "/",
  loopbackUsers: ["guest"],
  definitions: undefined,
  skipUnchangedDefinitions: false,
  clusterName: undefined,
  clusterTags: undefined,
  heartbeat: 60,
  channelMax: 2047,
  frameMax: 131_072,
  maxConnections: 100_000,
  maxMessageBytes: 128 * 2 ** 20,
  consumerTimeout: Infinity,
  memoryLimit: { fraction: 0.6 },
  totalMemory: undefined,
  diskFreeLimit: 50_000_000,
  storage: {},
  replication: {},
  queueLeaderLocator: "client-local",
  defaultQueueType: "classic",
};

/** Fills in the settings that are missing or undefined. */
export function withDefaults(chosen: Partial<Settings>, defaults = DEFAULT_SETTINGS): Settings {
  return { ...defaults, ...Object.fromEntries(Object.entries(chosen).filter(([, value]) => value !== undefined)) };
}
