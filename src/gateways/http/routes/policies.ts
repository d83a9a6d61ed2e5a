import type { PolicyDefinition } from "../../../catalog/definitions.ts";
import { policySchema } from "../../../management/definitions/schemas.ts";
import { policyToJson } from "../../../management/definitions/to-json.ts";
import type { PolicyJson } from "../answers.ts";
import { found } from "../errors.ts";
import type { Role } from "../requester.ts";
import { type ApiCall, byName, remove, type Route, route } from "../route.ts";
import { putDefinition } from "./definitions.ts";

export const POLICY_ROUTES = [
  ...policyRoutes("policy", "policies", "policymaker", (call, name) =>
    putDefinition(call, "policies", { ...call.body, name }),
  ),
  // These are the operator's limits on policymakers, who therefore cannot change them.
  ...policyRoutes("operator-policy", "operator-policies", "administrator", (call, name) =>
    putDefinition(call, "parameters", { component: "operator_policy", name, value: call.body }),
  ),
];

function policyRoutes(
  kind: PolicyDefinition["kind"],
  base: string,
  role: Role,
  put: (call: ApiCall<object>, name: string) => Promise<Response>,
): Route[] {
  const paths = [`${base}/:vhost/:name`];
  const noun = kind === "policy" ? "a policy" : "an operator policy";
  return [
    route({
      method: "GET",
      paths: [base, `${base}/:vhost`],
      role: "management",
      summary: `List ${base.replace("-", " ")}`,
      isList: true,
      handle({ catalog, vhosts }) {
        const byVhost = new Map(vhosts.map(({ id, name }) => [id, { name, policies: [] as PolicyJson[] }]));
        for (const policy of byName(catalog.all(kind))) {
          const vhost = byVhost.get(policy.vhostId);
          vhost?.policies.push({ vhost: vhost.name, ...policyToJson(policy) });
        }
        return [...byVhost.values()].flatMap(({ policies }) => policies);
      },
    }),
    route({
      method: "GET",
      paths,
      role: "management",
      summary: `Show ${noun}`,
      handle: ({ catalog, vhost, part }): PolicyJson => ({
        vhost: vhost.name,
        ...policyToJson(found(catalog.get(kind, vhost.id, part("name")))),
      }),
    }),
    route({
      method: "PUT",
      paths,
      role,
      summary: `Set ${noun}. It is in force when the answer comes`,
      body: policySchema,
      handle: (call) => put(call, call.part("name")),
    }),
    route({
      method: "DELETE",
      paths,
      role,
      summary: `Delete ${noun}`,
      async handle(call) {
        const answer = await remove(call, (change) => change.get(kind, call.vhost.id, call.part("name")));
        await call.vhost.policiesApplied;
        return answer;
      },
    }),
  ];
}
