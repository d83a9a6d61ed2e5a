import type { Alarm } from "../../../vhost/flow.ts";
import type { HostedQueue } from "../../../vhost/hosted-queue.ts";
import { badRequest } from "../errors.ts";
import { findQueuesByCopies } from "../observation/copies.ts";
import type { NodeDetails } from "../observation/observer.ts";
import { isUnderRaft } from "../observation/placement.ts";
import { findTroubles } from "../observation/troubles.ts";
import { whyNotReady } from "../probes.ts";
import { type ApiCall, type Route, route } from "../route.ts";
import { runningNode } from "./overview.ts";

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
  route({
    method: "GET",
    paths: ["health/troubles"],
    role: "management",
    summary: "List what is wrong with the nodes: which are down, in an alarm, without etcd, unlinked or drained",
    isList: true,
    async handle({ clusterObserver }) {
      const nodes = clusterObserver.observers().map(({ nodeName }) => nodeName);
      const reports = await clusterObserver.observe("node");
      return findTroubles(nodes, new Map(reports.map(({ node, details }) => [node, details])));
    },
  }),
  check(["health/checks/alarms"], "no node has an alarm", async ({ clusterObserver }) =>
    checkAlarms((await clusterObserver.observe("node")).map(({ node, details }) => [node, details.alarms])),
  ),
  check(["health/checks/local-alarms", "healthchecks/node"], "this node has no alarm", ({ broker: { context } }) =>
    checkAlarms([[context.cluster.nodeName, [...context.flow.alarms]]]),
  ),
  check(["health/checks/virtual-hosts"], "all vhosts are running", ({ broker, catalog }) => {
    const down = catalog.all("vhost").filter(({ name }) => broker.findVhost(name)?.isClosed !== false);
    return down.length > 0 ? { reason: "Some virtual hosts are down" } : {};
  }),
  check(["health/checks/is-in-service"], "this node is ready for clients", ({ broker }) => ({
    reason: whyNotReady(broker),
  })),
  check(["health/checks/ready-to-serve-clients"], "this node is in service, and has room for a connection", (call) => {
    const reason = whyNotReady(call.broker);
    return reason === undefined ? checkRoomForConnections(call) : { reason };
  }),
  check(["health/checks/port-listener/:port"], "this node listens on the port", async (call) => {
    if (!/^\d+$/.test(call.part("port"))) throw badRequest("the port is not a number");
    const port = Number(call.part("port"));
    const ports = (await thisNode(call)).listeners.map((listener) => listener.port);
    return ports.includes(port) ? { port } : { reason: "No active listener", missing: port, ports };
  }),
  check(
    ["health/checks/protocol-listener/:protocol"],
    "this node listens for each protocol, with commas between",
    async (call) => {
      const protocol = call.part("protocol");
      const protocols = (await thisNode(call)).listeners.map((listener) => listener.protocol);
      const missing = protocol
        .split(",")
        .filter((each) => !protocols.includes(PROTOCOL_ALIASES[each] ?? each.toLowerCase()));
      // RabbitMQ 3 took one protocol, and named it as text.
      const named = protocol.includes(",") ? missing : protocol;
      return missing.length === 0
        ? { protocol, protocols }
        : { reason: "No active listener", missing: named, protocols };
    },
  ),
  check(["healthchecks/node/:name"], "the node runs, and has no alarm", async (call) =>
    checkAlarms([[call.part("name"), (await runningNode(call)).alarms]]),
  ),
  check(["health/checks/below-node-connection-limit"], "this node has room for a connection", checkRoomForConnections),
  check(
    ["metadata-store/initialized", "metadata-store/initialized/with-data", "reached-target-cluster-size"].map(
      (path) => `health/checks/${path}`,
    ),
    "this node has joined its cluster and has the definitions, without which the API does not answer",
    () => ({}),
  ),
  check(
    ["all-vhosts", "all-vhosts/pattern/:pattern", "vhost/:vhost", "vhost/:vhost/pattern/:pattern"].map(
      (path) => `health/checks/quorum-queues-without-elected-leaders/${path}`,
    ),
    "every quorum queue has a leader",
    checkLeaders,
  ),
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
      (queue, members, syncedElsewhere) => isUnderRaft(queue) && syncedElsewhere * 2 <= members,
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
  call: ApiCall,
  reason: string,
  isCritical: (queue: HostedQueue, members: number, syncedElsewhere: number) => boolean,
): Promise<CheckResult> {
  if (call.clusterObserver.observers().length === 1) return {};
  const { nodeName } = call.broker.context.cluster;
  const critical = await findQueuesByCopies(call, (queue, replicas) => {
    const members = replicas.filter(({ role }) => role !== "joining");
    const others = members.filter(({ node }) => node !== nodeName);
    const syncedElsewhere = others.filter(({ state }) => state === "synced").length;
    return others.length < members.length && isCritical(queue, members.length, syncedElsewhere);
  });
  return failIfAny(call, reason, critical);
}

async function checkLeaders(call: ApiCall): Promise<CheckResult> {
  const pattern = call.optionalPart("pattern");
  const matches = pattern === undefined ? undefined : call.broker.context.patterns.filter(pattern);
  const leaderless = await findQueuesByCopies(
    call,
    (queue, replicas) =>
      isUnderRaft(queue) && !replicas.some(({ role }) => role === "leader") && (matches?.(queue.resource[1]) ?? true),
  );
  return failIfAny(call, "There are quorum queues without a leader", leaderless);
}

/** A queue in any vhost fails a check, but the answer names only those in vhosts that the user may see. */
function failIfAny({ vhosts }: ApiCall, reason: string, failing: readonly HostedQueue[]): CheckResult {
  const queues = failing
    .filter(({ vhost }) => vhosts.includes(vhost))
    .map((queue) => ({
      name: queue.name,
      readable_name: queue.describe(),
      virtual_host: queue.vhost.name,
      type: queue.definition.type,
      ...(queue.resource[0] === "exchange" && { exchange: queue.resource[1] }),
    }));
  return failing.length > 0 ? { reason, queues } : {};
}

async function checkRoomForConnections(call: ApiCall): Promise<CheckResult> {
  const { socketsUsed, socketLimit } = await thisNode(call);
  return socketsUsed < socketLimit ? {} : { reason: "The node has reached its limit of connections" };
}

function checkAlarms(byNode: readonly (readonly [string, readonly Alarm[]])[]): CheckResult {
  const alarms = byNode.flatMap(([node, resources]) => resources.map((resource) => ({ node, resource })));
  return alarms.length > 0 ? { reason: "There are alarms in effect", alarms } : {};
}

async function thisNode({ clusterObserver }: ApiCall): Promise<NodeDetails> {
  return (await clusterObserver.observers()[0]!.observe("node", {}))[0]!.details;
}
