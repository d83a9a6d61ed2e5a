import { QUEUE_TYPE_NAMES } from "../../catalog/queue-types.ts";
import { LOG_FORMATS, LOG_LEVELS } from "../log-settings.ts";
import { AUTH_ROWS } from "./auth-rows.ts";
import { CLUSTER_ROWS } from "./cluster-rows.ts";
import { FIRST_USER_ROWS } from "./first-user-rows.ts";
import { HTTP_ROWS } from "./http-rows.ts";
import { listening, listeningWithTls, proxyProtocol } from "./listener-rows.ts";
import { LOGIN_ROWS } from "./login-rows.ts";
import { MQTT_ROWS } from "./mqtt-rows.ts";
import { custom, field, reloadable, type Row, setting } from "./rows.ts";
import { RULE_ROWS } from "./rule-rows.ts";
import { STOMP_ROWS } from "./stomp-rows.ts";
import { STREAM_ROWS } from "./stream-rows.ts";
import { tlsRows } from "./tls-rows.ts";
import * as value from "./values.ts";

const logLevel = value.choice({
  ...Object.fromEntries(LOG_LEVELS.map((level) => [level, level])),
  notice: "info",
  warning: "warn",
  critical: "error",
  alert: "error",
  emergency: "error",
  none: "silent",
});
const logFormat = value.choice({ ...Object.fromEntries(LOG_FORMATS.map((name) => [name, name])), plaintext: "text" });

/** Every setting of `leveret serve`. A flag is also a variable: `--data-dir` is `LEVERET_DATA_DIR`. */
// oxfmt-ignore
export const TABLE: readonly Row[] = [
  setting("dataDir", value.path, "data_dir", { flag: "--data-dir <folder>", help: "where messages and definitions are kept" }),
  setting("bind", value.address, "bind", { flag: "--bind <address>", help: "the address for AMQP, the HTTP API, and listeners whose port is given" }),
  listening("amqp", ["listeners.tcp.*", "listeners.tcp"], { flag: "--amqp-port <port>", help: "for AMQP; 0 for a free one, or none" }),
  proxyProtocol("proxy_protocol", "amqp", "amqps"),
  ...HTTP_ROWS,
  ...STOMP_ROWS,
  ...MQTT_ROWS,
  ...STREAM_ROWS,
  setting("nodeName", value.text, "node_name", { flag: "--node-name <name>", help: "this node's name" }),
  ...CLUSTER_ROWS,
  setting("definitionsPath", value.path, ["load_definitions", "management.load_definitions", "definitions.local.path"], { flag: "--definitions <file>", help: "users, queues and so on to load, as RabbitMQ exports them" }),
  setting("skipUnchangedDefinitions", value.boolean, "definitions.skip_if_unchanged"),
  ...reloadable(setting("logLevel", logLevel, ["log.console.level", "log.default.level"], { flag: "--log-level <level>", help: `${LOG_LEVELS.join(", ")} (default: info)` })),
  setting("logFormat", logFormat, "log.console.formatter", { flag: "--log-format <format>", help: "text or json (default: text on a terminal, else json)" }),
  custom("log.console", (_, text) => void value.boolean(text)),
  ...reloadable(
    custom("log.file", (choices, text, { folder }) => {
      choices.logFile = { folder, ...choices.logFile, path: text === "false" ? undefined : value.text(text) };
    }),
    field("logFile", "folder", value.path, "log.dir"),
    field("logFile", "level", logLevel, "log.file.level"),
    field("logFile", "format", logFormat, "log.file.formatter"),
    field("logFile", "maxBytes", value.size(0), "log.file.rotation.size"),
    field("logFile", "keptCount", value.integer(0, 10_000), "log.file.rotation.count"),
  ),
  setting("clusterName", value.text, "cluster_name"),

  ...FIRST_USER_ROWS,
  ...LOGIN_ROWS,
  ...RULE_ROWS,
  ...AUTH_ROWS,

  listeningWithTls("amqps", "ssl_options", ["listeners.ssl.*", "listeners.ssl"]),
  ...tlsRows("ssl_options"),
  ...reloadable(setting("tlsHandshakeTimeout", value.integer(1), "ssl_handshake_timeout")),

  setting("defaultQueueType", value.oneOf(...QUEUE_TYPE_NAMES), "default_queue_type"),
  setting("maxConnections", value.orUnlimited(value.integer(1)), ["connection_max", "ranch_connection_max"]),
  setting("maxMessageBytes", value.size(1, 2 ** 29), "max_message_size"),
  setting("consumerTimeout", value.orUnlimited(value.integer(1)), "consumer_timeout"),
  ...reloadable(
    setting("eventVhost", value.text, "event_exchange.vhost"),
  setting("heartbeat", value.integer(0, 65_535), "heartbeat"),
    setting("channelMax", value.integer(0, 65_535), "channel_max"),
    setting("frameMax", value.size(4096, 2 ** 27), "frame_max"),
    setting("memoryLimit", (text) => ({ fraction: share(text) }), "vm_memory_high_watermark.relative"),
    setting("memoryLimit", (text) => ({ bytes: value.bytes(text) }), "vm_memory_high_watermark.absolute"),
    setting("totalMemory", value.size(1), "total_memory_available_override_value"),
    custom("disk_free_limit.absolute", (choices, text) => void Object.assign(choices, { diskFreeLimit: value.bytes(text), diskFreeFactor: undefined })),
    setting("diskFreeFactor", value.fraction, "disk_free_limit.relative"),
  ),
];

function share(text: string): number {
  return value.fraction(text) <= 1 ? value.fraction(text) : value.refuse("use a number from 0 to 1, such as 0.6");
}
