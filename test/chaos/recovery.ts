import { setTimeout as sleep } from "node:timers/promises";
import { ask } from "./definitions.ts";
import type { Address, Traffic } from "./traffic.ts";

/** For each step. A bridge may wait 35 s for its old consumer, and a publish 30 s for a leader. */
export const PATIENCE_SECONDS = 60;

/** Asks until there is no complaint or no time left, and returns the last complaints. */
async function untilContent(complain: () => string[] | Promise<string[]>): Promise<string[]> {
  const deadline = Date.now() + 1000 * PATIENCE_SECONDS;
  for (; ; await sleep(500)) {
    const silence = sleep(10_000, ["a node does not answer over HTTP"], { ref: false });
    const complaints = await Promise.race([(async () => complain())().catch((error) => [`${error}`]), silence]);
    if (complaints.length === 0 || Date.now() > deadline) return complaints;
  }
}

/** Each flow must confirm and deliver a message that is yet to be published. */
export function untilFlowing({ ledgers }: Traffic): Promise<string[]> {
  const counts = ledgers.map(({ sentCount }) => sentCount);
  return untilContent(() =>
    ledgers
      .filter((ledger, index) => !ledger.hasFlowedSince(counts[index]))
      .map(({ name }) => `${name}: does not flow`),
  );
}

async function complaintsOf(node: Address): Promise<string[]> {
  const [queues] = await Promise.all(
    ["queues", "/readyz", "health/checks/alarms"].map((path) => ask(node, `GET ${path}`)),
  );
  return queues.flatMap(({ name, type, state, messages, messages_unacknowledged: unacked, replicas = [] }) =>
    (messages === 0 || type === "stream") && replicas.every((replica) => replica.state === "synced")
      ? []
      : [`${node.name} shows ${name} as ${JSON.stringify({ state, messages, unacked, replicas })}`],
  );
}

/** Nothing may be owed, and each node must be ready, with no alarm, and show all queues empty and all copies in sync. */
export function untilAtRest({ ledgers, nodes }: Traffic): Promise<string[]> {
  return untilContent(async () => {
    const ofNodes = await Promise.all(nodes.map((node) => complaintsOf(node).catch((error) => [`${error}`])));
    return [...ledgers.flatMap((ledger) => ledger.debts()), ...ofNodes.flat()];
  });
}
