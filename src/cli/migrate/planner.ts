import type { ImportReportJson } from "../../gateways/http/answers.ts";
import { stringifyExactly } from "../../protocols/amqp091/exact-json.ts";
import { CommandFailure } from "../admin/failure.ts";
import { checkClusterNames, postponedBridges } from "./copying-bridges.ts";
import { LimitLift } from "./delivery-limit.ts";
import { EarlierRuns } from "./earlier-runs.ts";
import type { MigrateFlags } from "./flags.ts";
import { currentLimits, limitsOf, riskyChanges } from "./queue-limits.ts";
import { planQueues, type QueuePlan } from "./queue-plan.ts";
import { selectDefinitions } from "./selection.ts";
import type { QueueAddress, Side } from "./side.ts";
import { type Definitions, type Entry, keyOf, mapSections, SECTIONS, survey, type Survey } from "./survey.ts";

export interface Plan {
  readonly source: Survey;
  /** What Leveret accepts, and has not been sent yet. */
  readonly definitions: Definitions;
  /** What Leveret says to importing them. */
  readonly report: ImportReportJson;
  readonly queues: readonly QueuePlan[];
  /** The parameters of the bridges that a later plan will copy. */
  readonly postponed: readonly Entry[];
  /** How many entries are not copied because an earlier run did so. */
  readonly copiedBefore: number;
  /** The vhosts of RabbitMQ in which the default delivery limit is lifted. */
  readonly liftedVhosts: readonly string[];
}

/** Makes plans and copies their definitions. An entry is copied once, so a later change to it on Leveret stands. */
export class Planner {
  readonly lift: LimitLift;
  readonly #source: Side;
  readonly #target: Side;
  readonly #vhosts: readonly string[] | undefined;
  readonly #risksDeliveryLimit: boolean;
  readonly #isOnlyAmqp091: boolean;
  #earlierRuns: EarlierRuns | undefined;
  /** By section and JSON. */
  readonly #copied = new Map<string, Entry>();

  constructor(source: Side, target: Side, flags: Pick<MigrateFlags, "vhost" | "riskDeliveryLimit" | "onlyAmqp091">) {
    this.lift = new LimitLift(source);
    this.#source = source;
    this.#target = target;
    this.#vhosts = flags.vhost;
    this.#risksDeliveryLimit = flags.riskDeliveryLimit ?? false;
    this.#isOnlyAmqp091 = flags.onlyAmqp091 ?? false;
  }

  /** Changes nothing. */
  async plan(): Promise<Plan> {
    const [surveyed, target] = await Promise.all([
      survey(this.#source, this.#vhosts),
      survey(this.#target, this.#vhosts),
    ]);
    // A new auto-delete queue has no figures yet. It is most likely a client's own, so a later plan decides on it.
    const isUndecided = ({ auto_delete: isAutoDelete, consumers }: Survey["queues"][number]): boolean =>
      this.#copied.size > 0 && isAutoDelete && consumers === undefined;
    const source = { ...surveyed, queues: surveyed.queues.filter((queue) => !isUndecided(queue)) };
    const selected = selectDefinitions(source, target, { isWhole: !this.#vhosts, user: this.#target.user });
    checkClusterNames(this.#source, this.#target, source);
    const earlierRuns = (this.#earlierRuns ??= new EarlierRuns(this.#target, target.definitions));
    const fresh = mapSections((section) =>
      selected[section].filter((entry) => !this.#copied.has(idOf(section, entry)) && !earlierRuns.has(section, entry)),
    );
    const copiedBefore = SECTIONS.reduce((sum, section) => sum + selected[section].length - fresh[section].length, 0);
    const postponed = postponedBridges(source, target).filter((bridge) => fresh.parameters.includes(bridge));
    fresh.parameters = fresh.parameters.filter((entry) => !postponed.includes(entry));

    // The trial has every queue of both brokers, to learn which policies each will have.
    const wanted = new Set(selected.queues.map(({ vhost, name }) => keyOf(vhost, name)));
    const bystanders = target.queues.filter(
      (queue) => queue.messages && !queue.exclusive && !wanted.has(keyOf(queue.vhost, queue.name)),
    );
    const asEntries = bystanders.map(({ vhost, name, type, durable, auto_delete, arguments: table }) => ({
      vhost,
      name,
      type,
      durable,
      auto_delete,
      arguments: table,
    }));
    const trial = { ...fresh, queues: [...selected.queues, ...asEntries] };
    const report = await this.#import(trial, "dry_run=true&policies=true");
    const limits = trial.queues.map((queue, index) => limitsOf(queue.arguments ?? {}, report.policies![index]!));
    for (const [index, queue] of bystanders.entries()) {
      const risks = riskyChanges(currentLimits(queue, target.definitions), limits[selected.queues.length + index]!);
      if (risks.length === 0) continue;
      const effect = `would give Leveret's own queue '${queue.name}' in vhost '${queue.vhost}' ${risks.join(", ")}`;
      throw new CommandFailure(`RabbitMQ's policies ${effect}: empty that queue, or narrow the policies`);
    }

    const refused = mapSections((section) =>
      report.skipped.filter((each) => each.section === section).map(({ index }) => trial[section][index]!),
    );
    const isRefused = new Set(Object.values(refused).flat());
    const open = new Set(
      source.definitions.permissions.filter(({ user }) => user === this.#source.amqpUser).map(({ vhost }) => vhost),
    );
    // The permissions of a user from LDAP or OAuth 2 are not among the definitions.
    const isStored = source.definitions.users.some(({ name }) => name === this.#source.amqpUser);
    const queues = planQueues({
      source,
      target,
      refused,
      limits: new Map(selected.queues.map(({ vhost, name }, index) => [keyOf(vhost, name), limits[index]!])),
      closedVhosts: new Set(source.vhosts.map(({ name }) => name).filter((name) => isStored && !open.has(name))),
      risksDeliveryLimit: this.#risksDeliveryLimit,
      storesAmqp10: this.#source.storesAmqp10,
      isOnlyAmqp091: this.#isOnlyAmqp091,
      hasStreamProtocol: this.#source.hasStreamProtocol,
    });
    const definitions = mapSections((section) => fresh[section].filter((entry) => !isRefused.has(entry)));
    const lifted = queues.filter(({ isLifted, leftBecause }) => isLifted && !leftBecause);
    const liftedVhosts = [...new Set(lifted.map(({ queue }) => queue.vhost))];
    return { source, definitions, report, queues, postponed, copiedBefore, liftedVhosts };
  }

  /** Makes both brokers ready for the plan's messages to move. Resolves to what it changed on Leveret. */
  async copy({ definitions, liftedVhosts }: Plan): Promise<ImportReportJson["changes"]> {
    await this.lift.add(liftedVhosts);
    if (Object.values(definitions).every((entries) => entries.length === 0)) return [];
    const { changes, skipped } = await this.#import(definitions, "report=true");
    if (skipped.length > 0) throw new CommandFailure(`Leveret has changed since the plan: ${skipped[0]!.problem}`);
    await this.#earlierRuns!.record(definitions);
    for (const section of SECTIONS)
      for (const entry of definitions[section]) this.#copied.set(idOf(section, entry), entry);
    return changes;
  }

  /** The queue has gone from Leveret, by expiry or a restart. The next plan copies it again, with all that may have gone too. */
  forget({ vhost, name }: QueueAddress): void {
    const gone = new Set([name]);
    for (const entry of this.#copied.values())
      if (entry.vhost === vhost && entry.durable === false) gone.add(entry.name!);
    for (const [id, entry] of this.#copied) {
      const names = entry.durable === undefined ? [entry.source, entry.destination] : [entry.name];
      if (entry.vhost === vhost && names.some((each) => gone.has(each!))) this.#copied.delete(id);
    }
  }

  #import(definitions: Definitions, query: string): Promise<ImportReportJson> {
    return this.#target.send("POST", `definitions?skip_unsupported=true&${query}`, definitions);
  }
}

function idOf(section: string, entry: Entry): string {
  return section + stringifyExactly(entry);
}
