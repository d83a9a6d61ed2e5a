import type { QueueLog } from "../storage/queue-log.ts";
import type { HardState } from "./hard-state.ts";
import type { ReplicaHost } from "./host.ts";
import type { GroupMessageBody, LastEntry } from "./messages.ts";
import type { ReplicationPolicy } from "./policy.ts";

/** What the two ends of a transfer need of their own node's `Replica`, which documents each member. */
export interface LocalCopy {
  readonly host: ReplicaHost;
  readonly log: QueueLog;
  readonly policy: ReplicationPolicy;
  readonly hardState: HardState;
  readonly position: LastEntry;
  remember(changes: Partial<HardState>): void;
  whenStored(action: () => void): void;
  send(node: string, body: GroupMessageBody, payload?: Buffer): void;
  reportTo(node: string, isStuck: boolean): void;
}
