import type { MessageStore } from "../storage/message-store.ts";
import type { QueueLog } from "../storage/queue-log.ts";

const REMEMBERED_COPIES = 4;

/** What one copy of a log must remember about itself. It is stored beside the log, and is not replicated. */
export interface Memo {
  readonly copy: string;
  readonly term: number;
  readonly votedFor?: string | undefined;
  /** It is damaged, and counts as empty until a transfer has replaced it. */
  readonly isVoid?: boolean | undefined;
  /** It has dropped records that later entries settle. So it is not the log as of any entry, until a transfer ends. */
  readonly isTrimmed?: boolean | undefined;
  /** It is to begin a new history, and has yet to write the entry that says so. It may be trimmed, or hold more. */
  readonly isAdopted?: boolean | undefined;
  /** Recovery found damage that may have hit it. */
  readonly isSuspect?: boolean | undefined;
  /** The ids that it had before its disk was turned back. */
  readonly formerCopies?: readonly string[] | undefined;
}

export function readMemo(log: QueueLog): Memo {
  return JSON.parse(log.memo) as Memo;
}

/** Whether the copy is what its log was at its last entry. Only such a copy can be sent the next. */
export function isWhole({ isVoid, isTrimmed, isAdopted }: Memo): boolean {
  return !isVoid && !isTrimmed && !isAdopted;
}

/** For copies that no `Replica` has opened. */
export function amendMemo(store: MessageStore, log: QueueLog, amend: (memo: Memo) => Memo): void {
  if (log.isReplicated) store.saveMemo(log, JSON.stringify(amend(readMemo(log))));
}

/** A copy from an older disk is intact, but has forgotten votes and entries that others count on. So it is another copy. */
export function turnedBack(memo: Memo, copy: string): Memo {
  if (memo.isVoid) return { ...memo, copy };
  return { ...memo, copy, formerCopies: [...(memo.formerCopies ?? []), memo.copy].slice(-REMEMBERED_COPIES) };
}
