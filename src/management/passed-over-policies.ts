import type { PolicyDefinition } from "../catalog/definitions.ts";
import { describePassingOver } from "../catalog/policy-support.ts";
import type { Broker } from "../session/broker.ts";

const NAMES_PER_LINE = 100;

/** Logs the queues that a policy matches by name and priority, but that ignore it because of their type. */
export async function logPassedOverPolicies({ vhosts, context: { logger } }: Broker): Promise<void> {
  for (const vhost of vhosts) {
    await vhost.policiesApplied;
    const affected = new Map<PolicyDefinition, string[]>();
    for (const { name, policies } of vhost.queues.values()) {
      for (const policy of policies.passedOver) {
        if (!affected.has(policy)) affected.set(policy, []);
        affected.get(policy)!.push(name);
      }
    }
    for (const [policy, names] of affected) {
      const fields = { vhost: vhost.name, [policy.kind]: policy.name, reason: describePassingOver(policy).join("; ") };
      while (names.length > 0)
        logger.warn({ ...fields, queues: names.splice(0, NAMES_PER_LINE) }, "these queues pass over a policy");
    }
  }
}
