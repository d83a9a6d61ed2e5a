import { expect } from "vitest";
import { Peer, types } from "../../support/amqp10.ts";
import { eventually, numbers } from "../../support/client.ts";
import { deployment, test } from "../../support/fixture.ts";

const STREAM = { "x-queue-type": "stream" };

async function read(client, start, more = {}, prefetch = 1000) {
  const channel = await client.openChannel();
  await channel.prefetch(prefetch);
  const consumer = await client.consume("s", { arguments: { "x-stream-offset": start, ...more } }, channel);
  return Object.assign(consumer, { channel });
}

const offsetsOf = ({ messages }) => messages.map(({ properties }) => properties.headers["x-stream-offset"]);

test("each consumer reads from where it asks, and all get what follows", async ({ client }) => {
  await client.declare("s", STREAM);
  for (const body of numbers(4)) await client.send("s", [body]);
  const starts = ["first", "last", "next", undefined, 2, 5, "1h", { "!": "timestamp", value: 1 }];
  const consumers = [];
  for (const start of starts) consumers.push(await read(client, start));
  await client.send("s", numbers(2, 4));
  for (const [index, first] of [0, 3, 4, 4, 2, 5, 0, 0].entries()) {
    expect(await consumers[index].received(6 - first), `${starts[index]}`).toEqual(numbers(6 - first, first));
    expect(offsetsOf(consumers[index])).toEqual(numbers(6 - first, first).map(Number));
  }
  expect(await client.count("s")).toBe(6);
});

test("prefetch holds, and a nack gives room without a redelivery", async ({ client }) => {
  await client.declare("s", STREAM);
  await client.send("s", numbers(4));
  const consumer = await read(client, "first", {}, 2);
  expect(await consumer.received(2)).toEqual(["0", "1"]);
  consumer.channel.nack(consumer.messages[0]);
  expect(await consumer.received(3)).toEqual(["0", "1", "2"]);
});

test("properties and all kinds of header survive, and an offset from another stream is replaced", async ({
  client,
}) => {
  await client.declare("s", STREAM);
  const headers = { table: { a: [1, "b"] }, list: [true], "x-stream-offset": 77 };
  const properties = { contentType: "text/plain", contentEncoding: "utf8", messageId: "m", priority: 3 };
  await client.send("s", ["a", Buffer.alloc(400_000, "b")], { ...properties, headers });
  const consumer = await read(client, "first");
  expect(await consumer.received(2)).toEqual(["a", "b".repeat(400_000)]);
  expect(consumer.messages[1].properties).toMatchObject({
    ...properties,
    headers: { ...headers, "x-stream-offset": 1 },
  });
});

test("filter values are matched exactly", async ({ client }) => {
  await client.declare("s", STREAM);
  for (const value of ["a", "b", undefined, "c", "a"])
    await client.send("s", [`${value}`], { headers: { "x-stream-filter-value": value } });
  expect(await (await read(client, "first", { "x-stream-filter": "a" })).received(2)).toEqual(["a", "a"]);
  const wider = await read(client, "first", { "x-stream-filter": ["b", "c"], "x-stream-match-unfiltered": true });
  expect(await wider.received(3)).toEqual(["b", "undefined", "c"]);
  expect(offsetsOf(wider)).toEqual([1, 2, 3]);
});

test("an AMQP 1.0 consumer chooses its start, and filters by properties", async ({ broker, client }) => {
  await client.declare("s", STREAM);
  for (const [index, colour] of ["red", "red", "green", "rose", "red"].entries())
    await client.send("s", [`${index}`], { appId: index < 4 ? "shop" : "other", headers: { colour, size: 3 } });
  await client.send("s", ["last"], { appId: "shop", headers: { colour: "red", size: 3 } });
  const described = (name, value) => types.wrap_described(value, name);
  const filter = {
    "rabbitmq:stream-offset-spec": described("rabbitmq:stream-offset-spec", types.wrap_ulong(1)),
    one: described(0x173, types.wrap_symbolic_map({ "group-id": "shop" })),
    two: described("amqp:application-properties-filter", types.wrap_map({ colour: "&p:r", size: 3 })),
  };
  const peer = await Peer.connect(broker.amqpUrl);
  const receiver = await peer.receiver("/queues/s", { source: { address: "/queues/s", filter } });
  const offsets = [];
  while (offsets.length < 3) offsets.push((await receiver.next()).message.message_annotations["x-stream-offset"]);
  expect(offsets).toEqual([1, 3, 5]);
});

test("an AMQP 1.0 consumer gets each message's own offset, and none from a queue", async ({ broker, client }) => {
  await client.declare("s", STREAM);
  await client.declare("q");
  await client.send("s", ["plain", "plain"]);
  await client.send("s", ["copied"], { headers: { "x-stream-offset": 77, "x-kept": "yes" } });
  await client.send("q", ["plain"]);
  const peer = await Peer.connect(broker.amqpUrl);
  const filter = { start: types.wrap_described("first", "rabbitmq:stream-offset-spec") };
  const receiver = await peer.receiver("/queues/s", { source: { address: "/queues/s", filter } });
  const route = { "x-exchange": "", "x-routing-key": "s" };
  for (const added of [{ "x-stream-offset": 0 }, { "x-stream-offset": 1 }, { "x-stream-offset": 2, "x-kept": "yes" }])
    expect((await receiver.next()).message.message_annotations).toEqual({ ...route, ...added });
  const fromQueue = await (await peer.receiver("/queues/q")).next();
  expect(fromQueue.message.message_annotations).toEqual({ ...route, "x-routing-key": "q" });
});

test("a stream keeps its newest bytes, and offsets never change", async ({ broker, client, connect }) => {
  await client.declare("s", { ...STREAM, "x-max-length-bytes": 10_000 });
  await client.send(
    "s",
    numbers(100).map((number) => number.padEnd(1000)),
  );
  await client.untilCount("s", 10);
  expect(broker.dropped().retention).toBe(90);
  await broker.failOver();
  const consumer = await read(await connect(), 5);
  expect((await consumer.received(10)).map(Number)).toEqual(numbers(10, 90).map(Number));
  expect(offsetsOf(consumer)).toEqual(numbers(10, 90).map(Number));
});

test("old messages go although nothing is written, and the next offset outlasts them", async ({
  broker,
  client,
  connect,
}) => {
  await client.declare("s", { ...STREAM, "x-max-age": "1s" });
  await client.send("s", numbers(3));
  await client.untilCount("s", 0);
  await broker.failOver();
  const again = await connect();
  const consumer = await read(again, "first");
  await again.send("s", ["new"]);
  await consumer.received(1);
  expect(offsetsOf(consumer)).toEqual([3]);
});

if (deployment === "quorum")
  test("a consumer carries on at its offset after a failover", async ({ broker, client }) => {
    await client.declare("s", STREAM);
    await client.send("s", numbers(5));
    const [behind, waiting] = [await read(client, "first", {}, 2), await read(client, "next")];
    await behind.received(2);
    const failingOver = broker.failOver();
    await client.send("s", numbers(2, 5));
    await failingOver;
    await eventually(() => {
      behind.channel.ackAll();
      expect(offsetsOf(behind)).toEqual([0, 1, 2, 3, 4, 5, 6]);
    });
    expect(await waiting.received(2)).toEqual(["5", "6"]);
  });

const consume = (options) => async (channel) => {
  await channel.prefetch(1);
  await channel.consume("s", () => {}, options);
};
const declare = (queueArguments, options?) => (channel) =>
  channel.assertQueue("t", { ...options, arguments: { ...STREAM, ...queueArguments } });

test.for([
  ["no prefetch", (channel) => channel.consume("s", () => {}), /^channel 406 .*prefetch count is not set/],
  ["automatic acks", consume({ noAck: true }), /^connection 540/],
  ["an unknown start", consume({ arguments: { "x-stream-offset": "soon" } }), /^channel 406 .*x-stream-offset/],
  ["a get", (channel) => channel.get("s"), /^connection 540/],
  ["a purge", (channel) => channel.purgeQueue("s"), /^connection 540/],
  ["a time to live", declare({ "x-message-ttl": 5 }), /^channel 406 .*x-message-ttl/],
  ["a bad age", declare({ "x-max-age": "7d" }), /^channel 406 .*invalid_max_age/],
  ["auto-delete", declare({}, { autoDelete: true }), /^channel 406 .*auto-delete/],
] as const)("a stream refuses %s", async ([, action, refusal], { client }) => {
  await client.declare("s", STREAM);
  expect(await client.refusal(action)).toMatch(refusal);
});
