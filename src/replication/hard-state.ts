import type { MessageStore } from "../storage/message-store.ts";
import type { QueueLog } from "../storage/queue-log.ts";

const REMEMBERED_COPIES = 4;

/** What one copy of a log must remember about itself. It is stored beside the log, and is not replicated. */
export interface HardState {
  readonly copy: string;
  readonly term: number;
  readonly votedFor?: string | undefined;
  /** It is damaged, and counts as empty until a transfer has replaced it. */
  readonly needsRebuild?: boolean | undefined;
  /** It has dropped records that later entries settle. So it is not the log as of any entry, until a transfer ends. */
  readonly isTrimmed?: boolean | undefined;
  /** It is to begin a new history, and has yet to write the entry that says so. It may be trimmed, or hold more. */
  readonly isAdopted?: boolean | undefined;
  /** Recovery found damage that may have hit it. */
  readonly isSuspect?: boolean | undefined;
  /** The ids that it had before its disk was turned back. */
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

/** For copies that no `Replica` has opened. */
export function amendHardState(store: MessageStore, log: QueueLog, amend: (hardState: HardState) => HardState): void {
  if (log.isReplicated) store.saveHardState(log, JSON.stringify(amend(readHardState(log))));
}

/** A copy from an older disk is intact, but has forgotten votes and entries that others count on. So it is another copy. */
export function restoredFromBackup(hardState: HardState, copy: string): HardState {
  if (hardState.needsRebuild) return { ...hardState, copy };
  return {
    ...hardState,
    copy,
    formerCopies: [...(hardState.formerCopies ?? []), hardState.copy].slice(-REMEMBERED_COPIES),
  };
}
