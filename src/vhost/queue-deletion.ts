import { NotCommittedError } from "../catalog/store.ts";
import type { QueueCounts } from "../queue/queue.ts";
import { BrokerError } from "../runtime/broker-error.ts";
import { totalOf } from "./audit-rules.ts";
import type { DeletionCause } from "./cluster.ts";
import type { HostedQueue } from "./hosted-queue.ts";
import type { Engine } from "./queue-handle.ts";
import { removeQueue } from "./removal.ts";

/** The node that was asked does not lead the queue, or no longer. */
export class NotLeaderError extends BrokerError {
  constructor(queue: HostedQueue) {
    super("unavailable", `the leader of ${queue.describe()} is changing: try again`);
  }
}

/**
 * On a queue's leader: stops it taking messages, decides whether it is to go, and deletes it or lets it live on.
 * Resolves to the number of messages that went with it, and rejects with `BrokerError` if it stays.
 */
export async function deleteOnLeader(queue: HostedQueue, cause: DeletionCause): Promise<number> {
  const { cluster, fence } = queue.vhost.context;
  while (queue.closing) await queue.settled();
  if (queue.isGone) return 0;
  const {
    localQueue,
    handle: { local },
  } = queue;
  if (!local) throw new NotLeaderError(queue);
  if (cause === "abandoned" && (fence.isRaised || cluster.hasEtcd === false)) {
    throw new BrokerError("unavailable", "definitions cannot be changed without etcd");
  }
  let counts = checkDeletable(queue, local, cause, localQueue?.hasStuckDeadLetters ?? false, undefined);

  const steps = cluster.closingOf?.(queue.definition.id);
  let isSent = false;
  queue.beginClosing(cluster.nodeName);
  try {
    const useElsewhere = await steps?.prepare(cause);
    // Flush only once publishes have stopped, or a later message could become a dead letter that is deleted unsent.
    await localQueue?.flushDeadLetters();
    await removeQueue(queue, (change) => {
      // The catalog runs this again only after the previous transaction has definitely failed, so none is in flight.
      isSent = false;
      steps?.guard(change);
      counts = checkDeletable(queue, local, cause, localQueue?.hasDeadLetters ?? false, useElsewhere);
      change.attribute({ actor: cause === "abandoned" ? undefined : cause.actor, messages: totalOf(counts) });
      return (isSent = true);
    });
  } catch (error) {
    const mayStillLand = isSent && !(error instanceof NotCommittedError);
    if (steps) void steps.abort(mayStillLand).then(() => queue.isGone && countDrops(queue, counts, cause));
    else queue.reopen(cluster.nodeName);
    throw error;
  }
  countDrops(queue, counts, cause);
  return counts.ready + counts.delayed;
}

/** Throws `BrokerError` unless the queue is to go. */
function checkDeletable(
  queue: HostedQueue,
  local: Engine,
  cause: DeletionCause,
  holdsLetters: boolean,
  useElsewhere: string | undefined,
): QueueCounts {
  const refuse = (problem: string): never => {
    throw new BrokerError("precondition-failed", `${queue.describe()} ${problem}`);
  };
  const counts = local.counts();
  // An exclusive queue goes with its connection, whatever it holds.
  if (cause === "abandoned" && queue.definition.owner !== undefined)
    return queue.isAbandoned ? counts : refuse("in use");
  const { ifUnused, ifEmpty } = cause === "abandoned" ? { ifUnused: true, ifEmpty: false } : cause;
  if (ifEmpty && (counts.ready + counts.delayed > 0 || holdsLetters)) refuse("not empty");
  if (!ifUnused) return counts;
  if (counts.consumers > 0 || queue.isUsedHere || (cause === "abandoned" && !queue.isAbandoned)) refuse("in use");
  if (holdsLetters) refuse("in use: it holds dead letters that have yet to be passed on");
  if (useElsewhere !== undefined) refuse(`in use: ${useElsewhere}`);
  return counts;
}

/** Counts as dropped the messages that no client is told of: held dead letters, and all of an abandoned queue. */
function countDrops(queue: HostedQueue, counts: QueueCounts, cause: DeletionCause): void {
  const unreported =
    counts.heldDeadLetters + (cause === "abandoned" ? counts.ready + counts.delayed + counts.unacked : 0);
  if (unreported > 0) queue.dropped("queue_deleted", unreported);
}
