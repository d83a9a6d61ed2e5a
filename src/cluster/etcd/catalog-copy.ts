import type { Persistence } from "../../catalog/local-store.ts";
import type { StoreEntry } from "../../catalog/store.ts";
import type { Logger } from "../../runtime/logger.ts";
import type { EtcdPosition } from "./layout.ts";

/** The key of the copy's position in etcd. It is a row among the definitions, so both are written in one step. */
const POSITION_KEY = "position";
/** Changes that nobody waits for are gathered for this long. */
const GATHER_MILLISECONDS = 200;

export interface StoredCopy {
  readonly entries: Map<string, string>;
  /** Unset if the definitions have never been a cluster's. */
  readonly position: EtcdPosition | undefined;
}

export async function readCopy(persistence: Pick<Persistence, "readAll">): Promise<StoredCopy> {
  const entries = await persistence.readAll();
  const position = entries.get(POSITION_KEY);
  entries.delete(POSITION_KEY);
  return { entries, position: position === undefined ? undefined : (JSON.parse(position) as EtcdPosition) };
}

/**
 * Keeps the definitions in the data folder too: to start from while etcd is down, and to restore etcd from. The copy
 * may lag, but always holds the definitions as of the position that is stored with them.
 */
export class CatalogCopy {
  readonly #persistence: Persistence;
  readonly #logger: Logger;
  #unwritten = new Map<string, string | undefined>();
  #latestWrite: Promise<void> = Promise.resolve();
  #isWriteQueued = false;
  #timer: NodeJS.Timeout | undefined;
  #hasFailed = false;

  constructor(persistence: Persistence, logger: Logger) {
    this.#persistence = persistence;
    this.#logger = logger;
  }

  record(changes: readonly Pick<StoreEntry, "key" | "value">[], position: EtcdPosition): void {
    for (const { key, value } of changes) this.#unwritten.set(key, value);
    this.#unwritten.set(POSITION_KEY, JSON.stringify(position));
    this.#timer ??= setTimeout(() => void this.flush(), GATHER_MILLISECONDS);
  }

  /** Resolves when all that was recorded is on disk, or has failed to get there: etcd has it either way. */
  flush(): Promise<void> {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    if (this.#unwritten.size > 0 && !this.#isWriteQueued) {
      this.#isWriteQueued = true;
      this.#latestWrite = this.#latestWrite.then(() => this.#write());
    }
    return this.#latestWrite;
  }

  async #write(): Promise<void> {
    const rows = this.#unwritten;
    this.#unwritten = new Map();
    this.#isWriteQueued = false;
    try {
      await this.#persistence.write(Array.from(rows, ([key, value]) => ({ key, value, isDurable: true })));
      this.#hasFailed = false;
    } catch (error) {
      this.#unwritten = new Map([...rows, ...this.#unwritten]);
      if (!this.#hasFailed) this.#logger.error({ error }, "could not update this node's copy of the definitions");
      this.#hasFailed = true;
    }
  }
}
