import type { ComponentChildren } from "preact";
import type { NodeJson } from "../../src/gateways/http/answers.ts";
import { lostSince } from "../contact.ts";
import { bytes, count, counted, duration } from "../format.ts";
import { Badge, Facts } from "./page.tsx";
import { TROUBLES, troubles } from "./troubles.tsx";

interface NodeCardsProps {
  nodes: readonly NodeJson[];
  actions?: ((node: NodeJson) => ComponentChildren) | false;
}

export function NodeCards({ nodes, actions }: NodeCardsProps) {
  return (
    <div class="nodes">
      {nodes.map((node) => (
        <div class="card" key={node.name} role="group" aria-label={`Node ${node.name}`}>
          <div class="heading">
            <h3>{node.name}</h3>
            <span>
              <NodeState node={node} />
            </span>
          </div>
          {node.running ? (
            <Facts
              of={[
                ["Leads", counted(node.leaders, "queue")],
                ["Memory", `${bytes(node.mem_used)} of ${bytes(node.mem_limit)}`],
                ["Disk", `${bytes(node.disk_free)} free`],
                ["Sockets", `${count(node.sockets_used)} of ${count(node.sockets_total)}`],
                ["Up for", duration((node.uptime ?? 0) / 1000)],
              ]}
            />
          ) : (
            <p class="quiet">It cannot be reached. Check its process and its network.</p>
          )}
          {actions && <div class="actions">{actions(node)}</div>}
        </div>
      ))}
    </div>
  );
}

function NodeState({ node: { name, running } }: { node: NodeJson }) {
  const { data, error } = troubles.value;
  if (lostSince.value !== undefined || error || !data) return <Badge>unknown</Badge>;
  if (!running) return <Badge tone="bad">down</Badge>;
  const own = data.filter(({ nodes }) => nodes.includes(name)).map(({ kind }) => TROUBLES[kind]);
  if (own.length === 0) return <Badge tone="good">running</Badge>;
  return own.map(({ tone, label }) => <Badge tone={tone}>{label}</Badge>);
}
