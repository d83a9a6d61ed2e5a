import type { Catalog } from "../../catalog/catalog.ts";
import { type Definition, isSession, type Kind, KINDS, ownersOf, survivesRestart } from "../../catalog/definitions.ts";

/** These describe the nodes of one cluster, and work that it has yet to finish. */
const CLUSTER_KINDS: readonly Kind[] = ["node", "watermark", "placement", "tombstone"];

/**
 * A start from a backup is a restart, which ends all that is not durable, and every exclusive queue. Nor may it bring
 * back a session that has been ended since.
 */
export function isBackedUp(definition: Definition): boolean {
  if (isSession(definition)) return false;
  return survivesRestart(definition) && !(definition.kind === "queue" && definition.owner !== undefined);
}

/** The definitions as a single node would store them. */
export function definitionsToBackUp(catalog: Catalog): Definition[] {
  const leftOut = new Set(catalog.all("tombstone").map(({ deletedId }) => deletedId));
  const kinds = KINDS.filter((kind) => !CLUSTER_KINDS.includes(kind));
  return kinds
    .flatMap((kind): Definition[] => catalog.all(kind))
    .flatMap((definition): Definition | [] => {
      if (isBackedUp(definition) && !ownersOf(definition).some((id) => leftOut.has(id)))
        return definition.kind === "queue" ? { ...definition, node: undefined } : definition;
      if ("id" in definition) leftOut.add(definition.id);
      return [];
    });
}
