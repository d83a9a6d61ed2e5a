import type { ComponentChildren } from "preact";
import type { DropJson, NodeJson, OverviewJson, QueueJson } from "../../src/gateways/http/answers.ts";
import { may } from "../api.ts";
import { count, counted, duration, exchangeLabel, exchangePart } from "../format.ts";
import { useLive } from "../live.ts";
import { QueueCharts, SpanPicker, useHistory } from "../parts/chart.tsx";
import { href, Link } from "../parts/links.tsx";
import { NodeCards } from "../parts/nodes.tsx";
import { Badge, Figures, Loaded, PageLayout, Section } from "../parts/page.tsx";
import { isBehind, Replicas } from "../parts/replicas.tsx";
import { figure, Table } from "../parts/table.tsx";
import { QUEUE_COLUMNS, useQueues } from "./queues.tsx";

const RECENT_MILLISECONDS = 15 * 60_000;
const CONCERNS_SHOWN = 50;

type Concern = readonly [tone: "bad" | "warning", label: string, text: ComponentChildren];

export function OverviewPage() {
  const live = useLive<OverviewJson>(`overview?${useHistory()}`);
  const nodes = useLive<NodeJson[]>(may("monitoring") && "nodes").data;
  const queues = useQueues("");
  const drops = useLive<DropJson[]>("drops").data ?? [];
  return (
    <PageLayout title="Overview" about={live.data && `Leveret ${live.data.product_version}`} actions={<SpanPicker />}>
      <Loaded live={live}>
        {(overview) => (
          <>
            <Figures
              of={{
                Ready: count(overview.queue_totals.messages_ready),
                Unacked: count(overview.queue_totals.messages_unacknowledged),
                "Published/s": count(overview.message_stats?.publish_details?.rate),
                "Delivered/s": count(overview.message_stats?.deliver_get_details?.rate),
                Queues: count(overview.object_totals.queues),
                Consumers: count(overview.object_totals.consumers),
                Connections: count(overview.object_totals.connections),
              }}
            />
            <Section title="Needs attention">
              <Loaded live={queues}>
                {(all) => (
                  <Concerns
                    of={[
                      ...(nodes ?? []).flatMap(nodeConcerns),
                      ...all.flatMap(queueConcerns),
                      ...drops.flatMap(dropConcerns),
                    ]}
                  />
                )}
              </Loaded>
            </Section>
            <QueueCharts lengths={overview.queue_totals} traffic={overview} />
            <div class="columns">
              <Section title="Longest queues">
                <Table
                  empty="No messages are waiting."
                  rows={longest(queues.data ?? [])}
                  columns={[
                    QUEUE_COLUMNS[0]!,
                    figure<QueueJson>("Messages", (queue) => queue.messages),
                    figure<QueueJson>("Oldest", (queue) => queue.oldest_message_age, duration),
                  ]}
                />
              </Section>
              {nodes && (
                <Section title="Nodes">
                  <NodeCards nodes={nodes} />
                </Section>
              )}
            </div>
          </>
        )}
      </Loaded>
    </PageLayout>
  );
}

function longest(queues: readonly QueueJson[]): QueueJson[] {
  return queues
    .filter(({ messages }) => messages)
    .sort((left, right) => right.messages! - left.messages!)
    .slice(0, 4);
}

function Concerns({ of }: { of: readonly Concern[] }) {
  if (of.length === 0) return <p class="empty">Nothing needs attention.</p>;
  const gravestFirst = of.toSorted(([left], [right]) => left.localeCompare(right));
  return (
    <ul class="card lines">
      {gravestFirst.slice(0, CONCERNS_SHOWN).map(([tone, label, text]) => (
        <li>
          <Badge tone={tone}>{label}</Badge> {text}
        </li>
      ))}
      {of.length > CONCERNS_SHOWN && <li class="quiet">and {count(of.length - CONCERNS_SHOWN)} more</li>}
    </ul>
  );
}

function nodeConcerns({ name, running, mem_alarm: memory, disk_free_alarm: disk }: NodeJson): Concern[] {
  const concerns: Concern[] = [];
  if (!running) concerns.push(["bad", "node down", `${name} cannot be reached.`]);
  if (memory) concerns.push(["bad", "alarm", `${name} is short of memory. Publishers wait until it has more.`]);
  if (disk) concerns.push(["bad", "alarm", `${name} is short of disk space, or its writes fail. Publishers wait.`]);
  return concerns;
}

function queueConcerns(queue: QueueJson): Concern[] {
  const concerns: Concern[] = [];
  const add = (tone: Concern[0], label: string, text: ComponentChildren): number =>
    concerns.push([
      tone,
      label,
      <>
        <Link kind="queue" vhost={queue.vhost} name={queue.name} /> {text}
      </>,
    ]);
  if (queue.state === "down") add("bad", "no leader", "is not being served. Bring its nodes back.");
  if (queue.consumers === 0 && (queue.messages_details?.rate ?? 0) > 0) {
    add("warning", "growing", `has ${counted(queue.messages, "message")} and no consumer.`);
  }
  if (queue.dead_letters_held) {
    add(
      "warning",
      "held",
      `holds ${counted(queue.dead_letters_held, "dead letter")} that nothing has taken. Check its dead-letter exchange.`,
    );
  }
  if (queue.replicas?.some(isBehind)) add("warning", "copy behind", <Replicas of={queue.replicas.filter(isBehind)} />);
  return concerns;
}

function dropConcerns({
  vhost,
  reason,
  exchange,
  routing_key: key,
  queue,
  count: total,
  last_at: lastAt,
}: DropJson): Concern[] {
  const age = Math.max(0, Date.now() - lastAt);
  if (age > RECENT_MILLISECONDS) return [];
  const place =
    queue !== null ? (
      <> from {reason === "queue_deleted" ? queue : <Link kind="queue" vhost={vhost} name={queue} />}</>
    ) : (
      exchange !== null && (
        <>
          {" "}
          at{" "}
          <a href={href("topology", { vhost, exchange: exchangePart(exchange), key: key ?? "" })}>
            {exchangeLabel(exchange)}
          </a>
        </>
      )
    );
  const text = (
    <>
      {counted(total, "message")}
      {key !== null && (
        <>
          {" "}
          with the key <code>{key}</code>
        </>
      )}
      {place}: {reason.replace("_", " ")}. <span class="quiet">Last {duration(age / 1000)} ago</span>
    </>
  );
  return [["warning", "dropped", text]];
}
