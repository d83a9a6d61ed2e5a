import { Block } from "../../bytes/block.ts";
import { keyOf } from "../../queue/key-memory.ts";
import type { Message } from "../../queue/message.ts";
import { HostedQueue } from "../../vhost/hosted-queue.ts";
import type { VirtualHost } from "../../vhost/virtual-host.ts";
import { requireLocalQueue } from "./search.ts";

export interface KeyCheck {
  readonly isKnown: boolean;
  readonly duplicates: number;
}

/** Runs on the queue's leader. The key is in base64. */
export async function checkKey(hosted: HostedQueue, key: string): Promise<KeyCheck> {
  const queue = requireLocalQueue(hosted);
  const { duplicates } = queue.counts();
  return { isKnown: queue.knowsKey(new Block(Buffer.from(key, "base64"))), duplicates };
}

export interface Duplication {
  readonly droppedBy: readonly HostedQueue[];
  readonly isKeptElsewhere: boolean;
}

/**
 * A duplicate is confirmed like any message, so only its queues can tell that they dropped it. Call this before a publish,
 * and its result after the confirm. It names the queues that knew the key, and have dropped a duplicate since.
 */
export async function watchForDuplicates(
  vhost: VirtualHost,
  message: Message,
  check: (queue: HostedQueue, key: string) => Promise<KeyCheck>,
): Promise<() => Promise<Duplication>> {
  const key = keyOf(message)?.bytes.toString("base64");
  const { exchange, routingKey } = message.readRoute();
  const targets = key ? vhost.router.route(vhost.requireExchange(exchange), [routingKey], message) : [];
  const queues = targets
    .filter((target) => target instanceof HostedQueue)
    .filter(({ settings }) => settings.deduplication);
  // Whether the publish works is for the publish to say.
  const checkAll = () => Promise.all(queues.map((queue) => check(queue, key!).catch(() => undefined)));
  const before = await checkAll();
  return async () => {
    const after = before.some((each) => each?.isKnown) ? await checkAll() : [];
    const droppedBy = queues.filter(
      (_, index) => before[index]?.isKnown && (after[index]?.duplicates ?? 0) > before[index].duplicates,
    );
    return { droppedBy, isKeptElsewhere: targets.length > droppedBy.length };
  };
}
