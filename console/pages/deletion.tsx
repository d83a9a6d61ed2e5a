import type { DeletionJson, RemovedJson } from "../../src/gateways/http/answers.ts";
import { count, counted } from "../format.ts";
import { useLive } from "../live.ts";
import { useHeldDialog } from "../parts/dialog.tsx";
import { Loaded } from "../parts/page.tsx";

const NAMES_SHOWN = 20;

/** The body of a dialogue that destroys something. It follows the broker's figures, and waits for the first. */
export function Losses({ resource, describe }: { resource: string; describe: (deletion: DeletionJson) => string[] }) {
  const live = useLive<DeletionJson>(`${resource}/deletion`);
  useHeldDialog(!live.data && !live.error);
  return <Loaded live={live}>{(deletion) => describe(deletion).map((sentence) => <p>{sentence}</p>)}</Loaded>;
}

export function describePurge({ removed: [queue] }: DeletionJson): string[] {
  const { messages } = queue!;
  const kept = messages?.unacked ? [`Consumers keep their ${counted(messages.unacked, "unacked message")}.`] : [];
  return [
    `It will lose ${describeMessages({ ...queue!, messages: messages && { ...messages, unacked: 0 } })}.`,
    ...kept,
  ];
}

export function describeQueueDeletion(deletion: DeletionJson): string[] {
  const [queue, ...exchanges] = deletion.removed;
  return [
    keepsMessages(queue!) ? `It will be lost with ${describeMessages(queue!)}.` : "It has no messages now.",
    ...(queue!.consumers ? [`${counted(queue!.consumers, "consumer")} will be cancelled.`] : []),
    ...describeEffects(deletion, exchanges),
  ];
}

export function describeExchangeDeletion(deletion: DeletionJson): string[] {
  const [exchange, ...others] = deletion.removed;
  return [
    ...(keepsMessages(exchange!) ? [`It will be lost with ${describeMessages(exchange!)}.`] : []),
    "Publishing to it will fail.",
    ...describeEffects(deletion, others),
  ];
}

/** What goes for a deletion beyond the thing itself. `exchanges` are the auto-delete ones. */
export function describeEffects(deletion: DeletionJson, exchanges = deletion.removed): string[] {
  const { bindings, dead_lettering_queues: sources, alternate_of: diverting } = deletion;
  return [
    bindings > 0 && `${counted(bindings, "binding")} will be removed.`,
    ...exchanges.map(
      (each) =>
        `The auto-delete exchange ${each.name} will go too${keepsMessages(each) ? `, with ${describeMessages(each)}` : ""}.`,
    ),
    sources.length > 0 &&
      `Dead letters come this way from ${listed(sources, "queue")}, and may then have nowhere to go.`,
    diverting.length > 0 && `What ${listed(diverting, "exchange")} cannot route comes this way, and will be dropped.`,
  ].filter((sentence) => sentence !== false);
}

function keepsMessages({ messages }: RemovedJson): boolean {
  return messages === null || Object.values(messages ?? {}).some((number) => number > 0);
}

function describeMessages({ kind, messages }: RemovedJson): string {
  if (!messages) return "all its messages, which cannot be counted while their leader does not answer";
  const { ready, unacked, delayed, held } = messages;
  const numbers =
    kind === "queue"
      ? { "ready message": ready, "unacked message": unacked, "delayed message": delayed, "held dead letter": held }
      : { "waiting message": ready + unacked + delayed + held };
  const kinds = Object.entries(numbers).flatMap(([noun, number]) => (number > 0 ? counted(number, noun) : []));
  return new Intl.ListFormat("en-GB").format(kinds) || "no messages";
}

export function listed(names: readonly string[], noun: string): string {
  const more = names.length > NAMES_SHOWN ? ` and ${count(names.length - NAMES_SHOWN)} more` : "";
  return `the ${noun}${names.length > 1 ? "s" : ""} ${names.slice(0, NAMES_SHOWN).join(", ")}${more}`;
}
