import * as v from "valibot";
import { storedUserOf } from "../../../access/principal.ts";
import type { Change } from "../../../catalog/catalog.ts";
import type { UserDefinition } from "../../../catalog/definitions.ts";
import { hashPassword } from "../../../catalog/passwords.ts";
import { userFromJson } from "../../../management/definitions/from-json.ts";
import { canAdminister } from "../../../management/definitions/own-account.ts";
import { listOf, userSchema } from "../../../management/definitions/schemas.ts";
import { userToJson } from "../../../management/definitions/to-json.ts";
import type { UserJson, WhoamiJson } from "../answers.ts";
import { badRequest, found } from "../errors.ts";
import { checkPreconditions, ETAG_PARAMETER, showEtag } from "../preconditions.ts";
import { showWhoami } from "../requester.ts";
import { type ApiCall, byName, done, remove, route, stored } from "../route.ts";

const CAREFUL = { careful: "With `true`, the last administrator may not lock themselves out" };

export const USER_ROUTES = [
  route({
    method: "GET",
    paths: ["whoami"],
    role: "management",
    summary: "Show the user who is logged in",
    handle: ({ requester: { user } }): WhoamiJson => showWhoami(user),
  }),
  route({
    method: "GET",
    paths: ["users"],
    role: "administrator",
    summary: "List users",
    isList: true,
    parameters: ETAG_PARAMETER,
    handle: (call): UserJson[] =>
      byName(call.catalog.all("user")).map((user) => ({ ...userToJson(user), ...showEtag(call, user) })),
  }),
  route({
    method: "GET",
    paths: ["users/without-permissions"],
    role: "administrator",
    summary: "List the users who may enter no vhost",
    isList: true,
    handle({ catalog }): UserJson[] {
      const permitted = new Set(
        catalog.all("permission").flatMap(({ userId, vhostId }) => (catalog.byId(vhostId) ? userId : [])),
      );
      return byName(catalog.all("user").filter(({ id }) => !permitted.has(id))).map(userToJson);
    },
  }),
  route({
    method: "GET",
    paths: ["users/:name"],
    role: "administrator",
    summary: "Show a user",
    handle: ({ catalog, part }): UserJson => userToJson(found(catalog.get("user", part("name")))),
  }),
  route({
    method: "PUT",
    paths: ["users/:name"],
    role: "administrator",
    summary:
      "Create or change a user. A new one needs tags, if only an empty list. With neither password nor hash, the user has no password",
    body: userSchema,
    parameters: CAREFUL,
    async handle(call) {
      const { broker, catalog, requester, request, part, body } = call;
      const isNew = await catalog.changeAs(requester.actor, (change) => {
        const current = change.get("user", part("name"));
        checkPreconditions(request, current);
        const changesMore = [body.password, body.password_hash, body.limits].some((given) => given !== undefined);
        if (!body.tags && !(current && changesMore)) throw badRequest("'tags' is missing");
        const user = userFromJson(part("name"), body, current, broker.context.settings.passwordRules);
        refuseLockOut(call, change, user);
        change.put(user);
        return !current;
      });
      return stored(isNew);
    },
  }),
  route({
    method: "DELETE",
    paths: ["users/:name"],
    role: "administrator",
    summary: "Delete a user, and close that user's connections",
    parameters: CAREFUL,
    handle: (call) =>
      remove(call, (change) => {
        refuseLockOut(call, change);
        return change.get("user", call.part("name"));
      }),
  }),
  route({
    method: "GET",
    paths: ["auth/hash_password/:password"],
    role: "administrator",
    summary: "Make a `password_hash` for a user or a file of definitions",
    handle: ({ part }) => ({ ok: hashPassword(part("password")).passwordHash }),
  }),
  route({
    method: "POST",
    paths: ["users/bulk-delete"],
    role: "administrator",
    summary: "Delete those of these users that exist",
    body: v.object({ users: listOf(v.string()) }),
    status: 204,
    async handle({ catalog, requester, body }) {
      for (const name of body.users.filter((each) => catalog.get("user", each))) {
        await catalog.changeAs(requester.actor, (change) => {
          const user = change.get("user", name);
          if (user) change.remove(user);
        });
      }
      return done();
    },
  }),
];

/** `next` is what becomes of the user in the path. */
function refuseLockOut({ catalog, requester, part, flag }: ApiCall, change: Change, next?: UserDefinition): void {
  const own = storedUserOf(requester.user, catalog);
  if (!flag("careful") || own?.name !== part("name") || !canAdminister(own) || canAdminister(next)) return;
  const other = catalog.all("user").find((user) => user !== own && canAdminister(user));
  // Reading the other one makes this change fail, should they step down at the same moment.
  if (!other || !change.current(other))
    throw badRequest("you are the only administrator, and nobody could undo this: first make another");
}
