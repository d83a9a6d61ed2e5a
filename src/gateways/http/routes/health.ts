import type { Alarm } from "../../../broker/flow.ts";
import { badRequest } from "../errors.ts";
import type { NodeDetails } from "../observation/observer.ts";
import { type Call, type Route, route } from "../route.ts";

const DAYS_IN: Record<string, number> = { days: 1, weeks: 7, months: 30, years: 365 };
const DAY_MILLISECONDS = 86_400_000;
const PROTOCOL_ALIASES: Record<string, string> = {
  amqp091: "amqp",
  amqps: "amqp/ssl",
  prometheus: "http/prometheus",
  "web-stomp": "http/web-stomp",
};

type Verdict = { readonly reason?: string | undefined } & Record<string, unknown>;

/** A check has failed if its verdict has a reason. */
function check(paths: string[], summary: string, judge: (call: Call) => Verdict | Promise<Verdict>): Route {
  return route({
    method: "GET",
    paths,
    role: "management",
    summary: `Answers 503 unless ${summary}`,
    async handle(call) {
      const verdict = await judge(call);
      if (verdict.reason === undefined) return { status: "ok", ...verdict };
      return Response.json({ status: "failed", ...verdict }, { status: 503 });
    },
  });
}

export const HEALTH_ROUTES = [
  check(["health/checks/alarms"], "no node has an alarm", async ({ panel }) =>
    judgeAlarms((await panel.observe("node")).map(({ node, details }) => [node, details.alarms])),
  ),
  check(["health/checks/local-alarms", "healthchecks/node"], "this node has no alarm", ({ broker: { context } }) =>
    judgeAlarms([[context.cluster.nodeName, [...context.flow.alarms]]]),
  ),
  check(
    ["health/checks/virtual-hosts", "health/checks/is-in-service"],
    "all vhosts are running",
    ({ broker, catalog }) => {
      const down = catalog.all("vhost").filter(({ name }) => broker.findVhost(name)?.isClosed !== false);
      return down.length > 0 ? { reason: "Some virtual hosts are down" } : {};
    },
  ),
  check(["health/checks/port-listener/:port"], "this node listens on the port", async (call) => {
    if (!/^\d+$/.test(call.part("port"))) throw badRequest("the port is not a number");
    const port = Number(call.part("port"));
    const ports = (await thisNode(call)).listeners.map((listener) => listener.port);
    return ports.includes(port) ? { port } : { reason: "No active listener", missing: port, ports };
  }),
  check(["health/checks/protocol-listener/:protocol"], "this node listens for the protocol", async (call) => {
    const protocol = call.part("protocol");
    const protocols = (await thisNode(call)).listeners.map((listener) => listener.protocol);
    const isActive = protocols.includes(PROTOCOL_ALIASES[protocol] ?? protocol.toLowerCase());
    return isActive ? { protocol } : { reason: "No active listener", missing: protocol, protocols };
  }),
  check(
    ["health/checks/certificate-expiration/:within/:unit"],
    "this node's certificates last that long",
    async (call) => {
      const days = Number(call.part("within")) * Number(DAYS_IN[call.part("unit")]);
      if (Number.isNaN(days)) throw badRequest("give a number, and then days, weeks, months or years");
      const until = call.clock.now() + days * DAY_MILLISECONDS;
      const expired = (await thisNode(call)).listeners
        .filter(({ certificateExpiresAt = Infinity }) => certificateExpiresAt < until)
        .map(({ protocol, port, certificateExpiresAt }) => ({
          protocol,
          port,
          expires_on: new Date(certificateExpiresAt!),
        }));
      return expired.length > 0 ? { reason: "Certificates expiring", expired } : {};
    },
  ),
  check(
    ["health/checks/node-is-quorum-critical", "health/checks/node-is-mirror-sync-critical"],
    "this node is known to hold no replica that others depend on",
    ({ panel }) => (panel.observers().length === 1 ? {} : { reason: "Other nodes may depend on this one's replicas" }),
  ),
];

function judgeAlarms(byNode: readonly (readonly [string, readonly Alarm[]])[]): Verdict {
  const alarms = byNode.flatMap(([node, resources]) => resources.map((resource) => ({ node, resource })));
  return alarms.length > 0 ? { reason: "There are alarms in effect", alarms } : {};
}

async function thisNode({ panel }: Call): Promise<NodeDetails> {
  return (await panel.observers()[0]!.observe("node", {}))[0]!.details;
}
