import assert from "node:assert/strict";
import { FRESH_MILLISECONDS } from "../../../src/cluster/links/liveness.ts";
import type { QueueSite } from "../../../src/cluster/queues/queue-site.ts";
import type { Replica } from "../../../src/replication/replica.ts";
import type { ClusterNode } from "./node.ts";
import type { World } from "./world.ts";

interface Reign {
  readonly queueId: string;
  readonly term: number;
  readonly node: string;
  readonly since: number;
}

/** The rules for who may lead, and who may deliver. */
export class Leaders {
  /** How long a message between two copies may have been held back, on a link that works. */
  lateness = 0;
  readonly #world: World;
  readonly #reigns: Reign[] = [];

  constructor(world: World) {
    this.#world = world;
  }

  /** A founder that crashed before it had stored or shared anything may found its group again. */
  leads({ host, log, hardState, policy }: Replica): void {
    const world = this.#world;
    world.trace(
      `${host.self} leads ${world.queues.byId(log.id).name} in term ${hardState.term} with ${JSON.stringify(policy.members)}`,
    );
    const rival = this.#reigns.find(({ queueId, term }) => queueId === log.id && term === hardState.term)?.node;
    if (rival && (rival !== host.self || policy.members.length > 1))
      world.fail(new Error(`term ${hardState.term} had two leaders: ${rival} and ${host.self}`));
    this.#reigns.push({ queueId: log.id, term: hardState.term, node: host.self, since: world.clock.now() });
  }

  isDeposed({ id, served }: QueueSite): boolean {
    return this.#reigns.some(({ queueId, term }) => queueId === id && term > served!.log.term);
  }

  /** A leader cannot know at once that a link has closed, so it is allowed as long as an answer counts as fresh. */
  delivers({ name }: ClusterNode, { replica, id, group }: QueueSite): void {
    const { clock, split, queues } = this.#world;
    if (!replica || replica.hardState.term < queues.byId(id).lossyTerm) return;
    const longAgo = clock.now() - FRESH_MILLISECONDS;
    const successor = this.#reigns.find(({ queueId, term }) => queueId === id && term > replica.hardState.term);
    assert(!successor || successor.since >= longAgo - this.lateness, `${name} delivered after it was deposed`);

    if (!split || split.since >= longAgo) return;
    const { members } = replica.policy;
    const near = members.filter(({ node }) => split.side.includes(node) === split.side.includes(name));
    const isEnough = group.electsLeader ? near.length * 2 > members.length : near.length === members.length;
    assert(isEnough, `${name} delivered in a minority`);
  }
}
