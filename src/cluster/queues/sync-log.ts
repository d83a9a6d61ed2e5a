import type { SyncLoss, SyncObserver } from "../../replication/host.ts";
import type { Clock } from "../../runtime/clock.ts";
import type { Logger } from "../../runtime/logger.ts";
import type { QueueAddress } from "../../vhost/cluster.ts";

const GATHERING_MILLISECONDS = 250;
const NAMED_QUEUES = 10;

const REASONS: Record<SyncLoss, string> = {
  link: "the node is down, stopping or out of reach",
  stalled: "the node has stored nothing for 2.5 s: check its disk",
  refused: "the copy has missed an entry",
  replaced: "the copy was lost, damaged or restored from a backup",
  asked: "the node has lost touch with this leader",
};

/**
 * Logs the copies that leave sync, and their return. A node's failure hits all its copies, which then share one line.
 */
export class SyncLog implements SyncObserver {
  readonly #logger: Logger;
  readonly #clock: Clock;
  readonly #addressOf: (queueId: string) => QueueAddress | undefined;
  readonly #lines = new Map<
    string,
    { node: string; reason: string | undefined; count: number; queues: QueueAddress[] }
  >();

  constructor(logger: Logger, clock: Clock, addressOf: (queueId: string) => QueueAddress | undefined) {
    this.#logger = logger;
    this.#clock = clock;
    this.#addressOf = addressOf;
  }

  leftSync(queueId: string, node: string, loss: SyncLoss): void {
    this.#add(queueId, node, REASONS[loss]);
  }

  backInSync(queueId: string, node: string): void {
    this.#add(queueId, node, undefined);
  }

  #add(queueId: string, node: string, reason: string | undefined): void {
    if (this.#lines.size === 0) this.#clock.after(GATHERING_MILLISECONDS, () => this.#write());
    const key = `${node} ${reason}`;
    const line = this.#lines.get(key) ?? { node, reason, count: 0, queues: [] };
    this.#lines.set(key, line);
    const address = line.count++ < NAMED_QUEUES && this.#addressOf(queueId);
    if (address) line.queues.push(address);
  }

  #write(): void {
    for (const line of this.#lines.values()) {
      if (line.reason === undefined) this.#logger.info(line, "copies are back in sync");
      else this.#logger.warn(line, "copies have left sync");
    }
    this.#lines.clear();
  }
}
