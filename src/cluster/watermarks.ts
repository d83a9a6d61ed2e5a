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

interface WatermarkNotice extends Level {
  readonly type: "watermark";
}

/**
 * Notices that this node's disk was restored from a backup or has lost the end of its journal, which the disk alone
 * cannot show. While the node replicates, it raises a counter in its journal, and then in etcd. So a journal that is
 * behind etcd has lost writes.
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
    // A node that starts while etcd is down learns its watermark from its peers, before they say anything about a
    // queue.
    network.handle<WatermarkNotice>("watermark", (_from, level) => this.#compareWith(level));
    network.observe({ up: (node) => this.#sendWatermarkOf(node) });
  }

  /** The catalog must be open. */
  start(): void {
    this.review();
    for (const node of this.#parts.network.peers) this.#sendWatermarkOf(node);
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

  #sendWatermarkOf(node: string): void {
    const known = this.#parts.catalog.get("watermark", node);
    if (known)
      this.#parts.network.send<WatermarkNotice>(node, { type: "watermark", height: known.height, run: known.run });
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
    // The journal stays at most one step ahead of etcd. Otherwise a restored disk could count past a watermark that it
    // has yet to hear of, and look sound.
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
