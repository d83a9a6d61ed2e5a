import type { Json } from "../protocols/amqp091/field-value.ts";

const CHOICES: Readonly<Record<string, readonly Json[]>> = {
  "ha-mode": ["all", "exactly", "nodes"],
  "ha-sync-mode": ["automatic", "manual"],
  "ha-promote-on-failure": ["always", "when-synced"],
  "ha-promote-on-shutdown": ["always", "when-synced"],
};

/** The keys of a policy that mirror classic queues in a cluster. */
export const MIRROR_KEYS = ["ha-params", ...Object.keys(CHOICES)];

/** Says what is wrong with a policy's mirroring, if anything. */
export function checkMirroring(settings: Readonly<Record<string, Json>>): string | undefined {
  const { "ha-mode": mode, "ha-params": parameters } = settings;
  const given = MIRROR_KEYS.find((key) => key in settings);
  if (mode === undefined) return given && `${given} needs an ha-mode`;
  for (const [key, choices] of Object.entries(CHOICES)) {
    if (key in settings && !choices.includes(settings[key]!))
      return `${JSON.stringify(settings[key])} is not a valid ${key}: use one of ${choices.map(String).join(", ")}`;
  }
  if (mode === "all") return parameters === undefined ? undefined : "ha-mode 'all' takes no ha-params";
  if (mode === "exactly") {
    const isCount = typeof parameters === "number" && Number.isInteger(parameters) && parameters > 0;
    return isCount ? undefined : "ha-mode 'exactly' needs ha-params to be a whole number from 1 up";
  }
  const areNames =
    Array.isArray(parameters) && parameters.length > 0 && parameters.every((node) => typeof node === "string");
  return areNames ? undefined : "ha-mode 'nodes' needs ha-params to be a list of one or more node names";
}
