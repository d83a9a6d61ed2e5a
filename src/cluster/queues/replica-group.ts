import type { Placement } from "../../catalog/definitions.ts";
import type { Roster } from "../../replication/mirroring.ts";
import type { ReplicationPolicy } from "../../replication/policy.ts";
import type { Replica } from "../../replication/replica.ts";
import type { Timer } from "../../runtime/clock.ts";
import { Commit } from "../../storage/commit.ts";
import type { QueueLog } from "../../storage/queue-log.ts";
import type { HostedQueue } from "../../vhost/hosted-queue.ts";
import type { Served } from "../forwarding/downlink.ts";
import type { SiteParts } from "./site-parts.ts";

const RETRY_MILLISECONDS = 500;

/** What a group needs of its `QueueSite`, which documents each member. */
export interface GroupSite {
  readonly id: string;
  readonly hosted: HostedQueue;
  readonly placement: Placement | undefined;
  readonly roster: Roster;
  readonly replica: Replica | undefined;
  readonly served: Served | undefined;
  readonly storedLog: QueueLog | undefined;
  review(): void;
  serve(log?: QueueLog): void;
  openReplica(log?: QueueLog): Replica;
  stopReplicating(keepsLog: boolean): void;
}

type RosterPlan = (current: Placement | undefined) => Roster | undefined;

/**
 * Decides where a queue's copies are and who leads them. There is a subclass for each way to replicate, and a
 * `QueueSite` keeps the same group for its whole life.
 */
export abstract class ReplicaGroup {
  /** True if the copies choose their leader and members themselves. Otherwise the roster in etcd names them. */
  abstract readonly electsLeader: boolean;
  /** Unset if this node knows of none. */
  abstract readonly leader: string | undefined;
  abstract readonly isReplicated: boolean;
  /** Pending while the declare of a new queue must wait for its first copies. */
  ready = Commit.DONE;
  protected readonly site: GroupSite;
  protected readonly parts: SiteParts;
  #isFounding = false;
  #isClosed = false;
  #retry: Timer | undefined = undefined;

  constructor(site: GroupSite, parts: SiteParts) {
    this.site = site;
    this.parts = parts;
  }

  /** Opens, starts or drops this node's copy, as the catalog and the policies now demand. */
  abstract review(): void;

  abstract createPolicy(replica: Replica): ReplicationPolicy;

  /** Called at the end of each review of the site, when the replica has had its own. */
  reviewed(): void {}

  /** This node has begun, or ceased, to run the queue. */
  servingChanged(_isServing: boolean): void {}

  close(): void {
    this.#isClosed = true;
    this.#retry?.cancel();
    if (this.ready.isPending) this.ready.finish("unavailable");
  }

  /** Puts the group's first roster on record, one attempt at a time. The site is reviewed after each. */
  protected found(prepare: () => Promise<RosterPlan>): void {
    if (this.#isFounding) return;
    this.#isFounding = true;
    const conclude = (delay: number): void => {
      if (this.#isClosed) return;
      this.#retry = this.parts.turn.clock.after(delay, () => {
        this.#isFounding = false;
        this.site.review();
      });
    };
    prepare()
      .then((plan) => this.parts.rosters.swap(this.site.id, plan))
      .then(
        () => conclude(0),
        () => conclude(RETRY_MILLISECONDS),
      );
  }

  protected logLoss(message: string): void {
    const { vhost, name } = this.site.hosted;
    this.parts.logger.error({ vhost: vhost.name, queue: name }, message);
  }
}
