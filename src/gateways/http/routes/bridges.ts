import { summariseUpstream } from "../../../bridges/settings/upstream-settings.ts";
import type { BridgeStatus } from "../../../bridges/status.ts";
import type { ParameterDefinition } from "../../../catalog/definitions.ts";
import type { FederationLinkJson, ShovelJson, UpstreamJson } from "../answers.ts";
import { found } from "../errors.ts";
import { type ApiCall, byName, done, remove, route } from "../route.ts";

const ONE_SHOVEL = "shovels/vhost/:vhost/:name";

export const BRIDGE_ROUTES = [
  route({
    method: "GET",
    paths: ["shovels", "shovels/:vhost"],
    role: "management",
    summary: "List shovels",
    isList: true,
    handle: async (call) => (await listShovels(call)).map(showShovel),
  }),
  route({
    method: "GET",
    paths: [ONE_SHOVEL],
    role: "management",
    summary: "Show a shovel",
    handle: async (call) => showShovel(await findShovel(call)),
  }),
  route({
    method: "DELETE",
    paths: [ONE_SHOVEL],
    role: "policymaker",
    summary: "Delete a shovel",
    handle: (call) => remove(call, (change) => change.get("parameter", call.vhost.id, "shovel", call.part("name"))),
  }),
  route({
    method: "DELETE",
    paths: [`${ONE_SHOVEL}/restart`],
    role: "policymaker",
    summary: "Restart a shovel",
    event: "shovel.restarted",
    handle: async (call) => restart(call, await findShovel(call)),
  }),
  route({
    method: "GET",
    paths: ["federation-upstreams", "federation-upstreams/:vhost"],
    role: "management",
    summary: "List federation upstreams, without their passwords",
    isList: true,
    handle(call) {
      requireReader(call);
      const names = new Map(call.vhosts.map(({ id, name }) => [id, name]));
      return byName(call.catalog.all("parameter"))
        .filter(({ component, vhostId }) => component === "federation-upstream" && names.has(vhostId))
        .map((upstream) => showUpstream(upstream, names.get(upstream.vhostId)!));
    },
  }),
  route({
    method: "GET",
    paths: ["federation-links/state/down", "federation-links/:vhost/state/down"],
    role: "management",
    summary: "List the federation links that are not running",
    isList: true,
    handle: async (call) => (await listLinks(call)).filter(({ state }) => state !== "running").map(showLink),
  }),
  route({
    method: "GET",
    paths: ["federation-links", "federation-links/:vhost"],
    role: "management",
    summary: "List federation links",
    isList: true,
    handle: async (call) => (await listLinks(call)).map(showLink),
  }),
  route({
    method: "DELETE",
    paths: ["federation-links/vhost/:vhost/:id/:node/restart"],
    role: "policymaker",
    summary: "Restart a federation link, on whichever node it now runs",
    event: "federation.link.restarted",
    handle: async (call) => restart(call, found((await listLinks(call)).find(({ id }) => id === call.part("id")))),
  }),
];

/** Either tag will do, so the routes themselves ask only for `management`. */
function requireReader({ requester }: ApiCall): void {
  if (!requester.is("policymaker")) requester.require("monitoring");
}

async function listBridges(call: ApiCall): Promise<BridgeStatus[]> {
  const { bridges, vhosts } = call;
  requireReader(call);
  const names = new Set(vhosts.map(({ name }) => name));
  return byName((await bridges.list()).filter(({ vhost }) => names.has(vhost)));
}

const listShovels = async (call: ApiCall) => (await listBridges(call)).filter(({ kind }) => kind === "shovel");
const listLinks = async (call: ApiCall) => (await listBridges(call)).filter(({ kind }) => kind !== "shovel");

async function findShovel(call: ApiCall): Promise<BridgeStatus> {
  return found((await listShovels(call)).find(({ name }) => name === call.part("name")));
}

async function restart({ bridges }: ApiCall, { id }: BridgeStatus): Promise<Response> {
  await bridges.restart(id);
  return done();
}

function showCommon({ vhost, node, changedAt, ends, forwarded, pending }: BridgeStatus) {
  const timestamp = new Date(changedAt).toISOString().slice(0, 19).replace("T", " ");
  return { vhost, node, timestamp, ...ends, forwarded, pending };
}

function showShovel(status: BridgeStatus): ShovelJson {
  const { name, state, reason, remaining, pending } = status;
  const isLimited = remaining !== null && remaining !== Infinity;
  const further = {
    type: "dynamic",
    blocked_status: state === "blocked" ? "blocked" : "running",
    remaining: isLimited ? remaining : "unlimited",
    remaining_unacked: isLimited ? remaining + pending : "unlimited",
  };
  return {
    name,
    ...showCommon(status),
    ...further,
    state: state === "failed" ? "terminated" : state,
    reason,
    src_uri: status.sourceUri,
    dest_uri: status.destinationUri,
  };
}

function showLink(status: BridgeStatus): FederationLinkJson {
  const { id, kind, name, state, reason, sourceUri } = status;
  const outcome = { status: state === "failed" ? "error" : state, error: reason } as const;
  return { id, type: kind, upstream: name, ...showCommon(status), uri: sourceUri, ...outcome };
}

function showUpstream({ name, value }: ParameterDefinition, vhost: string): UpstreamJson {
  const { uris, cleansUp } = summariseUpstream(value);
  return { vhost, name, uris, cleans_up: cleansUp };
}
