import { type Definition, loadTable } from "../catalog/definitions.ts";
import { tableToJson } from "../protocols/amqp091/field-value.ts";
import type { Logger } from "../runtime/logger.ts";

/** Names the definitions that meant something else to the versions that wrote format 1. `rows` are the catalog's. */
export function logChangesSinceFormat1(rows: Iterable<string>, logger: Logger): void {
  const definitions = Array.from(rows, (row) => JSON.parse(row) as Definition);
  const vhostNames = new Map(definitions.flatMap((each) => (each.kind === "vhost" ? [[each.id, each.name]] : [])));
  for (const queue of definitions) {
    if (queue.kind !== "queue") continue;
    const stated = tableToJson(loadTable(queue.arguments));
    if (stated["x-message-deduplication"] !== true || "x-cache-size" in stated || "x-cache-ttl" in stated) continue;
    logger.warn(
      { vhost: vhostNames.get(queue.vhostId), queue: queue.name },
      "this queue now forgets a deduplication key when its message leaves: to remember keys for longer, declare it anew with x-cache-size or x-cache-ttl",
    );
  }
}
