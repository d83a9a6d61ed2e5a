import assert from "node:assert/strict";
import { ByteReader } from "../../../src/bytes/byte-reader.ts";
import type { GroupEnvelope } from "../../../src/cluster/queues/replica-host.ts";
import { State } from "../../../src/storage/chunk.ts";
import { readFacts } from "../../../src/storage/entry.ts";
import type { QueueLog } from "../../../src/storage/queue-log.ts";
import type { World } from "./world.ts";

/** More than the header that a fact puts before a record. */
const OVERHEAD_BYTES_PER_RECORD = 24;

/** By id, where each term ended in each lane. The latest has no ends. */
const termsOf = (log: QueueLog) => new Map<string, number[] | undefined>(JSON.parse(log.metadata.get("terms") ?? "[]"));

/** Two leaders may write the same record by chance, which nobody can tell without comparing them. That does not count. */
function isFromSharedTerm(logs: QueueLog[], lane: number, position: number): boolean {
  const histories = logs.map(termsOf);
  const covers = (terms, id) => terms.has(id) && (terms.get(id) === undefined || position < (terms.get(id)[lane] ?? 0));
  return [...histories[0].keys()].some((id) => histories.every((terms) => covers(terms, id)));
}

/** Counts what replication sends to each node, and holds each transfer to the bytes that its copy lacks. */
export class Traffic {
  readonly #world: World;
  readonly #bytes = new Map<string, number>();
  /** For each transfer, the records that it has sent. */
  readonly #sent = new Map<string, Set<string>>();

  /** An entry that is held back on purpose can reach a copy after it has said what it has. */
  #hasSeenDisorder = false;

  constructor(world: World) {
    this.#world = world;
  }

  bytesTo(node: string): number {
    return this.#bytes.get(node) ?? 0;
  }

  sent(from: string, to: string, message: GroupEnvelope, payload: Buffer = Buffer.alloc(0)): void {
    this.#bytes.set(to, this.bytesTo(to) + JSON.stringify(message).length + payload.length);
    this.#hasSeenDisorder ||= this.#world.network.disorder !== undefined;
    if (message.kind !== "records") return;
    const logs = this.#hasSeenDisorder ? undefined : this.#logsOf(from, to, message);
    const sent = this.#sent.get(message.session) ?? new Set();
    this.#sent.set(message.session, sent);
    let lackingBytes = 0;
    const enqueued = (lane, position, block, start, length) => {
      const key = `${lane} ${position}`;
      const record = block.bytes.subarray(start, start + length);
      const isHeld = logs && isFromSharedTerm(logs, lane, position) && holds(logs[1], lane, position, record);
      if (!sent.has(key) && !isHeld) lackingBytes += length + OVERHEAD_BYTES_PER_RECORD;
      sent.add(key);
    };
    readFacts(ByteReader.of(payload), { enqueued } as never);
    assert(payload.length <= lackingBytes, `${to} is sent ${payload.length} bytes, of which it lacks ${lackingBytes}`);
  }

  /** The leader's log and the copy's, unless that is damaged or follows another leader by now. */
  #logsOf(from: string, to: string, { queue, term }: GroupEnvelope): QueueLog[] | undefined {
    const [leader, copy] = [from, to].map(
      (node) => this.#world.nodes.find(({ name }) => name === node)?.core?.multiNode!.sites.get(queue)?.replica,
    );
    if (!leader || copy?.leader !== from || copy.hardState.term !== term || copy.hardState.needsRebuild)
      return undefined;
    return [leader.log, copy.log];
  }
}

/** A record that is not in memory cannot be compared, and gets the benefit of the doubt. */
function holds(log: QueueLog, lane: number, position: number, record: Buffer): boolean {
  const chunk = log.lanes.get(lane)?.find(position);
  const slot = position - (chunk?.first ?? 0);
  if (!chunk?.isResident || chunk.state(slot) === State.settled) return false;
  const start = chunk.offsets[slot];
  return record.equals(chunk.block.bytes.subarray(start, start + chunk.recordLength(slot)));
}
