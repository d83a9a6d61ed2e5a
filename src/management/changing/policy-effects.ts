import { keyOf, type PolicyDefinition } from "../../catalog/definitions.ts";
import { type AppliedPolicies, choosePolicies } from "../../catalog/policies.ts";
import { BrokerError } from "../../runtime/broker-error.ts";
import { Budget, Cost } from "../../runtime/budget.ts";
import { yieldTurn } from "../../runtime/clock.ts";
import type { Exchange } from "../../vhost/exchange.ts";
import type { HostedQueue } from "../../vhost/hosted-queue.ts";
import { resolveSettings } from "../../vhost/queue-settings.ts";
import type { VirtualHost } from "../../vhost/virtual-host.ts";
import type { Browser } from "../browsing/browser.ts";
import { changedSettings, type Losses, lossesOf, mayLose, type SettingChange } from "./consequences.ts";

const INSPECTED_AT_ONCE = 100;
/** What the queues whose leaders have not answered by then would lose is unknown. */
const INSPECTION_MILLISECONDS = 5000;
const NO_LOSSES: Losses = { dropped: 0, warnings: [] };

/** The policies that are stored, or deleted, together. */
export interface PolicyChange {
  readonly stored: readonly PolicyDefinition[];
  readonly deleted: readonly PolicyDefinition[];
}

export interface PolicyEffect {
  readonly subject: HostedQueue | Exchange;
  readonly before: AppliedPolicies;
  readonly after: AppliedPolicies;
  readonly settings: readonly SettingChange[];
  /** Unset if the queue may lose messages, and its leader did not answer. */
  losses: Losses | undefined;
}

/** What a change would do to each queue and exchange that one of its policies matches, or governs now. */
export async function policyEffects(
  vhost: VirtualHost,
  browser: Browser,
  { stored, deleted }: PolicyChange,
): Promise<PolicyEffect[]> {
  const { catalog, patterns, settings, turn } = vhost.context;
  await vhost.policiesApplied;
  const replaced = new Set([...stored, ...deleted].map(keyOf));
  const present = [...catalog.all("policy"), ...catalog.all("operator-policy")];
  const policies = [...present.filter((each) => each.vhostId === vhost.id && !replaced.has(keyOf(each))), ...stored];

  const effects: PolicyEffect[] = [];
  const inspections: (() => Promise<void>)[] = [];
  const budget = new Budget();
  for (const subject of [...vhost.queues.values(), ...vhost.exchanges.values()]) {
    if (budget.mustYieldAfter(Cost.definition + policies.length * Cost.policyMatch)) await yieldTurn(turn.clock);
    const type = subject.kind === "queue" ? subject.definition.type : "exchange";
    const [before, after] = [subject.policies, choosePolicies(policies, patterns, type, subject.name)];
    const isSame = before.policy === after.policy && before.operatorPolicy === after.operatorPolicy;
    const { policy, operatorPolicy, passedOver } = choosePolicies(stored, patterns, type, subject.name);
    if (subject.name === "" || (isSame && !(policy ?? operatorPolicy ?? passedOver[0]))) continue;
    const changes = isSame ? [] : changedSettings(subject.definition, before, after);
    const effect: PolicyEffect = { subject, before, after, settings: changes, losses: NO_LOSSES };
    effects.push(effect);
    if (subject.kind !== "queue" || changes.length === 0) continue;
    const [old, next] = [subject.settings, resolveSettings(subject.definition, after, settings.consumerTimeout)];
    if (!mayLose(old, next)) continue;
    effect.losses = undefined;
    if (hasLeader(subject))
      inspections.push(async () => {
        effect.losses = lossesOf(old, next, await browser.inspectUnder(subject, after));
      });
  }
  await runInTime(vhost, inspections);
  return effects;
}

function hasLeader({ vhost, definition }: HostedQueue): boolean {
  const { remote } = vhost.context.cluster;
  return !remote || remote.leaderOf(definition.id) !== undefined;
}

/** Gives up on the tasks that are refused or late. */
async function runInTime({ context }: VirtualHost, tasks: (() => Promise<void>)[]): Promise<void> {
  const { clock } = context.turn;
  let giveUp!: (isLate: true) => void;
  const late = new Promise<true>((resolve) => (giveUp = resolve));
  const timer = clock.after(INSPECTION_MILLISECONDS, () => giveUp(true));
  const run = (task: () => Promise<void>): Promise<void> =>
    task().catch((error: Error) => (error instanceof BrokerError ? undefined : Promise.reject(error)));
  try {
    while (tasks.length > 0) {
      if ((await Promise.race([Promise.all(tasks.splice(0, INSPECTED_AT_ONCE).map(run)), late])) === true) return;
      await yieldTurn(clock);
    }
  } finally {
    timer.cancel();
  }
}
