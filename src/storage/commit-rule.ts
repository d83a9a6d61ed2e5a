import type { ByteWriter } from "../bytes/byte-writer.ts";
import type { Commit } from "./commit.ts";
import type { QueueLog } from "./queue-log.ts";

/**
 * Carries a log's entries to where they are safe, and so decides what "committed" means for its queue: synced on this
 * disk, on every mirror, or on a majority. It is all that a queue knows of replication.
 */
export interface CommitRule {
  /** The commit of the facts that are recorded during this turn. */
  readonly commit: Commit;
  /** Finishes when all entries appended so far are committed. */
  barrier(): Commit;
  /** False while another node may have taken over. */
  readonly mayDeliver: boolean;
  /** Records from this sequence number on must not be delivered yet. `Infinity` if none has to wait for its commit. */
  readonly committedBelow: number;
  /** When the oldest entry that holds up deliveries was begun, or `Infinity`. */
  readonly pendingSince: number;
  /** Writes what precedes an entry's facts. */
  beginEntry(log: QueueLog, writer: ByteWriter): void;
  /** Takes a finished entry, and leaves the writer empty. */
  appendEntry(writer: ByteWriter): void;
}
