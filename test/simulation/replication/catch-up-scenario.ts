import assert from "node:assert/strict";
import { ByteReader } from "../../../src/bytes/byte-reader.ts";
import type { GroupMessage } from "../../../src/replication/messages.ts";
import type { Manifest } from "../../../src/replication/sync-plan.ts";
import { Record } from "../../../src/storage/chunk.ts";
import { type FactVisitor, readFacts } from "../../../src/storage/entry.ts";
import type { QueueLog } from "../../../src/storage/queue-log.ts";
import { Copy, type StoredRecord, type Surroundings } from "./catch-up-copy.ts";
import { SimulatedClock } from "../world/clock.ts";
import { Random } from "../world/random.ts";

/** Fewer than a log remembers, so copies with one origin always find what they share. */
const MOST_TERMS = 12;

/** A leader's log, as of one entry. */
interface Version {
  readonly records: readonly StoredRecord[];
  readonly summary: ReturnType<typeof summaryOf>;
  /** The term in which its history began. */
  readonly origin: number;
}

/**
 * Three copies of one log. Any may be made the leader, so their histories diverge further than an election would allow.
 * A copy must always be what a leader was at the entry that it claims, or a part of that if it says that it is trimmed.
 */
export class CatchUpScenario implements Surroundings {
  readonly clock = new SimulatedClock();
  readonly random: Random;
  readonly storage: Surroundings["storage"];
  readonly pieceBytes: number;
  readonly copies: Copy[];
  readonly sentKinds = new Set<string>();
  leader!: Copy;
  readonly #versions = new Map<string, Version>();
  /** The leader's records, as they should be. */
  #records: StoredRecord[] = [];
  #term = 0;
  #origin = 0;
  #count = 0;
  /** By copy, the payloads that the present leader has no reason to send. */
  #held = new Map<string, Set<string>>();
  readonly #pieces = new Map<string, string[]>();
  #inTransit: (() => void)[] = [];

  constructor(seed: number) {
    const random = (this.random = new Random(seed));
    this.clock.settle = () => new Promise((resolve) => queueMicrotask(() => process.nextTick(resolve)));
    this.storage = {
      cacheBytes: random.pick([2048, 8192, 262_144]),
      journalBytes: random.pick([2048, 32_768]),
      segmentBytes: random.pick([2048, 65_536]),
      slackBytes: random.pick([1024, 65_536]),
    };
    this.pieceBytes = random.pick([64, 512]);
    this.copies = ["a", "b", "c"].map((name) => new Copy(name, this));
  }

  async run(): Promise<void> {
    const { random, copies } = this;
    await this.begin();
    for (let round = random.between(4, 16); round > 0; round--) {
      const isElection = this.#term < MOST_TERMS && random.chance(0.4);
      const leader = isElection ? random.pick(copies) : this.leader;
      const copy = random.pick(copies.filter((each) => each !== leader));
      if (isElection && random.chance(0.3)) await this.electAndCutPower(leader);
      if (isElection) await this.elect(leader, random.chance(0.5) ? copy : undefined);
      this.change(random.between(0, 6));
      if (!leader.peers.has(copy.name)) this.link(copy);
      for (let steps = random.between(0, 12); steps > 0; steps--) {
        if (random.chance(0.1)) void random.pick([copy, this.leader]).store.checkpoint();
        if (random.chance(0.4)) this.change(1);
        await this.clock.advance(random.fraction() * 2);
      }
      if (random.chance(0.3)) await this.finishTransfer(copy);
      this.unlink(copy);
      if (random.chance(0.4)) await this.restart(copy);
      await this.check(copy);
    }
    for (const copy of copies.filter((each) => each !== this.leader)) {
      await this.sync(copy);
      await this.restart(copy);
      assert.equal(keyOf(copy.log), keyOf(this.leader.log), "a copy has gone back on what it reported");
      await this.check(copy);
    }
  }

  /** The first leader's log has records from before it was replicated. */
  async begin(): Promise<void> {
    for (const copy of this.copies) await copy.start();
    const { log, store, replica } = (this.leader = this.copies[0]);
    log.lead(store);
    this.append(this.random.between(0, 20), 0.3);
    await this.clock.run(store.checkpoint());
    replica.adoptLog();
    await this.#enterTerm();
    this.#lead(true);
    await this.clock.run(store.checkpoint());
  }

  /** A `follower` is linked to it from the start, and so is sent the first entry without being asked where it is. */
  async elect(copy: Copy, follower?: Copy): Promise<void> {
    this.leader.replica.resign();
    if (this.random.chance(0.3)) await this.restart(this.leader);
    this.#records = await this.check(copy);
    this.leader = copy;
    await this.#enterTerm();
    if (follower) this.link(follower);
    this.#lead(isPartial(copy));
  }

  /** The power may fail between any two of the records with which a leader begins. */
  async electAndCutPower(copy: Copy): Promise<void> {
    await this.elect(copy);
    await this.clock.advance(this.random.fraction() / 2);
    await this.restart(copy);
    await this.check(copy);
  }

  async sync(copy: Copy): Promise<void> {
    this.link(copy);
    await this.finishTransfer(copy);
    this.unlink(copy);
    await this.check(copy);
  }

  async restart(copy: Copy): Promise<void> {
    copy.cutPower();
    await copy.start();
  }

  link(copy: Copy): void {
    this.leader.link(copy.name);
    copy.link(this.leader.name);
    this.leader.replica.peerUp(copy.name);
  }

  unlink(copy: Copy): void {
    this.#inTransit = [];
    for (const [one, other] of [
      [copy, this.leader],
      [this.leader, copy],
    ]) {
      const { window } = one.peers.get(other.name)!;
      one.replica.peerDown(other.name);
      one.peers.delete(other.name);
      assert.deepEqual([window.entryBytes, window.pieceBytes], [0, 0], "the window has leaked");
    }
  }

  finishTransfer({ name }: Copy): Promise<void> {
    const leadership = this.leader.replica.leadership!;
    const follower = leadership.followers.get(name)!;
    return this.clock.runUntil(() => follower.isCaughtUp && follower.syncedIndex === leadership.sealedIndex, 20_000);
  }

  /** The leader writes so many entries. */
  change(entryCount: number): void {
    const { random } = this;
    const { log } = this.leader;
    for (let left = entryCount; left > 0; left--) {
      this.append(random.pick([0, 1, 4, 12]));
      const share = random.pick([0, 0, 0.1, 0.6]);
      this.settle(() => random.chance(share));
      this.#records = this.#records.map((record) => {
        if (!random.chance(0.03)) return record;
        log.lane(record.lane).setDeliveryCount(record.position, record.mark + 1);
        return { ...record, mark: record.mark + 1 };
      });
      if (random.chance(0.3)) log.setMetadata(random.pick(["one", "two"]), random.pick(["", this.newId()]));
      this.seal();
    }
  }

  append(count: number, sharedBodyChance = 0): void {
    const { random, leader } = this;
    for (let left = count; left > 0; left--) {
      const lane = random.pick([1, 1, 1, 2, 3]);
      const payload = `${this.newId()}.`.padEnd(random.pick([8, 60, 300]), "x");
      const record = {
        lane,
        position: leader.log.lane(lane).nextPosition,
        size: payload.length,
        sequence: leader.log.nextSequence++,
        deadline: random.pick([Infinity, 5000]),
        payload,
        mark: 0,
      };
      leader.append(record, random.chance(sharedBodyChance));
      this.#records = [...this.#records, record];
    }
  }

  settle(isSettled: (record: StoredRecord) => boolean): void {
    this.#records = this.#records.filter((record) => {
      if (!isSettled(record)) return true;
      this.leader.log.lane(record.lane).settle(record.position, 1, record.size);
      return false;
    });
  }

  seal(): void {
    const { log } = this.leader;
    log.seal();
    this.#versions.set(keyOf(log), { records: this.#records, summary: summaryOf(log), origin: this.#origin });
  }

  /** Returns the copy's records. */
  async check(copy: Copy): Promise<StoredRecord[]> {
    const { log, name } = copy;
    const records = inOrder(await this.clock.run(copy.records()));
    if (log.index === 0) return (assert.deepEqual(records, []), records);
    const version = this.#versions.get(keyOf(log));
    assert(version, `${name} claims an entry that no leader wrote`);
    const kept = new Set(records.map(({ payload }) => payload));
    const expected = version.records.filter(({ payload }) => !isPartial(copy) || kept.has(payload));
    assert.deepEqual(records, inOrder(expected), `${name} has other records than the leader had`);
    assert.equal(log.liveCount, records.length);
    if (!isPartial(copy)) assert.deepEqual(summaryOf(log), version.summary, `${name} has another summary`);
    return records;
  }

  newId(): string {
    return `${++this.#count}`;
  }

  send(from: Copy, to: string, message: GroupMessage, payload: Buffer): void {
    if (!from.peers.has(to)) return;
    this.sentKinds.add(message.kind);
    if (message.kind === "manifest") this.#noteHeld(from, JSON.parse(payload.toString()));
    if (message.kind === "piece-stored") {
      for (const each of this.#pieces.get(`${message.session}:${message.piece}`) ?? [])
        this.#heldBy(from.name).add(each);
    }
    if (message.kind === "records") {
      const payloads = payloadsIn(payload);
      this.#pieces.set(`${message.session}:${message.piece}`, payloads);
      assert(!payloads.some((each) => this.#heldBy(to).has(each)), `${to} is sent a record that it has`);
    }
    const inTransit = this.#inTransit;
    inTransit.push(() => this.copies.find(({ name }) => name === to)!.replica.receive(from.name, message, payload));
    this.clock.after(this.random.fraction() / 2, () => inTransit === this.#inTransit && inTransit.shift()!());
  }

  async #enterTerm(): Promise<void> {
    const { replica, store, name } = this.leader;
    replica.enterTerm(++this.#term + 1, name);
    await this.clock.run(store.barrier().outcome());
  }

  #lead(isNewHistory: boolean): void {
    const { log, replica } = this.leader;
    this.#origin = isNewHistory ? this.#term : (this.#versions.get(keyOf(log))?.origin ?? this.#term);
    this.#held = new Map();
    replica.lead();
    replica.review();
    this.seal();
  }

  #heldBy(name: string): Set<string> {
    if (!this.#held.has(name)) this.#held.set(name, new Set());
    return this.#held.get(name)!;
  }

  #noteHeld({ name, log }: Copy, { own }: Manifest): void {
    const version = this.#versions.get(keyOf(log));
    if (version?.origin !== this.#origin) return;
    for (const { lane, position, payload } of version.records) {
      if (own.live[lane]?.some(([first, end]) => first <= position && position < end)) this.#heldBy(name).add(payload);
    }
  }
}

function isPartial({ replica: { hardState } }: Copy): boolean {
  return Boolean(hardState.isTrimmed || hardState.isAdopted);
}

function keyOf({ term, index }: QueueLog): string {
  return `${term}:${index}`;
}

function summaryOf({ lanes, notes, nextSequence }: QueueLog) {
  const used = [...lanes.values()].filter(({ nextPosition }) => nextPosition > 0);
  return {
    lanes: new Map(used.map(({ id, nextPosition, liveSize }) => [id, { nextPosition, liveSize }])),
    notes: new Map(notes),
    nextSequence,
  };
}

function inOrder(records: readonly StoredRecord[]): StoredRecord[] {
  return records.toSorted((left, right) => left.lane - right.lane || left.position - right.position);
}

function payloadsIn(facts: Buffer): string[] {
  const payloads: string[] = [];
  const visitor: Partial<FactVisitor> = {
    enqueued: (_lane, _position, { bytes }, start, length) =>
      void payloads.push(bytes.toString("latin1", start + Record.payload, start + length)),
  };
  readFacts(ByteReader.of(facts), visitor as FactVisitor);
  return payloads;
}
