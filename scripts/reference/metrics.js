import { bridgeFamilies } from "../../dist/gateways/http/metrics/bridge-families.js";
import * as node from "../../dist/gateways/http/metrics/node-families.js";
import { DEFINITION_GROUPS, OBJECT_GROUPS } from "../../dist/gateways/http/metrics/object-metrics.js";
import { code, groupBy, list, plain } from "./markdown.js";

export function metricsPage() {
  const ofNodes = [
    ...node.identityFamilies({ name: "", details: { version: "" } }, "", ""),
    ...node.processFamilies([], false),
    ...node.countFamilies([], []),
    ...node.clusterFamilies([], [], [], 0),
    ...bridgeFamilies([{ vhost: "", kind: "", name: "", id: "" }]),
  ];
  const ofObjects = [...OBJECT_GROUPS, ...DEFINITION_GROUPS].flatMap(({ names, metrics }) =>
    metrics.map(([name, help]) => ({ name, help, family: names[0] })),
  );
  const own = [...ofNodes, ...ofObjects].filter(({ name }) => name.startsWith("leveret_"));
  const shared = (metrics) =>
    metrics
      .filter((metric) => !own.includes(metric))
      .map(({ name }) => code(name.replace("rabbitmq_", "")))
      .join(", ");
  const families = groupBy(ofObjects, ({ family }) => family).filter(([, metrics]) => shared(metrics) !== "");
  return [
    "# Metrics",
    "[Monitoring](monitoring.md) says how to scrape them.",
    "## Leveret's own",
    "Their names begin with `leveret_`.",
    list(own.map(({ name, help }) => `${code(name.replace("leveret_", ""))}: ${plain(help)}`)),
    "## RabbitMQ's",
    "Their names begin with `rabbitmq_`, except `erlang_vm_dist_node_state`. Those of objects are listed by the `family` that `/metrics/detailed` takes.",
    list([
      `**Of the node** (${Object.keys(node.NODE_GROUPS).map(code).join(", ")}): ${shared(ofNodes)}`,
      ...families.map(([family, metrics]) => `**${code(family)}**: ${shared(metrics)}`),
    ]),
  ];
}
