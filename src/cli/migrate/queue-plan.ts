import { DeadLetterPaths } from "./dead-letter-paths.ts";
import {
  currentLimits,
  hasDefaultLimit,
  isPerishable,
  type Limits,
  raisedLimits,
  riskyChanges,
} from "./queue-limits.ts";
import { whyTemporary } from "./selection.ts";
import { type Entry, keyOf, type ListedQueue, type Survey } from "./survey.ts";

/** What is to become of one of RabbitMQ's queues. */
export interface QueuePlan {
  readonly queue: ListedQueue;
  /** On RabbitMQ, and on Leveret. */
  readonly before: Limits;
  readonly after: Limits;
  /** Why the queue is not copied at all. */
  readonly leftBecause: string | undefined;
  /** Why its messages stay, although it is copied. */
  readonly heldBecause: string | undefined;
  /** The hold ends by itself, once consumers have switched. */
  readonly awaitsConsumers: boolean;
  /** Its delivery limit on RabbitMQ is the default one, and is lifted while messages move. */
  readonly isLifted: boolean;
  /** Its dead letters can reach a stream, where they would take the offsets of messages that are yet to be copied. */
  readonly feedsStream: boolean;
  /** Its messages are read over AMQP 1.0 too: see `Preview`. */
  readonly isPreviewed: boolean;
  readonly messagesOnLeveret: number;
  readonly differences: readonly string[];
}

export interface Findings {
  readonly source: Survey;
  readonly target: Survey;
  /** The entries of the source's export that Leveret refuses. */
  readonly refused: Readonly<Record<"queues" | "exchanges" | "bindings", readonly Entry[]>>;
  /** By `keyOf`, the limits that each copied queue will have on Leveret. */
  readonly limits: ReadonlyMap<string, Limits>;
  /** The vhosts in which the command's user may not connect to RabbitMQ. */
  readonly closedVhosts: ReadonlySet<string>;
  readonly risksDeliveryLimit: boolean;
  readonly hasStreamProtocol: boolean;
  /** The source keeps messages of AMQP 1.0 in their own form. */
  readonly storesAmqp10: boolean;
  readonly isOnlyAmqp091: boolean;
}

export function isCopiedStream({ queue, leftBecause }: QueuePlan): boolean {
  return queue.type === "stream" && !leftBecause;
}

export const SWITCH_CONSUMERS =
  "messages could expire on Leveret while its consumers are still on RabbitMQ: switch them";
export const READ_ONCE = "if no publisher used AMQP 1.0, use --only-amqp091, and otherwise an amqp10 shovel";
const NO_PREVIEW = "only a second read shows what a message holds in AMQP 1.0, and that could make RabbitMQ";
const LOSES_FIELDS = "With --only-amqp091, messages of AMQP 1.0 lose subject, to, the types of their ids and more";
const AT_LIMIT = "if the command or RabbitMQ were killed, RabbitMQ would drop a message that is at its delivery limit";

/** Messages are moved only where Leveret will keep all that RabbitMQ would have kept. */
export function planQueues(findings: Findings): QueuePlan[] {
  const { source, target, refused, limits, closedVhosts, risksDeliveryLimit, hasStreamProtocol } = findings;
  const { storesAmqp10, isOnlyAmqp091 } = findings;
  const keysOf = (some: readonly Entry[]): Set<string> => new Set(some.map(({ vhost, name }) => keyOf(vhost, name)));
  const [refusedQueues, refusedExchanges] = [keysOf(refused.queues), keysOf(refused.exchanges)];
  const refusedBindings = new Set(refused.bindings);
  const served = keysOf(target.queues.filter(({ consumers }) => consumers));
  const streams = keysOf(source.queues.filter(({ type }) => type === "stream"));
  const depths = new Map(target.queues.map(({ vhost, name, messages }) => [keyOf(vhost, name), messages]));
  const paths = new DeadLetterPaths(source);

  const plans = new Map<string, { -readonly [Key in keyof QueuePlan]: QueuePlan[Key] }>();
  /** The queues that would drop a dead letter on Leveret, which on RabbitMQ they keep or deliver. */
  const [unsafe, unserved] = [keysOf(refused.queues), new Set<string>()];
  for (const queue of source.queues) {
    const key = keyOf(queue.vhost, queue.name);
    const before = currentLimits(queue, source.definitions);
    const after = limits.get(key) ?? before;
    const risks = riskyChanges(before, after);
    if (risks.length > 0) unsafe.add(key);
    const canDrop = isPerishable(after) || Math.min(after["max-length"], after["max-length-bytes"]) < Infinity;
    if (canDrop && queue.consumers && !served.has(key)) unserved.add(key);
    const leftBecause = refusedQueues.has(key) ? "Leveret refuses its definition" : whyTemporary(queue);
    const heldBecause = closedVhosts.has(queue.vhost)
      ? "the user has no permissions in this vhost on RabbitMQ"
      : risks.length > 0
        ? `on Leveret it would have ${risks.join(", ")}: change the policies there`
        : undefined;
    const isPreviewed = storesAmqp10 && !isOnlyAmqp091;
    const differences = streams.has(key)
      ? streamDifferencesOf(queue, hasStreamProtocol)
      : [...differencesOf(queue, before, after, isPreviewed), ...(storesAmqp10 && isOnlyAmqp091 ? [LOSES_FIELDS] : [])];
    const isLifted = hasDefaultLimit(queue, source.definitions) && !queue.operator_policy;
    if (leftBecause || limits.has(key))
      plans.set(key, {
        queue,
        before,
        after,
        leftBecause,
        heldBecause,
        awaitsConsumers: false,
        isLifted,
        feedsStream: false,
        isPreviewed,
        messagesOnLeveret: depths.get(key) ?? 0,
        differences,
      });
  }

  for (const plan of plans.values()) {
    if ((plan.leftBecause ?? plan.heldBecause) || plan.queue.type === "stream") continue;
    const { vhost, name } = plan.queue;
    const reached = paths.from(vhost, plan.before);
    const among = (names: Set<string>, keys: Set<string>): string | undefined =>
      [...names].find((each) => keys.has(keyOf(vhost, each)));
    const broken =
      among(reached.queues, unsafe) ??
      among(reached.exchanges, refusedExchanges) ??
      reached.bindings.find((binding) => refusedBindings.has(binding))?.destination;
    plan.feedsStream = among(reached.queues, streams) !== undefined;
    const waiting = among(reached.queues, unserved);
    const hasLimit = plan.queue.type === "quorum" && plan.before["delivery-limit"] < Infinity && !plan.isLifted;
    if (plan.isPreviewed && (hasLimit || plan.queue.auto_delete)) {
      const harm = hasLimit ? "drop one that is at its delivery limit" : "delete this auto-delete queue";
      plan.heldBecause = `${NO_PREVIEW} ${harm}: ${READ_ONCE}`;
      continue;
    }
    if (hasLimit && reached.queues.size === 0) {
      if (!risksDeliveryLimit) {
        plan.heldBecause = `${AT_LIMIT}: give it a dead-letter queue there, or use --risk-delivery-limit`;
        continue;
      }
      plan.differences = [...plan.differences, AT_LIMIT];
    }
    if (broken !== undefined)
      plan.heldBecause = `its dead letters go to '${broken}', which Leveret lacks or would not keep them in`;
    else if (isPerishable(plan.after) && unserved.has(keyOf(vhost, name))) plan.heldBecause = SWITCH_CONSUMERS;
    else if (waiting !== undefined && waiting !== name)
      plan.heldBecause = `its dead letters go to '${waiting}', which has limits, and whose consumers are still on RabbitMQ: switch them`;
    plan.awaitsConsumers = broken === undefined && plan.heldBecause !== undefined;
  }
  return [...plans.values()];
}

function streamDifferencesOf(queue: ListedQueue, hasStreamProtocol: boolean): string[] {
  const settings = Object.keys({ ...queue.arguments, ...queue.effective_policy_definition });
  return [
    "It is copied with its offsets, and stays on RabbitMQ too. Switch its publishers last and together, or later messages get other offsets",
    hasStreamProtocol
      ? "A consumer with a filter can also get copied messages that have another filter value, if it or their publisher uses the stream protocol"
      : "Without the stream protocol, its messages get the time of the copy, and stored offsets, publishers' sequences and compressed batches cannot be read. Enable rabbitmq_stream first to keep them",
    ...(settings.some((key) => /^(x-)?max-(age|length-bytes)$/.test(key))
      ? ["Its retention is exact, so Leveret drops old messages that RabbitMQ keeps until their whole segment is due"]
      : []),
  ];
}

function differencesOf(queue: ListedQueue, before: Limits, after: Limits, isPreviewed: boolean): string[] {
  const isQuorum = queue.type === "quorum";
  const hasMessages = (queue.messages ?? 1) > 0;
  const hasDeadLetters = before["dead-letter-exchange"] !== undefined;
  const cases: [boolean, string][] = [
    ...raisedLimits(before, after).map((change): [boolean, string] => [true, `On Leveret it has ${change}`]),
    [isQuorum, "Messages with a priority above 4 go strictly first, the highest first"],
    [hasDeadLetters, "A dead letter whose target is missing, full or down waits for it"],
    [hasMessages && after["message-ttl"] < Infinity, "The message-ttl of a moved message starts again"],
    [
      hasMessages && Math.min(after["max-length"], after["max-length-bytes"]) < Infinity,
      "Messages move only while Leveret's queue has room",
    ],
    [hasMessages && !queue.durable, "It is not durable, so a restart of Leveret loses what was moved"],
    [
      queue.arguments["x-single-active-consumer"] === true,
      "It has a single active consumer, so its messages move once it has none on RabbitMQ",
    ],
    [
      (queue.consumers ?? 0) > 0,
      isPreviewed
        ? "Its messages move once it has no consumer on RabbitMQ"
        : "Its consumers on RabbitMQ are served first, and what they have no room for is moved",
    ],
  ];
  return cases.filter(([holds]) => holds).map(([, text]) => text);
}
