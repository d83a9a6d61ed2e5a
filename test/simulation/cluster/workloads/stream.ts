import assert from "node:assert/strict";
import { STREAM_LANE } from "../../../../src/storage/lane.ts";
import type { QueueLog } from "../../../../src/storage/queue-log.ts";
import { RecordCursor } from "../../../../src/storage/record-cursor.ts";
import { STREAM, StreamTraffic } from "../../stream/traffic.ts";
import type { ClusterNode } from "../node.ts";
import type { World } from "../world.ts";
import type { Workload } from "./workload.ts";

/** A stream, with publishers and consumers on all nodes. */
export class Streaming implements Workload {
  readonly #world: World;
  readonly #traffic: StreamTraffic;

  constructor(world: World) {
    this.#world = world;
    this.#traffic = new StreamTraffic(world.random, (error) => world.fail(error));
  }

  setUp(): Promise<void> {
    return this.#world.insist(({ clients }) => this.#traffic.declare(clients!.client));
  }

  step({ clients }: ClusterNode): void {
    for (let steps = 3; steps > 0; steps--) this.#world.attempt(this.#traffic.step(clients!.client));
  }

  async finish(): Promise<void> {
    const world = this.#world;
    if (!world.running[0].siteOf(STREAM))
      return assert(world.endangered.length > 0 || world.hasHalfForgotten, "the stream is gone");
    // Reading may bring damage to light, after which a copy is rebuilt.
    for (let damageCount = -1; damageCount !== world.damageCount;) {
      ({ damageCount } = world);
      await world.pass(3000);
      await world.waitOut(() => this.#copies().length === 0 && "the copies of the stream are not level");
      const contents = await world.clock.run(Promise.all(this.#copies().map(read)));
      if (damageCount !== world.damageCount) continue;
      for (const each of contents) assert.deepEqual(each, contents[0], "the copies of the stream differ");
    }
    const { client } = world.random.pick(world.running).clients!;
    const held = await world.clock.run(this.#traffic.read(client, "first"));
    await world.pass(3000);
    await world.clock.run(this.#traffic.audit(client, held));
  }

  /** The logs of all members, if they are level. */
  #copies(): QueueLog[] {
    const { nodes } = this.#world;
    const leader = this.#world.leaderOf(STREAM)?.siteOf(STREAM)!.replica;
    const members = leader?.policy.members ?? [];
    const copies = members.map(({ node }) => nodes.find(({ name }) => name === node)?.siteOf(STREAM)?.replica);
    const isLevel = copies.every(
      (copy, index) => copy?.hardState.copy === members[index].copy && copy.log.index === leader!.log.index,
    );
    return isLevel && copies.length >= Math.min(3, nodes.length) ? copies.map((copy) => copy!.log) : [];
  }
}

async function read(log: QueueLog): Promise<string[]> {
  const lane = log.lane(STREAM_LANE);
  const lines = [`${log.nextSequence} ${lane.liveSize}`, ...Array.from(log.metadata, String).sort()];
  for (const cursor = new RecordCursor(lane); ;) {
    if (cursor.seek()) {
      const { chunk, slot } = cursor;
      const start = chunk.offsets[slot];
      lines.push(`${cursor.position} ${chunk.block.bytes.toString("hex", start, start + chunk.recordLength(slot))}`);
      cursor.advance();
    } else if (cursor.loading) await cursor.loading;
    else return lines;
  }
}
