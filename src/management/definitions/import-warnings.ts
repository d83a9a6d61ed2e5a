import type { Principal } from "../../access/principal.ts";
import type { Definition, PolicyDefinition } from "../../catalog/definitions.ts";
import type { Broker } from "../../session/broker.ts";
import type { Browser } from "../browsing/browser.ts";
import { policyEffects } from "../changing/policy-effects.ts";
import { vhostsNamedIn } from "./document.ts";
import { describeOwnChanges } from "./own-account.ts";

const MOST_NAMED = 20;

export interface PlannedImport {
  readonly json: Readonly<Record<string, unknown>>;
  /** Set if all is to go into this vhost. */
  readonly vhost: string | undefined;
  /** All that it would store. */
  readonly definitions: readonly Definition[];
}

/** The harm that an import would do, although it is right. */
export async function warningsOf(
  { broker, browser, user }: { broker: Broker; browser: Browser; user: Principal },
  { json, vhost: target, definitions }: PlannedImport,
): Promise<string[]> {
  const users = definitions.filter((each) => each.kind === "user");
  const warnings = describeOwnChanges(broker.context.catalog, user, users);
  const named = target === undefined ? 0 : vhostsNamedIn(json).size;
  if (named > 1) warnings.push(`it merges the ${named} vhosts of the file into vhost '${target}'`);

  const policies = definitions.filter(
    (each): each is PolicyDefinition => each.kind === "policy" || each.kind === "operator-policy",
  );
  for (const vhost of broker.vhosts) {
    const stored = policies.filter(({ vhostId }) => vhostId === vhost.id);
    const effects = stored.length > 0 ? await policyEffects(vhost, browser, { stored, deleted: [] }) : [];
    for (const { subject, losses } of effects)
      for (const loss of losses?.warnings ?? ["it did not answer, and may lose messages to its new policy"])
        warnings.push(`${vhost.describe("queue", subject.name)}: ${loss}`);
  }
  const more = warnings.splice(MOST_NAMED).length;
  return more > 0 ? [...warnings, `and ${more} more`] : warnings;
}
