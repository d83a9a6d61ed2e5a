import { LIFT_POLICY } from "./delivery-limit.ts";
import { RECORD_PARAMETER } from "./earlier-runs.ts";
import type { Plan } from "./planner.ts";
import { isCopiedStream, type QueuePlan } from "./queue-plan.ts";
import { isStreamShovel } from "./selection.ts";
import type { QueueAddress } from "./side.ts";
import { type ConnectedClient, SECTIONS } from "./survey.ts";

/** The lines of the plan that the user is asked to agree to. */
export function describePlan(
  { source, definitions, report, queues, postponed, copiedBefore, liftedVhosts }: Plan,
  user: string,
): string[] {
  const copied = queues.filter(({ leftBecause }) => !leftBecause);
  const moving = copied.filter(({ heldBecause }) => !heldBecause);
  const streams = moving.filter(isCopiedStream);
  const amount = (plans: readonly QueuePlan[], kind: string): string =>
    `about ${count(plans.reduce((sum, { queue }) => sum + (queue.messages ?? 0), 0))} messages, from ${count(plans.length)} ${kind}`;
  const counts = SECTIONS.filter((name) => definitions[name].length > 0).map(
    (name) => `${name.replace("_", " ")}: ${count(definitions[name].length)}`,
  );
  const isBridge = ({ component }: { component?: string }): boolean =>
    component === "shovel" || component === "federation-upstream";
  return [
    ...part("To copy", [
      `${counts.join(", ")} (${count(report.changes.length)} new or changed)`,
      amount(
        moving.filter((plan) => !isCopiedStream(plan)),
        "queues",
      ),
      ...(streams.length > 0 ? [`${amount(streams, "streams")}, less what an earlier run has copied`] : []),
    ]),
    ...part(
      "To replace on Leveret",
      report.changes.filter(({ action }) => action === "update").map(({ subject }) => subject),
    ),
    ...part(
      "To set on RabbitMQ, until the command ends",
      liftedVhosts.map(
        (vhost) =>
          `operator policy '${LIFT_POLICY}' in vhost '${vhost}', which lifts the default delivery limit of quorum queues`,
      ),
    ),
    ...part(
      "Unsupported, or in conflict with what Leveret has, and left",
      report.skipped.map(({ problem }) => problem),
    ),
    ...part(
      "Queues that stay on RabbitMQ, with their messages",
      byReason(queues, (plan) => [plan.leftBecause]),
    ),
    ...part(
      "Queues whose messages stay on RabbitMQ for now",
      byReason(copied, (plan) => [plan.heldBecause]),
    ),
    ...part(
      "Bridges that would bring each message twice. They start on Leveret once RabbitMQ has no other client: delete them on RabbitMQ then, and not before",
      postponed.map(({ component, name, vhost }) => `${component} '${name}' in vhost '${vhost}'`),
    ),
    ...part(
      "Queues that behave differently",
      byReason(copied, (plan) => plan.differences),
    ),
    ...part("Notes", [
      ...report.notices.filter((notice) => !notice.includes(": left out: ")),
      ...(copiedBefore > 0
        ? [
            `${count(copiedBefore)} definitions that an earlier run copied stay as Leveret has them, unless you delete its global parameter '${RECORD_PARAMETER}'`,
          ]
        : []),
      ...(source.definitions.users.some(({ name }) => name === user)
        ? [`user '${user}' keeps the password and tags that it has on Leveret`]
        : []),
      ...definitions.parameters
        .filter(isBridge)
        .map(
          ({ component, name }) => `${component} '${name}' will run on both brokers, until you delete it on RabbitMQ`,
        ),
      ...source.definitions.parameters
        .filter((each) => isStreamShovel(each, source) && source.vhosts.some(({ name }) => name === each.vhost))
        .map(
          ({ name }) =>
            `shovel '${name}' reads a stream, and a copy would repeat its messages: add it on Leveret once the publishers have switched`,
        ),
      ...source.exchanges
        .filter(({ type }) => type === "x-delayed-message")
        .map(({ name }) => `the messages that wait in exchange '${name}' can be moved only once they are due`),
    ]),
    ...part("Clients still connected to RabbitMQ", describeClients(source.clients)),
  ];
}

export function describeClients(clients: readonly ConnectedClient[]): string[] {
  const counts = new Map<string, number>();
  for (const { user, address, name, vhost, mayPublish } of clients) {
    const line = `${name ? `'${name}', ` : ""}user '${user}' from ${address} in vhost '${vhost}', ${mayPublish ? "may publish" : "brings no new messages"}`;
    counts.set(line, (counts.get(line) ?? 0) + 1);
  }
  return [...counts].map(([line, times]) => (times > 1 ? `${line} (${times} connections)` : line));
}

export function describeQueue({ vhost, name }: QueueAddress): string {
  return vhost === "/" ? `'${name}'` : `'${name}' in vhost '${vhost}'`;
}

export function count(number: number): string {
  return number.toLocaleString("en-US");
}

function part(heading: string, lines: readonly string[]): string[] {
  return lines.length === 0 ? [] : ["", `${heading}:`, ...lines.map((line) => `  ${line}`)];
}

/** Each sentence once, with its queues below it. */
function byReason(
  plans: readonly QueuePlan[],
  reasonsOf: (plan: QueuePlan) => readonly (string | undefined)[],
): string[] {
  const groups = new Map<string, string[]>();
  for (const plan of plans) {
    const { messages } = plan.queue;
    for (const reason of reasonsOf(plan)) {
      if (reason === undefined) continue;
      if (!groups.has(reason)) groups.set(reason, []);
      groups.get(reason)!.push(`  ${describeQueue(plan.queue)}${messages ? ` (${count(messages)} messages)` : ""}`);
    }
  }
  return [...groups].flatMap(([reason, lines]) => [`${reason[0]!.toUpperCase()}${reason.slice(1)}:`, ...lines]);
}
