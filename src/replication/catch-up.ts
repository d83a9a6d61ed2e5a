import { ByteWriter } from "../bytes/byte-writer.ts";
import { writeEstimatedSizes, writeSettled } from "../storage/delta.ts";
import { beginFact, Fact } from "../storage/entry.ts";
import { makeRoomToMerge, STAGING_SUFFIX } from "../storage/merge.ts";
import type { QueueLog } from "../storage/queue-log.ts";
import type { LanePositions } from "../storage/ranges.ts";
import { isWhole } from "./hard-state.ts";
import type { LocalCopy } from "./local-copy.ts";
import type { GroupMessageBody, SyncStep } from "./messages.ts";
import { contentsOf, type Manifest, NO_CONTENTS } from "./sync-plan.ts";

/** When a trim frees this many pieces' worth of disk, its answer waits for the checkpoint that reclaims the space. */
const PIECES_WORTH_A_CHECKPOINT = 16;

/** The transfer that is being received. It is valid only while the copy is still as its manifest described it. */
interface Session {
  readonly id: string;
  readonly leader: string;
  pieces: number;
  keptBelow: LanePositions;
  /** Resolves when every piece so far has been answered. */
  answered: Promise<void>;
}

/**
 * The follower's side of a transfer, which takes the place of Raft's InstallSnapshot and sends only the difference. The
 * missing records gather in a staging log, which survives a lost link, a restart and a change of leader. The copy
 * itself stays at its old entry until the two are merged, in one step.
 */
export class CatchUp {
  readonly #replica: LocalCopy;
  #session: Session | undefined = undefined;
  #mayHaveStaging = true;

  constructor(replica: LocalCopy) {
    this.#replica = replica;
  }

  /** Begins a transfer by sending the leader a manifest: which records this copy and its staging log hold. */
  describe(leader: string, { number }: GroupMessageBody & { kind: "manifest-request" }): void {
    const replica = this.#replica;
    const id = replica.host.newId();
    const manifest: Manifest = {
      own: replica.hardState.needsRebuild ? NO_CONTENTS : contentsOf(replica.log),
      staged: contentsOf(this.#staging()),
    };
    this.#session = { id, leader, pieces: 0, keptBelow: {}, answered: Promise.resolve() };
    // Earlier replies may still wait for the disk. The manifest queues behind them, or the leader would take them for
    // newer than it.
    replica.whenStored(() =>
      replica.send(leader, { kind: "manifest", number, session: id }, Buffer.from(JSON.stringify(manifest))),
    );
  }

  receive(from: string, step: SyncStep, facts: Buffer): void {
    const replica = this.#replica;
    const session = this.#session;
    if (session?.id !== step.session || step.piece > session.pieces) return replica.reportTo(from, true);
    if (step.piece < session.pieces) return;
    session.pieces++;
    if (step.kind === "sync-end") return this.#merge(session, step, facts);

    let freedBytes = 0;
    if (step.kind === "sync-begin") freedBytes = this.#begin(session, step.keptBelow, step.stagedBelow);
    if (step.kind === "trim") freedBytes = this.#trim(session, facts);
    else this.#apply(this.#staging(), facts);
    const isWorthCheckpoint = freedBytes >= PIECES_WORTH_A_CHECKPOINT * replica.host.sizes.pieceBytes;
    session.answered = session.answered.then(() => this.#answer(session, step.piece, isWorthCheckpoint));
  }

  /** Ends the transfer, and keeps the staging log for the next one. */
  interrupt(): void {
    this.#session = undefined;
  }

  /** Ends the transfer, and drops the staging log. */
  discard(): void {
    this.#session = undefined;
    if (this.#mayHaveStaging) this.#replica.host.store.dropStagingOf(this.#replica.log);
    this.#mayHaveStaging = false;
  }

  #staging(): QueueLog {
    const { host, log } = this.#replica;
    this.#mayHaveStaging = true;
    return host.store.openLog(log.id + STAGING_SUFFIX, log.label, false);
  }

  #apply(log: QueueLog, facts: Buffer): void {
    if (facts.length > 0) this.#replica.host.store.copyEntry(log, log.term, log.index, facts);
  }

  /**
   * Cuts the staging log back to what the leader shares with it. A copy that needs a rebuild keeps no record, so it is
   * emptied at once to make room. Returns about how many bytes that has freed.
   */
  #begin(session: Session, keptBelow: LanePositions, stagedBelow: LanePositions): number {
    const staging = this.#staging();
    const writer = new ByteWriter();
    session.keptBelow = keptBelow;
    for (const { id } of staging.lanes.values()) beginFact(writer, Fact.truncated, id, stagedBelow[id] ?? 0);
    this.#apply(staging, writer.written());
    return this.#replica.hardState.needsRebuild ? this.#trim(session, Buffer.alloc(0)) : 0;
  }

  /** Drops the records that the leader has settled, and those it never had. Returns about how many bytes are freed. */
  #trim({ keptBelow }: Session, settlements: Buffer): number {
    const replica = this.#replica;
    const { log } = replica;
    const before = storedBytes(log);
    this.#apply(this.#staging(), settlements);
    if (log.liveCount === 0) return 0;

    const writer = new ByteWriter().bytes(settlements);
    for (const { id, nextPosition } of log.lanes.values()) {
      if ((keptBelow[id] ?? 0) < nextPosition) writeSettled(writer, id, [keptBelow[id] ?? 0, nextPosition]);
    }
    if (!replica.hardState.isTrimmed) replica.remember({ isTrimmed: true });
    this.#apply(log, writer.written());
    // Should the copy be promoted as it is, its queue's limit in bytes must not count what has gone.
    const sizes = new ByteWriter();
    writeEstimatedSizes(sizes, log);
    this.#apply(log, sizes.written());
    return before - storedBytes(log);
  }

  /**
   * Acknowledges a piece once it is stored. The leader limits its unanswered pieces, so it keeps to this disk's pace.
   */
  async #answer(session: Session, piece: number, awaitsCheckpoint: boolean): Promise<void> {
    const replica = this.#replica;
    const { store } = replica.host;
    if (awaitsCheckpoint && session === this.#session) await store.checkpoint();
    if (store.isCongested) await new Promise<void>((resolve) => store.whenUncongested(resolve));
    while (session === this.#session) {
      const loading = makeRoomToMerge(replica.log, this.#staging(), session.keptBelow);
      if (!loading)
        return replica.whenStored(() =>
          replica.send(session.leader, { kind: "piece-stored", session: session.id, piece }),
        );
      await loading;
    }
  }

  #merge(
    { leader, keptBelow }: Session,
    { lastTerm, lastIndex }: SyncStep & { kind: "sync-end" },
    summary: Buffer,
  ): void {
    const replica = this.#replica;
    const { log, host, hardState } = replica;
    const staging = this.#staging();
    this.#session = undefined;
    if (makeRoomToMerge(log, staging, keptBelow)) return replica.reportTo(leader, true);
    host.store.mergeLog(log, staging, { term: lastTerm, index: lastIndex, keptBelow }, summary);
    if (!isWhole(hardState)) replica.remember({ needsRebuild: undefined, isTrimmed: undefined, isAdopted: undefined });
    replica.reportTo(leader, false);
  }
}

function storedBytes(log: QueueLog): number {
  let bytes = 0;
  for (const { chunks } of log.lanes.values()) for (const { totalSize } of chunks) bytes += totalSize;
  return bytes;
}
