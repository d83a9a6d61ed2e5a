import { Access } from "../../access/access.ts";
import type { Principal } from "../../access/principal.ts";
import type { Declaration } from "../../catalog/definitions.ts";
import type { AppliedPolicies } from "../../catalog/policies.ts";
import { whenDecided } from "../../access/undecided.ts";
import { BrokerError } from "../../runtime/broker-error.ts";
import type { Broker } from "../../session/broker.ts";
import type { AuditEntry } from "../../vhost/events.ts";
import type { HostedQueue } from "../../vhost/hosted-queue.ts";
import { inspect, type Inspection, inspectUnder } from "../changing/inspection.ts";
import { defineOnAllNodes, defineOnNodes } from "../on-nodes.ts";
import { type DropEntry, findDrops, type FoundDrop, listDrops } from "./drops.ts";
import { checkKey, type KeyCheck } from "./duplicates.ts";
import type { Filter } from "./filter.ts";
import { Job, type JobReport, type JobRequest } from "./job.ts";
import {
  type BodyPiece,
  countMessages,
  type CountRequest,
  type ListingRequest,
  listMessages,
  type MessageCount,
  type MessageListing,
  readBodyPiece,
} from "./listing.ts";
import { Tails } from "./tails.ts";

const MAX_RUNNING_JOBS = 4;
const REMEMBERED_JOBS = 20;
/** How long a request waits for its job to end. Most end sooner, and so need no polling. */
const MAX_WAIT_MILLISECONDS = 1000;

type AtLeader<Request, Result> = (queue: HostedQueue, request: Request) => Promise<Result>;

/**
 * Lists messages, and runs jobs on them, for any queue from any node. The work is done on the queue's leader, which
 * alone keeps the jobs, in memory. Each operation rejects with `BrokerError`.
 */
export class Browser {
  readonly listMessages: AtLeader<ListingRequest, MessageListing>;
  readonly countMessages: AtLeader<CountRequest, MessageCount>;
  readonly readBodyPiece: AtLeader<{ id: string; start: number }, BodyPiece | null>;
  readonly checkKey: AtLeader<string, KeyCheck>;
  readonly startJob: AtLeader<JobRequest & { user: Principal }, JobReport>;
  /** Newest first. If `cancel` names a job, that is cancelled and briefly awaited first. */
  readonly listJobs: AtLeader<{ cancel?: string }, JobReport[]>;
  /** What a change in place would do to the queue's messages. */
  readonly inspect: AtLeader<Declaration, Inspection>;
  readonly inspectUnder: AtLeader<AppliedPolicies, Inspection>;
  /** These three ask all nodes. */
  readonly listDrops: (vhosts: readonly string[]) => Promise<(DropEntry & { node: string })[]>;
  readonly findDrops: (request: { vhost: string; filter: Filter }) => Promise<(FoundDrop & { node: string })[]>;
  readonly listEvents: (request: null) => Promise<(AuditEntry & { node: string })[]>;
  readonly tails: Tails;
  readonly #broker: Broker;
  readonly #jobs = new WeakMap<HostedQueue, Job[]>();

  constructor(broker: Broker) {
    this.#broker = broker;
    this.listMessages = this.#defineAtLeader("read page", listMessages);
    this.countMessages = this.#defineAtLeader("count messages", countMessages);
    this.readBodyPiece = this.#defineAtLeader("read body", readBodyPiece);
    this.checkKey = this.#defineAtLeader("check key", checkKey);
    this.startJob = this.#defineAtLeader("start job", async (queue, request) =>
      whenDecided(() => this.#start(queue, request)),
    );
    this.listJobs = this.#defineAtLeader("list jobs", async (queue, { cancel }) => {
      const jobs = this.#jobs.get(queue) ?? [];
      const cancelled = jobs.find(({ report }) => report.id === cancel);
      cancelled?.cancel();
      if (cancelled) await this.#awaitBriefly(cancelled);
      return jobs.map(({ report }) => report);
    });
    this.inspect = this.#defineAtLeader("inspect for change", inspect);
    this.inspectUnder = this.#defineAtLeader("inspect for policies", inspectUnder);
    const { cluster } = broker.context;
    this.listDrops = defineOnAllNodes(cluster, "read drops", (names) =>
      names.flatMap((name) => broker.findVhost(name) ?? []).flatMap(listDrops),
    );
    this.findDrops = defineOnAllNodes(cluster, "find drops", ({ vhost: name, filter }) => {
      const vhost = broker.findVhost(name);
      return vhost ? findDrops(vhost, filter) : [];
    });
    this.listEvents = defineOnAllNodes(cluster, "list events", () => broker.context.events.recent);
    this.tails = new Tails(broker);
  }

  async #start(queue: HostedQueue, request: JobRequest & { user: Principal }): Promise<JobReport> {
    const jobs = this.#jobs.get(queue) ?? [];
    if (jobs.filter(isRunning).length >= MAX_RUNNING_JOBS) {
      const name = queue.vhost.describe(...queue.resource);
      throw new BrokerError("precondition-failed", `${name} is running ${MAX_RUNNING_JOBS} jobs: wait, or cancel one`);
    }
    const job = new Job(queue, new Access(request.user, queue.vhost), request);
    this.#jobs.set(
      queue,
      [job, ...jobs].filter((each, index) => index < REMEMBERED_JOBS || isRunning(each)),
    );
    await this.#awaitBriefly(job);
    return job.report;
  }

  #awaitBriefly(job: Job): Promise<void> {
    return new Promise((resolve) => {
      const timer = this.#broker.context.turn.clock.after(MAX_WAIT_MILLISECONDS, resolve);
      void job.finished.then(() => timer.cancel()).then(resolve);
    });
  }

  #defineAtLeader<Request, Result>(name: string, procedure: AtLeader<Request, Result>): AtLeader<Request, Result> {
    const { cluster } = this.#broker.context;
    const { nodeName, remote } = cluster;
    const call = defineOnNodes(
      cluster,
      name,
      (sent: { vhost: string; queue: string; id: string; request: Request }) => {
        const queue = this.#broker.findVhost(sent.vhost)?.queueById(sent.id);
        if (!queue) throw new BrokerError("not-found", `no queue '${sent.queue}'`);
        return procedure(queue, sent.request);
      },
    );
    return async (queue, request) => {
      const { id } = queue.definition;
      // This waits for a leader, and has it do what is due, such as expiry.
      await queue.handle.counts();
      return call(remote?.leaderOf(id) ?? nodeName, { vhost: queue.vhost.name, queue: queue.name, id, request });
    };
  }
}

function isRunning({ report }: Job): boolean {
  return report.status === "running";
}
