import type { NodeJson } from "../../src/gateways/http/answers.ts";
import { bytes, count, duration } from "../format.ts";
import { Badge, Facts } from "./page.tsx";

export function NodeCards({ nodes }: { nodes: readonly NodeJson[] }) {
  return (
    <div class="nodes">
      {nodes.map((node) => (
        <div class="card" key={node.name}>
          <div class="heading">
            <h3>{node.name}</h3>
            {!node.running ? (
              <Badge tone="bad">down</Badge>
            ) : node.mem_alarm || node.disk_free_alarm ? (
              <Badge tone="bad">alarm</Badge>
            ) : (
              <Badge tone="good">running</Badge>
            )}
          </div>
          {node.running ? (
            <Facts
              of={[
                ["Memory", `${bytes(node.mem_used)} of ${bytes(node.mem_limit)}`],
                ["Disk", `${bytes(node.disk_free)} free`],
                ["Sockets", `${count(node.sockets_used)} of ${count(node.sockets_total)}`],
                ["Up for", duration((node.uptime ?? 0) / 1000)],
              ]}
            />
          ) : (
            <p class="quiet">It cannot be reached. Check its process and its network.</p>
          )}
        </div>
      ))}
    </div>
  );
}
