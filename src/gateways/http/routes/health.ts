import { QUEUE_TYPES } from "../../../catalog/queue-types.ts";
import type { Alarm } from "../../../vhost/flow.ts";
import type { HostedQueue } from "../../../vhost/hosted-queue.ts";
import { badRequest } from "../errors.ts";
import type { NodeDetails } from "../observation/observer.ts";
import { reportedReplicas } from "../observation/placement.ts";
import { type ApiCall, type Route, route } from "../route.ts";
import { mapInSlices } from "../slices.ts";

const DAYS_IN: Record<string, number> = { days: 1, weeks: 7, months: 30, years: 365 };
const DAY_MILLISECONDS = 86_400_000;
const PROTOCOL_ALIASES: Record<string, string> = {
  amqp091: "amqp",
  amqps: "amqp/ssl",
  prometheus: "http/prometheus",
  "web-stomp": "http/web-stomp",
};

type CheckResult = { readonly reason?: string | undefined } & Record<string, unknown>;

/** Makes the route of a health check, which fails if its result has a `reason`. */
function check(paths: string[], summary: string, run: (call: ApiCall) => CheckResult | Promise<CheckResult>): Route {
  return route({
    method: "GET",
    paths,
    role: "management",
    summary: `Answers 503 unless ${summary}`,
    async handle(call) {
      const result = await run(call);
      if (result.reason === undefined) return { status: "ok", ...result };
      return Response.json({ status: "failed", ...result }, { status: 503 });
    },
  });
}

export const HEALTH_ROUTES = [
  check(["health/checks/alarms"], "no node has an alarm", async ({ clusterObserver }) =>
    checkAlarms((await clusterObserver.observe("node")).map(({ node, details }) => [node, details.alarms])),
  ),
  check(["health/checks/local-alarms", "healthchecks/node"], "this node has no alarm", ({ broker: { context } }) =>
    checkAlarms([[context.cluster.nodeName, [...context.flow.alarms]]]),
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
  check(["health/checks/node-is-quorum-critical"], "every quorum queue keeps its majority without this node", (call) =>
    checkCritical(
      call,
      "There are quorum queues that would lose their majority",
      (queue, members, syncedElsewhere) =>
        QUEUE_TYPES[queue.definition.type].replication === "raft" && syncedElsewhere * 2 <= members,
    ),
  ),
  check(
    ["health/checks/node-is-mirror-sync-critical"],
    "every mirrored queue has a copy in sync on another node",
    (call) =>
      checkCritical(
        call,
        "There are mirrored queues with no synchronised mirror on another node",
        (queue, _members, syncedElsewhere) => queue.isMirrored && syncedElsewhere === 0,
      ),
  ),
];

/**
 * Finds the queues that stopping this node would harm. `syncedElsewhere` counts a queue's other members that are
 * running and in sync.
 */
async function checkCritical(
  { broker, clusterObserver, vhosts }: ApiCall,
  reason: string,
  isCritical: (queue: HostedQueue, members: number, syncedElsewhere: number) => boolean,
): Promise<CheckResult> {
  if (clusterObserver.observers().length === 1) return {};
  const { cluster, turn } = broker.context;
  const observationsOf = await clusterObserver.observeByName("queue", { includesHidden: true });
  const all = broker.vhosts.flatMap((vhost) => [...vhost.allQueues()]);
  const critical = await mapInSlices(turn.clock, all, (queue) => {
    const replicas = reportedReplicas(queue, observationsOf(queue.vhost.name, queue.name));
    const members = replicas.filter(({ role }) => role !== "joining");
    const others = members.filter(({ node }) => node !== cluster.nodeName);
    const syncedElsewhere = others.filter(({ state }) => state === "synced").length;
    return others.length < members.length && isCritical(queue, members.length, syncedElsewhere) ? queue : undefined;
  });
  // A queue in any vhost fails the check, but the answer names only those in vhosts that the user may see.
  const queues = critical
    .filter(({ vhost }) => vhosts.includes(vhost))
    .map(({ name, vhost, definition, resource: [kind, exchange] }) => ({
      name,
      virtual_host: vhost.name,
      type: definition.type,
      ...(kind === "exchange" && { exchange }),
    }));
  return critical.length > 0 ? { reason, queues } : {};
}

function checkAlarms(byNode: readonly (readonly [string, readonly Alarm[]])[]): CheckResult {
  const alarms = byNode.flatMap(([node, resources]) => resources.map((resource) => ({ node, resource })));
  return alarms.length > 0 ? { reason: "There are alarms in effect", alarms } : {};
}

async function thisNode({ clusterObserver }: ApiCall): Promise<NodeDetails> {
  return (await clusterObserver.observers()[0]!.observe("node", {}))[0]!.details;
}
