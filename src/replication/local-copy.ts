import type { QueueLog } from "../storage/queue-log.ts";
import type { ReplicaHost } from "./host.ts";
import type { Memo } from "./memo.ts";
import type { Position, Statement } from "./messages.ts";
import type { ReplicationPolicy } from "./policy.ts";

/** What the two ends of a transfer need of their own node's `Replica`, which documents each member. */
export interface LocalCopy {
  readonly host: ReplicaHost;
  readonly log: QueueLog;
  readonly policy: ReplicationPolicy;
  readonly memo: Memo;
  readonly position: Position;
  remember(changes: Partial<Memo>): void;
  whenStored(action: () => void): void;
  send(node: string, statement: Statement, payload?: Buffer): void;
  reportTo(node: string, isStuck: boolean): void;
}
