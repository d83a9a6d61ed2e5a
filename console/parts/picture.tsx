import { type EdgeLabel, Graph as Layout, layout, type NodeLabel, type Point } from "@dagrejs/dagre";
import { useMemo } from "preact/hooks";
import { count, exchangeLabel, rate } from "../format.ts";
import type { Arrow, Box, Graph } from "../graph.ts";
import { href } from "./links.tsx";

const BOX = { width: 156, height: 44 };
const LETTER_PIXELS = 6;
/** A wide picture shrinks this far to fit, and then scrolls. */
const LEAST_SCALE = 0.75;

/** Keeps more of the end than of the start, since the end is what tells most names apart. */
function clipped(text: string, length: number): string {
  const start = Math.floor(length / 3);
  return text.length > length ? `${text.slice(0, start)}…${text.slice(start + 1 - length)}` : text;
}

const labelOf = ({ labels }: Arrow): string => clipped(labels.join(", "), 24);

export function Picture({ graph, traced, vhost }: { graph: Graph; traced: ReadonlySet<string>; vhost: string }) {
  const { boxes, arrows } = graph;
  // Rates change at every refresh, so lay the graph out again only when its boxes or arrows change.
  const placed = useMemo(() => place(graph), [JSON.stringify([boxes.map(({ id }) => id), arrows])]);
  const { width, height } = placed.graph() as { width: number; height: number };
  const light = (id: string): string => (traced.size === 0 ? "" : traced.has(id) ? "lit" : "dim");
  return (
    <div class="card picture">
      <svg
        viewBox={`0 0 ${width} ${height}`}
        style={{ minWidth: `${width * LEAST_SCALE}px`, maxWidth: `${width}px` }}
        role="group"
        aria-label="Exchanges and queues"
      >
        <marker
          id="head"
          viewBox="0 0 8 8"
          refX="8"
          refY="4"
          markerWidth="8"
          markerHeight="8"
          markerUnits="userSpaceOnUse"
          orient="auto"
        >
          <path d="M0 0 8 4 0 8z" />
        </marker>
        {arrows.map((arrow) => {
          const { points, x, y } = placed.edge(arrow.from, arrow.to, arrow.id) as EdgeLabel;
          return (
            <g key={arrow.id} class={`edge ${arrow.kind} ${light(arrow.id)}`}>
              <title>{arrow.labels.join("\n")}</title>
              <path d={curve(points!)} marker-end="url(#head)" />
              <text class="quiet" x={x} y={y} dy="4" text-anchor="middle">
                {labelOf(arrow)}
              </text>
            </g>
          );
        })}
        {boxes.map((box) => {
          const { x, y } = placed.node(box.id) as NodeLabel;
          return (
            <g
              key={box.id}
              class={`${box.kind} ${light(box.id)} ${isDown(box) ? "down" : ""}`}
              transform={`translate(${x! - BOX.width / 2} ${y! - BOX.height / 2})`}
            >
              <a href={href(box.kind, { vhost, name: box.name })} aria-label={box.id}>
                <title>{box.id}</title>
                <rect {...BOX} rx={box.kind === "exchange" ? 22 : 4} />
                <text x={BOX.width / 2} y="19" text-anchor="middle">
                  {clipped(exchangeLabel(box.name), 21)}
                </text>
                <text class="quiet" x={BOX.width / 2} y="34" text-anchor="middle">
                  {caption(box)}
                </text>
              </a>
            </g>
          );
        })}
      </svg>
    </div>
  );
}

function isDown({ thing }: Box): boolean {
  return thing !== undefined && "state" in thing && thing.state === "down";
}

function caption(box: Box): string {
  const { thing } = box;
  if (!thing) return "does not exist";
  const { publish_in_details: entering = thing.message_stats?.publish_details } = thing.message_stats ?? {};
  if (isDown(box)) return "down";
  const what = "state" in thing ? `${count(thing.messages)} queued` : thing.type;
  return entering?.rate ? `${what} · ${rate(entering.rate)}` : what;
}

function place({ boxes, arrows }: Graph) {
  const placed = new Layout({ multigraph: true });
  placed.setGraph({ rankdir: "LR", nodesep: 18, ranksep: 36, marginx: 8, marginy: 8 });
  for (const { id } of boxes) placed.setNode(id, { ...BOX });
  for (const arrow of arrows) {
    const label = { width: labelOf(arrow).length * LETTER_PIXELS + 1, height: 14, labelpos: "c" };
    placed.setEdge(arrow.from, arrow.to, label, arrow.id);
  }
  layout(placed);
  return placed;
}

/** Rounds each bend, between the middles of the lines that meet there. */
function curve(points: readonly Point[]): string {
  const bends = points.slice(1, -1).map(({ x, y }, index) => {
    const next = points[index + 2]!;
    return `Q${x} ${y} ${(x + next.x) / 2} ${(y + next.y) / 2}`;
  });
  return `M${points[0]!.x} ${points[0]!.y}${bends.join("")}L${points.at(-1)!.x} ${points.at(-1)!.y}`;
}
