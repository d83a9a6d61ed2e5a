import { BrokerError } from "../runtime/broker-error.ts";

/** etcd takes 128 operations in one transaction, and its store needs room for one of its own. */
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
  /** False for what ends with its node, and so need not reach that node's disk. */
  readonly isDurable: boolean;
}

export interface Transaction {
  /** The revision that each key must still have, or 0 if it must not exist. */
  readonly conditions: ReadonlyMap<string, number>;
  readonly operations: readonly Operation[];
  /** A commit is answered once every live node has applied it, unless it is urgent: then once this node has. */
  readonly isUrgent?: boolean;
}

/** A change has failed, and will never take effect. After any other error of a store it still may. */
export class NotCommittedError extends BrokerError {}

/** Where definitions are kept: conditional transactions in, an ordered stream of changes out. */
export interface CatalogStore {
  /** The most that the keys and values of one transaction may come to, if there is a limit. */
  readonly maxBytes?: number;
  /** Returns all entries. Every later change goes to `listener`. */
  open(listener: (changes: readonly StoreEntry[]) => void): Promise<StoreEntry[]>;
  /** Resolves to false if a condition failed. Either way, the listener has by then seen all that decided the result. */
  commit(transaction: Transaction): Promise<boolean>;
  /** For a change that found its work done: resolves once every live node has these keys as this one does. */
  spread?(keys: Iterable<string>): Promise<void>;
  close(): Promise<void>;
}
