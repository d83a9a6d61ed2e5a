import assert from "node:assert/strict";
import type { Route } from "../ledger.ts";
import type { ClusterNode } from "../node.ts";
import type { World } from "../world.ts";

/**
 * A definition under which a route's messages may be dropped, until a client lifts it. Before that each drop must be
 * counted. Once the client has its answer, no node may drop any.
 */
export class DropRule {
  isLifted = false;
  readonly #world: World;
  readonly #route: Route;
  readonly #change: (node: ClusterNode) => Promise<unknown>;
  #counted = 0;

  constructor(world: World, route: Route, change: (node: ClusterNode) => Promise<unknown>) {
    this.#world = world;
    this.#route = route;
    this.#change = change;
  }

  readonly lift = async (node: ClusterNode): Promise<void> => {
    if (this.isLifted) return;
    await this.#change(node);
    this.#world.trace(`${node.name} has lifted the rule of ${this.#route.queue}`);
    this.isLifted = true;
  };

  dropped(count: number): void {
    assert(!this.isLifted, `${this.#route.queue} dropped a message by a rule that had been lifted`);
    this.#counted += count;
  }

  /** Takes as many missing messages off the ledger as were counted. */
  audit(): void {
    const missing = this.#world.ledger.outstanding.filter(
      ({ route, mustSurvive, takenBy }) => route === this.#route && mustSurvive && !takenBy?.isWrittenOff,
    );
    for (const publish of missing.slice(0, this.#counted)) publish.mustSurvive = false;
  }
}
