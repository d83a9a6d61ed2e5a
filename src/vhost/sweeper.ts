import type { Change } from "../catalog/catalog.ts";
import type { Definition, Tombstone } from "../catalog/definitions.ts";
import { MAX_OPERATIONS } from "../catalog/store.ts";
import { BrokerError } from "../runtime/broker-error.ts";
import { type Timer, yieldTurn } from "../runtime/clock.ts";
import type { Context } from "./context.ts";

/** Removing a definition can take two operations: its deletion and its tombstone. */
const BATCH_SIZE = MAX_OPERATIONS / 2;
const RETRY_MILLISECONDS = 1000;

/**
 * Finishes deletions in the background. For each tombstone it removes the dependent definitions, then this node's
 * messages, and the tombstone last, so a deletion that a crash interrupts is taken up again.
 */
export class Sweeper {
  readonly #context: Context;
  readonly #pending = new Map<string, Tombstone>();
  #running: Promise<void> | undefined;
  #retry: Timer | undefined;
  #isFailing = false;
  #isStopped = false;

  constructor(context: Context) {
    this.#context = context;
  }

  add(tombstone: Tombstone): void {
    if (tombstone.holders?.includes(this.#context.cluster.nodeName) === false) return;
    this.#pending.set(tombstone.deletedId, tombstone);
    this.#start();
  }

  async stop(): Promise<void> {
    this.#isStopped = true;
    this.#retry?.cancel();
    await this.#running;
  }

  #start(): void {
    if (!this.#isStopped && !this.#retry) this.#running ??= this.#run();
  }

  async #run(): Promise<void> {
    const { turn, logger } = this.#context;
    try {
      do {
        await yieldTurn(turn.clock);
        await this.#sweep(firstBatch(this.#pending.values()));
        this.#isFailing = false;
      } while (this.#pending.size > 0 && !this.#isStopped);
    } catch (error) {
      const message = "could not finish a deletion, and will try again";
      if (!(error instanceof BrokerError)) logger.error({ error }, message);
      else if (!this.#isFailing) logger.warn({ reason: error.message }, message);
      this.#isFailing = true;
      if (this.#isStopped) return;
      this.#retry = turn.clock.after(RETRY_MILLISECONDS, () => {
        this.#retry = undefined;
        this.#start();
      });
    } finally {
      this.#running = undefined;
    }
  }

  async #sweep(tombstones: Tombstone[]): Promise<void> {
    const { catalog, cluster } = this.#context;
    const removedAny = await catalog.change((change) => {
      const dependents = firstBatch(...tombstones.map(({ deletedId }) => catalog.dependents(deletedId)));
      for (const dependent of dependents) change.remove(dependent);
      return dependents.length > 0;
    }, true);
    if (removedAny) return;

    const areGone = await Promise.all(tombstones.map(({ deletedId }) => cluster.deleteMessages(deletedId)));
    const finished = tombstones.filter((tombstone, index) => areGone[index] === true || !tombstone.durable);
    await catalog.change(
      (change) => finished.forEach((tombstone) => removeHolder(change, tombstone, cluster.nodeName)),
      true,
    );
    for (const { deletedId } of finished) this.#pending.delete(deletedId);
    if (finished.length < tombstones.length) throw new BrokerError("unavailable", "the journal is halted");
  }
}

/** Records that `node` has no messages of the deleted queue left. The tombstone is removed with its last holder. */
export function removeHolder(change: Change, tombstone: Tombstone, node: string): void {
  const current = change.current(tombstone);
  if (!current) return;
  const holders = current.holders?.filter((holder) => holder !== node) ?? [];
  if (holders.length > 0) change.put({ ...current, holders });
  else change.remove(current);
}

function firstBatch<Item extends Definition>(...sources: Iterable<Item>[]): Item[] {
  const batch: Item[] = [];
  for (const source of sources) for (const item of source) if (batch.push(item) === BATCH_SIZE) return batch;
  return batch;
}
