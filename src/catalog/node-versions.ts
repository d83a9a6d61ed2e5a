import { BrokerError } from "../runtime/broker-error.ts";
import type { Catalog } from "./catalog.ts";
import type { QueueType } from "./queue-types.ts";

/** All nodes read every definition, and one that does not know a queue's type cannot run. It may only be down for now. */
export function checkNodesKnow(type: QueueType, catalog: Catalog): void {
  const node = type === "stream" ? catalog.all("node").find(({ hasStreams }) => !hasStreams) : undefined;
  if (node)
    throw new BrokerError("precondition-failed", `node '${node.name}' is too old for streams: upgrade it first`);
}
