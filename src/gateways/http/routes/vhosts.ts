import { permissionFromJson, vhostFromJson } from "../../../management/definitions/from-json.ts";
import { vhostSchema } from "../../../management/definitions/schemas.ts";
import { vhostToJson } from "../../../management/definitions/to-json.ts";
import { totalOf } from "../../../vhost/audit-rules.ts";
import { putVhostDefaults } from "../../../management/definitions/vhost-defaults.ts";
import type { VirtualHost } from "../../../vhost/virtual-host.ts";
import type { VhostJson } from "../answers.ts";
import { found, HttpError } from "../errors.ts";
import { historyParameters, showMeasures, wantedHistory } from "../figures.ts";
import { sumMeasures, sumOf } from "../observation/cluster-observer.ts";
import type { Observation, Query } from "../observation/observer.ts";
import { checkPreconditions, ETAG_PARAMETER, showEtag } from "../preconditions.ts";
import { type ApiCall, done, remove, route, stored } from "../route.ts";

export const VHOST_ROUTES = [
  route({
    method: "GET",
    paths: ["vhosts"],
    role: "management",
    summary: "List the vhosts that the user sees",
    isList: true,
    parameters: ETAG_PARAMETER,
    async handle(call) {
      const { clusterObserver, vhosts } = call;
      const observationsOf = await clusterObserver.observeByName("vhost", {});
      return vhosts.map((vhost) => showVhost(call, vhost, observationsOf(vhost.name, vhost.name)));
    },
  }),
  route({
    method: "GET",
    paths: ["vhosts/:vhost"],
    role: "management",
    summary: "Show a vhost",
    parameters: historyParameters("lengths", "msg_rates"),
    async handle(call) {
      const query = { vhost: call.vhost.name, history: wantedHistory(call) };
      return showVhost(call, call.vhost, await call.clusterObserver.observe("vhost", query), query.history);
    },
  }),
  route({
    method: "PUT",
    paths: ["vhosts/:name"],
    role: "administrator",
    summary: "Create or change a vhost. A stored user who creates it gets all permissions in it",
    body: vhostSchema,
    async handle({ broker, catalog, requester, request, part, body }) {
      const isNew = await catalog.changeAs(requester.actor, (change) => {
        const current = change.get("vhost", part("name"));
        checkPreconditions(request, current);
        const vhost = vhostFromJson(part("name"), body, current);
        change.put(vhost);
        if (!current) putVhostDefaults(change, broker.context, vhost.name, [vhost]);
        const { grant } = requester.user;
        if (!current && grant.kind === "stored")
          change.put(permissionFromJson(vhost.id, grant.userId, { configure: ".*", write: ".*", read: ".*" }));
        return !current;
      });
      return stored(isNew);
    },
  }),
  route({
    method: "DELETE",
    paths: ["vhosts/:name"],
    role: "administrator",
    summary: "Delete a vhost, with all that is in it",
    async handle(call) {
      const queues = await call.clusterObserver.observe("queue", { vhost: call.part("name"), includesHidden: true });
      const messages = sumOf(queues, ({ details }) => (details ? totalOf(details) : 0));
      return remove(call, (change) => {
        change.attribute({ messages });
        const vhost = change.get("vhost", call.part("name"));
        if (!vhost?.isProtected) return vhost;
        throw new HttpError(412, "precondition_failed", `vhost '${vhost.name}' is protected from deletion`);
      });
    },
  }),
  ...(["POST", "DELETE"] as const).map((method) =>
    route({
      method,
      paths: ["vhosts/:name/deletion/protection"],
      role: "administrator",
      summary: method === "POST" ? "Protect a vhost from deletion" : "Let a vhost be deleted again",
      status: 204,
      async handle({ catalog, requester, part }) {
        const isProtected = method === "POST" || undefined;
        await catalog.changeAs(requester.actor, (change) =>
          change.put({ ...found(change.get("vhost", part("name"))), isProtected }),
        );
        return done();
      },
    }),
  ),
];

function showVhost(
  call: ApiCall,
  vhost: VirtualHost,
  observations: readonly Observation<"vhost">[],
  history?: Query["history"],
): VhostJson {
  const states = call.clusterObserver
    .observers()
    .map(
      ({ nodeName }) =>
        [nodeName, observations.some(({ node }) => node === nodeName) ? "running" : "nodedown"] as const,
    );
  const declared = vhostToJson(vhost.definition);
  return {
    default_queue_type: "undefined",
    ...declared,
    metadata: { default_queue_type: "undefined", ...declared.metadata },
    protected_from_deletion: vhost.definition.isProtected === true,
    tracing: vhost.definition.isTracing ?? false,
    cluster_state: Object.fromEntries(states),
    ...showEtag(call, vhost.definition),
    ...showMeasures(sumMeasures(observations), history),
  };
}
