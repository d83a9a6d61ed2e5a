import type { Declaration } from "../../catalog/definitions.ts";
import { haveSamePriorities, recordPriorities } from "../../queue/priority-change.ts";
import type { Queue } from "../../queue/queue.ts";
import type { QueueSettings } from "../../queue/settings.ts";
import { OrderedWalk, STATE_FILTERS } from "../../queue/walk.ts";
import { BrokerError } from "../../runtime/broker-error.ts";
import { Budget, Cost } from "../../runtime/budget.ts";
import { type Clock, yieldTurn } from "../../runtime/clock.ts";
import { Stream } from "../../stream/stream.ts";
import type { HostedQueue } from "../../vhost/hosted-queue.ts";
import { NotLeaderError } from "../../vhost/queue-deletion.ts";

/** What a queue holds, and what new settings would do to it. */
export interface Inspection {
  /** Ready, unacked and delayed. */
  readonly messages: number;
  readonly consumers: number;
  readonly heldDeadLetters: number;
  /** How many ready messages the new limits would push out. */
  readonly overLimit: number;
}

/** Runs on the queue's leader, before a change that may or may not be made. */
export async function inspect(queue: HostedQueue, declaration: Declaration): Promise<Inspection> {
  const { vhost, settings } = queue;
  const { local } = queue.handle;
  if (!local) throw new NotLeaderError(queue);
  const definition = { ...queue.definition, ...declaration };
  const next = vhost.settingsFor(definition, vhost.policiesFor(definition));
  if (local instanceof Stream) {
    const { ready, readyBytes, consumers } = local.counts();
    // A stream may be far too long to read, so this is an estimate. What a lower age would drop is not counted.
    const overLimit = Math.floor(ready * Math.max(0, 1 - next.maxLengthBytes / Math.max(readyBytes, 1)));
    return { messages: ready, consumers, heldDeadLetters: 0, overLimit };
  }
  if (next.hasSingleActiveConsumer && !settings.hasSingleActiveConsumer && local.hasExclusiveConsumer) {
    const problem = "has an exclusive consumer, which a queue with x-single-active-consumer does not take";
    throw new BrokerError("precondition-failed", `${queue.describe()} ${problem}`);
  }
  if (!haveSamePriorities(settings, next)) {
    recordPriorities(local.log, settings);
    if (!(await local.barrier().outcome()))
      throw new BrokerError("unavailable", `${queue.describe()} cannot store changes for now`);
  }
  const { ready, unacked, delayed, consumers, heldDeadLetters } = local.counts();
  const isTighter =
    settings.overflow !== "drop-head" ||
    next.maxLength < settings.maxLength ||
    next.maxLengthBytes < settings.maxLengthBytes;
  const mayPushOut = next.overflow === "drop-head" && isTighter;
  const overLimit = mayPushOut ? await countOverLimit(local, next, vhost.context.turn.clock) : 0;
  return { messages: ready + unacked + delayed, consumers, heldDeadLetters, overLimit };
}

/** For a limit in bytes, this reads the sizes of the messages that would go. */
async function countOverLimit(queue: Queue, limits: QueueSettings, clock: Clock): Promise<number> {
  const { ready, readyBytes } = queue.counts();
  const walk = new OrderedWalk(queue.log, STATE_FILTERS.ready, queue.log.nextSequence);
  const budget = new Budget();
  let count = 0;
  for (let excess = readyBytes - limits.maxLengthBytes; excess > 0;) {
    const place = walk.seek();
    if (place === "end") break;
    if (place instanceof Promise) await place;
    else if (place !== "again") {
      excess -= place.chunk.size(place.slot);
      count++;
      walk.advance();
    }
    if (budget.mustYieldAfter(Cost.duplicateCheck)) await yieldTurn(clock);
  }
  return Math.max(count, ready - limits.maxLength);
}
