import type * as v from "valibot";
import type { Definitions } from "../../../catalog/definitions.ts";
import { permissionFromJson, topicPermissionFromJson } from "../../../management/definitions/from-json.ts";
import { permissionSchema, topicPermissionSchema } from "../../../management/definitions/schemas.ts";
import { permissionsToJson } from "../../../management/definitions/to-json.ts";
import type { PermissionJson } from "../answers.ts";
import { badRequest, found } from "../errors.ts";
import { checkPreconditions, ETAG_PARAMETER, showEtag } from "../preconditions.ts";
import { type ApiCall, done, remove, type Route, route, stored } from "../route.ts";

type Kind = "permission" | "topic-permission";

const missingOwner = (): Error => badRequest("vhost_or_user_not_found");

export const PERMISSION_ROUTES = [
  listRoute("permission"),
  listRoute("topic-permission"),
  route({
    method: "GET",
    paths: ["permissions/:vhost/:user"],
    role: "administrator",
    summary: "Show a user's permissions in a vhost",
    handle: (call) => found(listed(call, "permission")[0]),
  }),
  route({
    method: "GET",
    paths: ["topic-permissions/:vhost/:user", "topic-permissions/:vhost/:user/:exchange"],
    role: "administrator",
    summary: "List a user's topic permissions in a vhost",
    isList: true,
    handle(call) {
      const wanted = call.optionalPart("exchange");
      const permissions = listed(call, "topic-permission").filter(({ exchange }) => (wanted ?? exchange) === exchange);
      return found(permissions.length > 0 ? permissions : undefined);
    },
  }),
  putRoute("permission", permissionSchema, permissionFromJson),
  putRoute("topic-permission", topicPermissionSchema, topicPermissionFromJson),
  route({
    method: "DELETE",
    paths: ["permissions/:vhost/:user"],
    role: "administrator",
    summary: "Take away a user's permissions in a vhost",
    handle: (call) => remove(call, () => select(call, "permission")[0]),
  }),
  route({
    method: "DELETE",
    paths: ["topic-permissions/:vhost/:user", "topic-permissions/:vhost/:user/:exchange"],
    role: "administrator",
    summary: "Take away a user's topic permissions, for one exchange or for all",
    async handle(call) {
      const wanted = call.optionalPart("exchange");
      const permissions = select(call, "topic-permission").filter(({ exchange }) => (wanted ?? exchange) === exchange);
      found(permissions[0]);
      for (const permission of permissions)
        await call.catalog.changeAs(call.requester.actor, (change) => {
          checkPreconditions(call.request, change.current(permission));
          change.remove(permission);
        });
      return done();
    },
  }),
];

function listRoute(kind: Kind): Route {
  return route({
    method: "GET",
    paths: [`${kind}s`, `vhosts/:vhost/${kind}s`, `users/:user/${kind}s`],
    role: "administrator",
    summary: `List ${kind.replace("-", " ")}s`,
    isList: true,
    parameters: ETAG_PARAMETER,
    handle: (call) => listed(call, kind),
  });
}

function putRoute<Body>(
  kind: Kind,
  schema: v.GenericSchema<unknown, Body>,
  fromJson: (vhostId: string, userId: string, body: Body) => Definitions[Kind],
): Route {
  return route({
    method: "PUT",
    paths: [`${kind}s/:vhost/:user`],
    role: "administrator",
    summary: `Set a user's ${kind.replace("-", " ")}s in a vhost`,
    body: schema,
    missingVhost: missingOwner,
    async handle({ catalog, requester, request, part, body }) {
      const isNew = await catalog.changeAs(requester.actor, (change) => {
        const vhost = change.get("vhost", part("vhost"));
        const user = change.get("user", part("user"));
        if (!vhost || !user) throw missingOwner();
        const permission = fromJson(vhost.id, user.id, body);
        checkPreconditions(request, change.current(permission));
        change.put(permission);
        return !change.current(permission);
      });
      return stored(isNew);
    },
  });
}

function select<Of extends Kind>({ catalog, optionalPart }: ApiCall, kind: Of): Definitions[Of][] {
  const idOf = (ownerKind: "vhost" | "user", name: string | undefined): string | undefined =>
    name === undefined ? undefined : found(catalog.get(ownerKind, name)).id;
  const vhostId = idOf("vhost", optionalPart("vhost"));
  const userId = idOf("user", optionalPart("user"));
  return catalog
    .all(kind)
    .filter((each) => (vhostId ?? each.vhostId) === each.vhostId && (userId ?? each.userId) === each.userId);
}

function listed(call: ApiCall, kind: Kind): PermissionJson[] {
  return select(call, kind).flatMap((permission) =>
    permissionsToJson(call.catalog, [permission]).map((json) => ({ ...json, ...showEtag(call, permission) })),
  );
}
