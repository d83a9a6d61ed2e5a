import { type Definition, newId, type QueueDefinition } from "../catalog/definitions.ts";
import { QUEUE_TYPES } from "../catalog/queue-types.ts";
import type { Target } from "../queue/forwarder.ts";
import { amendHardState, restoredFromBackup } from "../replication/hard-state.ts";
import { BrokerError } from "../runtime/broker-error.ts";
import { sleep } from "../runtime/clock.ts";
import type { Broker, BrokerCluster } from "../session/broker.ts";
import type { Damage } from "../storage/damage.ts";
import { STAGING_SUFFIX } from "../storage/merge.ts";
import type { ClusterClosing, DeletionCause, QueueAddress, Remote } from "../vhost/cluster.ts";
import type { ReplicaStatus } from "../vhost/replica-status.ts";
import type { HostedQueue } from "../vhost/hosted-queue.ts";
import { addressOf, storedQueuesOf } from "../vhost/log-labels.ts";
import type { QueueHandle } from "../vhost/queue-handle.ts";
import { addressOfSite, describeReplicas } from "./administration/replicas.ts";
import { RemoteReplyConsumers } from "./forwarding/direct-replies.ts";
import type { Attached, Downward, LeaderRequest, Upward } from "./forwarding/protocol.ts";
import { FreshnessCheck } from "./freshness.ts";
import { Nodes } from "./nodes.ts";
import { endsWithItsNode, OrphanCleaner } from "./orphan-cleaner.ts";
import type { ClusterParts } from "./parts.ts";
import { pollUntil } from "./polling.ts";
import { Deletions } from "./queues/deletions.ts";
import { Directory } from "./queues/directory.ts";
import { type Candidate, locate } from "./queues/locator.ts";
import { QueueChanges } from "./queues/queue-changes.ts";
import { QueueSite } from "./queues/queue-site.ts";
import { createReplicaHost, type GroupEnvelope } from "./queues/replica-host.ts";
import { Rosters } from "./queues/rosters.ts";
import { SiteClosing } from "./queues/site-closing.ts";
import type { SiteParts } from "./queues/site-parts.ts";
import { SyncLog } from "./queues/sync-log.ts";
import { UnclaimedLogs } from "./unclaimed-logs.ts";
import { Watermarks } from "./watermarks.ts";

/** How long a stopping node waits for its queues to have new leaders, and then for its publishes to have outcomes. */
const HANDING_OVER_MILLISECONDS = 5000;
const CONFIRMING_MILLISECONDS = 3000;
/** In between, it waits this long for the leaders of mirrored queues to stop counting on its copies. */
const UNMIRRORING_MILLISECONDS = 2000;
/** How long a starting node waits for its links. One that has just crashed still holds its lease. */
const LINKING_MILLISECONDS = 1000;
/** A leader's probe can arrive before its queue's definition. This many are kept, and the leader repeats any other. */
const REMEMBERED_PROBES = 4096;
/** How the queues take turns when a node returns. However many there are, it takes about two seconds at most. */
const SITES_AT_ONCE = 8;
const MOST_BATCHES = 100;
const BATCH_PAUSE_MILLISECONDS = 20;

/**
 * The broker's queues on one node of a cluster. It has a `QueueSite` for every queue, wherever that is led, and passes
 * each message and each change of the catalog or the links to the sites that it concerns.
 */
export class MultiNode implements BrokerCluster {
  readonly nodeName: string;
  readonly parts: SiteParts;
  readonly changes: QueueChanges;
  readonly sites = new Map<string, QueueSite>();
  #broker!: Broker;
  readonly #replyConsumers: RemoteReplyConsumers;
  readonly #freshness: FreshnessCheck;
  readonly #deletions: Deletions;
  readonly #orphanCleaner: OrphanCleaner;
  readonly #watermarks: Watermarks;
  readonly #earlyProbes = new Map<string, [from: string, message: GroupEnvelope]>();
  #isStarted = false;

  constructor(parts: ClusterParts, recoveryDamage: readonly Damage[]) {
    const { network, turn, store, logger } = parts;
    const nodes = new Nodes(
      parts,
      () => this.#reviewAll(),
      (node) => this.#forEachSite((site) => site.replica?.peerDown(node)),
    );
    const syncLog = new SyncLog(logger, turn.clock, (id) => this.sites.get(id) && addressOfSite(this.sites.get(id)!));
    this.nodeName = network.self;
    this.#freshness = new FreshnessCheck(parts, () => nodes.all);
    this.#deletions = new Deletions(parts, (id) => this.#siteOf(id));
    this.parts = {
      ...parts,
      origin: { run: newId(), pendingBytes: 0 },
      nodes,
      notices: this.#deletions,
      directory: new Directory(network, turn, (id) => this.sites.get(id)?.reroute()),
      rosters: new Rosters(parts.catalog, turn.clock),
      unclaimed: new UnclaimedLogs(parts),
      replicaHost: createReplicaHost(parts, nodes, syncLog, () => this.#watermarks.raise()),
      askLeader: parts.calls.define("ask-leader", (asked: LeaderRequest, from) =>
        this.#siteOf(asked.queue)?.downlinks?.answer(from, asked),
      ),
    };
    this.#replyConsumers = new RemoteReplyConsumers(parts, () => this.#broker);
    this.changes = new QueueChanges(parts, this.sites);
    this.#orphanCleaner = new OrphanCleaner(parts, nodes, this.sites);
    this.#watermarks = new Watermarks(parts, this.parts.origin.run, () => this.#markRestored());
    // Damage in the journal can hit any log, and a lost vote or last entry leaves no trace. So every copy is suspect.
    const isSuspect = recoveryDamage.some(({ lostMessages }) => lostMessages !== 0);
    for (const log of store.storedLogs.values()) {
      const isOrphan =
        log.id.endsWith(STAGING_SUFFIX) && !store.storedLogs.get(log.id.slice(0, -STAGING_SUFFIX.length))?.isReplicated;
      if (isOrphan) store.dropLog(log);
      else if (isSuspect) amendHardState(store, log, (hardState) => ({ ...hardState, isSuspect }));
    }
    this.#listen();
  }

  start(broker: Broker): void {
    this.#broker = broker;
    this.#watermarks.start();
    this.#isStarted = true;
    this.parts.unclaimed.review();
    this.parts.unclaimed.record();
    this.parts.nodes.refresh();
    this.#freshness.start();
    for (const site of this.sites.values()) {
      this.#open(site);
      if (endsWithItsNode(site)) site.served?.queue.use.abandon();
    }
    this.#orphanCleaner.review();
  }

  catalogChanged(definition: Definition): void {
    if (!this.#isStarted) return;
    this.#freshness.review();
    if (definition.kind === "watermark") this.#watermarks.review();
    if (definition.kind === "placement") this.sites.get(definition.queueId)?.review();
    if (definition.kind === "queue" && this.sites.get(definition.id)?.isClosed) this.sites.delete(definition.id);
    if (definition.kind === "queue" && this.sites.has(definition.id)) this.#open(this.sites.get(definition.id)!);
    if (definition.kind !== "node") return;
    this.parts.nodes.refresh();
    this.#reviewAll();
  }

  /** The site begins its work when the catalog's change is complete. */
  openQueue(hosted: HostedQueue): QueueHandle {
    const site = new QueueSite(hosted, this.parts);
    this.sites.set(site.id, site);
    return site.handle;
  }

  placeQueue(locator = this.parts.defaultLocator, pending: readonly string[] = []): string {
    const { nodes } = this.parts;
    const isBounded = nodes.all.some(
      (name) => (nodes.definition(name)?.minLeaders ?? nodes.definition(name)?.maxLeaders) !== undefined,
    );
    if (locator === "client-local" && !isBounded && nodes.mayLead(this.nodeName)) return this.nodeName;
    const node = locate(locator, this.nodeName, this.candidates(pending), Math.random());
    if (node !== undefined) return node;
    throw new BrokerError(
      "precondition-failed",
      "no node can lead another queue: each is down, drained or at its maximum",
    );
  }

  /** The nodes that may lead queues, with how many they lead. */
  candidates(pending: readonly string[] = []): Candidate[] {
    const { nodes } = this.parts;
    const counts = new Map<string, number>();
    const count = (leader: string): void => void counts.set(leader, (counts.get(leader) ?? 0) + 1);
    for (const site of this.sites.values()) count(site.leader ?? site.roster.leader);
    pending.forEach(count);
    const able = nodes.all.filter((name) => nodes.mayLead(name));
    return able.map((name) => ({ ...nodes.definition(name), name, leaderCount: counts.get(name) ?? 0 }));
  }

  replicasOf(queueId: string): ReplicaStatus[] {
    const site = this.sites.get(queueId);
    return site ? describeReplicas(site, this.parts.nodes, this.nodeName) : [];
  }

  holdersOf({ id, type, node = this.nodeName }: QueueDefinition): string[] {
    return QUEUE_TYPES[type].replication === "raft" || this.parts.catalog.get("placement", id)
      ? this.parts.nodes.all
      : [node];
  }

  async deleteMessages(queueId: string): Promise<boolean> {
    const { store } = this.parts;
    const log = store.storedLogs.get(queueId);
    if (log) store.dropLog(log);
    this.parts.unclaimed.claimed(queueId);
    return store.barrier().outcome();
  }

  get remote(): Remote {
    const { network, calls, turn, membership, nodes } = this.parts;
    return {
      peers: network.peers,
      observe: (observer) => network.observe(observer),
      awaitLinks: () =>
        pollUntil(turn.clock, LINKING_MILLISECONDS, () =>
          [...membership.leaseHolders].every((node) => nodes.isUp(node)),
        ),
      leaderOf: (id) => this.sites.get(id)?.leader,
      define: calls.define.bind(calls),
    };
  }

  storedQueues(): Map<string, QueueAddress | undefined> {
    return storedQueuesOf(this.parts.store);
  }

  get hasEtcd(): boolean {
    return this.parts.membership.hasLease && !this.parts.membership.isCutOff;
  }

  deleteAtLeader(queueId: string, cause: DeletionCause): Promise<number> {
    return this.#deletions.deleteAtLeader(this.sites.get(queueId)!.hosted, cause);
  }

  closingOf(queueId: string): ClusterClosing {
    return new SiteClosing(this.sites.get(queueId)!, this.parts);
  }

  findReplyConsumer(vhost: string, name: string): Target | undefined {
    return this.#replyConsumers.find(vhost, name);
  }

  hasReplyConsumer(vhost: string, name: string): Promise<boolean> {
    return this.#replyConsumers.isWaiting(vhost, name);
  }

  /** A damaged copy must not lead, or the others would follow it in dropping what it has lost. */
  damaged({ labels }: Damage): void {
    if (!this.#isStarted) return;
    for (const address of labels.map(addressOf)) {
      const vhost = address && this.#broker.findVhost(address.vhost);
      const queue = vhost && this.parts.catalog.get("queue", vhost.id, address.queue);
      const site = queue && this.sites.get(queue.id);
      site?.replica?.markDamaged();
      site?.review();
    }
  }

  /** Hands over what can be handed over, and waits until this node's pending publishes have their outcomes. */
  async leave(): Promise<void> {
    const { nodes, turn, replicaHost } = this.parts;
    this.#orphanCleaner.stop();
    nodes.leave();
    this.#reviewAll();
    await pollUntil(turn.clock, HANDING_OVER_MILLISECONDS, () => replicaHost.handOvers.isIdle);
    const isAwaited = ({ group, roster }: QueueSite): boolean =>
      !group.electsLeader && nodes.mayLead(roster.leader) && roster.members.some(({ node }) => node === this.nodeName);
    await pollUntil(
      turn.clock,
      UNMIRRORING_MILLISECONDS,
      () => !this.hasEtcd || ![...this.sites.values()].some(isAwaited),
    );
    const isOwed = ({ handle }: QueueSite): boolean => handle.hasPublishesUnderWay;
    await pollUntil(turn.clock, CONFIRMING_MILLISECONDS, () => ![...this.sites.values()].some(isOwed));
  }

  /** No log may be written after this. */
  close(): void {
    this.#watermarks.stop();
    this.parts.nodes.stop();
  }

  #markRestored(): void {
    const { store, logger, replicaHost } = this.parts;
    const copies = [...store.storedLogs.values()].filter(({ isReplicated }) => isReplicated);
    for (const log of copies) {
      const replica = this.sites.get(log.id)?.replica;
      if (replica) replica.markRestored();
      else amendHardState(store, log, (hardState) => restoredFromBackup(hardState, replicaHost.newId()));
    }
    logger.warn(
      { copies: copies.length },
      "the data folder is older than the cluster remembers: its copies will be renewed",
    );
    this.parts.unclaimed.restoredFromBackup();
    this.#reviewAll();
  }

  #open(site: QueueSite): void {
    const { owner, node } = site.hosted.definition;
    const probe = this.#earlyProbes.get(site.id);
    site.review();
    if (probe && this.#earlyProbes.delete(site.id)) site.receiveGroup(...probe, Buffer.alloc(0));
    // A declare whose outcome was unknown, or that an earlier run made, can appear when its connection is long gone.
    if (owner !== undefined && node === this.nodeName && !this.#broker.clients.has(owner)) site.hosted.ownerLeft();
  }

  #listen(): void {
    const { network, membership } = this.parts;

    network.handle<Attached<"upward", Upward>>("upward", (from, message, payload) => {
      const { queue, epoch, kind } = message;
      const downlinks = this.#siteOf(queue)?.downlinks;
      if (downlinks) downlinks.receive(from, message, payload);
      else if (kind === "attach")
        network.send<Attached<"downward", Downward>>(from, { type: "downward", queue, epoch, kind: "detached" });
    });
    network.handle<Attached<"downward", Downward>>("downward", (from, message, payload) => {
      this.#siteOf(message.queue)?.handle.receive(from, message, payload);
    });
    network.handle<GroupEnvelope>("group", (from, message, payload) => {
      const site = this.#siteOf(message.queue);
      if (site) return site.receiveGroup(from, message, payload);
      if (this.#earlyProbes.size >= REMEMBERED_PROBES) this.#earlyProbes.clear();
      if (message.kind === "probe") this.#earlyProbes.set(message.queue, [from, message]);
    });
    network.observe({
      up: (node) => void this.#peerUp(node),
      down: (node) => {
        for (const [id, [from]] of this.#earlyProbes) if (from === node) this.#earlyProbes.delete(id);
        this.#forEachSite((site) => site.peerDown(node));
      },
      refreshed: () => {
        for (const { served } of this.sites.values()) if (served?.log.isReplicated) served.queue.wake();
      },
    });
    membership.observe(() => this.#reviewAll());
  }

  #siteOf(id: string): QueueSite | undefined {
    return this.#isStarted ? this.sites.get(id) : undefined;
  }

  /**
   * Each queue sets off a few messages and syncs when a node returns, and all at once would hold up the clients'
   * confirms. So the queues that are led here and work without that node take turns.
   */
  async #peerUp(node: string): Promise<void> {
    const { network, turn } = this.parts;
    const greet = (site: QueueSite): void => {
      site.replica?.peerUp(node);
      site.review();
    };
    const working: QueueSite[] = [];
    this.#forEachSite((site) =>
      site.replica?.isServing && site.replica.leadership?.mayDeliver ? working.push(site) : greet(site),
    );
    const batchLength = Math.max(SITES_AT_ONCE, Math.ceil(working.length / MOST_BATCHES));
    while (working.length > 0 && network.peers.has(node)) {
      for (const site of working.splice(0, batchLength)) if (!site.isClosed) greet(site);
      if (working.length > 0) await sleep(turn.clock, BATCH_PAUSE_MILLISECONDS);
    }
  }

  #reviewAll(): void {
    this.#forEachSite((site) => site.review());
  }

  #forEachSite(action: (site: QueueSite) => void): void {
    if (!this.#isStarted) return;
    for (const site of this.sites.values()) action(site);
    this.#orphanCleaner.review();
    this.parts.unclaimed.review();
  }
}
