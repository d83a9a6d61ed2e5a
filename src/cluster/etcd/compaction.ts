import type { Membership } from "../membership.ts";
import type { EtcdError } from "./gateway.ts";
import type { EtcdContext, View } from "./view.ts";

/** History is kept for between one and two of these. A node that is further behind reads everything afresh. */
const INTERVAL_MILLISECONDS = 60_000;

/** By default etcd keeps all history, and stops when that fills its quota. Runs until `waiting` is closed. */
export async function compactHistory(
  { etcd, waiting, nodeName, logger }: EtcdContext,
  view: Pick<View, "revision" | "loadCount">,
  membership: Pick<Membership, "leaseHolders">,
  interval = INTERVAL_MILLISECONDS,
): Promise<void> {
  let compacted = 0;
  while (!waiting.isClosed) {
    const { revision, loadCount } = view;
    await waiting.pause(interval);
    const isMyJob = [...membership.leaseHolders].sort()[0] === nodeName;
    if (waiting.isClosed || !isMyJob || revision === compacted || loadCount !== view.loadCount) continue;
    compacted = revision;
    await etcd.compact(revision).catch((error: EtcdError) => {
      if (!error.isCompacted) logger.warn({ reason: error.message }, "could not compact etcd's history");
    });
  }
}
