import type { TroubleJson } from "../answers.ts";
import type { NodeDetails } from "./observer.ts";

type Report = Pick<NodeDetails, "alarms" | "cluster">;

/** What is wrong with the nodes, gravest first. `reports` has those that answered. */
export function findTroubles(nodes: readonly string[], reports: ReadonlyMap<string, Report>): TroubleJson[] {
  const trouble = (kind: TroubleJson["kind"], has: (report: Report) => boolean | undefined): TroubleJson => ({
    kind,
    nodes: [...reports].flatMap(([node, report]) => (has(report) ? node : [])).sort(),
  });
  const troubles: TroubleJson[] = [
    { kind: "down", nodes: nodes.filter((node) => !reports.has(node)).sort() },
    ...(["memory", "disk", "journal"] as const).map((alarm) => trouble(alarm, ({ alarms }) => alarms.includes(alarm))),
    trouble("fenced", ({ cluster }) => cluster?.freshness === "stale"),
    trouble("no_etcd", ({ cluster }) => cluster?.hasEtcd === false && cluster.freshness !== "stale"),
    trouble("unlinked", ({ cluster }) => cluster?.unreachablePeers.some((peer) => reports.has(peer))),
    trouble("drained", ({ cluster }) => cluster?.isDrained),
  ];
  return troubles.filter((each) => each.nodes.length > 0);
}
