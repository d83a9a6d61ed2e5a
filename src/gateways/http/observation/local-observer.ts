import { BrokerError } from "../../../runtime/broker-error.ts";
import type { Clock, Timer } from "../../../runtime/clock.ts";
import type { Broker } from "../../../session/broker.ts";
import { MessageStats } from "../../../vhost/message-stats.ts";
import type { VirtualHost } from "../../../vhost/virtual-host.ts";
import { mapInSlices } from "../slices.ts";
import { BRIEF_RETENTION, FULL_RETENTION, History, SAMPLE_MILLISECONDS } from "./history.ts";
import type { HostDetails, Measure, Observation, Observer, Query, StatsGroup, Subject } from "./observer.ts";
import { clusterDetails } from "./placement.ts";
import { connectionName, type Figures, READERS, type Reading } from "./readings.ts";

const SAMPLED: readonly Subject[] = ["node", "vhost", "queue", "exchange", "connection", "channel"];
/** Of each subject, only this many things have a full history, which bounds its memory. */
const FULL_HISTORIES = 500;
/** Shared by all idle figures, so that a list of many queues does not allocate an object for each. */
const ZERO: Measure = { value: 0, rate: 0 };

/**
 * Observes the broker in this process, and samples its figures for rates and charts. Until `stop`, exactly one round of
 * sampling is running or scheduled.
 */
export class LocalObserver implements Observer {
  readonly nodeName: string;
  readonly #broker: Broker;
  readonly #clock: Clock;
  readonly #describeHost: () => Promise<HostDetails>;
  readonly #history = new History();
  readonly #startedAt: number;
  /**
   * The node's counters must never fall. Vhosts are remembered so that a deleted one's counts move to `#deletedStats`.
   */
  readonly #seenVhosts = new Set<VirtualHost>();
  readonly #deletedStats = new MessageStats();
  /** The moment of the last finished round of samples. */
  #sampledAt: number;
  #timer: Timer | undefined;
  #isReadingAges = false;
  #isStopped = false;
  readonly #report = (error: unknown): void => this.#broker.context.logger.error({ error }, "could not sample figures");

  constructor(broker: Broker, describeHost: () => Promise<HostDetails>) {
    this.nodeName = broker.context.cluster.nodeName;
    this.#broker = broker;
    this.#clock = broker.context.turn.clock;
    this.#describeHost = describeHost;
    this.#sampledAt = this.#startedAt = this.#clock.now();
    // The first sample is backdated by one interval, or messages recovered from disk would show as a burst of new ones.
    void this.#keepSampling(this.#startedAt - SAMPLE_MILLISECONDS);
  }

  async observe<Of extends Subject>(subject: Of, query: Query): Promise<Observation<Of>[]> {
    return mapInSlices(this.#clock, await this.#read(subject, query), (reading) => {
      if (!reading) return undefined;
      const { vhost, name, formerDeclares } = reading;
      const details = reading.details();
      return { node: this.nodeName, vhost, name, details, measures: this.#measure(reading, query), formerDeclares };
    });
  }

  async closeConnections(names: readonly string[], reason: string): Promise<void> {
    const wanted = new Set(names);
    await mapInSlices(this.#clock, this.#broker.clients, (client) => {
      if (wanted.has(connectionName(client))) client.transport.fail(new BrokerError("disconnect", reason));
    });
  }

  stop(): void {
    this.#isStopped = true;
    this.#timer?.cancel();
  }

  async #read<Of extends Subject>(subject: Of, query: Query): Promise<Iterable<Reading<Of> | undefined>> {
    const readings = subject === "node" ? [await this.#readNode()] : READERS[subject as "queue"](this.#broker, query);
    return readings as Iterable<Reading<Of> | undefined>;
  }

  async #readNode(): Promise<Reading<"node">> {
    const host = await this.#describeHost();
    const { clients, context } = this.#broker;
    const { churn } = context;
    const stats = this.#pastStats();
    let sessionCount = 0;
    for (const client of clients) {
      const { sessions } = client;
      client.transport.addBytesTo?.(stats);
      sessionCount += sessions.size;
      for (const session of sessions) stats.add(session.stats);
    }
    const figures: Figures = {
      node_stats: {
        mem_used: host.memoryUsed,
        disk_free: host.diskFree,
        fd_used: host.descriptorsUsed ?? host.socketsUsed,
        sockets_used: host.socketsUsed,
        connection_created: churn.connectionsOpened,
        connection_closed: churn.connectionsOpened - clients.size,
        channel_created: churn.channelsOpened,
        channel_closed: churn.channelsOpened - sessionCount,
        queue_declared: churn.queuesDeclared,
        queue_created: churn.queuesCreated,
        queue_deleted: churn.queuesDeleted,
      },
    };
    const { messageSizes, deaths, logins } = context.counters;
    const details = {
      startedAt: this.#startedAt,
      uptimeMilliseconds: this.#clock.now() - this.#startedAt,
      alarms: [...context.flow.alarms],
      cluster: clusterDetails(context),
      stats,
      dropped: context.dropped,
      messageSizes,
      deaths,
      logins,
      ...host,
    };
    return { thing: this, vhost: "", name: this.nodeName, figures, details: () => structuredClone(details) };
  }

  #pastStats(): MessageStats {
    const stats = new MessageStats();
    for (const vhost of this.#broker.vhosts) this.#seenVhosts.add(vhost);
    for (const vhost of this.#seenVhosts) {
      const isGone = vhost.isClosed && this.#broker.clients.countIn(vhost) === 0 && this.#seenVhosts.delete(vhost);
      (isGone ? this.#deletedStats : stats).add(vhost.pastStats);
    }
    return stats.add(this.#deletedStats);
  }

  /** A rate runs from the last sample but one up to now, so it covers five to ten seconds. */
  #measure({ thing, figures }: Reading<Subject>, { history }: Query): Observation<Subject>["measures"] {
    const since = this.#sampledAt - SAMPLE_MILLISECONDS;
    const seconds = Math.max(this.#clock.now() - since, SAMPLE_MILLISECONDS) / 1000;
    const before = this.#history.valuesAt(thing, since);
    const measures: { [Of in StatsGroup]?: Record<string, Measure> } = {};
    let count = 0;
    for (const group of Object.keys(figures) as StatsGroup[]) {
      const past = history?.[group]
        ?.map((moment) => this.#history.valuesAt(thing, moment))
        .filter((values) => values !== undefined);
      const byFigure: Record<string, Measure> = (measures[group] = {});
      const values: Readonly<Record<string, number>> = figures[group]!;
      for (const name in values) {
        const value = values[name]!;
        const index = count++;
        const rate = (value - (before?.[index] ?? 0)) / seconds;
        if (past) byFigure[name] = { value, rate, samples: past.map((earlier) => earlier[index] ?? 0) };
        else byFigure[name] = value === 0 && rate === 0 ? ZERO : { value, rate };
      }
    }
    return measures;
  }

  /** All nodes sample at the same round moments, so that their histories add up. */
  async #keepSampling(moment: number): Promise<void> {
    await this.#sample(moment).catch(this.#report);
    if (this.#isStopped) return;
    this.#sampledAt = Math.max(moment, this.#startedAt);
    if (!this.#isReadingAges) {
      this.#isReadingAges = true;
      void this.#readOldestAges()
        .catch(this.#report)
        .finally(() => (this.#isReadingAges = false));
    }
    const now = this.#clock.now();
    // Rounded, because a timer can fire a little early.
    const next = (Math.round(now / SAMPLE_MILLISECONDS) + 1) * SAMPLE_MILLISECONDS;
    this.#timer = this.#clock.after(next - now, () => void this.#keepSampling(next));
  }

  async #sample(moment: number): Promise<void> {
    for (const subject of SAMPLED) {
      if (this.#isStopped) return;
      let count = 0;
      await mapInSlices(this.#clock, await this.#read(subject, {}), (reading) => {
        if (!reading) return;
        const values = valuesOf(reading.figures);
        const hasRoom = values.some((value) => value !== 0) && count++ < FULL_HISTORIES;
        this.#history.record(reading.thing, moment, values, hasRoom ? FULL_RETENTION : BRIEF_RETENTION);
      });
    }
  }

  /**
   * The age of a queue's oldest message may be on disk. Read it in the background, so that no request waits for that.
   */
  async #readOldestAges(): Promise<void> {
    for (const vhost of this.#broker.vhosts) {
      const unknownAges = await mapInSlices(this.#clock, vhost.queues.values(), (hosted) => {
        const oldest = hosted.localQueue?.oldest;
        return oldest?.enqueuedAt() === undefined ? oldest : undefined;
      });
      for (const oldest of unknownAges) if (!this.#isStopped) await oldest.learn();
    }
  }
}

function valuesOf(figures: Figures): number[] {
  const values: number[] = [];
  for (const group in figures) {
    const byFigure: Readonly<Record<string, number>> = figures[group as StatsGroup]!;
    for (const name in byFigure) values.push(byFigure[name]!);
  }
  return values;
}
