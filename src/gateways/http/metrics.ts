import type { RequestListener } from "node:http";
import { Cost, perShare } from "../../runtime/budget.ts";
import { isLoopback } from "../../sockets/locality.ts";
import { createListener, type HttpParts } from "./app.ts";
import { badRequest } from "./errors.ts";
import { clusterFamilies, type Family, nodeFamilies, perObjectFamilies, totalFamilies } from "./metric-families.ts";
import { ClusterObserver, sumOf } from "./observation/cluster-observer.ts";
import { SiteGuard } from "./site-guard.ts";
import { streamInSlices } from "./slices.ts";

/** Prometheus's text format. As in RabbitMQ, it takes no login. */
export function createMetrics({ broker, observers, allowedHosts }: HttpParts): RequestListener {
  const { logger, turn } = broker.context;
  const guard = new SiteGuard(allowedHosts);
  return createListener(broker, (app) => {
    app.on("GET", ["/metrics", "/metrics/per-object"], async ({ req, env }) => {
      // On loopback, a web page could read the metrics by DNS rebinding, so the Host header is checked. On any other
      // address they are open to the network anyway.
      if (isLoopback(env.incoming.socket.localAddress ?? "")) guard.refuseForeignName(env.incoming);
      // Dashboards scrape every node and add them up, so by default each reports only its own share.
      const scope = req.query("scope") ?? "node";
      if (scope !== "node" && scope !== "cluster") throw badRequest("scope must be 'node' or 'cluster'");
      const clusterObserver = new ClusterObserver(
        scope === "node" ? () => observers().slice(0, 1) : observers,
        turn.clock,
        logger,
      );
      const [nodes, vhosts] = await Promise.all([clusterObserver.observe("node"), clusterObserver.observe("vhost")]);
      const members = clusterObserver.observers().map(({ nodeName }) => nodeName);
      const queueCount = sumOf(broker.vhosts, ({ queues }) => queues.size);
      const families = [
        ...nodeFamilies(nodes, vhosts, broker.clusterName, req.path, members.length > 1),
        ...(members.length > 1 ? clusterFamilies(members, nodes, vhosts, queueCount) : []),
        ...(req.path === "/metrics"
          ? totalFamilies(vhosts)
          : await perObjectFamilies(
              turn.clock,
              await clusterObserver.observe("queue"),
              await clusterObserver.observe("channel"),
            )),
      ];
      const headers = { "content-type": "text/plain; version=0.0.4; charset=utf-8" };
      return new Response(streamInSlices(turn.clock, expose(families)), { headers });
    });
  });
}

/** Writes the text format in pieces. A client library would format 100,000 series at once, and stall all messages. */
function* expose(families: readonly Family[]): Generator<string> {
  let lines: string[] = [];
  for (const { name, type, help, series } of families) {
    lines.push(`# HELP ${name} ${help}\n# TYPE ${name} ${type}\n`);
    for (const { labels = "", value, suffix = "" } of series) {
      if (typeof value !== "number") continue;
      lines.push(labels === "" ? `${name}${suffix} ${value}\n` : `${name}${suffix}{${labels}} ${value}\n`);
      if (lines.length < perShare(Cost.metricLine)) continue;
      yield lines.join("");
      lines = [];
    }
  }
  yield lines.join("");
}
