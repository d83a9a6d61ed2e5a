import type { Queue } from "./shapes.ts";

export interface Setting {
  readonly key: string;
  readonly value: unknown;
  readonly source: string;
}

type Settled = Pick<Queue, "arguments" | "effective_policy_definition" | "policy" | "operator_policy">;

/** Of two limits the lower holds. Otherwise an operator policy comes first, then the argument, then the policy. */
export function effectiveSettings(queue: Settled, imposed: Queue["arguments"] = {}): Setting[] {
  const settings = new Map<string, Setting>();
  for (const [name, value] of Object.entries(queue.arguments)) {
    const key = name.replace(/^x-/, "");
    settings.set(key, { key, value, source: "argument" });
  }
  for (const [key, value] of Object.entries(queue.effective_policy_definition)) {
    const isImposed = key in imposed && JSON.stringify(imposed[key]) === JSON.stringify(value);
    const source = isImposed ? `operator policy ${queue.operator_policy}` : `policy ${queue.policy}`;
    const stated = settings.get(key)?.value;
    const areLimits = typeof stated === "number" && typeof value === "number";
    const wins = areLimits ? value >= 0 && (value < stated || stated < 0) : isImposed;
    if (stated === undefined) settings.set(key, { key, value, source });
    else if (wins) settings.set(key, { key, value, source: `${source}, over the argument` });
    else settings.set(key, { key, value: stated, source: `argument, over ${source}` });
  }
  return [...settings.values()];
}
