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

/** A trim that frees this many pieces' worth of disk is not answered until the space is back. */
const PIECES_WORTH_A_CHECKPOINT = 16;

/** One transfer. It is valid for as long as the copy is as its manifest said. */
interface Incoming {
  readonly id: string;
  readonly leader: string;
  pieces: number;
  keptBelow: LanePositions;
  /** Resolves when every piece so far has been answered. */
  answered: Promise<void>;
}

/**
 * A copy's side of a transfer. The records that it lacks gather in a staging log, which outlasts a lost link, a restart
 * and a change of leader. The copy itself stays at its old entry until the two are merged, in one step.
 */
export class CatchUp {
  readonly #replica: LocalCopy;
  #session: Incoming | undefined = undefined;
  #mayHaveStaging = true;

  constructor(replica: LocalCopy) {
    this.#replica = replica;
  }

  describe(leader: string, { number }: GroupMessageBody & { kind: "manifest-request" }): void {
    const replica = this.#replica;
    const id = replica.host.newId();
    const manifest: Manifest = {
      own: replica.hardState.needsRebuild ? NO_CONTENTS : contentsOf(replica.log),
      staged: contentsOf(this.#staging()),
    };
    this.#session = { id, leader, pieces: 0, keptBelow: {}, answered: Promise.resolve() };
    // The answer follows those to all that came before, which the leader would otherwise take for newer.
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

  /** The transfer is over, and what it has brought is kept for the next. */
  interrupt(): void {
    this.#session = undefined;
  }

  /** What transfers have brought is of no use. */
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

  /** Returns about how many bytes it has freed. A damaged copy is of no use to anybody, so it makes room at once. */
  #begin(session: Incoming, keptBelow: LanePositions, stagedBelow: LanePositions): number {
    const staging = this.#staging();
    const writer = new ByteWriter();
    session.keptBelow = keptBelow;
    for (const { id } of staging.lanes.values()) beginFact(writer, Fact.truncated, id, stagedBelow[id] ?? 0);
    this.#apply(staging, writer.written());
    return this.#replica.hardState.needsRebuild ? this.#trim(session, Buffer.alloc(0)) : 0;
  }

  /** Drops what the leader has settled, and what it never had. Returns about how many bytes that has freed. */
  #trim({ keptBelow }: Incoming, settlements: Buffer): number {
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

  /** Holding the answer back is what slows the leader to the pace of this disk. */
  async #answer(session: Incoming, piece: number, awaitsCheckpoint: boolean): Promise<void> {
    const replica = this.#replica;
    const { store } = replica.host;
    if (awaitsCheckpoint && session === this.#session) await store.checkpoint();
    if (store.isCongested) await new Promise<void>((resolve) => store.whenRelieved(resolve));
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
    { leader, keptBelow }: Incoming,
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
