import { ClientError } from "../../protocols/amqp091-client/errors.ts";
import { table } from "../admin/tables.ts";
import type { Migration } from "./migration.ts";
import { count } from "./plan-text.ts";
import { isCopiedStream } from "./queue-plan.ts";
import type { StreamCopy } from "./streams/stream-copy.ts";
import type { QueueAddress, Side } from "./side.ts";
import { keyOf } from "./survey.ts";

/** Asks both brokers what each queue holds now. `stuck` counts the copied queues that have messages which could not move. */
export async function finalCounts({
  source,
  target,
  plan,
  moves,
  copies,
  outage,
}: Migration): Promise<{ text: string; stuck: number }> {
  const readyOn = (side: Side, queue: QueueAddress): Promise<number | undefined> =>
    side.depth(queue).then(
      ({ ready }) => ready,
      (error: unknown) => {
        if (error instanceof ClientError) return undefined;
        throw error;
      },
    );
  const rows = [];
  let stuck = 0;
  for (const { queue, leftBecause } of plan.queues.filter((each) => !isCopiedStream(each))) {
    const move = moves.get(keyOf(queue.vhost, queue.name));
    const ready = leftBecause || outage ? undefined : await readyOn(source, queue);
    const unacked = queue.messages_unacknowledged ?? 0;
    const rabbitmq = ready === undefined ? queue.messages : ready + unacked;
    const leveret = leftBecause || outage ? undefined : await readyOn(target, queue);
    const problem = leftBecause ?? move?.problem;
    if (!leftBecause && problem && rabbitmq !== 0) stuck++;
    const remark = problem ?? (unacked > 0 ? `${count(unacked)} are with consumers on RabbitMQ` : undefined);
    rows.push({
      vhost: queue.vhost,
      queue: queue.name,
      moved: move?.moved ?? 0,
      rabbitmq,
      leveret,
      remark: rabbitmq === 0 ? undefined : remark,
    });
  }
  const sum = (numbers: (number | undefined)[]): string =>
    count(numbers.reduce<number>((total, each) => total + (each ?? 0), 0));
  const shown = rows.filter((row) => row.moved || row.rabbitmq || row.leveret || row.remark);
  const totals =
    `Moved ${sum([...moves.values()].map(({ moved }) => moved))} messages. RabbitMQ has ${sum(rows.map((row) => row.rabbitmq))}` +
    (outage ? ", as last seen.\n" : `, and Leveret has ${sum(rows.map((row) => row.leveret))} ready.\n`);
  const lines = shown.length > 0 ? table(shown, ["vhost", "queue", "moved", "rabbitmq", "leveret", "remark"]).text : "";
  const streams = [...copies.values()];
  stuck += streams.filter(({ problem }) => problem).length;
  return { text: `${describeCopies(streams)}\n${lines.toString()}${totals}`, stuck };
}

function describeCopies(copies: readonly StreamCopy[]): string {
  if (copies.length === 0) return "";
  const rows = copies.map(({ plan: { queue }, copied, renumbered, missed, problem, isCaughtUp }) => {
    const remarks = [
      problem ?? (!isCaughtUp && "not copied to its end"),
      renumbered > 0 &&
        `${count(renumbered)} messages have other offsets, since Leveret's stream was written to meanwhile`,
      missed > 0 && `RabbitMQ's retention removed ${count(missed)} offsets before they were read`,
    ];
    return { vhost: queue.vhost, stream: queue.name, copied, remark: remarks.filter(Boolean).join("; ") || undefined };
  });
  const total = count(rows.reduce((sum, { copied }) => sum + copied, 0));
  const lines = table(rows, ["vhost", "stream", "copied", "remark"]).text.toString();
  return `\n${lines}Copied ${total} messages of streams, which RabbitMQ keeps too.\n`;
}
