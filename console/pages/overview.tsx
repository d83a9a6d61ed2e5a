import type { ComponentChildren } from "preact";
import type {
  DropJson,
  FederationLinkJson,
  NodeJson,
  OverviewJson,
  QueueJson,
  ShovelJson,
  TroubleJson,
} from "../../src/gateways/http/answers.ts";
import { may } from "../api.ts";
import { lostSince } from "../contact.ts";
import { count, counted, decimal, duration, exchangeLabel, exchangePart } from "../format.ts";
import { type Live, useLive } from "../live.ts";
import { QueueCharts, SpanPicker, useHistory } from "../parts/chart.tsx";
import { href, Link } from "../parts/links.tsx";
import { NodeCards } from "../parts/nodes.tsx";
import { Badge, Figures, Loaded, PageLayout, Section } from "../parts/page.tsx";
import { isBehind, Replicas } from "../parts/replicas.tsx";
import { byName, figure, Table } from "../parts/table.tsx";
import { describeTrouble, TROUBLES, troubles } from "../parts/troubles.tsx";
import { labelOf } from "./federation.tsx";
import { longestWait, QUEUE_COLUMNS } from "./queues.tsx";

const RECENT_MILLISECONDS = 15 * 60_000;
/** With more nodes than this, their cards get the whole width. */
const NODES_BESIDE = 2;
const CONCERNS_SHOWN = 50;
const QUEUE_FIELDS =
  "name,vhost,type,state,consumers,replicas,messages,messages_ready,messages_growth,oldest_message_age,dead_letters_held";

type Concern = readonly [tone: "bad" | "warning", label: string, text: ComponentChildren];

export function OverviewPage() {
  const live = useLive<OverviewJson>(`overview?${useHistory()}`);
  const nodes = useLive<NodeJson[]>(may("monitoring") && "nodes").data;
  const queues = useLive<QueueJson[]>(`queues?columns=${QUEUE_FIELDS}`);
  const drops = useLive<DropJson[]>("drops");
  return (
    <PageLayout title="Overview" about={live.data && `Leveret ${live.data.product_version}`} actions={<SpanPicker />}>
      <Loaded live={live}>
        {(overview) => (
          <>
            <Figures
              of={{
                Ready: count(overview.queue_totals.messages_ready),
                Unacked: count(overview.queue_totals.messages_unacknowledged),
                "Published/s": decimal(overview.message_stats?.publish_details?.rate),
                "Delivered/s": decimal(overview.message_stats?.deliver_get_details?.rate),
                Queues: count(overview.object_totals.queues),
                Consumers: count(overview.object_totals.consumers),
                Connections: count(overview.object_totals.connections),
              }}
            />
            <Section title="Needs attention">
              <Concerns queues={queues} drops={drops} />
            </Section>
            <QueueCharts lengths={overview.queue_totals} traffic={overview} keptAs="overview" />
            <div class={nodes && nodes.length > NODES_BESIDE ? "stack" : "columns"}>
              <Section title="Longest queues">
                <Table
                  keyOf={byName}
                  empty="No messages are waiting."
                  rows={longest(queues.data ?? [])}
                  columns={[
                    QUEUE_COLUMNS[0]!,
                    figure<QueueJson>("Messages", (queue) => queue.messages),
                    figure<QueueJson>("Oldest", longestWait, duration),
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

/** Not streams, whose messages wait for nobody. */
function longest(queues: readonly QueueJson[]): QueueJson[] {
  return queues
    .filter(({ type, messages }) => messages && type !== "stream")
    .sort((left, right) => right.messages! - left.messages!)
    .slice(0, 4);
}

function Concerns({ queues, drops }: { queues: Live<QueueJson[]>; drops: Live<DropJson[]> }) {
  const seesBridges = may("policymaker") || may("monitoring");
  const shovels = useLive<ShovelJson[]>(seesBridges && "shovels");
  const links = useLive<FederationLinkJson[]>(seesBridges && "federation-links");
  const sources = [troubles.value, queues, drops, ...(seesBridges ? [shovels, links] : [])];
  const failure = lostSince.value ? "The broker is not answering" : sources.find(({ error }) => error)?.error?.message;
  const of: Concern[] = [
    ...(failure === undefined ? [] : [["bad", "unknown", `${failure}. This list may be out of date.`] as const]),
    ...(troubles.value.data ?? []).map(troubleConcern),
    ...lostCopyConcerns(queues.data ?? []),
    ...(queues.data ?? []).flatMap(queueConcerns),
    ...(shovels.data ?? []).flatMap(({ vhost, name, state, reason }) =>
      state === "terminated" ? [bridgeConcern("shovels", vhost, `Shovel ${name}`, reason)] : [],
    ),
    ...(links.data ?? []).flatMap((link) =>
      link.status === "error"
        ? [bridgeConcern("federation", link.vhost, `The link of ${labelOf(link)}`, link.error)]
        : [],
    ),
    ...(drops.data ?? []).flatMap(dropConcerns),
  ];
  if (of.length === 0)
    return <p class="empty">{sources.every(({ data }) => data) ? "Nothing needs attention." : "Loading…"}</p>;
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

function troubleConcern(trouble: TroubleJson): Concern {
  const { tone, label, advice } = TROUBLES[trouble.kind];
  return [tone, label, `${describeTrouble(trouble)} ${advice}`];
}

function bridgeConcern(page: string, vhost: string, subject: string, reason: string | undefined): Concern {
  return [
    "bad",
    "failed",
    <>
      <a href={href(page, { vhost })}>{subject}</a> moves nothing{reason && `: ${reason}`}.
    </>,
  ];
}

/** A node that is down has a copy of many queues. One line stands for them all, so that it does not bury the rest. */
function lostCopyConcerns(queues: readonly QueueJson[]): Concern[] {
  const { length } = queues.filter(
    ({ state, replicas }) => state !== "down" && replicas.some((replica) => replica.state === "down"),
  );
  const text = `${counted(length, "queue")} ${length === 1 ? "has" : "have"} a copy on a node that is down.`;
  return length === 0 ? [] : [["warning", "copies down", text]];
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
  // A stream is meant to grow.
  if (queue.type !== "stream" && queue.consumers === 0 && (queue.messages_growth ?? 0) > 0) {
    add(
      "warning",
      "growing",
      `has ${counted(queue.messages, "message")} and no consumer. It grew by ${count(queue.messages_growth)} in the last minute.`,
    );
  }
  if (queue.dead_letters_held) {
    add(
      "warning",
      "held",
      `holds ${counted(queue.dead_letters_held, "dead letter")} that nothing has taken. Check its dead-letter exchange.`,
    );
  }
  const behind = queue.replicas.filter((replica) => replica.state !== "down" && isBehind(replica));
  if (queue.state !== "down" && behind.length > 0) add("warning", "copy behind", <Replicas of={behind} />);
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
