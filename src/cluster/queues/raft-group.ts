import { loadTable } from "../../catalog/definitions.ts";
import { asInteger } from "../../protocols/amqp091/field-value.ts";
import { Raft } from "../../replication/raft.ts";
import type { Replica } from "../../replication/replica.ts";
import { ReplicaGroup } from "./replica-group.ts";

const DEFAULT_GROUP_SIZE = 3;

/** A quorum queue's copies. The node that the queue was placed on founds the group, and Raft does the rest. */
export class RaftGroup extends ReplicaGroup {
  readonly electsLeader = true;
  readonly isReplicated = true;

  get leader(): string | undefined {
    return this.parts.directory.leaderOf(this.site.id);
  }

  review(): void {
    const { site } = this;
    if (site.placement || site.roster.leader !== this.parts.network.self) return;
    const replica = site.replica ?? site.openReplica();
    if (replica.policy.members.length === 0) (replica.policy as Raft).found();
    // Other copies are made only once this is on record, so a founder that lost its disk cannot found a second group.
    this.found(async () => {
      replica.log.seal();
      if (!(await this.parts.store.barrier().outcome())) throw new Error("the journal is halted");
      return (current) => (current ? undefined : { ...site.roster, term: 1 });
    });
  }

  createPolicy(replica: Replica): Raft {
    const { site } = this;
    const { nodes, unclaimed } = this.parts;
    const stated = loadTable(site.hosted.definition.arguments);
    const size = asInteger(stated.get("x-quorum-initial-group-size") ?? stated.get("x-quorum-target-group-size"));
    return new Raft(replica, {
      initialSize: size ?? DEFAULT_GROUP_SIZE,
      exists: (node) => nodes.exists(node),
      everyNode: () => (site.placement ? nodes.all : []),
      recoveredWithLoss: () =>
        this.logLoss("too few copies were sound for an election, so the best one leads: what it lacks is lost"),
      wasUnclaimed: () => unclaimed.has(site.id),
      announcedLeader: () => this.leader,
      candidates: () => (site.placement ? nodes.availableFor(site.id) : []),
    });
  }

  override servingChanged(isServing: boolean): void {
    const { id, replica } = this.site;
    if (isServing) this.parts.directory.announce(id, replica!.hardState.term);
    else this.parts.directory.withdraw(id);
  }
}
