import { STAGING_SUFFIX } from "../storage/merge.ts";
import { MetadataKey } from "../storage/metadata.ts";
import type { QueueLog } from "../storage/queue-log.ts";
import type { ClusterParts } from "./parts.ts";

/** No queue has this id. */
const LOG_ID = "~unclaimed";
/** Names the milestone that each restore of etcd writes, with a new digest. Only a restore can lose definitions. */
export const RESTORED = "restored";
/** The digest of the last restore whose losses this disk has recorded. */
const LAST_RESTORE = new MetadataKey<string>("~restored");

/**
 * The logs on this node's disk that have no definition. Normally that means the definition was lost, and the log is
 * kept for whoever declares its queue again. But a disk from a backup also has the logs of queues that were deleted
 * since.
 */
export class UnclaimedLogs {
  readonly #parts: ClusterParts;
  /** Its metadata has a key for each log that was found without a definition, on a disk that is not from a backup. */
  readonly #record: QueueLog;
  #isFromBackup = false;

  constructor(parts: ClusterParts) {
    this.#parts = parts;
    this.#record = parts.store.openLog(LOG_ID, "", true);
  }

  has(id: string): boolean {
    return keptKey(id).isIn(this.#record);
  }

  /** Call this once, when the catalog is open and it is known whether the disk is from a backup. */
  record(): void {
    if (this.#isFromBackup) return;
    for (const { id } of this.#undefinedLogs()) if (!this.has(id)) keptKey(id).write(this.#record, true);
    if (this.#lastRestore !== undefined) LAST_RESTORE.write(this.#record, this.#lastRestore);
  }

  /** The log has a leader again, or is gone. */
  claimed(id: string): void {
    if (this.has(id)) keptKey(id).remove(this.#record);
  }

  restoredFromBackup(): void {
    this.#isFromBackup = true;
  }

  /**
   * On a disk from a backup, drops the logs of queues that were deleted since. If etcd was restored since too, their
   * definitions may only have been lost, so the logs are kept. The catalog must be open.
   */
  review(): void {
    const { store, membership, logger } = this.#parts;
    if (!this.#isFromBackup || !membership.hasLease) return;
    this.#isFromBackup = false;
    if (this.#lastRestore !== LAST_RESTORE.read(this.#record)) return this.record();
    const deleted = this.#undefinedLogs().filter(({ id }) => !this.has(id));
    for (const log of deleted) store.dropLog(log);
    if (deleted.length > 0)
      logger.info({ count: deleted.length }, "dropped the queues that were deleted after the backup");
  }

  get #lastRestore(): string | undefined {
    return this.#parts.catalog.get("milestone", RESTORED)?.digest;
  }

  #undefinedLogs(): QueueLog[] {
    const { store, catalog } = this.#parts;
    return [...store.storedLogs.values()].filter(
      ({ id }) =>
        !id.startsWith("~") && !id.endsWith(STAGING_SUFFIX) && !catalog.byId(id) && !catalog.get("tombstone", id),
    );
  }
}

function keptKey(logId: string): MetadataKey<true> {
  return new MetadataKey(logId);
}
