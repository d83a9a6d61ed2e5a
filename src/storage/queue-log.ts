import type { Block } from "../bytes/block.ts";
import type { ByteReader } from "../bytes/byte-reader.ts";
import { Record } from "./chunk.ts";
import type { CommitRule } from "./commit-rule.ts";
import { Commit } from "./commit.ts";
import { readFacts } from "./entry.ts";
import { Lane, type LaneResources } from "./lane.ts";
import type { SharedBody } from "./page.ts";
import { Recorder, type RecorderResources } from "./recorder.ts";

/** Other nodes store and confirm only whole entries, so a long burst of publishes is split at about this size. */
const LONG_ENTRY_BYTES = 2 * 2 ** 20;

const NO_METADATA: ReadonlyMap<string, string> = new Map();

/** What all logs of a node share. */
export type LogResources = RecorderResources & LaneResources;

/**
 * The messages of one queue, in lanes. While it has a commit rule, every change to a durable lane is recorded in an
 * entry. Applying those entries to another log gives the same lanes, which is how both recovery and replication work.
 */
export class QueueLog {
  id: string;
  /** Says whose log this is, for reports. Storage does not read it. */
  label: string;
  /** The last entry's term and index. A new term begins with each call of `lead`. */
  term = 0;
  index = 0;
  /** Orders records across lanes. */
  nextSequence = 0;
  readonly lanes = new Map<number, Lane>();
  /** What replication must remember about this one copy, such as its vote. Empty unless the log is replicated. */
  hardState = "";

  readonly #resources: LogResources;
  /** Made on first use, since only a cluster has any. */
  #metadata: Map<string, string> | undefined = undefined;
  #rule: CommitRule | undefined;
  #recorder: Recorder | undefined;

  constructor(id: string, label: string, resources: LogResources) {
    this.id = id;
    this.label = label;
    this.#resources = resources;
  }

  /**
   * Makes this the copy that writes entries: changes to durable lanes are recorded in a new term, and committed by
   * `rule`. Without a rule it stops recording.
   */
  lead(rule: CommitRule | undefined, term = this.term + 1): void {
    this.seal();
    this.#rule = rule;
    this.#recorder = rule && new Recorder(this, rule, term, this.#resources);
    for (const lane of this.lanes.values()) lane.recordIn(this.#recorder, this.isReplicated);
  }

  /** Sets the last entry's term and index, for a log that applies entries from its leader or from the disk. */
  moveTo(term: number, index: number, nextSequence = this.nextSequence): void {
    this.term = term;
    this.index = index;
    this.nextSequence = nextSequence;
  }

  /** The sequence number for a new record. One that stands for several messages takes as many, and has the last. */
  takeSequence(count = 1): number {
    return (this.nextSequence += count) - 1;
  }

  relabel(label: string): void {
    this.label = label;
  }

  /** Changes the value in memory only. `MessageStore.saveHardState` also stores it. */
  setHardState(hardState: string): void {
    this.hardState = hardState;
  }

  get resources(): LogResources {
    return this.#resources;
  }

  get isReplicated(): boolean {
    return this.hardState !== "";
  }

  get metadata(): ReadonlyMap<string, string> {
    return this.#metadata ?? NO_METADATA;
  }

  /** Records a value for all copies of the log, or removes it if it is empty. Outside storage, use `MetadataKey`. */
  setMetadata(key: string, value: string): void {
    this.applyMetadata(key, value);
    this.#recorder?.entry().metadataSet(key, value);
  }

  /** Unset for a log that lives in memory only. */
  get rule(): CommitRule | undefined {
    return this.#rule;
  }

  /** The id is from `laneIdOf`. */
  lane(id: number): Lane {
    let lane = this.lanes.get(id);
    if (!lane) {
      lane = new Lane(id, this.label, this.#resources);
      lane.recordIn(this.#recorder, this.isReplicated);
      this.lanes.set(id, lane);
    }
    return lane;
  }

  /** Like `lane`, for records from the disk or from a leader. They were stored, so the lane is made durable. */
  storedLane(id: number): Lane {
    const lane = this.lane(id);
    lane.makeDurable();
    return lane;
  }

  get liveCount(): number {
    let count = 0;
    for (const lane of this.lanes.values()) count += lane.liveCount;
    return count;
  }

  /** Closes the entry that is being gathered, if there is one, and hands it to the commit rule. */
  seal(): void {
    this.#recorder?.seal();
  }

  /** Seals the open entry if it is long. Call it only between messages, whose facts may be in different entries. */
  sealIfLong(): void {
    if (this.#recorder !== undefined && this.#recorder.length >= LONG_ENTRY_BYTES) this.seal();
  }

  /**
   * The commit of the record that has just been appended to a durable lane. With `isAckEnough`, and if no other node has a
   * copy, it also succeeds when a consumer acks the record.
   */
  commitOfLast(lane: Lane, isAckEnough: boolean): Commit {
    return isAckEnough && this.#recorder!.mayPutOffRecords ? this.#recorder!.earlyCommit(lane) : this.#rule!.commit;
  }

  /** Finishes when all facts recorded so far are committed. */
  barrier(): Commit {
    this.seal();
    return this.#rule?.barrier() ?? Commit.DONE;
  }

  /** Applies the facts of an entry. `findBody` turns the id of a shared body into the body. */
  apply(facts: ByteReader, findBody: (id: number) => SharedBody): void {
    readFacts(facts, {
      enqueued: (lane, position, block, start, length) =>
        this.#restoreRecord(this.storedLane(lane), position, block, start, length),
      attached: (laneId, position, bodyId) => {
        const lane = this.lane(laneId);
        const chunk = lane.find(position);
        if (chunk) lane.attach(chunk, position - chunk.first, findBody(bodyId));
      },
      settled: (laneId, first, count, size) => {
        const lane = this.lane(laneId);
        lane.settle(first, count, size);
        lane.restoreSize();
      },
      deliveryCountSet: (lane, position, deliveryCount) => this.lane(lane).setDeliveryCount(position, deliveryCount),
      metadataSet: (key, value) => this.applyMetadata(key, value),
      truncated: (lane, position) => this.lane(lane).truncate(position),
      summed: (laneId, nextPosition, liveSize, nextSequence) => {
        const lane = this.storedLane(laneId);
        if (nextPosition > lane.nextPosition) lane.skipTo(nextPosition);
        lane.restoreSize(liveSize);
        this.nextSequence = nextSequence;
      },
    });
  }

  /** Frees all messages, and records nothing further. */
  clear(): void {
    this.seal();
    this.#recorder = undefined;
    for (const lane of this.lanes.values()) lane.clear();
  }

  /** Takes the place of another copy of the same log, which is emptied. Only journals of format 1 ask for that. */
  takePlaceOf(previous: QueueLog): void {
    previous.clear();
    this.id = previous.id;
    this.hardState = previous.hardState;
  }

  /** Changes this copy alone, and records nothing. */
  applyMetadata(key: string, value: string): void {
    if (value === "") this.#metadata?.delete(key);
    else (this.#metadata ??= new Map()).set(key, value);
  }

  #restoreRecord(lane: Lane, position: number, block: Block, start: number, length: number): void {
    if (position < lane.nextPosition) return;
    if (position > lane.nextPosition) lane.skipTo(position);
    const { view } = block;
    const sequence = view.getFloat64(start + Record.sequence, true);
    const size = view.getUint32(start + Record.size, true);
    const payloadLength = length - Record.payload;
    const target = lane.append(payloadLength, size, sequence, view.getFloat64(start + Record.deadline, true));
    block.copyTo(lane.tail!.block, target, start + Record.payload, payloadLength);
    this.nextSequence = Math.max(this.nextSequence, sequence + 1);
  }
}

/** The labels of the logs that have a record with this body. It looks at them all, so it is for reports only. */
export function labelsHolding(body: SharedBody, logs: Iterable<QueueLog>): string[] {
  const holds = (lane: Lane): boolean =>
    lane.chunks.some((chunk) => [...(chunk.bodies?.values() ?? [])].includes(body));
  return [...logs].filter((log) => [...log.lanes.values()].some(holds)).map((log) => log.label);
}
