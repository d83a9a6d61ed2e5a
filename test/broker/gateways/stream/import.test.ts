import { expect, onTestFinished } from "vitest";
import { Block } from "../../../../src/bytes/block.ts";
import { startBroker } from "../../../../src/index.ts";
import { ChunkField, finishChunk } from "../../../../src/protocols/stream/chunk-header.ts";
import { eventually, text } from "../../../support/client.ts";
import { Deployment } from "../../../support/deployments.ts";
import { sharedEtcd } from "../../../support/etcd.ts";
import { apiAt, connect, FULL_RIGHTS, test } from "../../../support/http.ts";
import { temporaryFolder } from "../../../support/operated.ts";
import { entryOf } from "../../../support/streams.ts";

const etcd = sharedEtcd();
const STREAM = { "x-queue-type": "stream" };
const IMPORT = "POST queues/%2F/s/import";

/** Each message's body is its offset, and its time is that many seconds. */
function chunkOf(firstOffset: number, count: number) {
  const entries = Array.from({ length: count }, (_, index) => entryOf(`${firstOffset + index}`));
  const chunk = Buffer.concat([Buffer.alloc(ChunkField.entries), ...entries]);
  const header = { entryCount: count, messageCount: count, time: firstOffset * 1000, firstOffset };
  finishChunk(new Block(chunk), chunk.length, header);
  return chunk;
}

const partOf = (from: number, to: number, chunks: Buffer[], rest = {}) => ({
  from,
  to,
  mark: `${to}`,
  offsets: [],
  sequences: [],
  ...rest,
  chunks: Buffer.concat(chunks).toString("base64"),
});

async function expectFrom(url: string, start: unknown, expected: string[]) {
  const { channel, connection } = await connect(url);
  const seen = [];
  await channel.prefetch(100);
  const take = (message) => seen.push(`${message.properties.headers["x-stream-offset"]}=${text(message)}`);
  await channel.consume("s", take, { arguments: { "x-stream-offset": start } });
  await eventually(() => expect(seen).toEqual(expected));
  await connection.close();
}

const FIRST = partOf(0, 15, [chunkOf(10, 2), chunkOf(13, 1)], { offsets: [["c", "11"]], sequences: [["p", "7"]] });

test("offsets, gaps, times and tracking outlast a restart, and no part is taken twice", async () => {
  const options = { httpPort: 0, dataDir: await temporaryFolder() };
  const before = await startBroker(options);
  await (await connect(before.amqpUrl)).declare("s", STREAM);
  expect((await apiAt(before.httpUrl)(IMPORT, FIRST)).body.state).toMatchObject({ next: 15, mark: "15" });
  await before.close();

  const broker = await startBroker(options);
  onTestFinished(() => broker.close());
  const api = apiAt(broker.httpUrl);
  await api(IMPORT, FIRST);
  await api(IMPORT, partOf(15, 16, [chunkOf(15, 1)]));
  await expectFrom(broker.amqpUrl, "first", ["10=10", "11=11", "13=13", "15=15"]);
  await expectFrom(broker.amqpUrl, 12, ["13=13", "15=15"]);
  await expectFrom(broker.amqpUrl, { "!": "timestamp", value: 14 }, ["15=15"]);
  expect((await api("GET stream/%2F/s/tracking")).body).toEqual({ offsets: { c: 11 }, writers: { p: 7 } });

  // Once a publisher has taken an offset, a consumer that comes later must not pass over its message.
  await (await connect(broker.amqpUrl)).send("s", ["own"]);
  const { body } = await api(IMPORT, partOf(16, 19, [chunkOf(16, 2)], { offsets: [["c", "17"]] }));
  expect(body.state.renumbered).toBe(2);
  await expectFrom(broker.amqpUrl, 16, ["16=own", "17=16", "18=17"]);
  expect((await api("GET stream/%2F/s/tracking")).body.offsets).toEqual({ c: 15 });
});

test("an import through another node goes on after a failover", async () => {
  const cluster = await Deployment.start("quorum", etcd, { httpPort: 0 });
  onTestFinished(() => cluster.close());
  const [node] = cluster.nodes;
  const api = apiAt(node.httpUrl!);
  await (await connect(node.amqpUrl)).declare("s", STREAM);
  await api(IMPORT, FIRST);
  await cluster.failOver();
  await eventually(async () => expect((await api(IMPORT, FIRST)).body.state.next).toBe(15));
  await api(IMPORT, partOf(15, 21, [chunkOf(20, 1)]));
  await expectFrom(node.amqpUrl, "first", ["10=10", "11=11", "13=13", "20=20"]);
});

test("a bad part, a stream in use and a user who is no administrator are refused", async ({ broker, client }) => {
  const api = apiAt(broker.httpUrl);
  await client.declare("s", STREAM);
  const spoilt = chunkOf(0, 1).fill(1, ChunkField.entries + 9);
  const miscounted = chunkOf(0, 1).fill(2, ChunkField.time - 1, ChunkField.time);
  for (const [part, reason] of [
    [partOf(0, 1, [spoilt]), /checksum/],
    [partOf(0, 2, [miscounted]), /as many messages/],
    [partOf(0, 1, [chunkOf(0, 1).subarray(0, -1)]), /cut short/],
    [partOf(0, 9, [chunkOf(3, 1), chunkOf(2, 1)]), /out of order/],
    [partOf(0, 1, [], { sequences: [["p", "-1"]] }), /64 bits/],
  ])
    expect(await api(IMPORT, part)).toMatchObject({ status: 400, text: expect.stringMatching(reason) });

  await api("PUT users/ann", { password: "secret", tags: "policymaker,monitoring" });
  await api("PUT permissions/%2F/ann", FULL_RIGHTS);
  expect((await apiAt(broker.httpUrl, "ann:secret")(IMPORT, FIRST)).status).toBe(401);
  await client.send("s", ["own"]);
  expect((await api(IMPORT, FIRST)).text).toContain("its first offsets to other messages");
  expect((await api("GET queues/%2F/s/import")).body).toEqual({ state: null });
  await expectFrom(broker.amqpUrl, "first", ["0=own"]);
});
