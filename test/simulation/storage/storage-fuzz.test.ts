import assert from "node:assert/strict";
import { crc32 } from "node:zlib";
import { beforeAll, expect, test } from "vitest";
import { BlockPool } from "../../../src/bytes/block-pool.ts";
import { MalformedError } from "../../../src/bytes/byte-reader.ts";
import { Turn } from "../../../src/runtime/turn.ts";
import { FILE_HEADER_BYTES, encodeFileHeader } from "../../../src/storage/files.ts";
import { Field } from "../../../src/storage/journal-format.ts";
import { DEFAULT_STORAGE_SIZES, MessageStore } from "../../../src/storage/message-store.ts";
import { Random } from "../world/random.ts";
import { forEachSeed } from "../world/seeds.ts";
import { numbered, QUEUE_NAMES, StockedNode } from "./stocked-node.ts";

const JOURNAL = "journal-0000000002";
const published: Record<string, string[]> = { left: [], right: [] };
let original: StockedNode;

/** A checkpoint, a segment and a journal, each with both queues, acks and a shared body. */
beforeAll(async () => {
  original = new StockedNode();
  for (const half of ["stored", "journalled"]) {
    await original.start();
    for (const body of [...numbered(half, 12, 40), half.padEnd(131_072), `${half} last`]) {
      await original.publish(undefined, body);
      for (const queue of QUEUE_NAMES) published[queue].push(body);
      if (body.includes("5;")) await original.take("left", 2);
    }
    if (half === "stored") await original.stop();
  }
});

function copyOfOriginal(seed: number): StockedNode {
  const node = new StockedNode({}, seed);
  for (const [name, bytes] of original.machine.disk.snapshot()) node.machine.disk.tamper(name, bytes);
  for (const [key, value] of original.machine.persistence.rows) node.machine.persistence.rows.set(key, value);
  return node;
}

/** Changes bytes in place, mostly near the start, where the structure is. */
function scramble(random: Random, bytes: Buffer): void {
  for (let count = random.between(1, 3); count > 0 && bytes.length > 0; count--) {
    const start = random.between(0, Math.min(bytes.length, random.pick([64, 4000, Infinity])) - 1);
    const range = bytes.subarray(start, start + random.pick([1, 1, 4, 8, 512]));
    if (random.chance(0.4)) range[0] ^= 1 << random.between(0, 7);
    else if (random.chance(0.6)) range.fill(random.pick([0, 0x7f, 0x80, 0xff]));
    else bytes.copy(range, 0, random.between(0, bytes.length - 1));
  }
}

test("whatever happens to the files, a node starts, and delivers only what was published, in order", async () => {
  const runs = await forEachSeed(300, async (seed) => {
    const random = new Random(seed);
    const node = copyOfOriginal(seed);
    const [name, bytes] = random.pick([...node.machine.disk.snapshot()]);
    const fate = random.pick(["scrambled", "scrambled", "scrambled", "scrambled", "cut", "removed"]);
    if (fate === "scrambled") scramble(random, bytes);
    const length = fate === "cut" ? random.between(0, bytes.length) : bytes.length;
    node.machine.disk.tamper(name, fate === "removed" ? undefined : bytes.subarray(0, length));

    await node.start();
    const found: Record<string, string[]> = {};
    for (const queue of QUEUE_NAMES) {
      assert(await node.publish(queue, "later"));
      found[queue] = await node.take(queue);
      const expected = [...published[queue].filter((body) => found[queue].includes(body)), "later"];
      assert(found[queue].join() === expected.join(), `${queue} delivered what was not published, or not in order`);
    }
    // Only the end of the last journal can go unnoticed, as it looks like a write that a crash cut short.
    const missing = published.right.filter((body) => !found.right.includes(body));
    const isTail = name === JOURNAL && missing.join() === published.right.slice(-missing.length).join();
    assert(missing.length === 0 || isTail || node.machine.damage.length > 0, `${name} lost messages in silence`);
    await node.stop();
  });
  expect(runs).toBeGreaterThan(0);
});

test("the decoders refuse or accept nonsense that has a valid checksum, and fail in no other way", async () => {
  const runs = await forEachSeed(600, async (seed) => {
    const random = new Random(seed);
    const node = copyOfOriginal(seed);
    const name = random.pick([JOURNAL, "checkpoint-a"]);
    const bytes = node.machine.disk.snapshot().get(name)!;
    if (name === JOURNAL) {
      const records: Buffer[] = [];
      for (let start = FILE_HEADER_BYTES; bytes.readUInt32BE(start + Field.generation) === 2;) {
        records.push(bytes.subarray(start, (start += bytes.readUInt32BE(start + Field.length))));
      }
      const record = random.pick(records);
      scramble(random, record.subarray(Field.kind));
      record.writeUInt32BE(crc32(record.subarray(Field.length), 2), Field.checksum);
    } else {
      scramble(random, bytes.subarray(FILE_HEADER_BYTES));
      encodeFileHeader(2, crc32(bytes.subarray(FILE_HEADER_BYTES))).copy(bytes);
    }
    node.machine.disk.tamper(name, bytes);
    const { clock, disk } = node.machine;
    const options = {
      disk: disk.mount(clock),
      turn: new Turn(clock),
      pool: new BlockPool(),
      sizes: DEFAULT_STORAGE_SIZES,
    };
    const events = { damaged() {}, failed: assert.ifError, halted() {} };
    await clock.run(MessageStore.open({ ...options, events })).catch((error) => {
      if (name === JOURNAL || !(error instanceof MalformedError)) throw error;
    });
  });
  expect(runs).toBeGreaterThan(0);
});
