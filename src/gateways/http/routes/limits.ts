import * as v from "valibot";
import type { Change } from "../../../catalog/catalog.ts";
import type { Definition, UserDefinition, VhostDefinition } from "../../../catalog/definitions.ts";
import { withUserLimits, withVhostLimits } from "../../../management/definitions/from-json.ts";
import {
  limitSchema,
  parseBody,
  userLimitsSchema,
  vhostLimitsSchema,
} from "../../../management/definitions/schemas.ts";
import { limitsToJson } from "../../../management/definitions/to-json.ts";
import type { LimitsJson } from "../answers.ts";
import { found } from "../errors.ts";
import { etagOf } from "../preconditions.ts";
import { type ApiCall, byName, done, type Route, route } from "../route.ts";
import { mapInSlices } from "../slices.ts";

const NO_LIMIT = -1;

export const LIMIT_ROUTES = [
  route({
    method: "GET",
    paths: ["limits"],
    role: "administrator",
    summary: "List all vhosts and users, with their limits and what they use",
    isList: true,
    handle: listUsage,
  }),
  route({
    method: "GET",
    paths: ["vhost-limits", "vhost-limits/:vhost"],
    role: "management",
    summary: "List the limits of vhosts",
    isList: true,
    handle: ({ vhosts }) => showLimits(vhosts.map(({ definition }) => definition)),
  }),
  route({
    method: "GET",
    paths: ["user-limits", "user-limits/:user"],
    role: "management",
    summary: "List the limits of users. Without the monitoring tag, only one's own",
    isList: true,
    handle({ catalog, requester, optionalPart }) {
      const name = optionalPart("user");
      if (name !== undefined && name !== requester.user.name) requester.require("monitoring");
      if (name !== undefined) return showLimits([found(catalog.get("user", name))]);
      if (requester.is("monitoring")) return showLimits(byName(catalog.all("user")));
      const own = catalog.get("user", requester.user.name);
      return showLimits(own ? [own] : []);
    },
  }),
  ...changeRoutes("vhost-limits/:vhost/:limit", "max-connections or max-queues", (change, { vhost }, limits) =>
    withVhostLimits(found(change.get("vhost", vhost.name)), parseBody(vhostLimitsSchema, limits)),
  ),
  ...changeRoutes("user-limits/:user/:limit", "max-connections or max-channels", (change, { part }, limits) =>
    withUserLimits(found(change.get("user", part("user"))), parseBody(userLimitsSchema, limits)),
  ),
];

function changeRoutes(
  path: string,
  names: string,
  limited: (change: Change, call: ApiCall, limits: object) => Definition,
): Route[] {
  const set = async (call: ApiCall, value: number): Promise<Response> => {
    await call.catalog.changeAs(call.requester.actor, (change) =>
      change.put(limited(change, call, { [call.part("limit")]: value })),
    );
    return done();
  };
  const common = { paths: [path], role: "administrator", status: 204 } as const;
  return [
    route({
      ...common,
      method: "PUT",
      summary: `Set ${names}`,
      body: v.object({ value: limitSchema }),
      handle: (call) => set(call, call.body.value),
    }),
    route({ ...common, method: "DELETE", summary: `Lift ${names}`, handle: (call) => set(call, NO_LIMIT) }),
  ];
}

function showLimits(owners: readonly (VhostDefinition | UserDefinition)[]): object[] {
  return owners
    .map((owner) => ({ [owner.kind]: owner.name, value: limitsToJson(owner) }))
    .filter(({ value }) => Object.keys(value).length > 0);
}

async function listUsage({ catalog, vhosts, clusterObserver, clock }: ApiCall): Promise<LimitsJson[]> {
  const byOwner = new Map<string, Map<string, { connections: number; channels: number }>>();
  await mapInSlices(clock, await clusterObserver.observe("connection"), ({ node, vhost, details }) => {
    for (const owner of [`vhost ${vhost}`, `user ${details.user}`]) {
      if (!byOwner.has(owner)) byOwner.set(owner, new Map());
      const { connections = 0, channels = 0 } = byOwner.get(owner)!.get(node) ?? {};
      byOwner.get(owner)!.set(node, { connections: connections + 1, channels: channels + details.channels });
    }
  });
  const show = (owner: VhostDefinition | UserDefinition, queues?: number): LimitsJson => {
    const { kind, name } = owner;
    const onNodes = [...(byOwner.get(`${kind} ${name}`)?.values() ?? [])];
    const most = (what: "connections" | "channels"): number => Math.max(0, ...onNodes.map((used) => used[what]));
    const used = {
      "max-connections": most("connections"),
      [`max-${kind === "user" ? "channels" : "queues"}`]: queues ?? most("channels"),
    };
    return { kind, name, limits: limitsToJson(owner), used, etag: etagOf(owner) };
  };
  const users = byName(catalog.all("user"));
  return [...vhosts.map(({ definition, queues }) => show(definition, queues.size)), ...users.map((user) => show(user))];
}
