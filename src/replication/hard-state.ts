import type { MessageStore } from "../storage/message-store.ts";
import type { QueueLog } from "../storage/queue-log.ts";

const REMEMBERED_COPIES = 4;

/** What one copy of a log must remember across a restart. It is stored beside the log, and is not replicated. */
export interface HardState {
  /** The copy's id. A copy that loses data takes a new one, and so stops being a member. */
  readonly copy: string;
  readonly term: number;
  readonly votedFor?: string | undefined;
  /** It is damaged, and counts as empty until a transfer has replaced it. */
  readonly needsRebuild?: boolean | undefined;
  /**
   * During a transfer it has dropped records that the leader settled in later entries. Until a transfer ends, it is
   * therefore not the log as of any one entry.
   */
  readonly isTrimmed?: boolean | undefined;
  /**
   * Its contents are to start a new history, and the first entry of that is not written yet. Until then, they may
   * differ from the log as of its last entry.
   */
  readonly isAdopted?: boolean | undefined;
  /** Recovery found damage that may have hit it. */
  readonly isSuspect?: boolean | undefined;
  /** The ids that it had before its disk was restored from a backup. */
  readonly formerCopies?: readonly string[] | undefined;
}

export function readHardState(log: QueueLog): HardState {
  // Format 1 calls `needsRebuild` by another name.
  const { isVoid, ...state } = JSON.parse(log.hardState) as HardState & { isVoid?: boolean };
  return isVoid ? { ...state, needsRebuild: true } : state;
}

/** Whether the copy is what its log was at its last entry. Only such a copy can be sent the next. */
export function isWhole({ needsRebuild, isTrimmed, isAdopted }: HardState): boolean {
  return !needsRebuild && !isTrimmed && !isAdopted;
}

/** Changes the hard state of a copy that no `Replica` has opened. */
export function amendHardState(store: MessageStore, log: QueueLog, amend: (hardState: HardState) => HardState): void {
  if (log.isReplicated) store.saveHardState(log, JSON.stringify(amend(readHardState(log))));
}

/**
 * A copy from a backup is intact, but has forgotten votes and entries that others count on. So it takes the new id
 * `copy`, and has no vote until it is a member again.
 */
export function restoredFromBackup(hardState: HardState, copy: string): HardState {
  if (hardState.needsRebuild) return { ...hardState, copy };
  return {
    ...hardState,
    copy,
    formerCopies: [...(hardState.formerCopies ?? []), hardState.copy].slice(-REMEMBERED_COPIES),
  };
}
