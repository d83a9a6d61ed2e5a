import { TABLE } from "../../dist/server/configuration/table.js";
import { code, groupBy, list, plain } from "./markdown.js";

/** Each of these prefixes is followed by the same keys as its first one. */
const SAME_KEYS = [
  ["ssl_options", "management.ssl", "prometheus.ssl", "web_stomp.ssl", "web_mqtt.ssl"],
  ["auth_oauth2.https", "auth_http.ssl_options", "auth_ldap.ssl_options"],
  ["auth_oauth2", "auth_oauth2.resource_servers.*", "auth_oauth2.oauth_providers.*"],
  ["management", "management.oauth_resource_servers.*"],
];
/** Keys are listed under their first part, or under the longest of these that they begin with. */
const LONG_PREFIXES = [
  "auth_oauth2.https",
  "default_policies.operator.*",
  "default_limits.vhosts.*",
  "default_users.*",
];

export function settingsPage() {
  const flags = TABLE.filter(({ flag }) => flag).map(
    ({ flag, keys, help }) => `**${code(flag.split(" ")[0])}** (${code(keys[0])}): ${plain(help)}`,
  );
  const variables = TABLE.flatMap(({ variable }) => variable ?? []);
  const keys = withoutRepeats(TABLE.flatMap((row) => row.keys)).toSorted();
  const isAlone = (key) => keys.filter((other) => prefixOf(other) === prefixOf(key)).length === 1;
  const groups = groupBy(keys, (key) => (isAlone(key) ? "" : prefixOf(key))).toSorted(([left], [right]) =>
    left.localeCompare(right),
  );
  return [
    "# Flags and keys",
    "## Flags of `leveret serve`",
    "Each is shown with its key in [the file](configuration.md), and is also a variable: `--data-dir` is `LEVERET_DATA_DIR`.",
    list(flags),
    `The other variables are ${variables.map(code).join(", ")}.`,
    "## Keys",
    "RabbitMQ's keys mean what they mean there, and a `*` stands for any word or number.",
    list(groups.map((group) => describeGroup(...group))),
  ];
}

function withoutRepeats(keys) {
  const isRepeat = (key) =>
    SAME_KEYS.some(([first, ...others]) =>
      others.some((prefix) => key.startsWith(`${prefix}.`) && keys.includes(first + key.slice(prefix.length))),
    );
  return keys.filter((key) => !isRepeat(key));
}

function prefixOf(key) {
  return LONG_PREFIXES.find((prefix) => key.startsWith(`${prefix}.`)) ?? key.slice(0, Math.max(0, key.indexOf(".")));
}

function describeGroup(prefix, keys) {
  const names = keys.map((key) => code(key.slice(prefix && prefix.length + 1))).join(", ");
  if (prefix === "") return `**General:** ${names}`;
  const others = SAME_KEYS.find(([first]) => first === prefix)?.slice(1);
  const note = others ? `. Those that apply also go under ${others.map(code).join(", ")}` : "";
  return `**Under ${code(prefix)}:** ${names}${note}`;
}
