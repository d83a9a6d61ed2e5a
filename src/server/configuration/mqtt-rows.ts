import { CONSUMED_TYPE_NAMES } from "../../catalog/queue-types.ts";
import { addressOf, listening, listeningWithTls, proxyProtocol } from "./listener-rows.ts";
import { custom, field, type Row } from "./rows.ts";
import { tlsRows } from "./tls-rows.ts";
import * as value from "./values.ts";

const packetSize = value.size(16, 2 ** 28);

// oxfmt-ignore
export const MQTT_ROWS: readonly Row[] = [
  listening("mqtt", ["mqtt.listeners.tcp.*", "mqtt.listeners.tcp"], { flag: "--mqtt-port <port>", help: "for MQTT, usually 1883 (default: none)" }),
  listening("mqtt+ws", ["web_mqtt.tcp.port", "web_mqtt.tcp.listener"], { flag: "--mqtt-ws-port <port>", help: "for MQTT over WebSocket, usually 15675 (default: none)" }),
  listeningWithTls("mqtts", "ssl_options", ["mqtt.listeners.ssl.*", "mqtt.listeners.ssl"]),
  listeningWithTls("mqtt+wss", "web_mqtt.ssl", ["web_mqtt.ssl.port", "web_mqtt.ssl.listener"]),
  addressOf("mqtt+ws", "web_mqtt.tcp.ip"),
  addressOf("mqtt+wss", "web_mqtt.ssl.ip"),
  ...tlsRows("web_mqtt.ssl"),
  proxyProtocol("mqtt.proxy_protocol", "mqtt", "mqtts"),
  proxyProtocol("web_mqtt.proxy_protocol", "mqtt+ws", "mqtt+wss"),
  loginRow("user", "mqtt.default_user"),
  loginRow("password", "mqtt.default_pass"),
  field("mqttOptions", "exchange", value.text, "mqtt.exchange"),
  field("mqttOptions", "vhost", value.text, "mqtt.vhost"),
  field("mqttOptions", "allowsAnonymous", value.boolean, "mqtt.allow_anonymous"),
  field("mqttOptions", "logsInByCertificate", value.boolean, "mqtt.ssl_cert_login"),
  field("mqttOptions", "clientIdFrom", value.oneOf("distinguished_name", "subject_alternative_name"), "mqtt.ssl_cert_client_id_from"),
  field("mqttOptions", "clientIdNameType", value.oneOf("dns", "ip", "email", "uri"), "mqtt.ssl_cert_login_san_type"),
  field("mqttOptions", "clientIdNameIndex", value.integer(0), "mqtt.ssl_cert_login_san_index"),
  field("mqttOptions", "disconnectsUnauthorized", value.boolean, "mqtt.disconnect_on_unauthorized"),
  field("mqttOptions", "maxSessionExpirySeconds", value.orUnlimited(value.integer(0)), "mqtt.max_session_expiry_interval_seconds"),
  field("mqttOptions", "queueType", value.oneOf(...CONSUMED_TYPE_NAMES), "mqtt.durable_queue_type"),
  field("mqttOptions", "prefetch", value.integer(1, 1024), "mqtt.prefetch"),
  field("mqttOptions", "maxWaitingQos0", value.integer(0), "mqtt.mailbox_soft_limit"),
  field("mqttOptions", "maxConnectBytes", packetSize, "mqtt.max_packet_size_unauthenticated"),
  field("mqttOptions", "maxPacketBytes", packetSize, "mqtt.max_packet_size_authenticated"),
  field("mqttOptions", "topicAliasMaximum", value.integer(0, 65_535), "mqtt.topic_alias_maximum"),
  field("mqttOptions", "isSparkplug", value.boolean, "mqtt.sparkplug"),
  field("mqttOptions", "maxRetainedMessages", value.integer(0), "mqtt.max_retained_messages"),
  field("mqttOptions", "maxRetainedBytes", value.size(1), "mqtt.max_retained_bytes"),
  field("mqttOptions", "wsPath", (text) => value.urlPath(text) || "/", "web_mqtt.ws_path"),
  field("mqttOptions", "maxWebSockets", value.orUnlimited(value.integer(0)), "web_mqtt.max_connections"),
  custom("web_mqtt.allow_origins.*", (choices, text) => {
    const allowedOrigins = [...(choices.mqttOptions?.allowedOrigins ?? []), value.text(text)];
    choices.mqttOptions = { ...choices.mqttOptions, allowedOrigins };
  }),
];

function loginRow(part: "user" | "password", key: string): Row {
  return custom(key, (choices, text) => {
    const defaultLogin = { ...choices.mqttOptions?.defaultLogin, [part]: value.text(text) };
    choices.mqttOptions = { ...choices.mqttOptions, defaultLogin };
  });
}
