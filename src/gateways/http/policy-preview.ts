import { keyOf, type PolicyDefinition } from "../../catalog/definitions.ts";
import type { AppliedPolicies } from "../../catalog/policies.ts";
import { type PolicyEffect, policyEffects } from "../../management/changing/policy-effects.ts";
import type { PolicyEffectJson, PolicyPreviewJson } from "./answers.ts";
import { MAX_PAGE_SIZE } from "./listing.ts";
import { type ApiCall, compareNames } from "./route.ts";
import { mapInSlices, sortInSlices } from "./slices.ts";

/** What storing or deleting the policy would do, with the gravest first. */
export async function previewPolicy(
  { vhost, browser, clock }: ApiCall,
  policy: PolicyDefinition,
  action: "store" | "delete",
): Promise<PolicyPreviewJson> {
  const change = action === "store" ? { stored: [policy], deleted: [] } : { stored: [], deleted: [policy] };
  const effects = await policyEffects(vhost, browser, change);
  const shown = await mapInSlices(clock, effects, (effect) => showEffect(policy, effect));
  const items = await sortInSlices(
    clock,
    shown,
    (left, right) => rank(left) - rank(right) || compareNames(left, right),
  );
  return {
    items: items.slice(0, MAX_PAGE_SIZE),
    total_count: items.length,
    governed_count: items.filter(({ outcome }) => outcome === "joins" || outcome === "stays").length,
    endangered_count: items.filter(isEndangered).length,
    messages_dropped: items.reduce((sum, item) => sum + (item.messages_dropped ?? 0), 0),
  };
}

function showEffect(policy: PolicyDefinition, effect: PolicyEffect): PolicyEffectJson {
  const { subject, before, after, settings, losses } = effect;
  const nameIn = (applied: AppliedPolicies): string | null =>
    (policy.kind === "policy" ? applied.policy : applied.operatorPolicy)?.name ?? null;
  const [from, to] = [nameIn(before), nameIn(after)];
  const isPassedOver = after.passedOver.some((each) => keyOf(each) === keyOf(policy));
  const unaffected = isPassedOver ? "passes_over" : "outranked";
  const wasGoverned = from === policy.name;
  return {
    kind: subject.kind,
    name: subject.name,
    type: subject.definition.type,
    outcome: to === policy.name ? (wasGoverned ? "stays" : "joins") : wasGoverned ? "leaves" : unaffected,
    policy_before: from,
    policy_after: to,
    settings: settings.map(({ key, before: old = null, after: next = null }) => ({ key, before: old, after: next })),
    messages_dropped: losses?.dropped ?? null,
    warnings: losses?.warnings ?? [],
  };
}

function isEndangered({ messages_dropped: dropped }: PolicyEffectJson): boolean {
  return dropped !== 0;
}

function rank(item: PolicyEffectJson): number {
  return isEndangered(item) ? -1 : ["leaves", "joins", "stays", "passes_over", "outranked"].indexOf(item.outcome);
}
