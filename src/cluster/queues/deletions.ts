import { sleep } from "../../runtime/clock.ts";
import type { DeletionCause } from "../../vhost/cluster.ts";
import type { HostedQueue } from "../../vhost/hosted-queue.ts";
import { deleteOnLeader, NotLeaderError } from "../../vhost/queue-deletion.ts";
import { UnreachableError } from "../calls.ts";
import type { ClusterParts } from "../parts.ts";
import type { RoutedQueue } from "./routed-queue.ts";
import type { ClosingNotices } from "./site-closing.ts";

const ATTEMPTS = 20;
const RETRY_MILLISECONDS = 50;

interface Site {
  readonly hosted: HostedQueue;
  readonly handle: RoutedQueue;
  readonly leader: string | undefined;
  readonly isReplicated: boolean;
}

interface LiveNotice {
  readonly type: "queue-live";
  readonly id: string;
}

/**
 * The messages between nodes about deleting a queue. A node that is told that the queue is closing holds back its
 * clients' publishes, so that it can return them if the queue goes. The leader holds back those of any other node.
 */
export class Deletions implements ClosingNotices {
  readonly #parts: ClusterParts;
  readonly #siteOf: (id: string) => Site | undefined;
  readonly #announce: (node: string, id: string) => Promise<boolean>;
  /** Resolves to null unless the node leads the queue. */
  readonly #delete: (node: string, request: { id: string; cause: DeletionCause }) => Promise<number | null>;

  constructor(parts: ClusterParts, siteOf: (id: string) => Site | undefined) {
    const { calls, network } = parts;
    this.#parts = parts;
    this.#siteOf = siteOf;
    this.#announce = calls.define("queue-closing", (id: string, from) => {
      const site = siteOf(id);
      site?.hosted.beginClosing(from);
      site?.handle.flush();
      return site !== undefined && (site.hosted.isUsedHere || site.handle.hasSubscribers);
    });
    this.#delete = calls.define("delete-queue", async ({ id, cause }) => {
      const site = siteOf(id);
      if (!site) return null;
      return deleteOnLeader(site.hosted, cause).catch((error: unknown) =>
        error instanceof NotLeaderError ? null : Promise.reject(error),
      );
    });
    network.handle<LiveNotice>("queue-live", (from, { id }) => siteOf(id)?.hosted.reopen(from));
  }

  async closing(queueId: string): Promise<string[]> {
    const peers = [...this.#parts.network.peers];
    // A node that does not answer may have consumers.
    const answers = await Promise.all(peers.map((node) => this.#announce(node, queueId).catch(() => true)));
    return peers.filter((_, index) => answers[index]);
  }

  live(id: string): void {
    const { network } = this.#parts;
    for (const node of network.peers) network.send<LiveNotice>(node, { type: "queue-live", id });
  }

  async deleteAtLeader(queue: HostedQueue, cause: DeletionCause): Promise<number> {
    const { network, turn } = this.#parts;
    const { id } = queue.definition;
    // A lost leader may have deleted the queue already. Asking the next is harmless only if that one cannot refuse.
    const isUnconditional = cause !== "abandoned" && !cause.ifEmpty && !cause.ifUnused;
    const mayRepeat = isUnconditional && this.#siteOf(id)?.isReplicated === true;
    const unlessLost = (error: unknown): Promise<never> | null =>
      mayRepeat && error instanceof UnreachableError ? null : Promise.reject(error);
    for (let attempts = 0; attempts < ATTEMPTS; attempts++) {
      // `counts` waits for a leader, and its answer shows that the leader has all that this node's clients sent before.
      await queue.handle.counts();
      const leader = queue.handle.local ? network.self : this.#siteOf(id)?.leader;
      const count = leader === undefined ? null : await this.#delete(leader, { id, cause }).catch(unlessLost);
      if (count !== null) return count;
      await sleep(turn.clock, RETRY_MILLISECONDS);
    }
    throw new NotLeaderError(queue);
  }
}
