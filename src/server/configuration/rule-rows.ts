import type { VhostDefaults } from "../../vhost/rules.ts";
import { type Choices, custom, field, type Row, setting } from "./rows.ts";
import * as value from "./values.ts";

type DefaultOf<Kind extends keyof VhostDefaults> = NonNullable<VhostDefaults[Kind]>[string];

const limit = value.orUnlimited(value.integer(0));
const positive = value.integer(1);
const overwriting = (text: string): "overwrite" | "if-missing" => (value.boolean(text) ? "overwrite" : "if-missing");
const POLICY = "default_policies.operator.*";
/** The keys of an operator policy. In the policy itself they have dashes, and no `classic_queues`. */
const POLICY_KEYS = {
  expires: value.duration,
  message_ttl: value.duration,
  max_length: positive,
  max_length_bytes: value.size(1),
  max_in_memory_length: positive,
  max_in_memory_bytes: value.size(1),
  delivery_limit: positive,
  "classic_queues.ha_mode": value.oneOf("all", "exactly", "nodes"),
  "classic_queues.ha_params": (text: string) => (/^\d+$/.test(text) ? Number(text) : value.list(text)),
  "classic_queues.ha_sync_mode": value.oneOf("automatic", "manual"),
  "classic_queues.queue_version": positive,
};

/** Limits on the whole broker, rules for passwords, and what each new vhost gets. */
// oxfmt-ignore
export const RULE_ROWS: readonly Row[] = [
  setting("maxVhosts", value.orUnlimited(positive), "vhost_max"),
  setting("maxQueues", limit, "cluster_queue_limit"),
  setting("maxExchanges", limit, "cluster_exchange_limit"),
  setting("maxChannelsPerNode", limit, "channel_max_per_node"),
  setting("maxConsumersPerChannel", limit, "consumer_max_per_channel"),
  setting("quorumGroupSize", positive, ["quorum_queue.initial_cluster_size", "quorum_cluster_size"]),
  setting("handshakeTimeout", positive, "handshake_timeout"),
  setting("shovelsArePredeclared", value.boolean, "shovel.topology.predeclared"),
  field("interceptors", "timestamp", overwriting, "message_interceptors.incoming.set_header_timestamp.overwrite"),
  field("interceptors", "routingNode", overwriting, "message_interceptors.incoming.set_header_routing_node.overwrite"),
  tagRow("clusterTags", "cluster_tags.*"),
  tagRow("nodeTags", "node_tags.*"),

  field("passwordRules", "algorithm", value.choice({ rabbit_password_hashing_sha256: "sha256", rabbit_password_hashing_sha512: "sha512" }), "password_hashing_module"),
  field("passwordRules", "minLength", value.integer(0), "credential_validator.min_length"),
  field("passwordRules", "pattern", value.pattern, "credential_validator.regexp"),
  custom("credential_validator.validation_backend", setValidator),

  defaultRow("users", "vhostPattern", value.pattern, "default_users.*.vhost_pattern"),
  defaultRow("users", "password", value.text, "default_users.*.password"),
  defaultRow("users", "tags", value.list, "default_users.*.tags"),
  ...(["configure", "write", "read"] as const).map((right) => defaultRow("users", right, value.pattern, `default_users.*.${right}`)),

  defaultRow("limits", "vhostPattern", value.pattern, "default_limits.vhosts.*.pattern"),
  defaultRow("limits", "maxConnections", positive, "default_limits.vhosts.*.max_connections"),
  defaultRow("limits", "maxQueues", positive, "default_limits.vhosts.*.max_queues"),

  defaultRow("operatorPolicies", "vhostPattern", value.pattern, `${POLICY}.vhost_pattern`),
  defaultRow("operatorPolicies", "pattern", value.pattern, `${POLICY}.queue_pattern`),
  defaultRow("operatorPolicies", "applyTo", value.oneOf("all", "queues", "classic_queues", "quorum_queues", "streams"), `${POLICY}.apply_to`),
  ...Object.entries(POLICY_KEYS).map(([key, parse]) => {
    const name = key.replace("classic_queues.", "").replaceAll("_", "-");
    return defaultRow("operatorPolicies", "definition", (text, current) => ({ ...current, [name]: parse(text) }), `${POLICY}.${key}`);
  }),
];

/** One field of the default that the key's `*` names. */
function defaultRow<Kind extends keyof VhostDefaults, Field extends keyof DefaultOf<Kind>>(
  kind: Kind,
  name: Field,
  parse: (text: string, current: DefaultOf<Kind>[Field] | undefined) => DefaultOf<Kind>[Field],
  key: string,
): Row {
  return custom(key, (choices, text, { label }) => {
    const all = choices.vhostDefaults?.[kind];
    const current = all?.[label] as DefaultOf<Kind> | undefined;
    const changed = { ...current, [name]: parse(text, current?.[name]) };
    choices.vhostDefaults = { ...choices.vhostDefaults, [kind]: { ...all, [label]: changed } };
  });
}

function tagRow(name: "clusterTags" | "nodeTags", key: string): Row {
  return custom(key, (choices, text, { label }) => void (choices[name] = { ...choices[name], [label]: text }));
}

/** `min_length` and `regexp` hold whenever they are given, so the choice of a validator only brings its default. */
function setValidator(choices: Choices, text: string): void {
  const defaults = value.choice({
    rabbit_credential_validator_accept_everything: {},
    rabbit_credential_validator_min_password_length: { minLength: 5 },
    rabbit_credential_validator_password_regexp: {},
  });
  choices.passwordRules = { ...defaults(text), ...choices.passwordRules };
}
