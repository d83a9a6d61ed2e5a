import type { Watermark } from "../catalog/definitions.ts";
import type { Timer } from "../runtime/clock.ts";
import { MetadataKey } from "../storage/metadata.ts";
import type { QueueLog } from "../storage/queue-log.ts";
import type { ClusterParts } from "./parts.ts";

/** No queue has this id. */
const LOG_ID = "~watermark";
const LEVEL = new MetadataKey<Level>("level");
const RAISING_MILLISECONDS = 1000;

type Level = Pick<Watermark, "height" | "run">;

interface Reminder extends Level {
  readonly type: "watermark";
}

/**
 * Notices that this node's disk has been turned back, by a backup or by the loss of the journal's end, which the disk
 * alone cannot show. While the node replicates, it raises a number in its journal, and then in etcd. The journal of a
 * sound disk is therefore never behind.
 */
export class Watermarks {
  readonly #parts: ClusterParts;
  readonly #run: string;
  readonly #onRestoredFromBackup: () => void;
  readonly #log: QueueLog;
  #level: Level;
  #isDue = false;
  #isRaising = false;
  #isStopped = false;
  #pause: Timer | undefined = undefined;

  constructor(parts: ClusterParts, run: string, onRestoredFromBackup: () => void) {
    const { network, store } = parts;
    this.#parts = parts;
    this.#run = run;
    this.#onRestoredFromBackup = onRestoredFromBackup;
    this.#log = store.openLog(LOG_ID, "", true);
    this.#level = LEVEL.read(this.#log) ?? { height: 0, run: "" };
    // A node that starts while etcd is down hears it from its peers, before anything that they say about a queue.
    network.handle<Reminder>("watermark", (_from, level) => this.#compareWith(level));
    network.observe({ up: (node) => this.#remind(node) });
  }

  /** The catalog must be open. */
  start(): void {
    this.review();
    for (const node of this.#parts.network.peers) this.#remind(node);
  }

  /** Call this when a watermark in the catalog has changed. */
  review(): void {
    const recorded = this.#recorded;
    if (recorded) this.#compareWith(recorded);
  }

  /** Call this whenever the node tells a peer anything about a copy. */
  raise(): void {
    this.#isDue = true;
    if (this.#isRaising || this.#pause || this.#isStopped) return;
    this.#isRaising = true;
    // The caller may be in the middle of an entry.
    this.#parts.turn.clock.soon(() => void this.#raiseAndPause());
  }

  stop(): void {
    this.#isStopped = true;
    this.#pause?.cancel();
  }

  get #recorded(): Watermark | undefined {
    return this.#parts.catalog.get("watermark", this.#parts.network.self);
  }

  #remind(node: string): void {
    const known = this.#parts.catalog.get("watermark", node);
    if (known) this.#parts.network.send<Reminder>(node, { type: "watermark", height: known.height, run: known.run });
  }

  #compareWith({ height, run }: Level): void {
    const own = this.#level;
    if (this.#isStopped || height < own.height || (height === own.height && run === own.run)) return;
    this.#onRestoredFromBackup();
    this.#store({ height, run });
  }

  #store(level: Level): void {
    this.#level = level;
    LEVEL.write(this.#log, level);
  }

  async #raiseAndPause(): Promise<void> {
    if (this.#isStopped) return;
    // It stays at most one step ahead of etcd, so that an old disk cannot climb past a mark that it has yet to hear of.
    if ((this.#recorded?.height ?? 0) >= this.#level.height) {
      this.#isDue = false;
      this.#store({ height: this.#level.height + 1, run: this.#run });
    }
    this.#isDue = !(await this.#publish(this.#level).catch(() => false)) || this.#isDue;
    this.#isRaising = false;
    if (this.#isStopped) return;
    this.#pause = this.#parts.turn.clock.after(RAISING_MILLISECONDS, () => {
      this.#pause = undefined;
      if (this.#isDue) this.raise();
    });
  }

  async #publish(level: Level): Promise<boolean> {
    const { catalog, network } = this.#parts;
    if (!(await this.#log.barrier().outcome()) || this.#isStopped) return false;
    return catalog.change((change) => {
      const recorded = change.get("watermark", network.self);
      if (recorded?.isForgotten && !change.get("node", network.self)) return false;
      const isHigher = level.height > (recorded?.height ?? 0);
      if (isHigher) change.put({ kind: "watermark", name: network.self, ...level });
      return true;
    }, true);
  }
}
