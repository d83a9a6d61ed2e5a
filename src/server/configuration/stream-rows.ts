import { listening, listeningWithTls, proxyProtocol } from "./listener-rows.ts";
import { field, type Row, setting } from "./rows.ts";
import * as value from "./values.ts";

const port = value.integer(1, 65_535);
const frameSize = value.size(1024, 2 ** 30);

// oxfmt-ignore
export const STREAM_ROWS: readonly Row[] = [
  listening("stream", ["stream.listeners.tcp.*", "stream.listeners.tcp"], { flag: "--stream-port <port>", help: "for RabbitMQ's stream protocol, usually 5552 (default: none)" }),
  listeningWithTls("stream+ssl", "ssl_options", ["stream.listeners.ssl.*", "stream.listeners.ssl"]),
  proxyProtocol("stream.proxy_protocol", "stream", "stream+ssl"),
  field("streamOptions", "advertisedHost", value.text, "stream.advertised_host"),
  field("streamOptions", "advertisedPort", port, "stream.advertised_port"),
  field("streamOptions", "advertisedTlsHost", value.text, "stream.advertised_tls_host"),
  field("streamOptions", "advertisedTlsPort", port, "stream.advertised_tls_port"),
  field("streamOptions", "frameMax", (text) => (text === "0" ? 0 : frameSize(text)), "stream.frame_max"),
  field("streamOptions", "initialFrameMax", frameSize, "stream.initial_frame_max"),
  field("streamOptions", "heartbeat", value.integer(0, 65_535), "stream.heartbeat"),
  field("streamOptions", "requestTimeout", value.integer(1, 2 ** 31 - 1), "stream.request_timeout"),
  setting("maxSuperStreamPartitions", value.orUnlimited(value.integer(1)), "stream.max_super_stream_partitions"),
];
