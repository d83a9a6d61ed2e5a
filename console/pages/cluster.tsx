import { useEffect, useRef, useState } from "preact/hooks";
import type { NodeJson, QueueJson } from "../../src/gateways/http/answers.ts";
import { may } from "../api.ts";
import { timeOfDay } from "../format.ts";
import { useLive } from "../live.ts";
import { Action } from "../parts/dialog.tsx";
import { NodeCards } from "../parts/nodes.tsx";
import { Badge, Loaded, PageLayout, Section } from "../parts/page.tsx";
import { Replicas } from "../parts/replicas.tsx";
import { buttons, byName, type Column, figure, List } from "../parts/table.tsx";
import { useScope, VHOST_COLUMN, VhostPicker } from "../parts/vhost.tsx";
import { CopyActions, NodeActions, rebalancing } from "./cluster-actions.tsx";
import { QUEUE_COLUMNS } from "./queues.tsx";

const EVENTS_KEPT = 100;

const COLUMNS: readonly Column<QueueJson>[] = [
  QUEUE_COLUMNS[0]!,
  VHOST_COLUMN,
  { title: "Leader", value: leaderOf, show: (queue) => leaderOf(queue) ?? <Badge tone="bad">none</Badge> },
  {
    title: "Copies",
    kind: "full",
    show: ({ replicas }) => <Replicas of={replicas} />,
  },
  figure("Lag", greatestLag),
  figure("Messages", ({ messages }) => messages),
];

function greatestLag({ replicas }: QueueJson): number | undefined {
  const known = replicas.flatMap(({ role, lag }) => (role === "leader" ? [] : (lag ?? [])));
  return known.length > 0 ? Math.max(...known) : undefined;
}

function leaderOf({ state, node }: QueueJson): string | null {
  return state === "down" ? null : node;
}

function stateOf({ running, being_drained: isDrained }: NodeJson): string {
  if (!running) return "is down";
  return isDrained ? "is drained" : "is running";
}

export function ClusterPage() {
  const nodes = useLive<NodeJson[]>("nodes");
  const queues = useLive<QueueJson[]>(`queues${useScope()}?columns=name,vhost,state,node,replicas,messages`);
  const mayOperate = may("administrator") && (nodes.data?.length ?? 0) > 1;
  const mayLead = (nodes.data ?? []).flatMap((node) => (node.running && !node.being_drained ? node.name : []));
  const columns = mayOperate
    ? [...COLUMNS, buttons<QueueJson>((queue) => <CopyActions queue={queue} nodes={mayLead} />)]
    : COLUMNS;
  const events = useChanges([
    ...(nodes.data ?? []).map((node) => [`Node ${node.name}`, stateOf(node)] as const),
    ...(queues.data ?? []).map(
      (queue) =>
        [
          `Queue ${queue.name} in ${queue.vhost}`,
          leaderOf(queue) ? `is led by ${queue.node}` : "has no leader",
        ] as const,
    ),
  ]);
  return (
    <PageLayout
      title="Cluster"
      actions={
        <>
          <VhostPicker />
          {mayOperate && <Action asks={rebalancing}>Rebalance</Action>}
        </>
      }
    >
      <Loaded live={nodes}>
        {(all) => <NodeCards nodes={all} actions={mayOperate && ((node) => <NodeActions node={node} />)} />}
      </Loaded>
      <Section title="Changes since you opened this page">
        {events.length === 0 ? (
          <p class="empty">No node has stopped, and no leader has moved.</p>
        ) : (
          <ul class="card lines changes" role="log">
            {events.map(([time, text]) => (
              <li>
                <span class="quiet">{time}</span> {text}
              </li>
            ))}
          </ul>
        )}
      </Section>
      <List keyOf={byName} live={queues} columns={columns} noun="queue" empty="There are no queues." />
    </PageLayout>
  );
}

/** Returns a log, newest first, of each change in the state of a node or queue since the page was opened. */
function useChanges(states: readonly (readonly [subject: string, state: string])[]) {
  const known = useRef(new Map<string, string>());
  const [events, setEvents] = useState<(readonly [time: string, text: string])[]>([]);
  useEffect(() => {
    const changed = states.filter(([subject, state]) => (known.current.get(subject) ?? state) !== state);
    known.current = new Map(states);
    const time = timeOfDay(Date.now());
    if (changed.length > 0)
      setEvents([...changed.map((change) => [time, `${change.join(" ")}.`] as const), ...events].slice(0, EVENTS_KEPT));
  });
  return events;
}
