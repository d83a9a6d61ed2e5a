import { BrokerError } from "../runtime/broker-error.ts";

/** etcd allows 128 operations in one transaction. This leaves room for what the etcd store adds to each. */
export const MAX_OPERATIONS = 126;

export interface StoreEntry {
  readonly key: string;
  /** Unset if the key was deleted. */
  readonly value: string | undefined;
  /** Rises with every change to the key. */
  readonly revision: number;
}

export interface Operation {
  readonly key: string;
  /** Unset to delete the key. */
  readonly value: string | undefined;
  /** False for a definition that does not survive a restart, which a single node need not write to disk. */
  readonly isDurable: boolean;
}

export interface Transaction {
  /** The revision that each key must still have, or 0 if it must not exist. */
  readonly conditions: ReadonlyMap<string, number>;
  readonly operations: readonly Operation[];
  /** A commit is answered once every live node has applied it, unless it is urgent: then once this node has. */
  readonly isUrgent?: boolean;
}

/** The change has failed, and will never take effect. After any other error from a store, it may still commit. */
export class NotCommittedError extends BrokerError {}

/** Where definitions are kept: conditional transactions in, an ordered stream of changes out. */
export interface CatalogStore {
  /** The most that the keys and values of one transaction may come to, if there is a limit. */
  readonly maxBytes?: number;
  /** Returns all entries. Every later change goes to `listener`. */
  open(listener: (changes: readonly StoreEntry[]) => void): Promise<StoreEntry[]>;
  /**
   * Resolves to false if a condition failed. By then the listener has seen the transaction, or the changes that it
   * conflicted with.
   */
  commit(transaction: Transaction): Promise<boolean>;
  /**
   * Resolves once every live node has seen these keys' current values. A change that has nothing to write waits for
   * this, so that its client can rely on the definition on any node.
   */
  spread?(keys: Iterable<string>): Promise<void>;
  close(): Promise<void>;
}
