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
import { Trend } from "./trend.ts";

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
  readonly lastLinkedAt = new Map<string, number>();
  readonly #broker: Broker;
  readonly #clock: Clock;
  readonly #describeHost: () => Promise<HostDetails>;
  readonly #history = new History();
  readonly #startedAt: number;
  /** The moment of the first round of samples. Nothing is known of the time before. */
  readonly #firstAt: number;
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
    this.#firstAt = this.#startedAt - SAMPLE_MILLISECONDS;
    void this.#keepSampling(this.#firstAt);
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

  #measure({ thing, figures }: Reading<Subject>, { history }: Query): Observation<Subject>["measures"] {
    const trend = new Trend(this.#history, thing, this.#firstAt, this.#sampledAt, this.#clock.now());
    const measures: { [Of in StatsGroup]?: Record<string, Measure> } = {};
    let count = 0;
    for (const group of Object.keys(figures) as StatsGroup[]) {
      const past = history?.[group]?.map((moment) =>
        moment < this.#firstAt ? undefined : this.#history.valuesAt(thing, moment),
      );
      const byFigure: Record<string, Measure> = (measures[group] = {});
      const values: Readonly<Record<string, number>> = figures[group]!;
      for (const name in values) {
        const index = count++;
        const read = values[name]!;
        const value = read || 0;
        const rate = group === "msg_rates" ? trend.eventRate(index, read) : trend.rate(index, read);
        const growth = name === "messages" && value > 0 ? trend.growth(index, value) : undefined;
        const samples = past?.map((earlier) => sampleOf(earlier, index));
        byFigure[name] = value === 0 && rate === 0 && !samples ? ZERO : { value, rate, growth, samples };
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
    for (const node of this.#broker.context.cluster.remote?.peers ?? []) this.lastLinkedAt.set(node, moment);
    for (const subject of SAMPLED) {
      if (this.#isStopped) return;
      let count = 0;
      await mapInSlices(this.#clock, await this.#read(subject, {}), (reading) => {
        if (!reading) return;
        const values = valuesOf(reading.figures);
        const hasRoom = values.some(Boolean) && count++ < FULL_HISTORIES;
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

function sampleOf(values: readonly number[] | undefined, index: number): number | null {
  return !values || Number.isNaN(values[index]) ? null : (values[index] ?? 0);
}

function valuesOf(figures: Figures): number[] {
  const values: number[] = [];
  for (const group in figures) {
    const byFigure: Readonly<Record<string, number>> = figures[group as StatsGroup]!;
    for (const name in byFigure) values.push(byFigure[name]!);
  }
  return values;
}
