import { setTimeout as sleep } from "node:timers/promises";
import { CommandFailure, EXIT_CODES } from "../admin/failure.ts";
import { isApplication } from "./copying-bridges.ts";
import { describeClients, describeQueue } from "./plan-text.ts";
import type { Plan, Planner } from "./planner.ts";
import type { Progress } from "./progress.ts";
import { type MoveHost, QueueMove } from "./queue-move.ts";
import { isCopiedStream } from "./queue-plan.ts";
import type { Side } from "./side.ts";
import { StreamCopy } from "./streams/stream-copy.ts";
import { keyOf } from "./survey.ts";

const QUEUES_AT_ONCE = 8;
const PAUSE_MILLISECONDS = 250;
/** RabbitMQ renews the figures of its HTTP API every five seconds. */
const FIGURES_MILLISECONDS = 6000;
/** Following ends when there has been no sign of a publisher, and no message, for this long. */
const QUIET_MILLISECONDS = 2 * FIGURES_MILLISECONDS;
/** Without `--follow`, how long a broker may be out of reach. */
const OUTAGE_MILLISECONDS = 60_000;
/** Without `--follow`, the rounds after the backlogs have moved. They fetch what was dead-lettered meanwhile. */
const LAST_ROUNDS = 3;

export interface MigrationParts {
  readonly source: Side;
  readonly target: Side;
  readonly planner: Planner;
  readonly progress: Progress;
}

/** Gives every queue a turn, round after round, and keeps the plan up to date. */
export class Migration implements MoveHost {
  readonly source: Side;
  readonly target: Side;
  plan: Plan;
  readonly moves = new Map<string, QueueMove>();
  /** Those of the streams that RabbitMQ still has. */
  copies = new Map<string, StreamCopy>();
  isStopping = false;
  /** Why it gave up, if it did. */
  outage: string | undefined;
  readonly #planner: Planner;
  readonly #progress: Progress;
  /** The moves of the queues that RabbitMQ still has. */
  #current: QueueMove[] = [];
  #moved = 0;
  #nextPlanAt = 0;
  #planProblem: CommandFailure | undefined;
  /** When a broker was last out of reach, and since when that has been so. */
  #cutOff: { last: number; since: number | undefined } = { last: 0, since: undefined };

  constructor({ source, target, planner, progress }: MigrationParts, plan: Plan) {
    this.source = source;
    this.target = target;
    this.#planner = planner;
    this.#progress = progress;
    this.plan = plan;
    this.#adopt(plan);
  }

  moved(count: number): void {
    this.#moved += count;
  }

  get status(): { moved: number; left: number; note: string | undefined } {
    const leftOf = ({ plan, backlog, ready }: QueueMove): number =>
      plan.heldBecause ? 0 : backlog === undefined ? (plan.queue.messages ?? 0) : ready;
    const left =
      this.#current.reduce((sum, move) => sum + leftOf(move), 0) +
      this.#streams.reduce((sum, copy) => sum + copy.left, 0);
    return {
      moved: this.#moved,
      left,
      note: this.target.blockedFor && `Leveret takes no messages: ${this.target.blockedFor}`,
    };
  }

  /** Moves what the queues hold now. */
  async drain(): Promise<void> {
    await this.#moveBacklogs();
    // The figures can show this command's own deliveries, and a quorum queue that has just restarted looks empty.
    await this.#replan();
    const isDoubtful = this.#cutOff.last > 0 || this.#current.some(({ plan }) => plan.queue.messages_unacknowledged);
    if (isDoubtful && !this.outage) {
      for (const until = Date.now() + FIGURES_MILLISECONDS; Date.now() < until && !this.isStopping;)
        await sleep(PAUSE_MILLISECONDS);
      await this.#replan();
    }
    await this.#moveBacklogs();
    await this.#release();
  }

  /** Moves what arrives, until RabbitMQ has neither a publisher nor a message that can be moved. */
  async follow(): Promise<void> {
    let [activeAt, published] = [Date.now(), 0];
    while (!this.isStopping && Date.now() < activeAt + QUIET_MILLISECONDS) {
      const hasMoved = await this.#round();
      const { clients, vhosts } = this.plan.source;
      const awaited = clients.filter(this.plan.postponed.length > 0 ? isApplication : ({ mayPublish }) => mayPublish);
      // This count shows publishers that connect only for a moment.
      const total = vhosts.reduce((sum, vhost) => sum + (vhost.message_stats?.publish ?? 0), 0);
      const isAwaited = ({ plan, ready, heldCount, isCutOff }: QueueMove): boolean =>
        (!plan.heldBecause || plan.awaitsConsumers) && (isCutOff || ready + heldCount + (plan.queue.messages ?? 0) > 0);
      const hasWork =
        this.#current.some(isAwaited) || this.#streams.some((copy) => !copy.plan.heldBecause && !copy.isCaughtUp);
      if (hasMoved || awaited.length > 0 || total !== published || this.#planProblem || hasWork) activeAt = Date.now();
      published = total;
      const isOwing = this.#current.some(({ moved, backlog = Infinity, problem }) => moved < backlog && !problem);
      if (!this.#isCopying && !(isOwing && hasMoved))
        this.#progress.report("backlog", "The backlogs have moved, as far as they can. Following what arrives.");
      const names = describeClients(awaited);
      this.#progress.report(
        "publishers",
        names.length > 0 ? `Waiting for: ${names.join("; ")}` : "No publisher is connected to RabbitMQ.",
      );
    }
    await this.#release();
  }

  async #moveBacklogs(): Promise<void> {
    for (let roundsLeft = LAST_ROUNDS, retries = LAST_ROUNDS; roundsLeft > 0 && !this.isStopping && !this.outage;) {
      const owing = this.#current
        .filter(({ moved, backlog = Infinity }) => moved < backlog)
        .map((move) => [move, move.moved] as const);
      const wasCopying = this.#isCopying;
      const hasMoved = await this.#round();
      const { since } = this.#cutOff;
      if (since !== undefined) {
        if (Date.now() > since + OUTAGE_MILLISECONDS) this.outage = this.#problemOfOutage;
      } else if (wasCopying || (this.#all.some((each) => each.isMissingOnLeveret) && retries-- > 0)) continue;
      else if (!hasMoved) return;
      else if (!owing.some(([move, before]) => move.moved > before)) roundsLeft--;
    }
  }

  /** Gives back what Leveret would not take. A message that RabbitMQ would then drop is offered until Leveret takes it. */
  async #release(): Promise<void> {
    for (const move of this.moves.values()) {
      while (move.mustHold) {
        const queue = describeQueue(move.plan.queue);
        this.#progress.report(
          queue,
          `${queue}: ${move.problem}. Still trying, because RabbitMQ would drop a message that came back.`,
        );
        await sleep(4 * PAUSE_MILLISECONDS);
        await move.takeTurn();
      }
      await move.release();
    }
  }

  /** Resolves to whether any message was moved. It pauses if there is no backlog to get on with. */
  async #round(): Promise<boolean> {
    if (Date.now() >= this.#nextPlanAt) await this.#replan();
    const [before, startedAt] = [this.#moved, Date.now()];
    const isCopying = this.#isCopying;
    const waiting = this.#all.filter(({ plan }) => !(plan.feedsStream && isCopying)).values();
    const work = async (): Promise<void> => {
      for (const move of waiting) if (!this.isStopping) await move.takeTurn();
    };
    await Promise.all(Array.from({ length: QUEUES_AT_ONCE }, work));

    for (const move of this.#all) {
      const queue = describeQueue(move.plan.queue);
      if (!move.isCutOff) this.#progress.report(queue, move.problem && `${queue}: ${move.problem}`);
      if (!move.isMissingOnLeveret) continue;
      this.#planner.forget(move.plan.queue);
      this.#nextPlanAt = 0;
    }
    const outage = this.#problemOfOutage;
    this.#progress.report("outage", outage && `${outage}. Trying again.`);
    this.#cutOff = outage
      ? { last: Date.now(), since: this.#cutOff.since ?? Date.now() }
      : { ...this.#cutOff, since: undefined };
    const hasMoved = this.#moved > before;
    // A broker with thousands of idle queues is left alone for as long as it took to ask about them.
    if (!hasMoved || this.status.left === 0)
      await sleep(Math.max(PAUSE_MILLISECONDS, hasMoved ? 0 : Math.min(Date.now() - startedAt, FIGURES_MILLISECONDS)));
    return hasMoved;
  }

  get #streams(): StreamCopy[] {
    return [...this.copies.values()];
  }

  get #all(): (StreamCopy | QueueMove)[] {
    return [...this.#streams, ...this.#current];
  }

  get #isCopying(): boolean {
    return this.#streams.some((copy) => copy.isUnderWay);
  }

  get #problemOfOutage(): string | undefined {
    const isUnreachable = this.#planProblem?.exitCode === EXIT_CODES.unreachable;
    return this.#all.find((each) => each.isCutOff)?.problem ?? (isUnreachable ? this.#planProblem?.message : undefined);
  }

  /** Copies what clients have declared on RabbitMQ since the last plan, and judges each queue afresh. */
  async #replan(): Promise<void> {
    const startedAt = Date.now();
    try {
      const plan = await this.#planner.plan();
      for (const { subject } of await this.#planner.copy(plan)) this.#progress.say(`Copied ${subject}`);
      const known = new Set(this.plan.report.skipped.map(({ problem }) => problem));
      for (const { problem } of plan.report.skipped) if (!known.has(problem)) this.#progress.say(`Left ${problem}`);
      this.#planProblem = undefined;
      this.#adopt(plan, Date.now() - startedAt);
    } catch (error) {
      if (!(error instanceof CommandFailure)) throw error;
      this.#planProblem = error;
      this.#nextPlanAt = Date.now() + 4 * PAUSE_MILLISECONDS;
    }
    this.#progress.report("plan", this.#planProblem && `Cannot renew the plan: ${this.#planProblem.message}`);
  }

  #adopt(plan: Plan, milliseconds = 0): void {
    this.plan = plan;
    this.#nextPlanAt = Date.now() + Math.max(FIGURES_MILLISECONDS / 2, 5 * milliseconds);
    const earlier = this.copies;
    this.copies = new Map(
      plan.queues.filter(isCopiedStream).map((streamPlan) => {
        const key = keyOf(streamPlan.queue.vhost, streamPlan.queue.name);
        return [key, Object.assign(earlier.get(key) ?? new StreamCopy(streamPlan, this), { plan: streamPlan })];
      }),
    );
    for (const [key, copy] of earlier) if (!this.copies.has(key)) copy.close();
    this.#current = plan.queues
      .filter(({ queue, leftBecause }) => !leftBecause && queue.type !== "stream")
      .map((queuePlan) => {
        const key = keyOf(queuePlan.queue.vhost, queuePlan.queue.name);
        const move = this.moves.get(key) ?? new QueueMove(queuePlan, this);
        move.plan = queuePlan;
        this.moves.set(key, move);
        return move;
      });
  }
}
