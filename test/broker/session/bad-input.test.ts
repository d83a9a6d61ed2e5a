import amqplib from "amqplib";
import { readdir } from "node:fs/promises";
import { expect } from "vitest";
import { encodeTable } from "../../../src/protocols/amqp091/field-table.ts";
import { field } from "../../../src/protocols/amqp091/field-value.ts";
import { PROTOCOL_HEADER } from "../../../src/protocols/amqp091/frames.ts";
import { startBroker } from "../../../src/index.ts";
import { Client, deadLettersTo, deaths, eventually } from "../../support/client.ts";
import { scratchFolder } from "../../support/data-folder.ts";
import { test } from "../../support/fixture.ts";
import { frame, methodFrame, publishFrames } from "../../support/raw-client.ts";

const hex = (text: string) => Buffer.from(text.replaceAll(" ", ""), "hex");
const publish = (channel = 1) => methodFrame(channel, "basic.publish", { routingKey: "nowhere" });
const body = (length: number, channel = 1) => frame(3, channel, Buffer.alloc(length));
const withHeaders = (headers: Buffer) => publishFrames(1, {}, "", { headers });

function header(size: number, { classId = 60, channel = 1, properties = "0000" } = {}) {
  const [classHex, sizeHex] = [classId.toString(16).padStart(4, "0"), size.toString(16).padStart(16, "0")];
  return frame(2, channel, hex(`${classHex} 0000 ${sizeHex} ${properties}`));
}

/** The entries of a table that is this many tables deep, itself included. */
function nested(depth: number) {
  const lengths = Array.from({ length: depth - 1 }, (_, index) => (depth - 2 - index) * 6);
  return hex(lengths.map((length) => `00 46 ${length.toString(16).padStart(8, "0")}`).join(""));
}

// oxfmt-ignore
const MALFORMED: [what: string, frames: Buffer[], code: number, reason: string][] = [
  ["a bad frame end", [hex("08 0000 00000000 00")], 501, "ends with byte 0"],
  ["an unknown frame type", [frame(9, 1)], 501, "unknown frame type 9"],
  ["the head of a frame over frame-max", [hex("03 0001 00020001")], 501, "larger than the limit of 131072"],
  ["a method with no name", [frame(1, 1, hex("0032"))], 501, "too short"],
  ["arguments cut short", [frame(1, 1, hex("0032 000a 0000 05 61"))], 501, "malformed queue.declare"],
  ["bytes after the arguments", [frame(1, 1, hex("005a 000a 00"))], 501, "follow its last argument"],
  ["a publish cut short", [frame(1, 1, hex("003c 0028 0000 05 61"))], 501, "malformed basic.publish"],
  ["an ack cut short", [frame(1, 1, hex("003c 0050 0000"))], 501, "malformed basic.ack"],
  ["a name that is not UTF-8", [frame(1, 1, hex("0032 000a 0000 01 ff 00 00000000"))], 501, "not valid UTF-8"],
  ["a key that is not UTF-8", [frame(1, 1, hex("003c 0028 0000 00 01 ff 00")), header(0)], 501, "not valid UTF-8"],
  ["a broken table", [frame(1, 1, hex("0032 000a 0000 01 61 00 00000003 01 61 3f"))], 501, 'unknown field type "?"'],
  ["broken headers", [withHeaders(hex("01 61 53 000000ff"))], 501, "needs 255 more bytes"],
  ["tables 65 deep", [withHeaders(nested(65))], 501, "limit of 64"],
  ["tables 10,000 deep", [withHeaders(nested(10_000))], 501, "limit of 64"],
  ["a content header cut short", [publish(), frame(2, 1, hex("003c"))], 501, "cut short"],
  ["unknown property flags", [publish(), header(0, { properties: "0001" })], 501, "unknown property flags"],
  ["an unknown class", [frame(1, 1, hex("0063 000a"))], 503, "unknown method 10 of class 99"],
  ["an unknown method", [frame(1, 1, hex("003c 0063"))], 503, "unknown method 99 of class 60"],
  ["a method that only brokers send", [methodFrame(1, "basic.deliver")], 503, "unexpected method 'basic.deliver'"],
  ["a method on an unopened channel", [methodFrame(2, "basic.qos")], 504, "expected 'channel.open'"],
  ["a publish on an unopened channel", [publishFrames(2, {}, "x")], 504, "expected 'channel.open'"],
  ["a second channel.open", [methodFrame(1, "channel.open")], 504, "second 'channel.open'"],
  ["a channel's method on channel 0", [methodFrame(0, "basic.qos")], 504, "on channel 0"],
  ["a header without a publish", [header(1)], 505, "expected method frame"],
  ["a body without a header", [publish(), body(1)], 505, "expected content header"],
  ["a method in place of a body", [publish(), header(1), publish()], 505, "expected content body"],
  ["a header of another class", [publish(), header(1, { classId: 50 })], 505, "class 50"],
  ["a body longer than declared", [publish(), header(1), body(2)], 505, "longer than the 1 bytes declared"],
  ["a heartbeat on a channel", [frame(8, 1)], 505, "type 8 cannot come on channel 1"],
  ["content on channel 0", [body(1, 0)], 505, "type 3 cannot come on channel 0"],
];

test.for(MALFORMED)("%s closes its connection only", async ([, frames, code, reason], { openRaw, client }) => {
  const raw = await openRaw();
  raw.write(...frames);
  const close = await raw.expect("connection.close");
  expect(close).toMatchObject({ replyCode: code, replyText: expect.stringContaining(reason) });
  raw.send(0, "connection.close-ok");
  expect((await raw.closed()).frames).toEqual([]);
  expect(await client.hasExchange("amq.direct")).toBe(true);
});

test("a peer that has hung up is not waited for, if its last frames turn out bad", async ({ broker, openRaw }) => {
  const raw = await openRaw();
  const declare = methodFrame(1, "queue.declare", { queue: "slow", durable: true, noWait: true });
  raw.socket.end(Buffer.concat([declare, methodFrame(1, "channel.open")]));
  await raw.expect("connection.close");
  await raw.closed();
  expect(broker.logs.map(({ message }) => message)).not.toContain("dropping a connection");
});

test("tables may be 64 deep", async ({ openRaw }) => {
  const raw = await openRaw();
  await raw.call(1, "confirm.select");
  raw.write(withHeaders(nested(64)));
  expect(await raw.next()).toMatchObject({ name: "basic.ack" });
});

test("a declared body of 1 TiB is refused before any of it is sent", async ({ openRaw }) => {
  const raw = await openRaw();
  raw.write(publish(), header(2 ** 40));
  expect((await raw.expect("channel.close")).replyText).toMatch(/larger than configured max size 134217728/);
});

test("unfinished messages on one connection are limited", async ({ openRaw }) => {
  const raw = await openRaw();
  for (const channel of [2, 3, 4, 5]) await raw.call(channel, "channel.open");
  for (const channel of [1, 2, 3, 4]) raw.write(publish(channel), header(2 ** 27, { channel }), body(1, channel));
  await raw.call(5, "basic.qos");
  raw.write(publish(5), header(2, { channel: 5 }), body(1, 5));
  expect((await raw.expect("connection.close")).replyText).toMatch(/RESOURCE_ERROR .* limit of 536870912 bytes/);
});

test("a transaction is limited", async ({ openRaw }) => {
  const raw = await openRaw();
  await raw.call(1, "tx.select");
  const message = publishFrames(1, {}, Buffer.alloc(2 ** 24));
  for (let count = 0; count < 32; count++) raw.socket.write(message);
  expect((await raw.expect("channel.close")).replyText).toMatch(/larger than the limit of 536870912 bytes/);
});

test("channels are limited to the negotiated number, and a closed one makes room", async ({ openRaw }) => {
  const raw = await openRaw({ tuning: { channelMax: 2 } });
  await raw.call(2, "channel.open");
  await raw.call(1, "channel.close");
  await raw.call(1, "channel.open");
  raw.send(3, "channel.open");
  expect((await raw.expect("connection.close")).replyText).toMatch(/NOT_ALLOWED .* channel_max \(2\)/);
});

test("connections are limited, and a closed one makes room", async ({ broker, dialRaw, openRaw }) => {
  await broker.restart({ maxConnections: 1 });
  const first = await openRaw();
  const second = await dialRaw();
  await expect(second.handshake()).rejects.toThrow(
    "NOT_ALLOWED - connection refused: node connection limit (1) is reached",
  );
  expect(broker.logs).toContainEqual({
    level: "warn",
    fields: { limit: 1 },
    message: expect.stringMatching(/limit on conn/),
  });
  for (const raw of [first, second]) raw.destroy();
  await eventually(() => amqplib.connect(broker.amqpUrl).then((connection) => connection.close()));
});

test("before login, the head of a frame over 4096 bytes is refused", async ({ dialRaw }) => {
  const raw = await dialRaw();
  raw.write(PROTOCOL_HEADER, hex("01 0000 00001001"));
  await raw.expect("connection.start");
  expect((await raw.expect("connection.close")).replyText).toMatch(/larger than the limit of 4096/);
  await raw.closed();
});

test("a handshake must be over in 10 s, however busy it keeps", async ({ dialRaw }) => {
  const [silent, busy] = [await dialRaw(), await dialRaw()];
  await busy.logIn();
  await busy.expect("connection.tune");
  const heartbeats = setInterval(() => busy.write(frame(8, 0)), 100);
  const close = await busy.expect("connection.close").finally(() => clearInterval(heartbeats));
  expect(close.replyText).toMatch(/limit of 10000 ms/);
  await Promise.all([silent.closed(), busy.closed()]);
});

test("a channel may be closed and opened again and again in one write", async ({ openRaw }) => {
  const raw = await openRaw();
  const round = Buffer.concat([methodFrame(1, "channel.close"), methodFrame(1, "channel.open")]);
  raw.write(...Array.from({ length: 10_000 }, () => round));
  for (let count = 0; count < 10_000; count++) {
    await raw.expect("channel.close-ok");
    await raw.expect("channel.open-ok");
  }
  expect(await raw.call(1, "basic.qos")).toMatchObject({ channel: 1 });
});

test("a dead-letter key that could never be sent is refused", async ({ openRaw }) => {
  const raw = await openRaw();
  const table = new Map([
    ["x-dead-letter-exchange", field.text("")],
    ["x-dead-letter-routing-key", { tag: "S", data: Buffer.alloc(255, 0xff) }],
  ]);
  raw.send(1, "queue.declare", { queue: "work", arguments: table });
  expect((await raw.expect("channel.close")).replyText).toMatch(/too_long/);
});

test("a forged x-death does not stop a message from dying", async ({ openRaw, client }) => {
  await client.channel.assertQueue("dead");
  await client.channel.assertQueue("work", { arguments: deadLettersTo("dead") });
  const entry = field.table([
    ["queue", field.text("work")],
    ["reason", field.text("rejected")],
    ["count", field.integer(-(2 ** 63))],
  ]);
  const headers = encodeTable([["x-death", field.array([entry, entry])]]);
  (await openRaw()).publish(1, { routingKey: "work" }, "forged", { headers });
  await client.rejectNext("work");
  expect(deaths(await client.take("dead"))).toEqual(["work rejected 1"]);
});

test("names are only names, on disk too", async ({ declareQueue }) => {
  const names = ["../x", "../../escaped", "__proto__", "constructor", "a\0b", "\u001b[2J", "CON", "é".repeat(127)];
  const folder = await scratchFolder();
  const visit = async (action: (client: Client, name: string) => Promise<void>) => {
    const broker = await startBroker({ dataDir: `${folder}/deep/data` });
    const client = await Client.connect(broker.amqpUrl, declareQueue);
    await Promise.all(names.map((name) => action(client, name))).finally(() => broker.close());
  };
  await visit(async (client, name) => {
    await client.channel.assertExchange(name, "topic");
    await client.channel.assertQueue(name);
    await client.channel.bindQueue(name, name, `${name}\n`);
    await client.publish(name, `${name}\n`, "before", { persistent: true });
  });
  await visit(async (client, name) => {
    await client.publish(name, `${name}\n`, name);
    expect(await client.drain(name)).toEqual(["before", name]);
  });
  const files = await readdir(folder, { recursive: true });
  const isOurs = /^deep(\/data(\/(format|lock|catalog\.[\w-]+|messages(\/[a-z]+(-\w+)?)?))?)?$/;
  expect(files.filter((file) => !isOurs.test(file))).toEqual([]);
});
