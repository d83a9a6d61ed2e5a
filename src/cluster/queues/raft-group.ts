import { loadTable } from "../../catalog/definitions.ts";
import { asInteger } from "../../protocols/amqp091/field-value.ts";
import type { EraEnvironment } from "../../replication/raft-era.ts";
import { Raft } from "../../replication/raft.ts";
import type { Replica } from "../../replication/replica.ts";
import type { HostedQueue } from "../../vhost/hosted-queue.ts";
import { conversionOf, convertedTo, replicationFor } from "./conversion.ts";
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
    this.record(async () => {
      replica.log.seal();
      if (!(await this.parts.store.barrier().outcome())) throw new Error("the journal is halted");
      return (current) => (current ? undefined : { ...site.roster, term: 1 });
    });
  }

  createPolicy(replica: Replica): Raft {
    const { site } = this;
    const { nodes, unclaimed } = this.parts;
    return new Raft(replica, {
      era: this.#era(),
      size: () => groupSizeOf(site.hosted),
      exists: (node) => nodes.exists(node),
      everyNode: () => (site.placement ? nodes.all : []),
      recoveredWithLoss: () =>
        this.logLoss("too few copies were sound for an election, so the best one leads: what it lacks is lost"),
      wasUnclaimed: () => unclaimed.has(site.id),
      announcedLeader: () => this.leader,
      candidates: () => (site.placement ? nodes.availableFor(site.id) : []),
    });
  }

  #era(): EraEnvironment {
    const { site, since } = this;
    return {
      since,
      inherited: site.roster.members,
      epoch: () => conversionOf(site).epoch,
      isToEnd: () => replicationFor(site) !== "raft" && this.parts.nodes.hasLease(this.parts.network.self),
      end: ({ epoch, members }, term) => {
        const next = { leader: this.parts.network.self, term, members, conversion: convertedTo("mirroring", epoch) };
        this.record(async () => (current) => (current?.conversion?.epoch === epoch ? next : undefined));
      },
      callOff: ({ epoch }) => {
        if (!site.placement) return;
        const conversion = { replication: "raft", since, epoch: epoch + 1 } as const;
        this.record(
          async () => (current) =>
            current && (current.conversion?.epoch ?? 0) <= epoch ? { ...current, conversion } : undefined,
        );
      },
    };
  }
}

/** How many members a quorum queue or a stream is to have. */
export function groupSizeOf({ definition, policies, vhost }: HostedQueue): number {
  const stated = loadTable(definition.arguments);
  const size =
    stated.get("x-quorum-initial-group-size") ??
    stated.get("x-quorum-target-group-size") ??
    stated.get("x-initial-cluster-size");
  const byPolicy = policies.settings["initial-cluster-size"];
  if (typeof byPolicy === "number" && byPolicy >= 1) return byPolicy;
  return asInteger(size) ?? vhost.context.settings.quorumGroupSize ?? DEFAULT_GROUP_SIZE;
}
