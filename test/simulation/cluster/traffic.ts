import assert from "node:assert/strict";
import { ByteReader } from "../../../src/bytes/byte-reader.ts";
import type { GroupEnvelope } from "../../../src/cluster/queues/replica-host.ts";
import { Record, State } from "../../../src/storage/chunk.ts";
import { readFacts } from "../../../src/storage/entry.ts";
import type { QueueLog } from "../../../src/storage/queue-log.ts";
import type { World } from "./world.ts";

/** More than the header that a fact puts before a record. */
const OVERHEAD_BYTES_PER_RECORD = 24;

const termIdsOf = (log: QueueLog): string[] => JSON.parse(log.metadata.get("terms") ?? "[]").map(([id]) => id);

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
    const held = this.#hasSeenDisorder ? undefined : this.#usableLog(from, to, message);
    const sent = this.#sent.get(message.session) ?? new Set();
    this.#sent.set(message.session, sent);
    let lackingBytes = 0;
    const enqueued = (lane, position, block, start, length) => {
      const sequence = block.view.getFloat64(start + Record.sequence, true);
      const key = `${lane} ${position}`;
      if (
        !sent.has(key) &&
        !(held && holds(held, lane, position, sequence, block.bytes.subarray(start, start + length)))
      )
        lackingBytes += length + OVERHEAD_BYTES_PER_RECORD;
      sent.add(key);
    };
    readFacts(ByteReader.of(payload), { enqueued } as never);
    assert(payload.length <= lackingBytes, `${to} is sent ${payload.length} bytes, of which it lacks ${lackingBytes}`);
  }

  /** The copy's log, unless it is damaged, follows another leader by now, or has no term in common with this one. */
  #usableLog(from: string, to: string, { queue, term }: GroupEnvelope): QueueLog | undefined {
    const [leader, copy] = [from, to].map(
      (node) => this.#world.nodes.find(({ name }) => name === node)?.core?.multiNode!.sites.get(queue)?.replica,
    );
    if (!leader || copy?.leader !== from || copy.hardState.term !== term || copy.hardState.needsRebuild)
      return undefined;
    return termIdsOf(copy.log).some((id) => termIdsOf(leader.log).includes(id)) ? copy.log : undefined;
  }
}

/** A record that is not in memory cannot be compared, and gets the benefit of the doubt. */
function holds(log: QueueLog, lane: number, position: number, sequence: number, record: Buffer): boolean {
  const chunk = log.lanes.get(lane)?.find(position);
  const slot = position - (chunk?.first ?? 0);
  if (!chunk?.isResident || chunk.state(slot) === State.settled || chunk.sequence(slot) !== sequence) return false;
  const start = chunk.offsets[slot];
  return record.equals(chunk.block.bytes.subarray(start, start + chunk.recordLength(slot)));
}
