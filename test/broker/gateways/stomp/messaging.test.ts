import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { connect } from "../../../../src/protocols/stomp-node/index.ts";
import { RawStomp } from "../../../support/raw-stomp.ts";
import { gist, start } from "./fixture.ts";

const take = async (client: RawStomp, count: number) => {
  const frames = [];
  while (frames.length < count) frames.push(await client.next());
  return frames;
};

describe.each(["tcp", "ws"])("over %s", (transport) => {
  test("bodies of every size and content arrive whole and in order", async () => {
    const client = await connect((await start()).urls[transport], { reconnect: false, onError() {} });
    const sizes = [0, 1, 20, 125, 126, 65_535, 65_536, 3_000_000, ...Array.from({ length: 3000 }, (_, size) => size)];
    const bodies = sizes.map((size, index) => Buffer.alloc(size, index % 2 ? "é" : Buffer.of(0, 255, index)));
    const received = [];
    await client.subscribe({ destination: "/topic/#" }, ({ content }) => received.push(Buffer.from(content.bytes)));
    for (const body of bodies) client.post({ destination: "/topic/a" }, body);
    await expect.poll(() => received.length, { timeout: 20_000 }).toBe(bodies.length);
    expect(received.findIndex((body, index) => !body.equals(bodies[index]))).toBe(-1);
  });

  test("frames sent just before a close still count", async () => {
    const { urls } = await start();
    const sender = await RawStomp.logIn(urls[transport]);
    for (const name of ["a", "b", "c"]) sender.send(`SEND|destination:/queue/${name}||${name}`);
    sender.close();
    await sender.lastFrames();
    const client = await RawStomp.logIn(urls[transport]);
    client.send("SUBSCRIBE|destination:/queue/c");
    expect((await client.next()).body).toBe("c");
  });

  test.for([
    ["SUBSCRIBE|id:1|destination:/exchange/none/k", "not_found"],
    ["SEND|destination:/amq/queue/none", "not_found"],
    ["SEND|destination:/topic/a|user-id:other", "precondition_failed"],
    ["SEND|destination:/topic/a|bad:\\x", "Malformed frame"],
    ["SEND|destination:/topic/a|content-length:1||é", "Malformed frame"],
    [`SEND|destination:/topic/a||${"x".repeat(101)}`, "Frame too large"],
  ])("earlier receipts and an ERROR come before the close: %s", async ([frame, title]) => {
    const client = await RawStomp.logIn((await start({ maxMessageBytes: 100 })).urls[transport]);
    client.send("SEND|destination:/queue/a|persistent:true|receipt:1", frame, "BEGIN|transaction:t|receipt:2");
    expect(gist(await client.lastFrames())).toEqual(["RECEIPT 1", `ERROR ${title}`]);
  });

  test("a broker that stops says so", async () => {
    const { broker, urls } = await start();
    const client = await RawStomp.logIn(urls[transport]);
    await broker.close();
    expect(gist(await client.lastFrames())).toEqual(["ERROR connection_forced"]);
  });

  test("heart-beats are sent, and a silent client is told why it is closed", async () => {
    const client = await RawStomp.logIn((await start()).urls[transport], "accept-version:1.2|heart-beat:1,1");
    expect(gist(await client.lastFrames())).toEqual(["ERROR Timed out"]);
    expect(client.heartBeats).toBeGreaterThan(0);
  });
});

test("properties and headers cross to AMQP", async () => {
  const { urls, openChannel } = await start();
  const client = await RawStomp.logIn(urls.tcp);
  await client.exchange("SEND|destination:q|persistent:true|priority:2|timestamp:7|amqp-message-id:m|a:b\\cé||hi");
  const { properties, content } = await (await openChannel()).get("q");
  expect(properties).toMatchObject({ deliveryMode: 2, priority: 2, timestamp: 7, messageId: "m" });
  expect([properties.headers, content.toString()]).toEqual([{ a: "b:é" }, "hi"]);
});

test("scalar AMQP headers arrive as text, and cannot pose as the broker's", async () => {
  const { urls, openChannel } = await start();
  const client = await RawStomp.logIn(urls.tcp);
  await client.exchange("SUBSCRIBE|id:1|destination:/topic/#");
  const scalars = { byte: -1, long: 2 ** 40, double: 1.5, flag: true, text: "a\nb", bytes: Buffer.from("x") };
  const others = { list: [1], table: {}, nul: "\0", ack: "forged", "user-id": "forged", "content-length": 0 };
  const headers = { ...scalars, ...others, time: { "!": "timestamp", value: 9 } };
  (await openChannel()).publish("amq.topic", "a/b", Buffer.from("hi"), { headers, replyTo: "q" });
  expect((await client.next()).headers).toEqual({
    ...Object.fromEntries(Object.entries(scalars).map(([name, value]) => [name, String(value)])),
    time: "9",
    subscription: "1",
    destination: "/topic/a%2Fb",
    "reply-to": "/reply-queue/q",
    "message-id": expect.any(String),
    redelivered: "false",
    "content-length": "2",
  });
});

test("an AMQP worker answers through a temporary queue", async () => {
  const { urls, openChannel } = await start();
  const channel = await openChannel();
  await channel.assertQueue("calls");
  await channel.consume("calls", ({ properties }) => channel.sendToQueue(properties.replyTo, Buffer.from("pong")));
  const client = await RawStomp.logIn(urls.tcp);
  client.send("SEND|destination:/amq/queue/calls|reply-to:/temp-queue/t");
  expect(await client.next()).toMatchObject({ body: "pong", headers: { subscription: "/temp-queue/t" } });
});

test("a cumulative ack leaves another subscription's messages alone", async () => {
  const { urls, openChannel } = await start();
  const client = await RawStomp.logIn(urls.tcp);
  client.send(...["a", "b"].map((name) => `SUBSCRIBE|id:${name}|destination:${name}|ack:client`));
  let last;
  for (const name of ["a", "b", "a"]) {
    client.send(`SEND|destination:${name}`);
    last = await client.next();
  }
  client.send(`ACK|id:${last.headers.ack}|content-length:5`, "DISCONNECT|receipt:bye");
  expect(gist(await client.lastFrames())).toEqual(["RECEIPT bye"]);
  const channel = await openChannel();
  expect([(await channel.checkQueue("a")).messageCount, (await channel.checkQueue("b")).messageCount]).toEqual([0, 1]);
});

test("what an open transaction has acked comes back when its connection ends", async () => {
  const { urls } = await start();
  const first = await RawStomp.logIn(urls.tcp);
  first.send("SEND|destination:q||a", "SUBSCRIBE|id:1|destination:q|ack:client-individual", "BEGIN|transaction:t");
  first.send(`ACK|id:${(await first.next()).headers.ack}|transaction:t`);
  first.close();
  const second = await RawStomp.logIn(urls.tcp);
  second.send("SUBSCRIBE|id:1|destination:q");
  expect(await second.next()).toMatchObject({ body: "a", headers: { redelivered: "true" } });
});

test("a transaction's receipts follow its commit, and one with a refused frame commits nothing", async () => {
  const { urls, openChannel } = await start();
  const client = await RawStomp.logIn(urls.tcp);
  const opening = ["BEGIN|transaction:t", "SEND|destination:q|transaction:t|receipt:1"];
  expect(await client.exchange(...opening)).toEqual([]);
  expect(gist(await client.exchange("COMMIT|transaction:t|receipt:2"))).toEqual(["RECEIPT 1", "RECEIPT 2"]);
  const answers = await client.exchange(...opening, "SEND|destination:/x/y|transaction:t", "COMMIT|transaction:t");
  expect(gist(answers)).toEqual(["ERROR Unknown destination", "ERROR Bad transaction"]);
  expect((await (await openChannel()).checkQueue("q")).messageCount).toBe(1);
});

test("a message that a full queue refuses gets an ERROR in place of its receipt", async () => {
  const client = await RawStomp.logIn((await start()).urls.tcp);
  const answers = await client.exchange(
    "SEND|destination:q|x-max-length:1|x-overflow:reject-publish|persistent:true|receipt:1",
    "SEND|destination:q|receipt:2",
  );
  expect(gist(answers)).toEqual(["RECEIPT 1", "ERROR Message refused"]);
  expect(answers[1].headers["receipt-id"]).toBe("2");
});

test("a deleted queue ends its subscription, and the next SEND declares it again", async () => {
  const { urls, openChannel } = await start();
  const client = await RawStomp.logIn(urls.tcp);
  client.send("SUBSCRIBE|id:1|destination:q", "SEND|destination:q||a");
  await client.next();
  await (await openChannel()).deleteQueue("q");
  client.send("SEND|destination:q||b", "SUBSCRIBE|id:1|destination:q");
  expect(gist(await take(client, 2))).toEqual(["ERROR Server cancelled subscription", "b"]);
});

test("a durable subscription has RabbitMQ's queue name, and outlives a restart", async () => {
  const dataDir = await mkdtemp(join(tmpdir(), "leveret-test-"));
  onTestFinished(() => rm(dataDir, { recursive: true }));
  const subscribe = "SUBSCRIBE|id:1|destination:/topic/kept|durable:true|auto-delete:false";
  const before = await start({ dataDir });
  const sender = await RawStomp.logIn(before.urls.tcp);
  await sender.exchange(subscribe, "UNSUBSCRIBE|id:1", "SEND|destination:/topic/kept|persistent:true||kept");
  await before.broker.close();

  const { urls, openChannel } = await start({ dataDir });
  const queue = await (await openChannel()).checkQueue("stomp-subscription-G9A-HjSjtB3SI9Qy9UUsqA");
  expect(queue.messageCount).toBe(1);
  const client = await RawStomp.logIn(urls.tcp);
  client.send(subscribe);
  expect((await client.next()).body).toBe("kept");
});

test("a refused subscription leaves no queue behind", async () => {
  const { urls, openChannel } = await start();
  const client = await RawStomp.logIn(urls.tcp);
  client.send("SUBSCRIBE|id:1|destination:/exchange/none|x-queue-name:left");
  await client.lastFrames();
  await expect((await openChannel()).on("error", () => {}).checkQueue("left")).rejects.toThrow("NOT_FOUND");
});

test.for([
  `SEND|destination:q|type:${"é".repeat(128)}`,
  `SEND|destination:q|${"n".repeat(256)}:v`,
  `SEND|destination:q|large:${"v".repeat(131_072)}`,
])("a header that AMQP cannot hold is refused, and the connection carries on", async (frame) => {
  const client = await RawStomp.logIn((await start()).urls.tcp);
  expect(gist(await client.exchange(frame))).toEqual(["ERROR Invalid header"]);
});

test("STOMP 1.0 may have a space after the colon, and a later version is told that it may not", async () => {
  const { urls } = await start();
  const client = await RawStomp.logIn(urls.tcp, "login: guest|passcode: guest");
  client.send(
    "SEND|destination: /queue/q|content-length: 2|note: mine||hi",
    "SUBSCRIBE|destination:/queue/q|ack: client",
  );
  expect(await client.next()).toMatchObject({ body: "hi", headers: { destination: "/queue/q", note: " mine" } });
  const later = await RawStomp.logIn(urls.tcp);
  expect(gist(await later.exchange("SEND|destination: /queue/q||hi"))).toEqual(["ERROR Unknown destination"]);
});

test("a frame gives its queue a delivery limit and the like", async () => {
  const { urls, openChannel } = await start();
  const client = await RawStomp.logIn(urls.tcp);
  const shape = "x-delivery-limit:0|x-single-active-consumer:true";
  await client.exchange(`SEND|destination:/queue/q|${shape}||once`);
  const channel = await openChannel();
  await channel.assertQueue("q", { arguments: { "x-single-active-consumer": true } });
  channel.nack(await channel.get("q"));
  expect(await channel.get("q")).toBe(false);
});

test("a stream is declared by headers, and read from an offset through a filter", async () => {
  const client = await RawStomp.logIn((await start()).urls.tcp);
  const stream = "destination:/queue/s|x-queue-type:stream|x-max-age:1D";
  for (const [index, value] of ["a", "a", "b", "c", "a"].entries())
    client.send(`SEND|${stream}|x-stream-filter-value:${value}||${index}`);
  client.send(`SUBSCRIBE|id:1|${stream}|ack:client|prefetch-count:9|x-stream-offset:offset=1|x-stream-filter:a,c`);
  const frames = await take(client, 3);
  expect(frames.map(({ headers, body }) => `${headers["x-stream-offset"]} ${body}`)).toEqual(["1 1", "3 3", "4 4"]);
  client.send("SUBSCRIBE|id:2|destination:/amq/queue/s|ack:client|prefetch-count:9|x-stream-offset:soon");
  expect((await client.next()).body).toContain("x-stream-offset must be first, last, next");
});
