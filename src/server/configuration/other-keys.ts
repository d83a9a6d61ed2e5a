// RabbitMQ's keys that are not settings of Leveret's. A name here also stands for every key under it.

// oxfmt-ignore
const TLS_PREFIXES = [
  "ssl_options", "management.ssl", "prometheus.ssl", "web_stomp.ssl", "web_mqtt.ssl", "auth_http.ssl_options",
  "auth_ldap.ssl_options",
];
/** Only a server has a use for these. */
const SERVER_TLS = ["client_renegotiation", "dh", "dhfile", "honor_cipher_order", "reuse_sessions"];
// oxfmt-ignore
const TLS_TUNING = [
  "backlog", "bypass_pem_cache", "compress", "honor_ecc_order", "idle_timeout", "inactivity_timeout", "log_alert",
  "log_level", "max_keepalive", "request_timeout", "secure_renegotiate", "shutdown_timeout",
];

/** They tune the Erlang runtime, or parts of RabbitMQ that Leveret does without. */
// oxfmt-ignore
const WITHOUT_EFFECT = [
  "auth_ldap.group_lookup_base", "auth_ldap.idle_timeout", "auth_ldap.log", "auth_ldap.other_bind",
  "background_gc_enabled", "background_gc_target_interval", "channel_operation_timeout", "channel_tick_interval",
  "classic_queue", "cluster_formation", "cluster_keepalive_interval", "cluster_partition_handling",
  "collect_statistics", "collect_statistics_interval", "dead_letter_worker_consumer_prefetch",
  "definitions.hashing", "delegate_count", "deprecated_features", "distribution",
  "erlang", "hipe_compile", "initial_frame_max", "lazy_queue_explicit_gc_run_operation_threshold",
  "log", "management.db_cache_multiplier", "management.disable_stats", "management.enable_queue_totals",
  "management.http_log_dir", "management.rates_mode", "management.sample_retention_policies", "management.tcp",
  "management_agent", "memory_monitor_interval", "message_interceptors", "mirroring_flow_control",
  "mirroring_sync_batch_size", "mirroring_sync_max_throughput", "mnesia_table_loading_retry_limit",
  "mnesia_table_loading_retry_timeout", "msg_store_file_size_limit", "net_ticktime",
  "num_acceptors", "prometheus.tcp", "queue_explicit_gc_run_operation_threshold",
  "queue_index_embed_msgs_below", "queue_index_max_journal_entries",
  "quorum_commands_soft_limit", "quorum_queue", "raft", "reverse_dns_lookups", "socket_writer",
  "stomp.num_acceptors", "stomp.tcp_listen_options", "stream", "sysmon_handler",
  "tcp_listen_options", "vm_memory_calculation_strategy",
  "vm_memory_high_watermark_paging_ratio", "web_stomp.cowboy_opts", "web_stomp.tcp",
  "web_stomp.ws_opts",
  "aws", "credentials_obfuscation", "default_worker_pool_size", "distributed_cookie", "event_exchange.protocol",
  "exchange_types", "federation", "link_max_per_session", "message_store_shutdown_timeout",
  "metadata_store", "motd_file", "nodename", "prevent_startup_if_node_was_reset", "product",
  "prometheus.filter_aggregated_queue_metrics_pattern", "runtime_parameters", "session_max_per_connection",
  "shovel", "ssl_allow_poodle_attack", "tracing", "vhost_restart_strategy",
  "web_stomp.num_acceptors", "web_stomp.use_file_handle_cache", "management.delegate_count",
  "mqtt.login_timeout", "mqtt.max_connections", "mqtt.message_interceptors", "mqtt.num_acceptors",
  "mqtt.retained_message_store", "mqtt.retained_message_store_dets_sync_interval", "mqtt.subscription_ttl",
  "mqtt.tcp_listen_options", "web_mqtt.cowboy_opts", "web_mqtt.num_acceptors",
  "web_mqtt.tcp", "web_mqtt.use_file_handle_cache", "web_mqtt.ws_opts",
  ...TLS_PREFIXES.flatMap((prefix) => TLS_TUNING.map((key) => `${prefix}.${key}`)),
  ...["auth_http", "auth_ldap"].flatMap((client) => SERVER_TLS.map((key) => `${client}.ssl_options.${key}`)),
];

/**
 * Keys that cannot be ignored, because they protect something or clients rely on them. Each lists the values that are
 * accepted, since they ask for what Leveret does anyway.
 */
const UNSUPPORTED: Readonly<Record<string, readonly string[]>> = {
  auth_backends: [],
  auth_cache: [],
  auth_http: [],
  auth_ldap: [],
  auth_oauth2: [],
  definitions: [],
  "definitions.import_backend": ["local_filesystem"],
  "event_exchange.vhost": ["/"],
  http_dispatch: [],
  management: [],
  "management.require_auth_for_api_reference": ["true", "false"],
  mqtt: [],
  prometheus: [],
  queue_types: ["true"],
  ssl_options: [],
  stomp: [],
  trust_store: [],
  web_mqtt: [],
  web_stomp: [],
};

/** What to do instead, where a key that has no effect leaves something undone. */
const ADVICE = {
  cluster_formation: "nodes find each other through etcd: set etcd.endpoints",
  distributed_cookie: "nodes share a secret: set cluster.secret_file",
  "log.file.rotation": "use log.file.rotation.size, or logrotate",
  "mqtt.login_timeout": "handshake_timeout holds for MQTT too",
  "mqtt.max_connections": "connection_max counts the connections of all protocols",
  "mqtt.subscription_ttl": "set mqtt.max_session_expiry_interval_seconds",
  nodename: "set node_name",
  "stream.max_connections": "connection_max counts the connections of all protocols",
};

export function adviceFor(key: string): string | undefined {
  return Object.entries(ADVICE).find(([name]) => isUnder(key, name))?.[1];
}

function isUnder(key: string, name: string): boolean {
  return key === name || key.startsWith(`${name}.`);
}

export const OTHER_KEYS = [...WITHOUT_EFFECT, ...Object.keys(UNSUPPORTED)];

/** The longest name that the key starts with decides. */
export function judgeOtherKey(key: string, value: string): "met" | "without-effect" | "unsupported" | "unknown" {
  const names = OTHER_KEYS.filter((name) => isUnder(key, name));
  const name = names.toSorted((left, right) => right.length - left.length)[0];
  if (name === undefined) return "unknown";
  if (WITHOUT_EFFECT.includes(name)) return "without-effect";
  return UNSUPPORTED[name]!.includes(value) ? "met" : "unsupported";
}
