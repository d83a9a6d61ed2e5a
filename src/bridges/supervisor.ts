import { setMaxListeners } from "node:events";
import { isDeepStrictEqual } from "node:util";
import type { BlockSource } from "../bytes/block-pool.ts";
import { type Definition, newId, type ParameterDefinition } from "../catalog/definitions.ts";
import { clientBuffers } from "../protocols/amqp091-client/connection.ts";
import { Budget, Cost } from "../runtime/budget.ts";
import { yieldTurn } from "../runtime/clock.ts";
import type { Broker } from "../session/broker.ts";
import type { Bridge } from "./bridge.ts";
import type { Surroundings } from "./connector.ts";
import { ExchangeLink } from "./federation/exchange-link.ts";
import { nodeFor } from "./placement.ts";
import { needsClusterName, type Plan, plansOf } from "./plans.ts";
import type { BridgeStatus } from "./status.ts";

/** Changes of definitions come in bursts, and each review looks at every exchange and queue of a federated vhost. */
const REVIEW_DELAY_MILLISECONDS = 50;
/** How often a node looks whether leaders or peers have changed, and repeats what has failed. */
const TICK_MILLISECONDS = 500;
const PLANNED_KINDS: readonly Definition["kind"][] = ["parameter", "policy", "vhost", "exchange", "queue"];

interface Running {
  readonly plan: Plan;
  readonly bridge: Bridge;
  /** A shovel that has moved all it was to move. Its parameter is about to be deleted. */
  isFinished: boolean;
}

/** Starts and stops this node's bridges, so that they are what the definitions ask for. */
export class Supervisor {
  readonly #broker: Broker;
  readonly #surroundings: Surroundings;
  /** These three are by a bridge's id. */
  #plans = new Map<string, Plan>();
  readonly #running = new Map<string, Running>();
  readonly #placedElsewhere = new Set<string>();
  /** The ends of earlier bridges, by id and by footprint. A successor waits for them. */
  readonly #endings = new Map<string, Promise<void>>();
  readonly #closing = new AbortController();
  readonly #tick = setInterval(() => void this.review(), TICK_MILLISECONDS).unref();
  #delay: NodeJS.Timeout | undefined;
  #review: Promise<void> = Promise.resolve();
  #arePlansStale = true;
  /** The node has just joined a cluster, whose other nodes have been running its bridges. */
  #isJoining: boolean;

  constructor(broker: Broker, pool: BlockSource, isStarting: boolean) {
    this.#broker = broker;
    this.#surroundings = { broker, buffers: clientBuffers(pool) };
    this.#isJoining = isStarting && broker.context.cluster.remote !== undefined;
    setMaxListeners(0, this.#closing.signal);
  }

  changed(definition: Definition): void {
    if (definition.kind === "binding" || definition.kind === "tombstone") {
      // A deleted queue's bindings go without a change of their own, and its tombstone is the last to go.
      for (const { plan, bridge } of this.#running.values()) {
        const isConcerned = definition.kind === "tombstone" || plan.exchangeId === definition.sourceId;
        if (isConcerned && bridge instanceof ExchangeLink) bridge.bindingsChanged();
      }
    }
    if (!PLANNED_KINDS.includes(definition.kind)) return;
    this.#arePlansStale = true;
    this.#delay ??= setTimeout(() => void this.review(), REVIEW_DELAY_MILLISECONDS).unref();
  }

  /** Resolves when the changes so far have taken effect. */
  review(): Promise<void> {
    clearTimeout(this.#delay);
    this.#delay = undefined;
    return (this.#review = this.#review
      .then(() => this.#reviewNow())
      .catch((error: unknown) => {
        this.#arePlansStale = true;
        this.#broker.context.logger.error({ error }, "bridges could not be reviewed, and will be again");
      }));
  }

  /** Those that run on this node. */
  get running(): BridgeStatus[] {
    const node = this.#broker.context.cluster.nodeName;
    return Array.from(this.#running.values(), ({ plan, bridge }) => ({
      ...plan.description,
      ...bridge.progress,
      node,
    }));
  }

  /** All bridges, as they are shown if no node reports them. */
  get planned(): BridgeStatus[] {
    const { cluster, turn } = this.#broker.context;
    return Array.from(this.#plans.values(), (plan) => ({
      ...plan.description,
      state: plan.problem === undefined ? "starting" : "failed",
      reason: plan.problem,
      node: nodeFor(plan, cluster),
      changedAt: turn.now,
      forwarded: 0,
      pending: 0,
      remaining: null,
    }));
  }

  restart(id: string): void {
    const running = this.#running.get(id);
    if (!running || running.isFinished) return;
    this.#stop(running, false);
    this.#start(running.plan);
  }

  async close(): Promise<void> {
    this.#closing.abort();
    clearInterval(this.#tick);
    clearTimeout(this.#delay);
    for (const running of this.#running.values()) this.#stop(running, false);
    await Promise.all(this.#endings.values());
  }

  async #reviewNow(): Promise<void> {
    const { cluster, fence } = this.#broker.context;
    if (this.#arePlansStale && !this.#closing.signal.aborted) await this.#plan();
    if (this.#closing.signal.aborted) return;
    const isForHere = (plan: Plan): boolean => !fence.isLasting && nodeFor(plan, cluster) === cluster.nodeName;
    for (const [id, running] of this.#running) {
      const plan = this.#plans.get(id);
      if (plan?.version !== running.plan.version) this.#stop(running, !this.#isFootprintInUse(running.plan));
      else if (running.isFinished) this.#deleteParameter(running.plan.parameter!);
      else if (!isForHere(plan)) this.#stop(running, false);
    }
    for (const [id, plan] of this.#plans) {
      if (this.#running.has(id)) continue;
      if (this.#isJoining || !isForHere(plan)) this.#placedElsewhere.add(id);
      if (isForHere(plan)) this.#start(plan);
    }
    for (const id of this.#placedElsewhere) if (!this.#plans.has(id)) this.#placedElsewhere.delete(id);
    this.#isJoining = false;
  }

  async #plan(): Promise<void> {
    const broker = this.#broker;
    const { catalog, turn } = broker.context;
    const budget = new Budget();
    const plans = new Map<string, Plan>();
    this.#arePlansStale = false;
    const parameters = catalog.all("parameter");
    if (parameters.some(needsClusterName)) await this.#nameCluster();
    for (const vhost of broker.vhosts) {
      await vhost.policiesApplied;
      const own = parameters.filter(({ vhostId }) => vhostId === vhost.id);
      for (const plan of plansOf(broker, vhost, own)) {
        if (plan) plans.set(plan.description.id, plan);
        if (budget.mustYieldAfter(plan ? Cost.request : Cost.policyMatch)) await yieldTurn(turn.clock);
      }
    }
    this.#plans = plans;
  }

  /** Without a name of its own, a cluster goes by each node's, and two brokers would share one queue on an upstream. */
  async #nameCluster(): Promise<void> {
    const { catalog, logger } = this.#broker.context;
    const identity = { kind: "parameter", vhostId: "", component: "", name: "cluster_name" } as const;
    if (catalog.get("parameter", "", "", identity.name)) return;
    const value = `leveret-${newId().slice(-8)}`;
    await catalog.change((change) => change.current({ ...identity, value }) ?? change.put({ ...identity, value }));
    logger.info({ name: this.#broker.clusterName }, "the cluster now has a name, by which other brokers tell it apart");
  }

  #isFootprintInUse({ footprints = [] }: Plan): boolean {
    return [...this.#plans.values()].some((plan) => plan.footprints?.some((each) => footprints.includes(each)));
  }

  #start(plan: Plan): void {
    const { id } = plan.description;
    if (!plan.create) return;
    const onFinished = (): void => {
      running.isFinished = true;
      void this.review();
    };
    const bridge = plan.create({ ...this.#surroundings, isTakeOver: this.#placedElsewhere.delete(id), onFinished });
    const running: Running = { plan, bridge, isFinished: false };
    this.#running.set(id, running);
    const endings = keysOf(plan).flatMap((key) => this.#endings.get(key) ?? []);
    void Promise.all(endings).then(() => this.#running.get(id) === running && bridge.start());
  }

  #stop({ plan, bridge }: Running, isForGood: boolean): void {
    const keys = keysOf(plan);
    this.#running.delete(plan.description.id);
    const isReplaced = this.#plans.has(plan.description.id);
    const earlier = keys.flatMap((key) => this.#endings.get(key) ?? []);
    const ending: Promise<void> = Promise.all([bridge.stop(), ...earlier])
      .then(() => (isForGood ? bridge.remove(this.#closing.signal, isReplaced) : undefined))
      .finally(() => keys.forEach((key) => this.#endings.get(key) === ending && this.#endings.delete(key)));
    for (const key of keys) this.#endings.set(key, ending);
  }

  /** If this fails, the next review tries again. */
  #deleteParameter(parameter: ParameterDefinition): void {
    const { catalog, logger } = this.#broker.context;
    catalog
      .change((change) => isDeepStrictEqual(change.current(parameter), parameter) && change.remove(parameter))
      .catch((error: unknown) => logger.debug({ shovel: parameter.name, error }, "a finished shovel stays for now"));
  }
}

function keysOf({ description, footprints = [] }: Plan): string[] {
  return [description.id, ...footprints];
}
