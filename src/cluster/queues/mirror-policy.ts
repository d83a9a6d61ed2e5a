import type { AppliedPolicies } from "../../catalog/policies.ts";

type Settings = AppliedPolicies["settings"];

export interface MirrorChoice {
  /** The nodes that have a copy now: the leader, then its mirrors. */
  readonly holders: readonly string[];
  /** Every node of the cluster. */
  readonly all: readonly string[];
  /** The nodes that could take a copy now, best first. */
  readonly available: readonly string[];
}

/** The nodes that a policy wants a copy on, the leader's included. None if it asks for no mirroring. */
export function wantedNodes(settings: Settings, { holders, all, available }: MirrorChoice): string[] {
  const parameters = settings["ha-params"];
  switch (settings["ha-mode"]) {
    case "all":
      return [...all];
    case "exactly":
      return [...new Set([...holders, ...available])].slice(0, Number(parameters));
    case "nodes": {
      const named = all.filter((node) => Array.isArray(parameters) && parameters.includes(node));
      return named.length > 0 ? named : holders.slice(0, 1);
    }
    default:
      return [];
  }
}

/** Whether a copy that is not in sync may take over, at the cost of the messages it lacks. */
export function acceptsLoss(settings: Settings, leaderStoppedCleanly: boolean): boolean {
  return settings[leaderStoppedCleanly ? "ha-promote-on-shutdown" : "ha-promote-on-failure"] === "always";
}
