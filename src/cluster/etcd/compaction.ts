import type { Membership } from "../membership.ts";
import type { EtcdError } from "./json-api.ts";
import type { EtcdContext, View } from "./view.ts";

/** History is kept for one to two intervals. A node that is further behind reads everything afresh. */
const INTERVAL_MILLISECONDS = 60_000;

export interface CompactionOptions {
  /** The operator has said that nothing else uses this etcd, so there is no need to look. */
  readonly isExclusive?: boolean;
  readonly interval?: number;
}

/** By default etcd keeps all history, and stops when that fills its quota. Runs until `waiting` is closed. */
export async function compactHistory(
  { etcd, layout, waiting, nodeName, logger }: EtcdContext,
  view: Pick<View, "revision" | "loadCount">,
  membership: Pick<Membership, "leaseHolders">,
  { isExclusive = false, interval = INTERVAL_MILLISECONDS }: CompactionOptions = {},
): Promise<void> {
  /** Resolves to the reason, if the history is not Leveret's to compact. */
  const compactIfAlone = async (revision: number): Promise<string | undefined> => {
    // A compaction affects every key, and would break other programs' watches and reads of the past.
    if (!isExclusive && (await etcd.hasKeysOutside(layout.root))) return `etcd has keys outside ${layout.root}`;
    await etcd.compact(revision);
    return undefined;
  };
  let compacted = 0;
  let reported: string | undefined;
  while (!waiting.isClosed) {
    const { revision, loadCount } = view;
    await waiting.pause(interval);
    const isMyJob = [...membership.leaseHolders].sort()[0] === nodeName;
    if (waiting.isClosed || !isMyJob || revision === compacted || loadCount !== view.loadCount) continue;
    try {
      const reason = await compactIfAlone(revision).catch((error: EtcdError) => {
        if (error.isCompacted) return undefined;
        if (error.outcome === "refused") return error.message;
        throw error;
      });
      if (reason === undefined) compacted = revision;
      else if (reason !== reported) {
        const cure = "run etcd with --auto-compaction-retention, and set --etcd-shared true";
        logger.warn({ reason }, `leaving etcd's history alone: ${cure}`);
      }
      reported = reason;
    } catch (error) {
      logger.warn({ reason: (error as EtcdError).message }, "could not compact etcd's history");
    }
  }
}
