import assert from "node:assert/strict";
import { BlockPool } from "../../../src/bytes/block-pool.ts";
import { Block } from "../../../src/bytes/block.ts";
import { HandOvers } from "../../../src/replication/hand-overs.ts";
import type { PeerLink } from "../../../src/replication/host.ts";
import type { GroupMessage } from "../../../src/replication/messages.ts";
import { PeerWindow } from "../../../src/replication/peer-window.ts";
import { Replica } from "../../../src/replication/replica.ts";
import { TransferQueue } from "../../../src/replication/transfer-queue.ts";
import { Turn } from "../../../src/runtime/turn.ts";
import { Record, State } from "../../../src/storage/chunk.ts";
import { MessageStore, type StorageSizes } from "../../../src/storage/message-store.ts";
import type { QueueLog } from "../../../src/storage/queue-log.ts";
import { ProcessClock, type SimulatedClock } from "../world/clock.ts";
import { SimulatedDisk } from "../world/disk.ts";
import type { Random } from "../world/random.ts";

export interface StoredRecord {
  readonly lane: number;
  readonly position: number;
  readonly size: number;
  readonly sequence: number;
  readonly deadline: number;
  /** No two records have the same. */
  readonly payload: string;
  readonly mark: number;
}

export interface Surroundings {
  readonly clock: SimulatedClock;
  readonly random: Random;
  readonly storage: StorageSizes;
  readonly pieceBytes: number;
  newId(): string;
  send(from: Copy, to: string, message: GroupMessage, payload: Buffer): void;
}

/** A store with one replicated log. It has no policy to speak of: it leads when it is told to, and commits alone. */
export class Copy {
  readonly name: string;
  readonly disk: SimulatedDisk;
  /** The nodes that it has a link to. */
  readonly peers = new Map<string, PeerLink>();
  replica!: Replica;
  readonly #world: Surroundings;
  #process!: ProcessClock;

  constructor(name: string, world: Surroundings) {
    this.name = name;
    this.disk = new SimulatedDisk(world.random);
    this.#world = world;
  }

  get log(): QueueLog {
    return this.replica.log;
  }

  get store(): MessageStore {
    return this.replica.host.store;
  }

  async start(): Promise<void> {
    const world = this.#world;
    const clock = (this.#process = new ProcessClock(world.clock));
    const [turn, pool] = [new Turn(clock), new BlockPool()];
    const events = { damaged: ({ problem }) => assert.fail(problem), failed: assert.ifError, halted() {} };
    const disk = this.disk.mount(clock);
    const { store } = await world.clock.run(MessageStore.open({ disk, turn, pool, sizes: world.storage, events }));
    const isUp = (node: string) => this.peers.has(node);
    const replica = (this.replica = new Replica(
      {
        self: this.name,
        turn,
        store,
        pool,
        observer: { leftSync() {}, backInSync() {} },
        handOvers: new HandOvers(clock),
        sizes: { windowBytes: 4096, uncommittedBytes: 4096, pieceBytes: world.pieceBytes },
        newId: () => world.newId(),
        isUp,
        isFresh: isUp,
        mayLead: () => true,
        send: (node, _log, message, payload) => world.send(this, node, message, Buffer.from(payload ?? [])),
        peer: (node) => this.peers.get(node)!,
        sentBytes: () => 0,
        hasArrived: () => true,
      },
      store.openLog("log", "label", false),
      { serve() {}, stopServing() {}, mayDeliverMore() {}, dismissed() {} },
    ));
    const members = [{ node: this.name, copy: replica.hardState.copy }];
    replica.start({
      members,
      keepsMembersInLog: false,
      awaitsProgress: false,
      isReady: true,
      committedIndex: (syncedIndex) => syncedIndex(members[0]),
      hasLease: () => true,
      maySync: () => true,
      review: () => replica.leadership?.follow(members, [...this.peers.keys()], false),
      receive() {},
      transfer() {},
      close() {},
    });
  }

  cutPower(): void {
    this.#process.kill();
    this.disk.cutPower();
  }

  link(node: string): void {
    const window = new PeerWindow(4096);
    this.peers.set(node, {
      window,
      transfers: new TransferQueue(this.replica.host.turn, window, this.#world.pieceBytes),
    });
  }

  /** A shared body is what a log can hold from before it was replicated. */
  append({ lane: id, size, sequence, deadline, payload }: StoredRecord, hasSharedBody: boolean): void {
    const lane = this.log.lane(id);
    const own = hasSharedBody ? payload.slice(0, 2) : payload;
    const offset = lane.append(own.length, size, sequence, deadline);
    const chunk = lane.tail!;
    chunk.block.bytes.write(own, offset);
    if (!hasSharedBody) return;
    const block = Block.allocate(payload.length - own.length);
    block.bytes.write(payload.slice(own.length));
    const body = this.store.bodies.share(block);
    lane.attach(chunk, chunk.count - 1, body);
    this.store.bodies.release(body, false);
  }

  /** Reads every live record. The log must not change meanwhile. */
  async records(): Promise<StoredRecord[]> {
    const records: StoredRecord[] = [];
    for (const lane of this.log.lanes.values()) {
      for (let position = 0; position < lane.nextPosition; position++) {
        const isLive = (chunk = lane.find(position)) => chunk && chunk.state(position - chunk.first) !== State.settled;
        if (!isLive()) continue;
        const chunk = lane.find(position)!;
        const slot = position - chunk.first;
        for (let loading; (loading = lane.fetch(chunk, slot, true));) await loading;
        const start = chunk.payloadStart(slot);
        const own = chunk.block.bytes.toString("latin1", start, start + chunk.recordLength(slot) - Record.payload);
        records.push({
          lane: lane.id,
          position,
          size: chunk.size(slot),
          sequence: chunk.sequence(slot),
          deadline: chunk.deadline(slot),
          payload: own + (chunk.bodies?.get(slot)?.block.bytes.toString("latin1") ?? ""),
          mark: chunk.deliveryCount(slot),
        });
      }
    }
    return records;
  }
}
