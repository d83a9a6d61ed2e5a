import amqp from "amqplib";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { parseAddress } from "../../../../src/cli/perf/address.ts";
import { AmqpDriver } from "../../../../src/cli/perf/amqp/amqp-driver.ts";
import { runLoad } from "../../../../src/cli/perf/run.ts";
import { StreamDriver } from "../../../../src/cli/perf/stream/stream-driver.ts";
import { type EmbeddedBroker, startBroker } from "../../../../src/index.ts";
import { atLength, numbers } from "../../../support/client.ts";
import { apiAt, connect } from "../../../support/http.ts";
import { PACKED_BODIES, PACKED_ENTRIES, PLAIN_ENTRIES } from "../../../support/packed-entries.ts";
import { loadOf } from "../../../support/perf.ts";
import { Offset, publishOf, RawStreamClient, streamClient, subBatchOf } from "../../../support/streams.ts";

let broker: EmbeddedBroker;
beforeAll(async () => void (broker = await startBroker({ streamPort: 0, httpPort: 0 })));
afterAll(() => broker.close());

const get = async (path: string) => (await apiAt(broker.httpUrl!)(`GET ${path}`)).body;

async function withStream(stream: string) {
  const client = await streamClient(broker.streamUrl);
  await client.createStream({ stream });
  const read = async (options = {}) => {
    const bodies: string[] = [];
    const consumer = await client.declareConsumer({ stream, offset: Offset.first(), ...options }, ({ content }) => {
      bodies.push(String(content));
    });
    return Object.assign(consumer, { bodies });
  };
  return { client, read };
}

test("a named publisher's repeats are dropped, and a consumer carries on from its stored offset", async () => {
  const { client, read } = await withStream("orders");
  const publisher = await client.declarePublisher({ stream: "orders", publisherRef: "till" });
  for (const id of [1, 2, 2, 1, 5]) await publisher.basicSend(BigInt(id), Buffer.from(`${id}`));
  await publisher.flush();
  const first = await read({ consumerRef: "books" });
  await atLength(() => expect(first.bodies).toEqual(["1", "2", "5"]));
  expect(await publisher.getLastPublishingId()).toBe(5n);
  await first.storeOffset(1n);
  expect(await first.queryOffset()).toBe(1n);
  const second = await read({ offset: Offset.offset(2n) });
  await atLength(() => expect(second.bodies).toEqual(["5"]));
  expect(await get("stream/%2F/orders/tracking")).toEqual({ offsets: { books: 1 }, writers: { till: 5 } });
  expect(await get("stream/publishers/%2F/orders")).toMatchObject([{ reference: "till", published: 5, confirmed: 5 }]);
  expect((await get("queues/%2F/orders")).message_stats).toMatchObject({ publish: 5, deliver_no_ack: 4 });
  expect(await client.streamStatsRequest("orders")).toMatchObject({ firstChunkId: 0n });
});

test("the client can read the properties of a message from AMQP 0-9-1", async () => {
  const { client } = await withStream("crossed");
  const publisher = await connect(broker.amqpUrl);
  onTestFinished(() => publisher.close());
  await publisher.send("crossed", ["a"], { userId: "guest", appId: "till", messageId: "m", headers: { b: "c" } });
  const messages = [];
  await client.declareConsumer({ stream: "crossed", offset: Offset.first() }, (each) => void messages.push(each));
  await atLength(() => expect(messages).toHaveLength(1));
  expect(messages[0]).toMatchObject({
    messageProperties: { userId: Buffer.from("guest"), groupId: "till", messageId: "m" },
    applicationProperties: { b: "c" },
  });
});

test("filter values are matched exactly", async () => {
  const { client, read } = await withStream("filtered");
  const valueOf = ({ content }) => (String(content) === "none" ? undefined : String(content));
  const publisher = await client.declarePublisher({ stream: "filtered" }, valueOf);
  for (const body of ["a", "b", "none", "a", "c"]) await publisher.send(Buffer.from(body));
  const filter = { values: ["a", "c"], postFilterFunc: () => true };
  const strict = await read({ filter: { ...filter, matchUnfiltered: false } });
  const lenient = await read({ filter: { ...filter, matchUnfiltered: true } });
  await atLength(() => expect(strict.bodies).toEqual(["a", "a", "c"]));
  await atLength(() => expect(lenient.bodies).toEqual(["a", "none", "a", "c"]));
});

test("a replay has every message where sub-batches and single messages alternate", async () => {
  const { client, read } = await withStream("mixed");
  const publisher = await client.declarePublisher({ stream: "mixed" });
  const messages = (first: number) => numbers(2, first).map((body) => ({ content: Buffer.from(body) }));
  await publisher.send(Buffer.from("0"));
  await publisher.flush();
  await publisher.sendSubEntries(messages(1));
  await publisher.sendSubEntries(messages(3), 1);
  await publisher.send(Buffer.from("5"));
  await atLength(async () => expect((await get("stream/publishers/%2F/mixed"))[0].confirmed).toBe(4));
  const { bodies } = await read();
  await atLength(() => expect(bodies).toEqual(numbers(6)));
});

test("an AMQP consumer gets the messages of sub-batches in every compression", async () => {
  const raw = await RawStreamClient.open(broker.streamUrl);
  await raw.create("packed");
  await raw.declare(0, "packed");
  const entries = PACKED_ENTRIES.map((data, compression) => subBatchOf(compression, 3, PLAIN_ENTRIES.length, data));
  raw.socket.write(publishOf(0, 1, entries));
  const connection = await amqp.connect(broker.amqpUrl);
  onTestFinished(() => connection.close());
  const channel = await connection.createChannel();
  await channel.prefetch(100);
  const bodies: string[] = [];
  const options = { arguments: { "x-stream-offset": "first" } };
  await channel.consume("packed", (message) => bodies.push(String(message!.content)), options);
  await atLength(() => expect(bodies).toEqual(entries.flatMap(() => PACKED_BODIES)));
});

test("a super stream lists its partitions in order, routes by key, and takes them with it", async () => {
  const client = await streamClient(broker.streamUrl);
  const api = apiAt(broker.httpUrl!);
  await client.createSuperStream({ streamName: "wide" }, undefined, 12);
  expect(await client.queryPartitions({ superStream: "wide" })).toEqual(numbers(12).map((key) => `wide-${key}`));
  await client.deleteSuperStream({ streamName: "wide" });
  expect((await api("GET queues/%2F/wide-3")).status).toBe(404);

  const put = async (body: object) => (await api("PUT stream/super-streams/%2F/sales", body)).status;
  expect([await put({}), await put({ partitions: 1e9 }), await put({ partitions: 0 })]).toEqual([400, 400, 400]);
  expect(await put({ "binding-keys": "west, east", arguments: { "max-age": "1h" } })).toBe(204);
  expect(await put({ partitions: 2 })).toBe(400);
  expect(await client.queryPartitions({ superStream: "sales" })).toEqual(["sales-west", "sales-east"]);
  expect(await client.routeQuery({ superStream: "sales", routingKey: "east" })).toEqual(["sales-east"]);
  expect((await get("queues/%2F/sales-east")).arguments).toMatchObject({ "x-max-age": "1h" });
});

test("an ordinary exchange cannot be deleted as a super stream, with the streams that it feeds", async () => {
  const { client } = await withStream("fed");
  const api = apiAt(broker.httpUrl!);
  await api("PUT exchanges/%2F/feeder", { type: "direct" });
  await api("POST bindings/%2F/e/feeder/q/fed", { routing_key: "k" });
  await expect(client.deleteSuperStream({ streamName: "feeder" })).rejects.toThrow(/17/);
  expect((await api("GET queues/%2F/fed")).status).toBe(200);
});

async function perf(flags: string, Driver: typeof StreamDriver | typeof AmqpDriver = StreamDriver) {
  const address = parseAddress(Driver === StreamDriver ? broker.streamUrl! : broker.amqpUrl);
  const load = loadOf(`--queue-type stream ${flags}`);
  return await runLoad(load, (onFailure) => new Driver(address, load, onFailure));
}

test("perf counts every message, in the stream protocol and over AMQP", async () => {
  const whole = { ok: true, counts: { consumed: 3000 } };
  expect(await perf("--count 3000 --queues 3 --publishers 2 --properties --confirm 500 --batch 7")).toMatchObject(
    whole,
  );
  expect(await perf("--count 3000 --confirm 500", AmqpDriver)).toMatchObject(whole);
  expect(await perf("--count 3000 --name kept --consumers 0 --size 1000")).toMatchObject({ ok: true });
  expect(await perf("--name kept --publishers 0")).toMatchObject(whole);
  expect(await perf("--name kept --publishers 0", AmqpDriver)).toMatchObject(whole);
});
