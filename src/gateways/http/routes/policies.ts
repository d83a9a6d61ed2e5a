import * as v from "valibot";
import type { PolicyDefinition } from "../../../catalog/definitions.ts";
import { checkPattern } from "../../../catalog/pattern.ts";
import { checkPolicy } from "../../../catalog/policies.ts";
import { policySchema, shortText } from "../../../management/definitions/schemas.ts";
import { policyToJson } from "../../../management/definitions/to-json.ts";
import type { PolicyJson } from "../answers.ts";
import { found } from "../errors.ts";
import { ETAG_PARAMETER, showEtag } from "../preconditions.ts";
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
      parameters: ETAG_PARAMETER,
      handle(call) {
        const { catalog, vhosts } = call;
        const byVhost = new Map(vhosts.map(({ id, name }) => [id, { name, policies: [] as PolicyJson[] }]));
        for (const policy of byName(catalog.all(kind))) {
          const vhost = byVhost.get(policy.vhostId);
          vhost?.policies.push({ vhost: vhost.name, ...policyToJson(policy), ...showEtag(call, policy) });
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
      method: "POST",
      paths: [`${base}/:vhost/preview`],
      role,
      summary: `Say what setting ${noun} would do, or deleting it if \`policy\` is null. Nothing changes`,
      body: v.object({ name: shortText, policy: v.nullable(policySchema) }),
      async handle(call) {
        const { previewPolicy } = await import("../policy-preview.ts");
        const { catalog, vhost, body } = call;
        if (!body.policy) return previewPolicy(call, found(catalog.get(kind, vhost.id, body.name)), "delete");
        const { "apply-to": applyTo, ...rest } = body.policy;
        const draft = { kind, vhostId: vhost.id, name: body.name, applyTo, ...rest };
        // A form shows what a pattern matches before it has any settings.
        if (Object.keys(draft.definition).length === 0) checkPattern(draft.pattern);
        else checkPolicy(draft);
        return previewPolicy(call, draft, "store");
      },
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
