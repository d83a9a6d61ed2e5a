import type { Timer } from "../runtime/clock.ts";
import { PATIENCE_TICKS } from "./follower.ts";
import type { Leadership } from "./leadership.ts";
import type { CopyStatus, Member } from "./messages.ts";
import type { ReplicationPolicy } from "./policy.ts";
import type { Replica } from "./replica.ts";
import { mirrorRecoveryLeader } from "./salvage.ts";

/** Each mirror leaves the older ones this long to take over. */
const STAGGER_MILLISECONDS = 500;
/** How long a copy that has not heard from any leader leaves one time to get in touch. */
const GRACE_MILLISECONDS = 1000;
/** How long a copy that is not in sync waits for one that is, before it accepts the loss of messages. */
const LAST_RESORT_MILLISECONDS = 3000;
const RETRY_MILLISECONDS = 250;

/** Who leads a mirrored queue, and which copies have all that it committed. It is one record in the catalog. */
export interface Roster {
  readonly leader: string;
  readonly term: number;
  /** The leader among them, oldest first. */
  readonly members: readonly Member[];
}

export interface MirrorSurroundings {
  /** As this node last saw it. */
  roster(): Roster;
  /** Compares and swaps. `plan` gets the roster of that moment, and returns nothing to give up. Rejects if the outcome is unknown. */
  update(plan: (current: Roster) => Roster | undefined): Promise<boolean>;
  /** The nodes that should have a copy, given those that do. None once the queue is to be mirrored no more. */
  wanted(members: readonly Member[]): string[];
  /** Whether a new mirror gets the backlog without being asked to. */
  syncsAutomatically(): boolean;
  /** Whether a copy that is not in sync may take over when no other can. */
  acceptsLoss(): boolean;
  /** Whether that may happen without word from a member that is out of reach. */
  mayGiveUp(node: string): boolean;
  promotingWithLoss(): void;
}

/**
 * Mirroring: an entry is committed on every member, and the oldest member takes over by swapping the roster. An old leader
 * cannot commit, because its successor is a member and refuses it; nor drop that member, because its roster is stale.
 */
export class Mirroring implements ReplicationPolicy {
  readonly isReady = true;
  readonly keepsMembersInLog = false;
  /** Set while the log has messages that only the next checkpoint will store. */
  #isHoldingBack = false;
  readonly #replica: Replica;
  readonly #surroundings: MirrorSurroundings;
  /** Waited for from before it is proposed until it is a member, or a later swap shows that it never will be. */
  #joining: Member | undefined = undefined;

  #isUpdating = false;
  #timer: { timer: Timer; delay: number } | undefined = undefined;
  #retry: Timer | undefined = undefined;
  #greeted: string | undefined = undefined;
  #lastLossyTerm = 0;

  constructor(replica: Replica, surroundings: MirrorSurroundings) {
    this.#replica = replica;
    this.#surroundings = surroundings;
  }

  get members(): readonly Member[] {
    return this.#surroundings.roster().members;
  }

  get awaitsProgress(): boolean {
    return this.#joining !== undefined;
  }

  /** Makes a running queue's log the beginning of a mirrored one. No mirror is made until all of it is on this disk. */
  async adoptLog(copy: string, isServing: boolean): Promise<void> {
    const replica = this.#replica;
    const { store } = replica.host;
    const hasTransients = [...replica.log.lanes.values()].some((lane) => !lane.isDurable && lane.liveCount > 0);
    replica.adoptLog(copy, isServing);
    this.#isHoldingBack = true;
    replica.review();
    if (hasTransients || !(await store.barrier().outcome())) await store.checkpoint();
    this.#isHoldingBack = false;
    replica.review();
  }

  committedIndex(syncedIndex: (member: Member) => number): number {
    // A newer roster's members are no measure for this leader's entries.
    if (this.#surroundings.roster().term !== this.#replica.hardState.term || this.members.length === 0) return 0;
    return Math.min(...this.#awaited().map(syncedIndex));
  }

  hasLease(inLease: (member: Member) => boolean): boolean {
    return this.members.every(inLease);
  }

  maySync(node: string, isRequested: boolean): boolean {
    if (this.#isHoldingBack) return false;
    const isMember = this.#awaited().some((member) => member.node === node);
    const isFree = this.#replica.log.liveCount === 0;
    return isRequested || isMember || isFree || this.#surroundings.syncsAutomatically();
  }

  transfer(successor: string): void {
    const { term } = this.#replica.hardState;
    const plan = (current: Roster): Roster | undefined =>
      current.term === term && current.members.some(({ node }) => node === successor)
        ? { ...current, leader: successor, term: term + 1 }
        : undefined;
    this.#surroundings.update(plan).catch(() => {});
  }

  receive(): void {}

  review(): void {
    const replica = this.#replica;
    const roster = this.#surroundings.roster();
    if (roster.term > replica.hardState.term) this.#enter(roster);
    if (replica.leadership) this.#reviewMembers(replica.leadership);
    if (replica.leader !== undefined) this.#stopWaiting();
    else this.#awaitLeader(roster);
  }

  close(): void {
    this.#stopWaiting();
    this.#retry?.cancel();
  }

  /** A term is led at most once, even across a restart: only by the step that enters it. */
  #enter({ leader, term }: Roster): void {
    const replica = this.#replica;
    const isMine = leader === replica.host.self && replica.isMember;
    this.#joining = undefined;
    this.#stopWaiting();
    replica.enterTerm(term, isMine ? leader : undefined);
    if (!isMine) return;
    // A queue that is gaining its first mirror has no other copy to disagree with, and must not stop.
    if (replica.isServing) return replica.lead();
    replica.claimLead();
    const commit = replica.host.store.barrier();
    commit.whenFinished(() => {
      if (replica.isClosed || replica.hardState.term !== term) return;
      replica.stopFollowing(leader);
      if (commit.succeeded && replica.isMember) replica.lead();
      replica.review();
    });
  }

  #awaitLeader(roster: Roster): void {
    const replica = this.#replica;
    const { host } = replica;
    const { self } = host;
    if (!replica.isMember && host.isUp(roster.leader) && this.#greeted !== roster.leader)
      replica.reportTo(roster.leader, false);
    this.#greeted = host.isUp(roster.leader) ? roster.leader : undefined;

    const successors = roster.members.filter(
      ({ node }) => node !== roster.leader && (node === self || host.isUp(node)),
    );
    const rank = successors.findIndex(({ node }) => node === self);
    let delay: number;
    if (!replica.isMember) delay = LAST_RESORT_MILLISECONDS;
    else if (roster.leader === self) delay = this.#comebackDelay(roster);
    else delay = (replica.hasLostLeader ? 0 : GRACE_MILLISECONDS) + rank * STAGGER_MILLISECONDS;
    if (this.#retry || (this.#timer && this.#timer.delay <= delay)) return;
    if (!replica.isMember && !this.#mayRecover(roster)) return;
    this.#stopWaiting();
    const timer = host.turn.clock.after(delay, () => {
      // A node whose disk is failing must not take over.
      replica.whenStored(() => (replica.isMember ? this.#takeOver(roster.term, () => false) : this.#salvageIfLost()));
      this.#timer = undefined;
      this.#reviewLater();
    });
    this.#timer = { timer, delay };
  }

  /** A leader that has restarted would drop the mirrors it cannot reach yet, so they get time to take over from it. */
  #comebackDelay({ members }: Roster): number {
    const { host } = this.#replica;
    if (members.length === 1) return 0;
    const reachesAll = members.every(({ node }) => node === host.self || host.isUp(node));
    return reachesAll ? STAGGER_MILLISECONDS : LAST_RESORT_MILLISECONDS;
  }

  /** Whether this copy, which is not in sync, could take over if it turns out that no member has its copy. */
  #mayRecover({ members }: Roster): boolean {
    const { host, hardState } = this.#replica;
    // An only member that is running starts afresh by itself.
    if (hardState.needsRebuild || (members.length === 1 && host.isUp(members[0]!.node))) return false;
    const wasMember = members.some(({ copy }) => hardState.formerCopies?.includes(copy));
    return (
      (wasMember || this.#surroundings.acceptsLoss()) &&
      members.every(({ node }) => node === host.self || host.isUp(node) || this.#surroundings.mayGiveUp(node))
    );
  }

  #salvageIfLost(): void {
    const { census, host } = this.#replica;
    const roster = this.#surroundings.roster();
    if (!this.#mayRecover(roster)) return;
    const reachable = (): string[] => roster.members.map(({ node }) => node).filter((node) => host.isUp(node));
    const asked = reachable();
    const isRecoveryLeader = (holdings: CopyStatus[]): boolean =>
      mirrorRecoveryLeader(roster.members, holdings, host.self) === host.self;
    const isStillSo = (current: Roster): boolean =>
      current === roster && this.#mayRecover(roster) && reachable().every((node) => asked.includes(node));
    census.take(asked, isRecoveryLeader, () => this.#takeOver(roster.term, isStillSo));
  }

  #takeOver(term: number, acceptsLoss: (current: Roster) => boolean): void {
    const replica = this.#replica;
    const { self } = replica.host;
    const me = { node: self, copy: replica.hardState.copy };
    const plan = (current: Roster): Roster | undefined => {
      if (current.term !== term || replica.leader !== undefined || current.members.length === 0) return undefined;
      const next = { leader: self, term: Math.max(term, replica.hardState.term) + 1 };
      if (!current.members.some(({ node, copy }) => node === self && copy === me.copy)) {
        if (!acceptsLoss(current)) return undefined;
        // It is told beforehand, because this process may never learn that the swap was made.
        if (this.#lastLossyTerm !== term) this.#surroundings.promotingWithLoss();
        this.#lastLossyTerm = term;
        return { ...next, members: [me] };
      }
      const survivors = current.members.filter(
        ({ node }) => node === self || (node !== current.leader && replica.host.isUp(node)),
      );
      return { ...next, members: survivors };
    };
    this.#update(plan);
  }

  #reviewMembers(leadership: Leadership): void {
    const replica = this.#replica;
    const { host } = replica;
    const { members } = this;
    if (members.some(({ copy }) => copy === this.#joining?.copy)) this.#joining = undefined;
    const wanted = this.#surroundings.wanted(members);
    leadership.follow(this.#awaited(), wanted, !this.#isUpdating);
    leadership.advance();
    if (this.#isUpdating || this.#retry || !replica.isServing) return;

    const isFailing = ({ node, copy }: Member): boolean => {
      const follower = leadership.followers.get(node);
      if (!follower) return false;
      const isHoldingUp = follower.state === "syncing" ? follower.syncingTicks : follower.idleTicks;
      return !host.isUp(node) || isHoldingUp >= PATIENCE_TICKS || (follower.copy ?? copy) !== copy;
    };
    const joining = this.#joining;
    if (this.#awaited().some(isFailing)) {
      this.#setMembers(
        members.filter((member) => !isFailing(member)),
        () => (this.#joining = undefined),
      );
    } else if (joining) {
      if (leadership.syncedIndexOf(joining) >= leadership.committedIndex) this.#setMembers([...members, joining]);
    } else {
      this.#makeChange(leadership, wanted);
    }
  }

  #makeChange(leadership: Leadership, wanted: readonly string[]): void {
    const { members } = this;
    const { add, remove } = leadership.nextChange(members, wanted);
    if (add && leadership.followers.get(add.node)!.idleTicks < PATIENCE_TICKS) {
      this.#joining = add;
      this.#reviewMembers(leadership);
    } else if (remove) {
      this.#setMembers(members.filter((member) => member !== remove));
    } else if (wanted.length === 0 && members.length === 1) {
      this.#setMembers([]);
    } else if (wanted.length > 0 && !wanted.includes(this.#replica.host.self)) {
      this.#replica.giveLeadTo((node) => wanted.includes(node));
    }
  }

  /** Gives up if the roster has changed since the members were chosen. */
  #setMembers(members: readonly Member[], onSuccess?: () => void): void {
    const basis = this.#surroundings.roster();
    this.#update((current) => (current === basis ? { ...current, members } : undefined), onSuccess);
  }

  #update(plan: (current: Roster) => Roster | undefined, onSuccess?: () => void): void {
    if (this.#isUpdating) return;
    this.#isUpdating = true;
    this.#surroundings.update(plan).then(
      (wasWritten) => {
        this.#isUpdating = false;
        if (wasWritten) onSuccess?.();
        this.#retry?.cancel();
        this.#retry = undefined;
        this.#replica.review();
      },
      () => {
        this.#isUpdating = false;
        this.#reviewLater();
      },
    );
  }

  #reviewLater(): void {
    if (this.#replica.isClosed) return;
    this.#retry ??= this.#replica.host.turn.clock.after(RETRY_MILLISECONDS, () => {
      this.#retry = undefined;
      this.#replica.review();
    });
  }

  #awaited(): readonly Member[] {
    return this.#joining ? [...this.members, this.#joining] : this.members;
  }

  #stopWaiting(): void {
    this.#timer?.timer.cancel();
    this.#timer = undefined;
  }
}
