import type { Declaration } from "../../catalog/definitions.ts";
import type { AppliedPolicies } from "../../catalog/policies.ts";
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
import { resolveSettings } from "../../vhost/queue-settings.ts";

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
  if (local instanceof Stream) return measureStream(local, next, vhost.context.turn.clock);
  if (next.hasSingleActiveConsumer && !settings.hasSingleActiveConsumer && local.hasExclusiveConsumer) {
    const problem = "has an exclusive consumer, which a queue with x-single-active-consumer does not take";
    throw new BrokerError("precondition-failed", `${queue.describe()} ${problem}`);
  }
  if (!haveSamePriorities(settings, next)) {
    recordPriorities(local.log, settings);
    if (!(await local.barrier().outcome()))
      throw new BrokerError("unavailable", `${queue.describe()} cannot store changes for now`);
  }
  return measure(queue, local, next);
}

/** The same, before a change of policies. */
export function inspectUnder(queue: HostedQueue, policies: AppliedPolicies): Promise<Inspection> {
  const { local } = queue.handle;
  if (!local) throw new NotLeaderError(queue);
  // Not `settingsFor`, which would remember these settings under the policy's name.
  const next = resolveSettings(queue.definition, policies, queue.vhost.context.settings.consumerTimeout);
  return local instanceof Stream
    ? measureStream(local, next, queue.vhost.context.turn.clock)
    : measure(queue, local, next);
}

export function mayPushOut(before: QueueSettings, after: QueueSettings): boolean {
  const limits = ["maxLength", "maxLengthBytes"] as const;
  const wasInForce = before.overflow === "drop-head";
  return after.overflow === "drop-head" && limits.some((key) => after[key] < (wasInForce ? before[key] : Infinity));
}

async function measure({ vhost, settings }: HostedQueue, local: Queue, next: QueueSettings): Promise<Inspection> {
  const { ready, unacked, delayed, consumers, heldDeadLetters } = local.counts();
  const overLimit = mayPushOut(settings, next) ? await countOverLimit(local, next, vhost.context.turn.clock) : 0;
  return { messages: ready + unacked + delayed, consumers, heldDeadLetters, overLimit };
}

/** A stream may be far too long to read, so what a limit in bytes drops is an estimate. */
async function measureStream(
  stream: Stream,
  { maxAge, maxLengthBytes }: QueueSettings,
  clock: Clock,
): Promise<Inspection> {
  const tooOld = maxAge === Infinity ? 0 : (await stream.resolve({ time: clock.now() - maxAge })) - stream.firstOffset;
  const { ready, readyBytes, consumers } = stream.counts();
  const tooMany = Math.floor(ready * Math.max(0, 1 - maxLengthBytes / Math.max(readyBytes, 1)));
  return { messages: ready, consumers, heldDeadLetters: 0, overLimit: Math.max(tooOld, tooMany) };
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
