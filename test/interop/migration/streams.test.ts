import { gzipSync } from "node:zlib";
import { expect, test, vi } from "vitest";
import { Key } from "../../../src/protocols/stream/commands.ts";
import { writeText } from "../../../src/protocols/stream/fields.ts";
import { atLength, text } from "../../support/client.ts";
import { entryOf, frameOf, publishOf, RawStreamClient, subBatchOf } from "../../support/streams.ts";
import { fill, numbers, useBrokers } from "./fixture.ts";

const { api, connect, migrate, kill, start, streamUrl, version } = useBrokers(["rabbitmq_stream", "rabbitmq_shovel"]);
const STREAM = { "x-queue-type": "stream" };
const PROTOCOLS = { "the stream protocol": [], AMQP: ["--from-stream", "none"] };

async function newVhost(name: string) {
  await api("rabbitmq", "PUT", `vhosts/${name}`, {});
  return connect("rabbitmq", name);
}

/** Resolves to so many messages, and to any that come with them. */
async function read(side, vhost: string, stream: string, count: number, from: unknown = "first", more = {}) {
  const { channel, connection } = await connect(side, vhost);
  const messages = [];
  await channel.prefetch(5000);
  const take = (message) => messages.push(message) % 1000 === 0 && channel.ack(message, true);
  await channel.consume(stream, take, { arguments: { "x-stream-offset": from, ...more } });
  await atLength(() => expect(messages.length).toBeGreaterThanOrEqual(count));
  await connection.close();
  return messages;
}

const offsetOf = (message) => message.properties.headers["x-stream-offset"];
const withOffsets = (messages) => messages.map((message) => `${offsetOf(message)}=${text(message).trim()}`);
const run = (vhost: string, ...words: string[]) => migrate(["--vhost", vhost, "--yes", ...words]).ended;

async function ask(client: RawStreamClient, request, name: string, stream: string) {
  const { code, fields } = await client.request(request, (writer) => writeText(writeText(writer, name), stream));
  return code === 1 ? fields.uint64() : undefined;
}

async function storeOffset(client: RawStreamClient, name: string, stream: string, offset: number) {
  client.socket.write(frameOf(Key.storeOffset, (writer) => writeText(writeText(writer, name), stream).uint64(offset)));
  await atLength(async () => expect(await ask(client, "queryOffset", name, stream)).toBe(offset));
}

async function publish(client: RawStreamClient, firstId: number, entries: Buffer[]) {
  client.socket.write(publishOf(0, firstId, entries));
  for (let left = entries.length; left > 0;) left -= (await client.confirmed()).length;
}

test("clients of the stream protocol carry on: offsets, times, tracking, batches and super streams", async () => {
  const old = await connect("rabbitmq", "%2F");
  await old.channel.assertExchange("sales", "direct", { arguments: { "x-super-stream": true } });
  for (const [order, key] of ["west", "east"].entries()) {
    await old.declare(`sales-${key}`, STREAM);
    await old.channel.bindQueue(`sales-${key}`, "sales", key, { "x-stream-partition-order": order });
  }
  const stream = "sales-west";
  const there = await RawStreamClient.open(streamUrl("rabbitmq"));
  await there.declare(0, stream, "till");
  await publish(there, 1, numbers(3).map(entryOf));
  await storeOffset(there, "audit", stream, 1);
  const plain = Buffer.concat(numbers(2, 3).map(entryOf));
  await publish(there, 4, [subBatchOf(1, 2, plain.length, gzipSync(plain))]);
  await publish(there, 5, [entryOf("5")]);
  await storeOffset(there, "billing", stream, 4);

  expect(await run("/")).toMatchObject({ code: 0, output: expect.stringContaining("Copied 6 messages of streams") });
  const here = await RawStreamClient.open(streamUrl("leveret"));
  const firstTime = async (client) => {
    await client.subscribe(0, stream);
    return (await client.next(Key.deliver)).block.view.getBigUint64(9);
  };
  expect(await firstTime(here)).toBe(await firstTime(there));
  const partitions = await here.request("partitions", (writer) => writeText(writer, "sales"));
  expect(partitions.fields.texts()).toEqual(["sales-west", "sales-east"]);
  const route = await here.request("route", (writer) => writeText(writeText(writer, "east"), "sales"));
  expect(route.fields.texts()).toEqual(["sales-east"]);
  const tracking = async () => await api("leveret", "GET", `stream/%2F/${stream}/tracking`);
  expect(await tracking()).toEqual({ offsets: { audit: 1, billing: 4 }, writers: { till: 5 } });

  // One consumer switches, and the other stays for now.
  await storeOffset(here, "audit", stream, 6);
  for (const name of ["audit", "billing"]) await storeOffset(there, name, stream, 5);
  expect(await run("/")).toMatchObject({ code: 0, output: expect.stringContaining("Copied 0 messages of streams") });
  expect((await tracking()).offsets).toEqual({ audit: 6, billing: 5 });
  await here.declare(0, stream, "till");
  await publish(here, 5, [entryOf("again"), entryOf("6")]);
  // RabbitMQ gave the offset 3 to the stored offset.
  expect(withOffsets(await read("leveret", "%2F", stream, 7))).toEqual([
    "0=0",
    "1=1",
    "2=2",
    "4=3",
    "5=4",
    "6=5",
    "7=6",
  ]);
});

test("a stream that has lost its start keeps its offsets, and the tracking of the segments that are gone", async () => {
  const old = await connect("rabbitmq", "%2F");
  await old.declare("short", { ...STREAM, "x-stream-max-segment-size-bytes": 1000, "x-max-length-bytes": 20_000 });
  const there = await RawStreamClient.open(streamUrl("rabbitmq"));
  await there.declare(0, "short", "early");
  await publish(there, 9, [entryOf("first")]);
  await storeOffset(there, "ahead", "short", 1000);
  for (const body of numbers(30)) await fill(old, "short", [body.padEnd(1000)]);
  await atLength(async () => expect(offsetOf((await read("rabbitmq", "%2F", "short", 1))[0])).toBeGreaterThan(5));

  expect((await run("/")).code).toBe(0);
  const [copy, original] = await Promise.all(["leveret", "rabbitmq"].map((side) => read(side, "%2F", "short", 5, 40)));
  expect(withOffsets(copy).slice(0, 5)).toEqual(withOffsets(original).slice(0, 5));
  expect(await api("leveret", "GET", "stream/%2F/short/tracking")).toEqual({
    offsets: { ahead: 1000 },
    writers: { early: 9 },
  });
});

test.each(Object.entries(PROTOCOLS))("over %s, a message of AMQP looks as it did", async (_, words) => {
  const vhost = `looks${words.length}`;
  const old = await newVhost(vhost);
  await old.channel.bindQueue(await old.declare("s", STREAM), "amq.topic", "#");
  await old.publish("amq.topic", "order.new", "body", {
    persistent: true,
    priority: 3,
    messageId: "m",
    correlationId: "c",
    contentType: "text/plain",
    timestamp: 1234,
    type: "order",
    appId: "shop",
    replyTo: "back",
    expiration: "60000",
    userId: "guest",
    headers: { text: "a", number: 7, "x-stream-filter-value": "blue" },
  });
  expect((await run(vhost, ...words)).code).toBe(0);
  const look = ([{ fields, properties, content }]) => [fields.exchange, fields.routingKey, properties, content];
  const original = look(await read("rabbitmq", vhost, "s", 1));
  expect(
    look(await read("leveret", vhost, "s", 1, "first", version() < 4 ? {} : { "x-stream-filter": "blue" })),
  ).toEqual(original);
});

test.for(Object.entries(PROTOCOLS))(
  "over %s, a filter drops only what has another value",
  async ([, words], { skip }) => {
    skip(version() < 4 && words.length === 0, "the chunks of RabbitMQ 3.10 have no filter values");
    const vhost = `filters${words.length}`;
    const old = await newVhost(vhost);
    await old.declare("s", STREAM);
    for (const value of ["red", "blue", "red", "blue"])
      await old.publish("", "s", value, { headers: { "x-stream-filter-value": value } });
    expect((await run(vhost, ...words)).code).toBe(0);
    const chosen = await read("leveret", vhost, "s", 2, "first", { "x-stream-filter": "blue" });
    expect(withOffsets(chosen)).toEqual(["1=blue", "3=blue"]);
  },
);

test("a copy over AMQP hides no message from a filter because its value was given over the stream protocol", async () => {
  await (await connect("rabbitmq", "%2F")).declare("unlabelled", STREAM);
  const there = await RawStreamClient.open(streamUrl("rabbitmq"));
  await there.declare(0, "unlabelled");
  const item = (writer) => writeText(writer.uint8(0).uint32(1).uint64(1), "blue").bytes(entryOf("blue"));
  // RabbitMQ 3.10 has no filter values.
  there.socket.write(version() < 4 ? publishOf(0, 1, [entryOf("blue")]) : frameOf(Key.publish, item, 2));
  await there.confirmed();
  await run("/", ...PROTOCOLS.AMQP);
  const chosen = await read("leveret", "%2F", "unlabelled", 1, "first", { "x-stream-filter": "blue" });
  expect(withOffsets(chosen)).toEqual(["0=blue"]);
});

test.each(Object.entries(PROTOCOLS))(
  "over %s, kills copy nothing twice and skip nothing",
  async (_, words) => {
    const vhost = `kills${words.length}`;
    const old = await newVhost(vhost);
    await old.declare("s", STREAM);
    let sent = 0;
    const send = async (count: number) => {
      const bodies = numbers(count, sent).map((body) => body.padEnd(1000));
      sent += count;
      await fill(await connect("rabbitmq", vhost), "s", bodies);
    };
    const copied = () =>
      api("leveret", "GET", `queues/${vhost}/s/import`).then(
        ({ state }) => state?.next ?? 0,
        () => 0,
      );
    /** Resolves while some of them are on their way. */
    const sendMore = async () => {
      const before = sent;
      const sending = send(8000);
      await vi.waitFor(async () => expect(await copied()).toBeGreaterThan(before), { timeout: 90_000, interval: 5 });
      return { sending };
    };
    const follow = () => migrate(["--vhost", vhost, "--yes", "--follow", ...words]);

    for (const signal of ["SIGKILL", "SIGINT"] as const) {
      const doomed = follow();
      const { sending } = await sendMore();
      doomed.child.kill(signal);
      await Promise.all([doomed.ended, sending]);
    }
    const last = follow();
    for (const side of ["leveret", "rabbitmq"] as const) {
      const { sending } = await sendMore();
      if (side === "rabbitmq") await sending;
      await kill(side);
      await Promise.all([start(side), sending]);
    }
    await atLength(() => read("rabbitmq", vhost, "s", 1, "last"));
    await send(100);
    await kill("leveret");
    await start("leveret");
    last.child.kill("SIGINT");
    await last.ended;
    expect(await run(vhost, ...words)).toMatchObject({ code: 0 });
    expect(await copied()).toBe(sent);
    expect(withOffsets(await read("leveret", vhost, "s", sent))).toEqual(
      numbers(sent).map((each) => `${each}=${each}`),
    );
  },
  300_000,
);

test("following ends after the last publisher, and says what has other offsets", async () => {
  const old = await newVhost("live");
  await fill(old, await old.declare("s", STREAM), numbers(3));
  const value = { "src-uri": "amqp:///live", "src-queue": "s", "dest-uri": "amqp:///live", "dest-queue": "q" };
  await api("rabbitmq", "PUT", "parameters/shovel/live/tap", { value });
  const following = migrate(["--vhost", "live", "--yes", "--follow"]);
  await atLength(() => expect(following.output).toContain("Following what arrives"));
  expect(following.output).toContain("shovel 'tap' reads a stream");
  await fill(old, await old.declare("late", STREAM), ["new"]);
  await fill(await connect("leveret", "live"), "s", ["own"]);
  await fill(old, "s", ["3"]);
  await old.connection.close();
  expect(await following.ended).toMatchObject({
    code: 0,
    output: expect.stringContaining("1 messages have other offsets"),
  });
  expect(withOffsets(await read("leveret", "live", "s", 5))).toEqual(["0=0", "1=1", "2=2", "3=own", "4=3"]);
  expect(withOffsets(await read("leveret", "live", "late", 1))).toEqual(["0=new"]);
  expect(await api("leveret", "GET", "parameters/shovel/live")).toEqual([]);
});

test("a stream that was replaced on RabbitMQ, or written to on Leveret, is named and left alone", async () => {
  const old = await newVhost("other");
  for (const name of ["longer", "shorter"])
    for (const body of numbers(2)) await fill(old, await old.declare(name, STREAM), [body]);
  expect((await run("other")).code).toBe(0);
  for (const [name, count] of Object.entries({ longer: 5, shorter: 1 })) {
    await old.channel.deleteQueue(name);
    await fill(old, await old.declare(name, STREAM), numbers(count, 100));
  }
  for (const client of [old, await connect("leveret", "other")])
    await fill(client, await client.declare("used", STREAM), ["a"]);
  const { code, output } = await run("other");
  expect(code).toBe(1);
  for (const part of [/longer +0 .* another one/, /shorter +0 .* another one/, /used +0 .* other messages/])
    expect(output).toMatch(part);

  for (const name of ["longer", "shorter", "used"]) await api("leveret", "DELETE", `queues/other/${name}`);
  expect(await run("other")).toMatchObject({ code: 0, output: expect.stringContaining("Copied 7 messages") });
  const wrong = await run("other", "--from-stream", streamUrl("leveret"));
  expect(wrong.output).toMatch(/another broker answers there.*--from-stream/);
});
