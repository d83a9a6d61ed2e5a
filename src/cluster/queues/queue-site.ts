import { asInteger } from "../../amqp/field-value.ts";
import type { HostedQueue } from "../../broker/hosted-queue.ts";
import { labelOf } from "../../broker/log-labels.ts";
import { loadTable, type Placement } from "../../catalog/definitions.ts";
import { Queue } from "../../queue/queue.ts";
import type { QueueSettings } from "../../queue/settings.ts";
import type { GroupMessage } from "../../replication/messages.ts";
import { Mirroring, type Roster } from "../../replication/mirroring.ts";
import { Raft } from "../../replication/raft.ts";
import { Replica, type ReplicaHost } from "../../replication/replica.ts";
import { sleep, type Timer } from "../../runtime/clock.ts";
import { Commit } from "../../storage/commit.ts";
import type { QueueLog } from "../../storage/queue-log.ts";
import { Downlink, type Served } from "../forwarding/downlink.ts";
import type { Origin } from "../forwarding/pending-publishes.ts";
import type { Attached, Downward, Upward } from "../forwarding/protocol.ts";
import { ABSENCE_MILLISECONDS, type Nodes } from "../nodes.ts";
import type { ClusterParts } from "../parts.ts";
import type { UnclaimedLogs } from "../unclaimed-logs.ts";
import type { Directory } from "./directory.ts";
import { acceptsLoss, wantedNodes } from "./mirror-policy.ts";
import type { Rosters } from "./rosters.ts";
import { RoutedQueue, type Whereabouts } from "./routed-queue.ts";
import { type ClosingNotices, SiteClosing } from "./site-closing.ts";
import { Vigil } from "./vigil.ts";

const DEFAULT_GROUP_SIZE = 3;
const RETRY_MILLISECONDS = 500;
/** How long the declare of a new queue waits for its mirrors. */
const MIRRORING_MILLISECONDS = 4000;
/** In a partition both sides race to swap a mirrored queue's roster. The smaller side gives the larger this head start. */
const HEAD_START_MILLISECONDS = 1500;

/** What all sites of a node share. */
export interface SiteParts extends ClusterParts {
  readonly origin: Origin;
  readonly nodes: Nodes;
  readonly directory: Directory;
  readonly notices: ClosingNotices;
  readonly rosters: Rosters;
  readonly unclaimed: UnclaimedLogs;
  readonly replicaHost: ReplicaHost;
}

/** One queue as one node of a cluster has it: always a handle, perhaps a copy of the log, and on the leader the queue itself. */
export class QueueSite implements Whereabouts {
  readonly id: string;
  readonly hosted: HostedQueue;
  readonly handle: RoutedQueue;
  settings: QueueSettings;
  served: Served | undefined = undefined;
  replica: Replica | undefined = undefined;
  isClosed = false;
  mirrored = Commit.DONE;
  readonly #parts: SiteParts;
  readonly #downlinks = new Map<string, Downlink>();
  /** Made on first use. The nodes whose consumers were cut off a short while ago. */
  #lostConsumers: Map<string, Timer> | undefined = undefined;
  readonly #vigil: Vigil;
  #placement: Placement | undefined;
  /** The id that this process has proposed for its copy of a queue that is to be mirrored. */
  #founderCopy: string | undefined = undefined;
  #isFounding = false;
  #retry: Timer | undefined = undefined;

  constructor(hosted: HostedQueue, parts: SiteParts) {
    this.id = hosted.definition.id;
    this.hosted = hosted;
    this.settings = hosted.settings;
    this.#parts = parts;
    this.#placement = parts.catalog.get("placement", this.id);
    this.handle = new RoutedQueue(this, parts, parts.origin);
    this.#vigil = new Vigil(this, parts);
  }

  get roster(): Roster {
    return this.#placement ?? { leader: this.hosted.definition.node ?? this.#parts.network.self, term: 0, members: [] };
  }

  get leader(): string | undefined {
    return this.settings.isQuorum ? this.#parts.directory.leaderOf(this.id) : this.roster.leader;
  }

  get isReplicated(): boolean {
    return this.settings.isQuorum || (this.#placement?.members.length ?? 0) > 0;
  }

  describe(): string {
    return this.hosted.describe();
  }

  get lostConsumerNodes(): Iterable<string> {
    return this.#lostConsumers?.keys() ?? [];
  }

  unsealed(): void {
    this.handle.unsealed();
    for (const downlink of this.#downlinks.values()) downlink.resume();
  }

  configure(settings: QueueSettings): void {
    this.settings = settings;
    this.served?.queue.configure(settings);
    this.review();
  }

  /** Brings this node's part in line with the catalog, the policies and the links. */
  review(): void {
    if (this.isClosed) return;
    this.#placement = this.#parts.catalog.get("placement", this.id);
    if (!this.replica && this.#storedLog()?.isReplicated) this.#openReplica();
    if (this.settings.isQuorum) this.#reviewQuorum();
    else this.#reviewClassic();
    this.replica?.review();
    this.reroute();
    if (this.mirrored.isPending && !this.#lacksMirrors()) this.mirrored.finish("stored");
  }

  /** Call this after anything that may have moved the leader. */
  reroute(): void {
    this.handle.reroute();
    this.#vigil.review();
    if (this.served || this.replica?.leader !== undefined) this.#parts.unclaimed.claimed(this.id);
  }

  peerDown(node: string): void {
    this.#closeDownlink(node);
    this.replica?.peerDown(node);
    this.review();
    this.hosted.reopen(node);
  }

  receiveUpward(from: string, message: Attached<"upward", Upward>, payload: Buffer): void {
    const { queue, epoch, kind } = message;
    if (kind === "attach" || (kind === "detach" && this.#downlinks.get(from)?.epoch === epoch))
      this.#closeDownlink(from);
    if (kind === "attach") {
      if (this.served) this.#downlinks.set(from, new Downlink(from, epoch, this.served, this.#parts));
      else
        this.#parts.network.send<Attached<"downward", Downward>>(from, {
          type: "downward",
          queue,
          epoch,
          kind: "detached",
        });
    }
    const downlink = this.#downlinks.get(from);
    if (downlink?.epoch !== epoch) return;
    downlink.receive(message, payload);
    if (kind === "request" && downlink.hasSubscribers) this.#forgetLostConsumers(from);
  }

  receiveGroup(from: string, message: GroupMessage, payload: Buffer): void {
    // Links outlast the queues of a stopping node. A request for a vote would start a campaign that nothing ends.
    if (this.isClosed) return;
    if (!this.replica && message.kind === "probe" && !this.served) {
      const replica = this.#openReplica();
      // Whatever it holds from before is of unknown origin.
      if (replica.log.index > 0) replica.remember({ isVoid: true });
    }
    if (this.replica) this.replica.receive(from, message, payload);
    else if (message.kind === "census")
      this.#parts.replicaHost.send(from, this.id, { kind: "holding", number: message.number, term: 0, copy: "" });
  }

  /** Stops all work. The log is left as it is. */
  close(): void {
    if (this.isClosed) return;
    this.isClosed = true;
    this.#retry?.cancel();
    this.#vigil.review();
    if (this.mirrored.isPending) this.mirrored.finish("unavailable");
    this.replica?.close();
    this.#stopServing();
  }

  #reviewQuorum(): void {
    if (this.#placement || this.roster.leader !== this.#parts.network.self) return;
    const replica = this.replica ?? this.#openReplica();
    if (replica.policy.members.length === 0) (replica.policy as Raft).found();
    // Other copies are made only once this is on record, so a founder that lost its disk cannot found a second group.
    this.#found(async () => {
      replica.log.seal();
      if (!(await this.#parts.store.barrier().outcome())) throw new Error("the journal is halted");
      return (current) => (current ? undefined : { ...this.roster, term: 1 });
    });
  }

  #reviewClassic(): void {
    const { network, replicaHost } = this.#parts;
    const { leader, term, members } = this.roster;
    // A crash can leave this node as the only member, but with another copy than the one on record. It starts afresh.
    const isOrphaned = members.length === 1 && leader === network.self && this.replica?.isMember === false;
    // A queue that is declared again over a log that had lost its definition counts its terms from 0.
    const isCurrent = term >= (this.replica?.memo.term ?? 0) || (term === 0 && this.#parts.unclaimed.has(this.id));
    if (this.replica && (members.length === 0 || isOrphaned) && isCurrent) this.#endMirroring(this.replica);
    if (this.replica || leader !== network.self || members.length > 1) return;

    const log = this.served?.log ?? this.#storedLog();
    // A term that an earlier process founded may have been led already.
    if (members.length === 1 && members[0]!.copy === this.#founderCopy && term > (log?.term ?? 0))
      return this.#beginMirroring(members[0]!.copy);
    if (!this.served && term === 0 && this.#lacksMirrors()) this.#awaitMirrors();
    if (!this.served) this.#serve(this.#openLog(this.hosted.definition.durable));
    if (members.length === 0 && this.#wanted([]).length === 0) return;
    const basis = this.#placement;
    const founder = { node: leader, copy: (this.#founderCopy ??= replicaHost.newId()) };
    // The log may yet write an entry in a term of its own.
    const next = { leader, term: Math.max(term, this.served!.log.term) + 2, members: [founder] };
    this.#found(async () => (current) => (current === basis ? next : undefined));
  }

  #lacksMirrors(): boolean {
    const { leader, members } = this.roster;
    const holders = [leader, ...members.map(({ node }) => node)];
    return this.#wanted(holders).some((node) => this.#parts.nodes.isUp(node) && !holders.includes(node));
  }

  #awaitMirrors(): void {
    const mirrored = (this.mirrored = new Commit());
    const timer = this.#parts.turn.clock.after(MIRRORING_MILLISECONDS, () => mirrored.finish("unavailable"));
    mirrored.whenFinished(() => timer.cancel());
  }

  #found(prepare: () => Promise<(current: Placement | undefined) => Roster | undefined>): void {
    if (this.#isFounding) return;
    this.#isFounding = true;
    const conclude = (delay: number): void => {
      if (this.isClosed) return;
      this.#retry = this.#parts.turn.clock.after(delay, () => {
        this.#isFounding = false;
        this.review();
      });
    };
    prepare()
      .then((plan) => this.#parts.rosters.swap(this.id, plan))
      .then(
        () => conclude(0),
        () => conclude(RETRY_MILLISECONDS),
      );
  }

  /** The queue keeps running while its log gets a new commit rule. */
  #beginMirroring(copy: string): void {
    const { store } = this.#parts;
    const replica = this.#openReplica(this.served?.log);
    const policy = replica.policy as Mirroring;
    this.#founderCopy = undefined;
    const hasTransients = [...replica.log.lanes.values()].some((lane) => !lane.isDurable && lane.liveCount > 0);
    replica.isServing = this.served !== undefined;
    replica.adoptLog(copy);
    policy.isHoldingBack = true;
    replica.review();
    const stored = hasTransients ? Promise.resolve(false) : store.barrier().outcome();
    void stored.then(async (isStored) => {
      if (!isStored) await store.checkpoint();
      policy.isHoldingBack = false;
      replica.review();
    });
  }

  #endMirroring(replica: Replica): void {
    const { store, network } = this.#parts;
    if (this.roster.leader !== network.self) return this.#discardCopy();
    this.replica = undefined;
    replica.close(true);
    store.dropStagingOf(replica.log);
    store.saveMemo(replica.log, "");
    replica.log.lead(store);
    replica.log.onCommit?.();
    if (this.served) return;
    for (const lane of replica.log.lanes.values()) lane.reset();
    this.#serve(replica.log);
  }

  #discardCopy(): void {
    const replica = this.replica!;
    this.replica = undefined;
    replica.close();
    this.#parts.store.dropLog(replica.log);
  }

  #openReplica(log = this.#openLog(false)): Replica {
    const replica: Replica = new Replica(this.#parts.replicaHost, log, {
      serve: () => this.#serve(replica.log),
      stopServing: () => this.#stopServing(),
      dismissed: () => this.#discardCopy(),
    });
    this.replica = replica;
    replica.start(this.settings.isQuorum ? this.#createRaft(replica) : this.#createMirroring(replica));
    return replica;
  }

  #createRaft(replica: Replica): Raft {
    const { nodes } = this.#parts;
    const stated = loadTable(this.hosted.definition.arguments);
    const size = asInteger(stated.get("x-quorum-initial-group-size") ?? stated.get("x-quorum-target-group-size"));
    return new Raft(replica, {
      initialSize: size ?? DEFAULT_GROUP_SIZE,
      exists: (node) => nodes.exists(node),
      everyNode: () => (this.#placement ? nodes.all : []),
      salvaged: () =>
        this.#logLoss("too few copies were sound for an election, so the best one leads: what it lacks is lost"),
      wasUnclaimed: () => this.#parts.unclaimed.has(this.id),
      announcedLeader: () => this.leader,
      candidates: () => (this.#placement ? nodes.availableFor(this.id) : []),
    });
  }

  #createMirroring(replica: Replica): Mirroring {
    const { rosters, nodes, turn } = this.#parts;
    const policy = (): HostedQueue["policies"]["settings"] => this.hosted.policies.settings;
    const promotesAny = (): boolean => acceptsLoss(policy(), nodes.hasLeft(this.roster.leader));
    return new Mirroring(replica, {
      roster: () => this.roster,
      update: async (plan) => {
        if (nodes.isInMinority) await sleep(turn.clock, HEAD_START_MILLISECONDS);
        return !replica.isClosed && rosters.swap(this.id, (current) => current && plan(current));
      },
      wanted: (members) => this.#wanted(members.map(({ node }) => node)),
      syncsAutomatically: () => policy()["ha-sync-mode"] !== "manual",
      acceptsLoss: () => promotesAny() || !this.roster.members.some(({ node }) => nodes.exists(node)),
      // A member that is only out of this node's reach may be confirming messages this very moment.
      mayGiveUp: (node) => !nodes.exists(node) || (promotesAny() && !nodes.hasLease(node)),
      promotingWithLoss: () =>
        this.#logLoss("promoting a mirror that is not in sync: the messages that it lacks are lost"),
    });
  }

  #logLoss(message: string): void {
    this.#parts.logger.error({ vhost: this.hosted.vhost.name, queue: this.hosted.name }, message);
  }

  #wanted(memberNodes: readonly string[]): string[] {
    const { nodes, network } = this.#parts;
    if (!this.hosted.isMirrored) return [];
    return wantedNodes(this.hosted.policies.settings, {
      holders: [network.self, ...memberNodes],
      all: nodes.all,
      available: nodes.availableFor(this.id),
    });
  }

  #storedLog(): QueueLog | undefined {
    return this.#parts.store.storedLogs.get(this.id);
  }

  #openLog(isLedAlone: boolean): QueueLog {
    return this.#parts.store.openLog(this.id, labelOf(this.hosted.vhost.name, this.hosted.name), isLedAlone);
  }

  #serve(log: QueueLog): void {
    const { hosted } = this;
    const queue = new Queue(hosted.name, log, this.settings, this.#parts.turn, hosted);
    this.served = { hosted, log, queue, isSealed: false };
    SiteClosing.resume(this, this.#parts);
    if (this.settings.isQuorum) this.#parts.directory.announce(this.id, this.replica!.memo.term);
    this.reroute();
  }

  #stopServing(): void {
    const { served } = this;
    if (!served) return;
    this.served = undefined;
    // It closes first, so that losing its consumers is not taken for their leaving.
    served.queue.close();
    for (const node of this.#downlinks.keys()) this.#closeDownlink(node);
    if (this.settings.isQuorum) this.#parts.directory.withdraw(this.id);
    served.log.seal();
    if (!this.#storedLog()) served.log.clear();
    for (const node of this.lostConsumerNodes) this.#forgetLostConsumers(node);
    this.reroute();
    const { network, notices } = this.#parts;
    if (this.hosted.closing?.deciders.has(network.self)) notices.live(this.id);
    this.hosted.reopen(network.self);
  }

  #closeDownlink(node: string): void {
    const downlink = this.#downlinks.get(node);
    this.#downlinks.delete(node);
    if (downlink?.hasSubscribers && this.served) {
      this.#forgetLostConsumers(node);
      const timer = this.#parts.turn.clock.after(ABSENCE_MILLISECONDS, () => this.#forgetLostConsumers(node));
      (this.#lostConsumers ??= new Map()).set(node, timer);
    }
    downlink?.close();
  }

  #forgetLostConsumers(node: string): void {
    this.#lostConsumers?.get(node)?.cancel();
    this.#lostConsumers?.delete(node);
  }
}
