// oxfmt-ignore
export const SECTION_NAMES = [
  "users", "vhosts", "permissions", "topic_permissions", "global_parameters", "parameters", "policies", "exchanges",
  "queues", "bindings",
] as const;

export type SectionName = (typeof SECTION_NAMES)[number];

/** Says why this JSON is not a file of definitions, if it is not. The entries are checked when they are imported. */
export function whyNotDefinitions(json: unknown): string | undefined {
  if (!isObject(json)) return "definitions must be a JSON object";
  // A failed download leaves the API's refusal in the file.
  if (typeof json.error === "string")
    return "this is an error that the HTTP API answered with: export the definitions again";
  if (Object.keys(json).length === 0 || SECTION_NAMES.some((name) => name in json)) return undefined;
  return `these are not definitions, which have at least one of the sections ${SECTION_NAMES.join(", ")}`;
}

/** The vhosts that the file puts something in. `undefined` stands for the entries that name none. */
export function vhostsNamedIn(json: Readonly<Record<string, unknown>>): Set<unknown> {
  const entries = ["parameters", "policies", "exchanges", "queues", "bindings"].flatMap((name) => json[name]);
  return new Set(entries.filter(isObject).map(({ vhost }) => vhost));
}

export function isOfOneVhost(json: Readonly<Record<string, unknown>>): boolean {
  const named = vhostsNamedIn(json);
  return "rabbit_version" in json && !("vhosts" in json) && named.size === 1 && named.has(undefined);
}

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}
