import { holdMoves } from "../../queue/move-hold.ts";
import { BrokerError } from "../../runtime/broker-error.ts";
import type { Timer } from "../../runtime/clock.ts";
import type { Broker } from "../../session/broker.ts";
import type { QueueAddress } from "../../vhost/cluster.ts";
import type { HostedQueue } from "../../vhost/hosted-queue.ts";
import type { Engine } from "../../vhost/queue-handle.ts";
import { isBackedUp } from "./definitions.ts";
import type { QueueContents } from "./frames.ts";
import { readPieces, type QueueSnapshot, takeSnapshot } from "./snapshots.ts";

/** Moves are held for two round trips. This is the limit for a coordinator that has stalled or died meanwhile. */
const LONGEST_HOLD_MILLISECONDS = 5000;
/** Snapshots keep disk space, so they are given up when their coordinator has been silent for this long. */
export const LEASE_MILLISECONDS = 30_000;

/** The steps of a backup, in order, with their results. */
export interface StepResults {
  /** The queues that have messages on this node but have lost their definitions, and so are left out. */
  hold: QueueAddress[];
  /** The queues that this node leads, empty ones too. */
  snapshot: QueueContents[];
  release: null;
  /** Closes the snapshots of `skippedIds`, which are not to be read. */
  select: null;
  /** The next frames, or null at the end. */
  read: Buffer | null;
  renew: null;
  end: null;
}

export interface Step<Name extends keyof StepResults = keyof StepResults> {
  readonly name: Name;
  readonly backupId: string;
  readonly coordinator: string;
  readonly skippedIds?: readonly string[];
}

interface Part {
  readonly backupId: string;
  readonly coordinator: string;
  /** For each queue that was known when the hold began, its engine if this node led it. */
  readonly enginesAtHold: Map<HostedQueue, Engine | undefined>;
  readonly snapshots: Map<string, QueueSnapshot>;
  readonly pieces: AsyncGenerator<Buffer>;
  /** Unset once moves are no longer held. */
  releaseMoves: (() => void) | undefined;
  expiry: Timer;
}

/** One node's side of a backup: it takes snapshots of the queues that it leads, and reads them out on request. */
export class Participant {
  readonly #broker: Broker;
  #part: Part | undefined;

  constructor(broker: Broker) {
    this.#broker = broker;
  }

  async perform(step: Step): Promise<StepResults[keyof StepResults]> {
    if (step.name === "hold") return this.#hold(step);
    const part = this.#require(step.backupId);
    if (step.name === "snapshot") return this.#snapshot(part);
    if (step.name === "end") return this.end();
    part.releaseMoves?.();
    part.releaseMoves = undefined;
    part.expiry.cancel();
    part.expiry = this.#broker.context.turn.clock.after(LEASE_MILLISECONDS, () => this.end());
    for (const id of step.skippedIds ?? []) {
      part.snapshots.get(id)?.close();
      part.snapshots.delete(id);
    }
    return step.name === "read" ? this.#read(part) : null;
  }

  end(): null {
    const part = this.#part;
    this.#part = undefined;
    part?.expiry.cancel();
    part?.releaseMoves?.();
    part?.snapshots.forEach((snapshot) => snapshot.close());
    return null;
  }

  #hold({ backupId, coordinator }: Step): QueueAddress[] {
    const { turn, cluster, unclaimedQueues } = this.#broker.context;
    // A coordinator runs one backup at a time, so an earlier one of the same node is over.
    const other = this.#part?.coordinator ?? coordinator;
    if (other !== coordinator && (other === cluster.nodeName || cluster.remote?.peers.has(other)))
      throw new BrokerError("locked", `another backup is running, through node '${other}'`);
    this.end();
    const snapshots = new Map<string, QueueSnapshot>();
    this.#part = {
      backupId,
      coordinator,
      enginesAtHold: new Map(this.#queues().map((hosted) => [hosted, hosted.handle.local])),
      snapshots,
      pieces: readPieces(snapshots, turn.clock),
      releaseMoves: holdMoves(turn),
      expiry: turn.clock.after(LONGEST_HOLD_MILLISECONDS, () => this.end()),
    };
    const stored = unclaimedQueues.size > 0 ? cluster.storedQueues() : undefined;
    return [...unclaimedQueues.values()].flatMap((id) => stored!.get(id) ?? []);
  }

  /** Nothing else runs meanwhile, so all of this node's queues are seen at one moment. */
  #snapshot({ enginesAtHold, snapshots }: Part): QueueContents[] {
    return this.#queues().flatMap((hosted) => {
      const queue = hosted.handle.local;
      // A leader without its lease may lack confirmed messages. And a new one's predecessor may not have held its moves.
      if (!queue || queue.log.rule?.mayDeliver === false) return [];
      if (enginesAtHold.has(hosted) && enginesAtHold.get(hosted) !== queue) return [];
      const { id } = hosted.definition;
      const snapshot = takeSnapshot(queue);
      const { logKind, records, bytes } = snapshot;
      if (records > 0) snapshots.set(id, snapshot);
      return { id, vhost: hosted.vhost.name, queue: hosted.name, logKind, records, bytes };
    });
  }

  async #read(part: Part): Promise<StepResults["read"]> {
    const piece = await part.pieces.next();
    // Snapshots that were closed during the read look as if they had come to their end.
    this.#require(part.backupId);
    return piece.done ? null : piece.value;
  }

  #require(backupId: string): Part {
    if (this.#part?.backupId === backupId) return this.#part;
    throw new BrokerError("unavailable", `node '${this.#broker.context.cluster.nodeName}' has lost its snapshots`);
  }

  #queues(): HostedQueue[] {
    const all = this.#broker.vhosts.flatMap((vhost) => [...vhost.allQueues()]);
    return all.filter(({ definition }) => isBackedUp(definition));
  }
}
