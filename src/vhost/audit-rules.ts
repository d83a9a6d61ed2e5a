import { type Access, PermissionError } from "../access/access.ts";
import type { Actor } from "../catalog/attribution.ts";
import { type ExchangeDefinition, loadTable, type QueueDefinition } from "../catalog/definitions.ts";
import type { QueueCounts } from "../queue/queue.ts";
import { EVENT_EXCHANGE, type EventSettings } from "./exchange.ts";

/**
 * Whether the audit log leaves out what happens to a queue or exchange. Applications make and drop temporary ones all
 * the time. But it is logged if an operator did it, or if messages went that somebody else may have wanted.
 */
export function isRoutine(
  subject: QueueDefinition | ExchangeDefinition,
  actor: Actor | undefined,
  messages = 0,
): boolean {
  if (actor?.via === "HTTP") return false;
  if (subject.kind === "exchange") return subject.autoDelete && messages === 0;
  const { name, owner, autoDelete, durable } = subject;
  if (owner !== undefined) return true;
  if (messages > 0 && (actor !== undefined || (durable && !autoDelete))) return false;
  return autoDelete || name.startsWith("amq.gen-") || loadTable(subject.arguments).has("x-expires");
}

/** All that goes with a queue that is deleted. */
export function totalOf({ ready, unacked, delayed, heldDeadLetters }: QueueCounts): number {
  return ready + unacked + delayed + heldDeadLetters;
}

/** Events tell of every vhost and user, so permissions in one vhost are enough only if the operator has said so. */
export function checkMayWatch(exchange: string, access: Access, { eventVhost }: EventSettings): void {
  if (exchange !== EVENT_EXCHANGE || eventVhost !== undefined) return;
  if (access.hasTag("monitoring") || access.hasTag("administrator")) return;
  const problem = `access to exchange '${exchange}' refused for user '${access.userName}'`;
  throw new PermissionError(
    "access-refused",
    `${problem}: it takes the monitoring tag, unless event_exchange.vhost is set`,
  );
}
