import type { KeyValue } from "./client.ts";

/**
 * The value of the head key, which every change of definitions also writes. It says which cluster's history etcd holds,
 * and where that ends.
 */
export interface Head {
  readonly clusterId: string;
  /** New each time that etcd is seeded. A later one sorts after an earlier one. */
  readonly generation: string;
  /** The random id of the latest change. */
  readonly change: string;
}

/** A place in a cluster's history. */
export interface EtcdPosition extends Head {
  readonly revision: number;
  /** Counts the changes. Unlike the revision, it does not rise with what others write to a shared etcd. */
  readonly version: number;
}

/** Where a cluster keeps what in etcd. */
export class Layout {
  readonly root: string;
  readonly head: string;
  readonly leases: string;
  readonly generations: string;

  constructor(prefix: string) {
    this.root = prefix.endsWith("/") ? prefix : `${prefix}/`;
    this.head = `${this.root}head`;
    this.leases = `${this.root}leases/`;
    this.generations = `${this.root}definitions/`;
  }

  /** The folder of a generation's definitions. It is also a key, which exists for as long as they do. */
  definitions(generation: string): string {
    return `${this.generations}${generation}/`;
  }
}

export function headText({ clusterId, generation, change }: Head): string {
  return JSON.stringify({ clusterId, generation, change });
}

export function positionOf(head: KeyValue | undefined): EtcdPosition | undefined {
  if (head?.value === undefined) return undefined;
  return { ...(JSON.parse(head.value) as Head), revision: head.revision, version: head.version };
}

const MISMATCHES = {
  emptied: "etcd no longer holds this cluster's definitions",
  different: "etcd holds the definitions of another cluster",
  "rolled-back": "etcd has been rolled back to before definitions that this node has seen",
};

/** etcd does not continue the history that this node knows, so following it could undo definitions. */
export class HistoryMismatchError extends Error {
  override readonly name = "HistoryMismatchError";
  readonly kind: keyof typeof MISMATCHES;

  constructor(kind: HistoryMismatchError["kind"]) {
    const cure = "check --etcd and --etcd-prefix, or else stop one node and run `leveret cluster restore` on it";
    super(`${MISMATCHES[kind]}: ${cure}`);
    this.kind = kind;
  }
}

/**
 * Returns `found` if it can be a continuation of `known`, and otherwise throws `HistoryMismatchError`. `known` must
 * have been read before `found` was requested.
 */
export function requireSuccessor(
  clusterId: string,
  known: EtcdPosition | undefined,
  found: EtcdPosition | undefined,
): EtcdPosition {
  if (!found) throw new HistoryMismatchError("emptied");
  if (found.clusterId !== clusterId) throw new HistoryMismatchError("different");
  if (!known || found.generation > known.generation) return found;
  const isLater = found.version > known.version && found.revision > known.revision;
  if (found.generation === known.generation && (isLater || found.change === known.change)) return found;
  throw new HistoryMismatchError("rolled-back");
}
