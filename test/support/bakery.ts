const vhost = "bakery";

/** Definitions with something in every section. */
export const BAKERY = {
  users: [{ name: "baker", password: "baker-secret", tags: ["administrator"], limits: { "max-channels": 50 } }],
  vhosts: [{ name: vhost, description: "Bread and cakes" }],
  permissions: [{ user: "baker", vhost, configure: ".*", write: ".*", read: ".*" }],
  topic_permissions: [{ user: "baker", vhost, exchange: "orders", write: "^bread", read: ".*" }],
  global_parameters: [{ name: "cluster_name", value: "high-street" }],
  parameters: [
    { vhost, component: "vhost-limits", name: "limits", value: { "max-queues": 20 } },
    { vhost, component: "operator_policy", name: "ceiling", value: { pattern: ".*", definition: { "max-length": 9 } } },
  ],
  policies: [{ vhost, name: "small", pattern: "^oven$", "apply-to": "queues", definition: { "max-length": 2 } }],
  exchanges: [{ vhost, name: "orders", type: "topic", durable: true, auto_delete: false, internal: false }],
  queues: [{ vhost, name: "oven", durable: true, auto_delete: false, arguments: { "x-message-ttl": 3_600_000 } }],
  bindings: [{ vhost, source: "orders", destination: "oven", destination_type: "queue", routing_key: "bread.*" }],
};
